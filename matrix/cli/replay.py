"""Defines the command `matrix replay`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.console import LiveProgress, print_finding, print_json, print_note, print_result
from matrix.cli.options import AsJson, OutFolder
from matrix.errors import ExitCode, MatrixError


def _require_consent(missing: list[str], yes: bool) -> None:
    if missing:
        names = ", ".join(Path(name).name for name in missing)
        raise MatrixError(f"the bundle was made without {names}. Give each file with --file PATH.")
    if yes:
        return
    typer.echo("\nA spec is code, and runs with your rights. Run it? [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise MatrixError("nothing was run. Answer y, or add --yes, if you trust the bundle.")


def replay(
    path: Annotated[Path, typer.Argument(metavar="BUNDLE", help="The zip file.")],
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "--model", metavar="PATH", help="A file that the bundle lacks."),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Run without asking for confirmation.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would run.")] = False,
    unlocked: Annotated[
        bool,
        typer.Option("--unlocked", help="Use the spec's versions instead of the locked versions."),
    ] = False,
    out: OutFolder = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if the finding does not hold, 4 if undecided.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Rebuild a bundle here and see whether its finding holds."""
    from matrix.share.replay import open_bundle

    with open_bundle(path, files or [], lock=not unlocked, out=out) as bundle:
        if dry_run and as_json:
            print_json({"format": 1, **vars(bundle.plan)})
            return ExitCode.DONE
        (print_result if dry_run else print_note)(bundle.plan_text)
        if dry_run:
            return ExitCode.DONE
        _require_consent(bundle.plan.missing, yes)
        with LiveProgress() as progress:
            replayed, text = bundle.replay(progress)
    return print_finding(replayed, text, as_json, check)
