"""Defines the commands `matrix run` and `matrix merge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matrix import interrupts
from matrix.cli.console import LiveProgress, print_finding
from matrix.cli.options import (
    AsJson,
    BudgetOption,
    OutFolder,
    default_launcher_with_note,
    read_spec,
    with_budget,
)
from matrix.cli.output import AllOption, CheckOption
from matrix.errors import MatrixError

if TYPE_CHECKING:
    from matrix.results.run_folder import RunFolder
    from matrix.spec.load import Spec


def _report(
    results: "RunFolder", spec: str | None, check: bool, as_json: bool, everything: bool
) -> int:
    interrupts.begin_reporting()

    from matrix.report.files import report_run

    summary, text = report_run(results, spec=spec, everything=everything)
    return print_finding(summary, text, as_json, check)


def _spec_of_model(model: str, axes: list[str], budget: str | None) -> "Spec":
    from matrix.spec.assignments import parse_axes
    from matrix.spec.load import spec_of_model

    return with_budget(spec_of_model(model, parse_axes(axes), default_launcher_with_note), budget)


def run(
    named: Annotated[str, typer.Argument(metavar="SPEC", help="The YAML spec, or a model.")],
    axes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=A,B]...", help="With a model: the settings. Several values make an axis."
        ),
    ] = None,
    out: OutFolder = None,
    check: CheckOption = False,
    not_slower: Annotated[
        bool,
        typer.Option("--not-slower", help="Stop once a slowdown is shown or ruled out."),
    ] = False,
    budget: BudgetOption = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Continue the last run of this spec, or the run in --out."),
    ] = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run one of N parts, for `matrix merge`.")
    ] = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Run the shards as a Slurm job array.")
    ] = False,
    cancel: Annotated[
        bool,
        typer.Option(
            "--cancel", help="With --slurm: cancel the job, and report the results so far."
        ),
    ] = False,
    everything: AllOption = False,
    as_json: AsJson = False,
) -> int:
    """Build, measure and compare every environment."""
    path = Path(named)
    if axes and (slurm or path.suffix.lower() in (".yaml", ".yml")):
        raise MatrixError(
            f"'{axes[0].partition('=')[0]}' can be given only with a model. Put the setting "
            "in the spec."
        )
    if slurm and budget:
        raise MatrixError("the jobs of --slurm read the spec themselves. Set `budget` there.")
    if (slurm and shard) or (cancel and not slurm):
        raise MatrixError(
            "--cancel needs --slurm, and --slurm makes its own shards (`slurm: {shards: N}`)."
        )
    with LiveProgress() as progress:
        if slurm:
            from matrix.measure.slurm import cancel_on_slurm, run_on_slurm

            results = (
                cancel_on_slurm(path.stem, out, progress)
                if cancel
                else run_on_slurm(read_spec(path), out, resume, not_slower, progress)
            )
        else:
            # Check the model before importing the rest of matrix, so that a bad model fails
            # quickly.
            from matrix.workload.model import check_local_models

            spec = _spec_of_model(named, axes, budget) if axes else read_spec(path, budget)
            check_local_models(spec)
            from matrix.measure.session import run_spec

            results = run_spec(spec, spec.path.stem, out, progress, resume, shard, not_slower)
    return _report(
        results, str(results.folder / "spec.yaml" if axes else path), check, as_json, everything
    )


def merge(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="The shards' run folders.")
    ],
    out: OutFolder = None,
    check: CheckOption = False,
    everything: AllOption = False,
    as_json: AsJson = False,
) -> int:
    """Join shards into one run."""
    from matrix.results.merge import merge_folders

    return _report(merge_folders(folders, out), None, check, as_json, everything)
