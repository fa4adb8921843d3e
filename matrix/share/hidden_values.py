"""Restores the values that a bundle hides, from variables that the user exports for a replay."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from matrix import secrets
from matrix.spec.disclosure import COMMAND_LINE_KEYS, VARIABLE_PREFIXES
from matrix.spec.flat_settings import FlatSettings

_ARGUMENT = "MATRIX_ARGUMENT"
_IN_DOCKERFILE = re.compile(rf'([\w.-]+)="({secrets.HIDDEN_LABEL_PATTERN.pattern})"')


def _note(what: str, variable: str) -> str:
    if variable in os.environ:
        return f"{what} is hidden, and gets the value of your {variable}."
    return f"{what} is hidden. Export {variable} to set it."


def export_notes(leaves: FlatSettings) -> Iterator[str]:
    """Yields a note for each hidden value in the settings, naming the variable that supplies it."""
    for leaf, value in leaves.items():
        labels = dict.fromkeys(
            found[0] for found in secrets.HIDDEN_LABEL_PATTERN.finditer(str(value))
        )
        for label in labels if leaf in COMMAND_LINE_KEYS else ():
            yield _note(f"The argument {label} of {leaf}", secrets.variable_for(_ARGUMENT, label))
        for prefix in VARIABLE_PREFIXES:
            if labels and leaf.startswith(prefix):
                yield _note(leaf, secrets.variable_for(leaf.removeprefix(prefix), value))


def dockerfile_notes(text: str) -> Iterator[str]:
    """Yields a note for each hidden value in a Dockerfile, naming the variable that supplies it."""
    for found in _IN_DOCKERFILE.finditer(text):
        yield _note(f"{found[1]} in a Dockerfile", secrets.variable_for(found[1], found[2]))


def restore_hidden_arguments(leaves: FlatSettings) -> FlatSettings:
    """Fills in the hidden arguments of command lines. Hidden variables are filled in at launch."""

    def filled(value: Any, is_line: bool) -> Any:
        def argument(found: re.Match[str]) -> str:
            own = os.environ.get(secrets.variable_for(_ARGUMENT, found[0]), found[0])
            return shlex.quote(own) if is_line else own

        if isinstance(value, list):
            return [filled(word, is_line=False) for word in value]
        return (
            secrets.HIDDEN_LABEL_PATTERN.sub(argument, value) if isinstance(value, str) else value
        )

    return {k: filled(v, is_line=True) if k in COMMAND_LINE_KEYS else v for k, v in leaves.items()}


def restore_dockerfile_variables(dockerfile: str) -> str:
    def filled(found: re.Match[str]) -> str:
        value = os.environ.get(secrets.variable_for(found[1], found[2]), "")
        return f"{found[1]}={shlex.quote(value)}"

    return _IN_DOCKERFILE.sub(filled, dockerfile)
