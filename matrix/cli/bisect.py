"""Defines the command `matrix bisect`."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.investigate import (
    OutputsOption,
    ResumeOption,
    WorkloadOption,
    investigation_progress,
    report_investigation,
)
from matrix.cli.options import AsJson, OutFolder, default_launcher_with_note, read_spec, with_budget
from matrix.cli.work_options import (
    AllowNetworkOption,
    AllowWritesOption,
    ConcurrencyOption,
    FrameOption,
    ModelOption,
    RateOption,
    RequestOption,
    WorkArguments,
)
from matrix.errors import MatrixError

_FORMS = (
    "bisect takes either SPEC PACKAGE GOOD BAD, `--git GOOD..BAD -- PROGRAM` or "
    "`--images TAG,TAG -- PROGRAM`."
)


def bisect(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SPEC PACKAGE GOOD BAD] [-- PROGRAM ARGS]",
            help="The YAML spec, a runtime or any package, a release without the change, and a "
            "release with the change or `latest`. With --git or --images, your program instead.",
        ),
    ] = None,
    git: Annotated[
        str | None,
        typer.Option(metavar="GOOD..BAD", help="Search the commits of your repository."),
    ] = None,
    images: Annotated[
        str | None,
        typer.Option(
            metavar="TAG,TAG,...", help="Search these images, from the good one to the bad one."
        ),
    ] = None,
    model: ModelOption = None,
    frame: FrameOption = None,
    requests: RequestOption = None,
    concurrency: ConcurrencyOption = None,
    rate: RateOption = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A setting for every commit or image. Can be repeated.",
        ),
    ] = None,
    allow_writes: AllowWritesOption = False,
    allow_network: AllowNetworkOption = False,
    environment: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The environment to install the releases in. [default: the baseline]",
        ),
    ] = None,
    outputs: OutputsOption = False,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The time limit for the whole search. [default: none]"),
    ] = None,
    resume: ResumeOption = False,
    workload: WorkloadOption = None,
    out: OutFolder = None,
    as_json: AsJson = False,
) -> int:
    """Find the first release, commit or image that changed the speed or outputs."""
    from matrix.investigate.bisect import bisect_history, bisect_spec
    from matrix.investigate.commits import CommitHistory
    from matrix.investigate.image_tags import ImageHistory
    from matrix.spec.assignments import parse_settings

    words = arguments or []
    work = WorkArguments(
        None, model, requests, concurrency, rate, allow_writes, allow_network, frame
    )
    if git is None and images is None:
        if len(words) != 4 or shared or work != WorkArguments():
            raise MatrixError(f"{_FORMS} A spec says itself what to run.")
        path, package, good, bad = words
        spec = read_spec(Path(path), budget)
        # A spec's budget is meant for one run, but a bisection makes many runs.
        spec = spec if budget else spec.with_budget(None)
        with investigation_progress(as_json) as progress:
            bisection = bisect_spec(
                spec, environment, package, (good, bad), outputs, workload, out, progress, resume
            )
        return report_investigation(bisection, as_json)
    names_a_spec = any(word.lower().endswith((".yaml", ".yml")) for word in words[:1])
    if None not in (git, images) or environment or workload or names_a_spec:
        raise MatrixError(f"{_FORMS} Do not mix these forms.")
    settings = dataclasses.replace(work, program=arguments).settings(parse_settings(shared or []))
    launcher = functools.cache(default_launcher_with_note)
    with investigation_progress(as_json) as progress:
        history = (
            ImageHistory(images or "", settings, launcher, progress)
            if git is None
            else CommitHistory(git, settings, launcher, progress)
        )
        spec = with_budget(history.spec_at(history.bad), budget)
        bisection = bisect_history(history, spec, outputs, out, progress, resume)
    return report_investigation(bisection, as_json)
