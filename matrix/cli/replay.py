import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matrix.cli.console import LiveProgress, note, say, say_json
from matrix.cli.options import AsJson, OutFolder
from matrix.errors import Exit, MatrixError

if TYPE_CHECKING:
    from matrix.compare.summary import Summary
    from matrix.results.run import Run
    from matrix.share.replay import Replay
    from matrix.spec.load import Spec


def _require_consent(plan: "Replay", yes: bool) -> None:
    if plan.missing:
        names = ", ".join(Path(name).name for name in plan.missing)
        raise MatrixError(f"the bundle was made without {names}. Give each with --file PATH.")
    if yes:
        return
    typer.echo("\nA spec is code, and runs with your rights. Run it? [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise MatrixError("nothing was run. Answer y, or add --yes, if you trust the bundle.")


def _measure(spec: "Spec", out: Path | None, name: str) -> "Run":
    from matrix.measure.session import build_and_measure, prepare
    from matrix.results.begin import next_folder

    with LiveProgress() as progress:
        prepared = prepare(spec, progress)
        run = prepared.open_run(out or next_folder(f"{name}-replay"))
        build_and_measure(prepared, run, progress)
    return run


def _conclude(runs: "tuple[Run, Run]", found: "Summary", check: bool, as_json: bool) -> int:
    from matrix.compare.summarize import exit_code, summarize
    from matrix.report.files import write_reports
    from matrix.report.terminal import render_text
    from matrix.report.view import build_report
    from matrix.share.replay_text import outcome_text
    from matrix.share.reproduction import check_code, reproduce

    summary = summarize(runs[1])
    report = write_reports(runs[1], summary)
    replayed = reproduce(runs, found, summary)
    if as_json:
        say_json(replayed.model_dump(mode="json"))
    else:
        say(f"{render_text(build_report(summary))}\n\n{outcome_text(replayed)}\nReport: {report}")
    return exit_code(summary, check=False) or (check_code(replayed) if check else Exit.DONE)


def replay(
    path: Annotated[Path, typer.Argument(metavar="BUNDLE", help="The zip file.")],
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "--model", metavar="PATH", help="A file that the bundle lacks."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would run.")] = False,
    unlocked: Annotated[
        bool, typer.Option("--unlocked", help="Take the spec's versions, not the locked ones.")
    ] = False,
    out: OutFolder = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if the finding does not hold, 4 if undecided.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Rebuild a bundle here and see whether its finding holds."""
    from matrix.report.view import build_report
    from matrix.results.begin import require_empty
    from matrix.results.run import Run
    from matrix.share.bundle_file import unpack
    from matrix.share.recorded_outputs import summarize_stored
    from matrix.share.replay import plan_replay, settle
    from matrix.share.replay_text import plan_text

    if out:
        require_empty(out, "Name another folder with --out.")
    with tempfile.TemporaryDirectory() as scratch:
        index = unpack(path, Path(scratch), with_files=True)
        original = Run.open(Path(scratch))
        found = summarize_stored(original)
        plan = plan_replay(original, index, files or [], lock=not unlocked)
        if dry_run and as_json:
            say_json({"format": 1, **vars(plan)})
            return Exit.DONE
        (say if dry_run else note)(plan_text(plan, original, build_report(found).findings))
        if dry_run:
            return Exit.DONE
        _require_consent(plan, yes)
        run = _measure(settle(plan, original, index), out, path.stem)
        return _conclude((original, run), found, check, as_json)
