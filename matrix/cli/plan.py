"""Defines the command `matrix plan`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from matrix.cli.console import print_json, print_result
from matrix.cli.options import AsJson, SpecPath, read_spec


def plan(
    path: SpecPath,
    dockerfiles: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each Dockerfile and its context here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the environments, their conflicts and what is cached."""
    from matrix.provision.overview import make_plan_overview
    from matrix.report.plan_text import overview_text

    # With --dockerfiles, plan for containers even if this machine has no Docker daemon.
    overview = make_plan_overview(read_spec(path, in_containers=bool(dockerfiles)), dockerfiles)
    if as_json:
        environments = list(map(dataclasses.asdict, overview.environments))
        print_json({"format": 1, "baseline": overview.baseline, "environments": environments})
    else:
        print_result(
            overview_text(overview) + (f"\nDockerfiles: {dockerfiles}" if dockerfiles else "")
        )
