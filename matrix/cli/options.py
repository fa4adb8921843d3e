"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from matrix.spec.load import Spec

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The YAML spec.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
OutFolder = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Where results go. [default: runs/NAME-N]"),
]


def read_spec(path: Path) -> "Spec":
    from matrix.cli.console import note
    from matrix.provision.machines import default_launcher
    from matrix.spec.load import load_spec

    def announced_launcher(machine: str | None = None) -> str:
        launcher = default_launcher(machine)
        if launcher != "docker":
            where = f" on {machine}" if machine else ""
            note(f"No Docker engine answers{where}, so environments run in virtualenvs.")
        return launcher

    return load_spec(path, announced_launcher)
