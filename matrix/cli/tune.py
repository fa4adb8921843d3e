"""Defines the command `matrix tune`."""

from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.console import print_finding
from matrix.cli.investigate import investigation_progress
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


def tune(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET", help="The environment, in any form that `matrix why` accepts."
        ),
    ],
    program: ProgramArgument = None,
    model: ModelOption = None,
    frame: FrameOption = None,
    requests: RequestOption = None,
    concurrency: ConcurrencyOption = None,
    rate: RateOption = None,
    objective: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="latency|throughput|cpu",
            help="What to improve. [default: throughput with --concurrency above 1, else latency]",
        ),
    ] = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A setting of the environment. Can be repeated."
        ),
    ] = None,
    allow_writes: AllowWritesOption = False,
    allow_network: AllowNetworkOption = False,
    budget: BudgetOption = None,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Find the fastest settings for one environment, as a measured patch."""
    from matrix.investigate.tuning.tune import tune_environment, tune_spec
    from matrix.report.files import report_run
    from matrix.results.run_folder import RunFolder
    from matrix.spec.assignments import parse_settings

    work = WorkArguments(
        program, model, requests, concurrency, rate, allow_writes, allow_network, frame
    )
    settings = work.settings(parse_settings(shared or []))
    spec = with_budget(tune_spec(target, settings, objective, default_launcher_with_note), budget)
    with investigation_progress(as_json, can_resume=False) as progress:
        tuning = tune_environment(spec, out, progress)
    _, text = report_run(RunFolder.open(Path(tuning.folder)), tuning, is_brief=True)
    return print_finding(tuning, text, as_json)
