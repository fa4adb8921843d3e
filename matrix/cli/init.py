from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.console import say, say_json
from matrix.cli.options import AsJson
from matrix.cli.output import Force, require_free, write_file


def init(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A file, builtin:NAME or hf:OWNER/REPO/FILE.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The spec to write.")] = Path(
        "matrix.yaml"
    ),
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a starting spec for a model."""
    from matrix.workload.starting_spec import starting_spec

    require_free(out, force)
    write_file(out, starting_spec(model, out.parent))
    if as_json:
        say_json({"format": 1, "spec": str(out)})
    else:
        say(f"Wrote {out}. Next: matrix run {out}")
