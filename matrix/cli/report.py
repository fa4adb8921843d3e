"""Defines the command `matrix report`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.options import AsJson
from matrix.cli.output import (
    AllOption,
    CheckOption,
    ForceOption,
    FormatOption,
    OutFile,
    ReportDestination,
)
from matrix.errors import ExitCode


def _environments_of_run(context: typer.Context, incomplete: str) -> list[str]:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        folder = context.params.get("path") or context.args[0]
        records = json.loads(Path(folder, "run.json").read_bytes())["environments"]
        names = [str(record["name"]) for record in records]
        return [name for name in names if name.isprintable() and name.startswith(incomplete)]
    return []


def report(
    path: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, bundle or capture.")],
    kind: FormatOption = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Use this environment as the baseline.",
            autocompletion=_environments_of_run,
        ),
    ] = None,
    out: OutFile = None,
    force: ForceOption = False,
    check: CheckOption = False,
    everything: AllOption = False,
    as_json: AsJson = False,
) -> int:
    """Make a report again from stored results."""
    output = ReportDestination(kind, out, force, as_json)

    from matrix.share.stored_results import open_and_summarize

    with open_and_summarize(path, baseline) as (summary, run):
        output.write(summary, run, everything)
    if not check:
        return ExitCode.DONE
    # The stored run was interrupted, but this command was not, so it must not exit as interrupted.
    code = summary.model_copy(update={"interrupted": False}).exit_code(check)
    return ExitCode.UNDECIDED if summary.interrupted and not code else code
