"""Defines the command `matrix why`."""

from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.console import print_json, print_result
from matrix.cli.investigate import OutputsOption, investigation_progress
from matrix.cli.options import (
    AsJson,
    BudgetOption,
    OutFolder,
    default_launcher_with_note,
    with_budget,
)
from matrix.cli.work_options import (
    AllowNetworkOption,
    AllowWritesOption,
    ConcurrencyOption,
    FrameOption,
    ModelOption,
    ProgramArgument,
    RateOption,
    RequestOption,
    WorkArguments,
)


def why(
    fast: Annotated[
        str,
        typer.Argument(
            metavar="FAST",
            help="The fast environment: a Python or a virtualenv, an image, a Dockerfile, "
            "a compose file, a Kubernetes manifest, a container, "
            "a quoted `docker run` line, a requirements or lock file, git:REF, or KEY=VALUE.",
        ),
    ],
    slow: Annotated[
        str,
        typer.Argument(metavar="SLOW", help="The slow environment, in any form that FAST accepts."),
    ],
    program: ProgramArgument = None,
    model: ModelOption = None,
    frame: FrameOption = None,
    requests: RequestOption = None,
    concurrency: ConcurrencyOption = None,
    rate: RateOption = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A setting for both environments. Can be repeated."
        ),
    ] = None,
    allow_writes: AllowWritesOption = False,
    allow_network: AllowNetworkOption = False,
    outputs: OutputsOption = False,
    budget: BudgetOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the last search, or the search in --out.")
    ] = False,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Find out why your program or server is slower in one environment."""
    from matrix.cli.why_advice import command_line_advice
    from matrix.investigate.why import explain_why, why_spec
    from matrix.report.files import report_run
    from matrix.results.run_folder import SPEC_FILE, RunFolder
    from matrix.spec.assignments import parse_settings

    work = WorkArguments(
        program, model, requests, concurrency, rate, allow_writes, allow_network, frame
    )
    settings = work.settings(parse_settings(shared or []))
    spec = why_spec(fast, slow, settings, default_launcher_with_note)
    with investigation_progress(as_json) as progress:
        explanation = explain_why(with_budget(spec, budget), out, progress, resume, outputs)
    run = RunFolder.open(Path(explanation.folder))
    advice = list(command_line_advice(explanation, spec, (fast, slow), work, shared or []))
    summary, text = report_run(run, explanation, is_brief=True, advice=advice)
    if as_json:
        print_json(
            explanation.model_dump(mode="json")
            | summary.model_dump(mode="json", include={"comparisons"})
        )
    else:
        print_result(f"{text}    Spec: {run.folder / SPEC_FILE}")
    return explanation.exit_code(check=False)
