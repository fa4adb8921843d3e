"""Keeps `uv run` and similar tools from running a program outside the environment under test."""

from __future__ import annotations

import os
import re
import shutil
import sys

from ..channel import RunnerError
from ..command_line import command_variables, resolve_command
from ..protocol import ProgramJob

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
# `TOOL run COMMAND` would run the command in the project's own virtualenv.
_PROJECT_TOOLS = ("uv", "poetry", "pdm", "pipenv")
# These options of `uv run` only choose or update that virtualenv.
_IGNORED_OPTIONS = re.compile(
    r"--(frozen|locked|offline|active|quiet|exact|script|(no-)?dev|all-\w+"
    r"|no-(sync|project|cache|progress|config|editable|default-groups))|-[qs]"
)
_IGNORED_OPTIONS_WITH_VALUE = ("--extra", "--group", "--no-group", "--package")


def _without_project_tool(words: list[str]) -> list[str]:
    """Returns the command of a line such as `uv run --frozen app.py`."""
    tool, rest = os.path.basename(words[0]), words[2:]
    while rest and rest[0].startswith("-"):
        option = rest.pop(0)
        name, has_value, _ = option.partition("=")
        if option in ("-m", "--module"):
            return ["python", "-m", *rest]
        if option == "--":
            break
        if name in _IGNORED_OPTIONS_WITH_VALUE:
            del rest[: not has_value]
        elif not _IGNORED_OPTIONS.fullmatch(option):
            raise RunnerError(
                f"`{tool} run {name}` cannot be used, because the program must run in the "
                "environment under test. Remove the option, and list packages under `packages`."
            )
    if not rest:
        raise RunnerError(f"`{tool} run` names no command. Write `{tool} run app.py`.")
    return rest


def command_and_variables(program: ProgramJob) -> tuple[list[str], dict[str, str]]:
    """Returns the words to run in the current folder, and their environment variables."""
    if program["python"]:
        program = {**program, "python": sys.executable}
    words, variables = list(program["run"]), command_variables(program)
    while words[1:] and _ASSIGNMENT.fullmatch(words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
    # A shell script may call uv too.
    variables.update(UV_OFFLINE="1", UV_NO_SYNC="1")
    if program["python"]:
        variables.update(UV_PROJECT_ENVIRONMENT=sys.prefix, UV_PYTHON=sys.executable)
    # In the user's own image, the project's virtualenv is the environment under test.
    is_in_image = not program["python"] and shutil.which(words[0], path=variables.get("PATH"))
    if os.path.basename(words[0]) in _PROJECT_TOOLS and words[1:2] == ["run"] and not is_in_image:
        words = _without_project_tool(words)
    program = {**program, "run": words}
    return resolve_command(program, variables), variables
