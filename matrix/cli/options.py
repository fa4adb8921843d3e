"""Defines the arguments and options that several commands share, and loads the spec."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matrix.cli.console import print_note
from matrix.cli.standard_input import warn_if_input_ignored
from matrix.errors import MatrixError

if TYPE_CHECKING:
    from matrix.spec.load import Spec

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The YAML spec.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
OutFolder = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The folder for the results. [default: runs/NAME-N]"),
]


BudgetOption = Annotated[
    str | None,
    typer.Option(
        "--budget",
        metavar="TIME",
        help="The time limit, such as 90s. Overrides the spec's `budget`.",
    ),
]


def default_launcher_with_note(machine: str | None = None) -> str:
    """Returns the default launcher, and prints a note if matrix falls back to virtualenvs."""
    from matrix.machine.lookup import default_launcher
    from matrix.spec.launchers import launcher_named

    launcher = default_launcher(machine)
    was_asked_for = not machine and os.environ.get("MATRIX_LAUNCHER")
    if not was_asked_for and (message := launcher_named(launcher).fallback_note(machine)):
        print_note(message)
    return launcher


def with_budget(spec: "Spec", budget: str | None) -> "Spec":
    """Returns the spec with the value of --budget applied, if the option was given."""
    from matrix.spec.values import parse_duration

    try:
        return spec.with_budget(parse_duration(budget)) if budget else spec
    except ValueError as error:
        raise MatrixError(f"--budget: {error}") from error


def read_spec(path: Path, budget: str | None = None, in_containers: bool = False) -> "Spec":
    """Loads a spec. With `in_containers`, Docker is the default launcher even if it is missing."""
    from matrix.spec.launchers import DOCKER_LAUNCHER
    from matrix.spec.load import load_spec

    launcher = (lambda _=None: DOCKER_LAUNCHER) if in_containers else default_launcher_with_note
    spec = load_spec(path, launcher)
    programs = (environment.settings.program for environment in spec.environments)
    if any(program and not program.stdin for program in programs):
        warn_if_input_ignored()
    return with_budget(spec, budget)
