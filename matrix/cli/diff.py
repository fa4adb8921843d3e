"""Defines the command `matrix diff`."""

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
from matrix.errors import MatrixError, suggest_or_list_choices

_SOURCE_HELP = "A capture, run, bundle, RUN:ENVIRONMENT, or a file of pasted text."


def _parse_overrides(metric: str | None, tolerance: str | None) -> tuple[str | None, float | None]:
    from matrix.spec.run_settings import VERDICT_METRICS
    from matrix.spec.values import parse_percent

    if metric and metric.lower() not in VERDICT_METRICS:
        raise MatrixError(
            f"--metric: '{metric}' is not known. {suggest_or_list_choices(metric, VERDICT_METRICS)}"
        )
    try:
        return metric and metric.lower(), parse_percent(tolerance) if tolerance else None
    except ValueError as error:
        raise MatrixError(f"--tolerance: {error}") from error


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {_SOURCE_HELP}")],
    second: Annotated[
        str, typer.Argument(metavar="B", help="The candidate, in any form that A accepts.")
    ],
    workload: Annotated[
        str | None, typer.Option(metavar="NAME", help="Compare only this workload.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="The metric to compare. [default: A's]")
    ] = None,
    tolerance: Annotated[
        str | None,
        typer.Option(metavar="N%", help="The largest gap that counts as the same. [default: A's]"),
    ] = None,
    kind: FormatOption = None,
    out: OutFile = None,
    force: ForceOption = False,
    check: CheckOption = False,
    everything: AllOption = False,
    as_json: AsJson = False,
) -> int:
    """Compare two captures, runs or pieces of pasted text."""
    output = ReportDestination(kind, out, force, as_json)
    overrides = _parse_overrides(metric, tolerance)

    from matrix.share.diff import open_and_diff

    with open_and_diff(first, second, workload, *overrides) as (summary, run):
        output.write(summary, run, everything)
    return summary.exit_code(check)
