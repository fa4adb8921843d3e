from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matrix.cli.console import LiveProgress, note, say, say_json
from matrix.cli.options import AsJson, Budget, OutFolder, SpecPath, read_spec
from matrix.cli.output import Check
from matrix.errors import EnvironmentFailure, MatrixError

if TYPE_CHECKING:
    from matrix.results.run import Run


def _conclude(results: "Run", spec: str | None, check: bool, as_json: bool) -> int:
    from matrix.compare.summarize import exit_code, summarize
    from matrix.report.files import write_reports
    from matrix.report.terminal import render_text
    from matrix.report.view import build_report

    summary = summarize(results)
    report = write_reports(results, summary)
    if as_json:
        say_json(summary.model_dump(mode="json"))
    else:
        say(f"{render_text(build_report(summary), spec)}\nReport: {report}")
    return exit_code(summary, check)


def _run_here(
    path: Path, out: Path | None, resume: bool, shard: str | None, budget: str | None
) -> "Run":
    from matrix.workload.model import check_local_models

    spec = read_spec(path, budget)
    check_local_models(spec)

    from matrix.measure.session import build_and_measure, prepare
    from matrix.measure.shards import assign, parse_shard
    from matrix.results.begin import folder_for

    number, count = parse_shard(shard) if shard else (None, None)
    with LiveProgress() as progress:
        prepared = prepare(spec, progress)
        name = f"{path.stem}-shard{number}" if shard else path.stem
        results = prepared.open_run(out or folder_for(name, resume), resume)
        assign(results, prepared.planned, number, count)
        build_and_measure(prepared, results, progress)
    return results


def _run_on_slurm(path: Path, out: Path | None, resume: bool, cancel: bool) -> "Run":
    from matrix.machine.lookup import default_launcher
    from matrix.measure.session import prepare
    from matrix.measure.slurm import JobArray
    from matrix.results.begin import folder_for
    from matrix.results.merge import check_shards, merge_shards

    with LiveProgress() as progress:
        prepared = None if cancel else prepare(read_spec(path), progress)
        jobs = JobArray(out or folder_for(f"{path.stem}-slurm", resume or cancel))
        if prepared:
            jobs.submit(prepared, default_launcher(), resume, progress)
        else:
            jobs.cancel()
        try:
            jobs.wait(progress)
        except KeyboardInterrupt:
            note(f"Job {jobs.job} goes on. Add --resume to wait for it, or --cancel to end it.")
            raise
    if not jobs.shard_folders:
        raise EnvironmentFailure(f"no shard started. Their logs are in {jobs.folder / 'shards'}.")
    return merge_shards(check_shards(jobs.shard_folders), jobs.folder)


def run(
    path: SpecPath,
    out: OutFolder = None,
    check: Check = False,
    budget: Budget = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Add to the last run of this spec, or to --out.")
    ] = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run one of N parts, for `matrix merge`.")
    ] = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Run the shards as a Slurm job array.")
    ] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="With --slurm: end the job, and report what it has.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Build, measure and compare every environment."""
    if slurm and budget:
        raise MatrixError("the jobs of --slurm read the spec themselves. Set `budget` there.")
    if (slurm and shard) or (cancel and not slurm):
        raise MatrixError(
            "--cancel needs --slurm, and --slurm makes its own shards (`slurm: {shards: N}`)."
        )
    results = (
        _run_on_slurm(path, out, resume, cancel)
        if slurm
        else _run_here(path, out, resume, shard, budget)
    )
    return _conclude(results, str(path), check, as_json)


def merge(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="The shards' run folders.")
    ],
    out: OutFolder = None,
    check: Check = False,
    as_json: AsJson = False,
) -> int:
    """Join shards into one run."""
    from matrix.results.begin import next_folder, require_empty
    from matrix.results.merge import check_shards, merge_shards

    shards = check_shards(folders)
    folder = out or next_folder("merged")
    require_empty(folder)
    return _conclude(merge_shards(shards, folder), None, check, as_json)
