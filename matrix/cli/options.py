"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matrix.cli.console import note
from matrix.errors import MatrixError

if TYPE_CHECKING:
    from matrix.spec.load import Spec

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The YAML spec.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
OutFolder = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Where results go. [default: runs/NAME-N]"),
]


Budget = Annotated[
    str | None,
    typer.Option("--budget", metavar="TIME", help="In place of the spec's, such as 90s."),
]


def read_spec(path: Path, budget: str | None = None, in_containers: bool = False) -> "Spec":
    """Reads a spec, and says so if its environments fall back to virtualenvs."""
    from matrix.machine.lookup import default_launcher
    from matrix.spec.launchers import IN_CONTAINER, launcher_named
    from matrix.spec.load import load_spec
    from matrix.spec.values import parse_duration

    def announced_launcher(machine: str | None = None) -> str:
        launcher = IN_CONTAINER if in_containers else default_launcher(machine)
        was_asked_for = not machine and os.environ.get("MATRIX_LAUNCHER")
        if not launcher_named(launcher).in_container and not was_asked_for:
            where = f" on {machine}" if machine else ""
            note(f"No Docker daemon answers{where}, so environments run in virtualenvs.")
        return launcher

    spec = load_spec(path, announced_launcher)
    try:
        return spec.with_budget(parse_duration(budget)) if budget else spec
    except ValueError as error:
        raise MatrixError(f"--budget: {error}") from error
