"""Restores the values that a bundle hides, from variables that the user exports for a replay."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from matrix import secrets
from matrix.secrets import ARGUMENT_VARIABLE
from matrix.spec.container_settings import unscoped_key
from matrix.spec.curl import CURL_LINE_KEYS
from matrix.spec.disclosure import COMMAND_LINE_KEYS, VARIABLE_PREFIXES
from matrix.spec.flat_settings import FlatSettings

_HIDDEN_DOCKERFILE_VARIABLE = re.compile(rf'([\w.-]+)="({secrets.HIDDEN_LABEL_PATTERN.pattern})"')


def _note(description: str, variable: str) -> str:
    if variable in os.environ:
        return f"{description} is hidden, and gets the value of your {variable}."
    return f"{description} is hidden. Export {variable} to set it."


def export_notes(flat_settings: FlatSettings) -> Iterator[str]:
    """Yields a note for each hidden value in the settings, naming the variable that supplies it."""
    for key, value in flat_settings.items():
        own_key = unscoped_key(key)
        labels = dict.fromkeys(
            match[0] for match in secrets.HIDDEN_LABEL_PATTERN.finditer(str(value))
        )
        for label in labels if own_key in (*COMMAND_LINE_KEYS, *CURL_LINE_KEYS) else ():
            yield _note(
                f"The argument {label} of {key}", secrets.variable_for(ARGUMENT_VARIABLE, label)
            )
        for prefix in VARIABLE_PREFIXES:
            if labels and own_key.startswith(prefix):
                yield _note(key, secrets.variable_for(own_key.removeprefix(prefix), value))


def dockerfile_notes(text: str) -> Iterator[str]:
    """Yields a note for each hidden value in a Dockerfile, naming the variable that supplies it."""
    for match in _HIDDEN_DOCKERFILE_VARIABLE.finditer(text):
        yield _note(f"{match[1]} in a Dockerfile", secrets.variable_for(match[1], match[2]))


def restore_hidden_arguments(flat_settings: FlatSettings) -> FlatSettings:
    """Fills in the hidden arguments of command lines. Hidden variables are filled in at launch."""

    def restore(value: Any, is_line: bool) -> Any:
        def argument(match: re.Match[str]) -> str:
            exported = os.environ.get(secrets.variable_for(ARGUMENT_VARIABLE, match[0]), match[0])
            return shlex.quote(exported) if is_line else exported

        if isinstance(value, list):
            return [restore(word, is_line=False) for word in value]
        return (
            secrets.HIDDEN_LABEL_PATTERN.sub(argument, value) if isinstance(value, str) else value
        )

    return {
        k: restore(v, is_line=True) if unscoped_key(k) in COMMAND_LINE_KEYS else v
        for k, v in flat_settings.items()
    }


def restore_dockerfile_variables(dockerfile: str) -> str:
    def restore(match: re.Match[str]) -> str:
        value = os.environ.get(secrets.variable_for(match[1], match[2]), "")
        return f"{match[1]}={shlex.quote(value)}"

    return _HIDDEN_DOCKERFILE_VARIABLE.sub(restore, dockerfile)
