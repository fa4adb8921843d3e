"""Defines the commands `matrix build` and `matrix clean`."""

import dataclasses
from typing import Annotated

import typer

from matrix.cli.console import LiveProgress, print_json, print_result
from matrix.cli.options import AsJson, SpecPath, read_spec
from matrix.errors import ExitCode


def build(
    path: SpecPath,
    push: Annotated[
        bool, typer.Option("--push", help="Push the images to the spec's `registry`.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Build every image and virtualenv ahead of time. This needs no GPU."""
    from matrix.provision.build import build_all_environments

    with LiveProgress() as progress:
        outcomes = build_all_environments(read_spec(path), push, progress)
    if as_json:
        print_json({"format": 1, "environments": list(map(dataclasses.asdict, outcomes))})
    for outcome in () if as_json else outcomes:
        ready = f"ready ({outcome.image or outcome.launcher})"
        print_result(
            f"{outcome.name}: {f'{outcome.status}: {outcome.error}' if outcome.error else ready}"
        )
    failed = any(outcome.status == "failed" for outcome in outcomes)
    return ExitCode.ENVIRONMENT_FAILED if failed else ExitCode.DONE


def clean(
    machine: Annotated[
        str | None, typer.Option(metavar="NAME", help="Clean another machine, named as in a spec.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be removed.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Remove the images, volumes and caches that matrix made. Run folders are kept."""
    from matrix.provision.building.cleanup import clean_machine

    with LiveProgress() as progress:
        removed, kept = clean_machine(machine, dry_run, progress)
    if as_json:
        print_json({"format": 1, "removed": removed, "kept": kept})
    else:
        lines = [f"{'Would remove' if dry_run else 'Removed'} {name}" for name in removed]
        print_result(
            "\n".join([*lines, *(f"Kept {reason}" for reason in kept)]) or "Nothing to remove."
        )
    return ExitCode.USAGE if kept else ExitCode.DONE
