"""Defines the commands `matrix schema` and `matrix completion`, for editors and shells."""

import json
from typing import Annotated, Literal

import typer


def schema() -> None:
    """Print the JSON Schema of specs, for an editor."""
    from matrix.spec.schema import spec_schema

    print(json.dumps(spec_schema(), indent=1))


def completion(
    shell: Annotated[
        Literal["bash", "zsh", "fish", "powershell"],
        typer.Argument(metavar="SHELL", help="bash, zsh, fish or powershell."),
    ],
) -> None:
    """Print a shell's completion script."""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    print(get_completion_script(prog_name="matrix", complete_var="_MATRIX_COMPLETE", shell=shell))
