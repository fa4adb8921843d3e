import contextlib
import json
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.options import AsJson
from matrix.cli.output import Check, Everything, Force, Format, OutFile, Output
from matrix.errors import Exit


def _environments_of_run(context: typer.Context, incomplete: str) -> list[str]:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        folder = context.params.get("path") or context.args[0]
        records = json.loads(Path(folder, "run.json").read_bytes())["environments"]
        names = [str(record["name"]) for record in records]
        return [name for name in names if name.isprintable() and name.startswith(incomplete)]
    return []


def report(
    path: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, bundle or capture.")],
    kind: Format = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Compare with this one.", autocompletion=_environments_of_run
        ),
    ] = None,
    out: OutFile = None,
    force: Force = False,
    check: Check = False,
    everything: Everything = False,
    as_json: AsJson = False,
) -> int:
    """Make a report again from stored results."""
    output = Output(kind, out, force, as_json)

    from matrix.share.stored import summarized

    with summarized(path, baseline) as (summary, run):
        output.deliver(summary, run, everything)
    if not check:
        return Exit.DONE
    # The run was interrupted, not this command.
    code = summary.model_copy(update={"interrupted": False}).exit_code(check)
    return Exit.UNDECIDED if summary.interrupted and not code else code
