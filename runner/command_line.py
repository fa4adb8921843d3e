"""Adapts the command line of a server or a program to the environment that runs the command."""

from __future__ import annotations

import os
import re
import shutil
from typing import Iterable

from .protocol import CommandLineJob, ProgramJob

_PYTHON = re.compile(r"python[\d.]*")
_SCRIPT_SUFFIXES = (".py", ".sh", ".js")


def command_variables(job: CommandLineJob) -> dict[str, str]:
    """Returns the command's variables. The environment's own programs come first on PATH."""
    variables = dict(os.environ)
    if folder := os.path.dirname(job["python"] or ""):
        variables["PATH"] = os.pathsep.join([folder, os.environ.get("PATH", os.defpath)])
    return variables


def _in_working_folder(word: str) -> str:
    """Returns `app.py` for an image's path such as `/app/app.py`, if only `app.py` exists here."""
    if not os.path.isabs(word) or os.path.exists(word):
        return word
    # The command may be about to create this file, and must not overwrite another file instead.
    if os.access(os.path.dirname(word), os.W_OK) and not word.endswith(_SCRIPT_SUFFIXES):
        return word
    parts = word.split("/")
    tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return next((os.path.join(".", tail) for tail in tails if os.path.isfile(tail)), word)


def with_local_paths(job: CommandLineJob, words: Iterable[str]) -> list[str]:
    """Returns the words, with the paths of another environment's image mapped to this folder."""
    return list(map(_in_working_folder, words) if job["image_folder"] is None else words)


def with_local_target(program: ProgramJob) -> ProgramJob:
    """Returns the program with its script and its arguments mapped to the working folder."""
    target, *arguments = with_local_paths(program, [program["target"], *program["arguments"]])
    return {**program, "target": target, "arguments": arguments}


def resolve_command(job: CommandLineJob, variables: dict[str, str]) -> list[str]:
    """Returns the words to run, in the current working folder.

    The command may come from another environment's image, whose paths do not exist here.
    """
    name, path, python = os.path.basename(job["run"][0]), variables.get("PATH"), job["python"]
    program, *arguments = with_local_paths(job, job["run"])
    is_foreign = os.path.isabs(program) and job["image_folder"] is None
    if _PYTHON.fullmatch(name) and (program == name or is_foreign):
        program = python or shutil.which(name, path=path) or "python3"
    elif is_foreign and python and (own := shutil.which(name, path=os.path.dirname(python))):
        program = own
    elif os.path.isabs(program) and not os.path.exists(program):
        program = name
    elif name.endswith(".py") and not shutil.which(program, path=path):
        return [python or "python3", program, *arguments]
    return [program, *arguments]
