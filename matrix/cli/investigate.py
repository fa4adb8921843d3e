"""Defines the commands `matrix explain` and `matrix extract`, and what investigations share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matrix import interrupts
from matrix.cli.console import LiveProgress, print_finding
from matrix.cli.options import AsJson, BudgetOption, OutFolder, SpecPath, read_spec
from matrix.errors import MatrixError

if TYPE_CHECKING:
    from matrix.investigate.findings.base import InvestigationResult

WorkloadOption = Annotated[
    str | None,
    typer.Option(
        "--workload", metavar="NAME", help="The entry of `models` to use. [default: the first]"
    ),
]
ResumeOption = Annotated[
    bool,
    typer.Option(
        "--resume",
        help="Continue the last search for the same spec or run, or the search in --out.",
    ),
]
OutputsOption = Annotated[
    bool, typer.Option("--outputs", help="Investigate changed outputs instead of speed.")
]


@contextlib.contextmanager
def investigation_progress(as_json: bool, can_resume: bool = True) -> Iterator[LiveProgress]:
    """Shows an investigation's progress.

    If the investigation is interrupted before it has a finding, prints a report on the measurements
    so far and exits. That report advises --resume, so it is left out without `can_resume`.
    """
    from matrix.investigate.experimenter import InvestigationInterrupted
    from matrix.report.files import report_run

    try:
        with LiveProgress() as progress:
            yield progress
    except InvestigationInterrupted as stop:
        if not (run := stop.latest_run()):
            raise
        text = "The search was interrupted before it had a finding."
        if can_resume:
            text = f"{report_run(run)[1]}\n{text}"
        else:
            text += f" Run the command again. What was measured is in {stop.result.folder}."
        raise typer.Exit(print_finding(stop.result, text, as_json)) from stop
    interrupts.begin_reporting()


def report_investigation(result: "InvestigationResult", as_json: bool) -> int:
    from matrix.report.files import report_run
    from matrix.results.run_folder import RunFolder

    _, text = report_run(RunFolder.open(Path(result.folder)), result)
    return print_finding(result, text, as_json)


def explain(
    path: SpecPath,
    a: Annotated[str, typer.Argument(metavar="A", help="The baseline environment.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The environment to compare with A.")],
    outputs: OutputsOption = False,
    budget: BudgetOption = None,
    resume: ResumeOption = False,
    workload: WorkloadOption = None,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Find the cause of a gap between two environments. Experiments test each difference."""
    from matrix.investigate.explain import ExplainOptions, explain_spec

    with investigation_progress(as_json) as progress:
        explanation = explain_spec(
            read_spec(path, budget),
            (a, b),
            workload,
            out,
            progress,
            resume,
            ExplainOptions(outputs),
        )
    return report_investigation(explanation, as_json)


def extract(
    folder: Annotated[
        Path, typer.Argument(metavar="RUN", help="The folder of a run that you made.")
    ],
    candidate: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The environment to reproduce. [default: the environment with the largest change]",
        ),
    ] = None,
    random_weights: Annotated[
        bool,
        typer.Option(
            "--random-weights", help="Use random weights and inputs, for a private model."
        ),
    ] = False,
    outputs: Annotated[
        bool,
        typer.Option(
            "--outputs",
            help="Reproduce changed outputs, never a gap in speed. By default, changed outputs "
            "are preferred, unless RUN is an investigation of speed.",
        ),
    ] = False,
    speed: Annotated[
        bool, typer.Option("--speed", help="Reproduce the gap in speed, even if outputs differ.")
    ] = False,
    resume: ResumeOption = False,
    workload: WorkloadOption = None,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Extract a small model that reproduces a finding. A script for maintainers comes with it."""
    from matrix.investigate.extract import ExtractTarget, extract_run
    from matrix.report.findings.kinds import stored_investigation
    from matrix.results.run_folder import RunFolder

    if outputs and speed:
        raise MatrixError("extract takes either --outputs or --speed. Remove one of the two.")
    target: ExtractTarget | None = "outputs" if outputs else "speed" if speed else None
    with investigation_progress(as_json) as progress:
        run = RunFolder.open(folder)
        earlier = stored_investigation(run)
        extraction = extract_run(
            run, earlier, candidate, workload, target, random_weights, out, progress, resume
        )
    return report_investigation(extraction, as_json)
