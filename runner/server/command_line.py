"""Adapts a server's command line and variables to the environment that runs the command."""

from __future__ import annotations

import os
import re
import shutil

from ..protocol import ServerJob

_PYTHON = re.compile(r"python[\d.]*")


def server_variables(server: ServerJob) -> dict[str, str]:
    """Returns the server's variables. The environment's own programs come first on PATH."""
    variables = dict(os.environ)
    if folder := os.path.dirname(server["python"] or ""):
        variables["PATH"] = os.pathsep.join([folder, os.environ.get("PATH", os.defpath)])
    return variables


def _in_working_folder(word: str) -> str:
    """Returns `app.py` for an image's path such as `/app/app.py`, if only `app.py` exists here."""
    if not os.path.isabs(word) or os.path.exists(word):
        return word
    parts = word.split("/")
    tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return next((os.path.join(".", tail) for tail in tails if os.path.isfile(tail)), word)


def resolve_command(server: ServerJob, variables: dict[str, str]) -> list[str]:
    """Returns the words to run, in the current working folder.

    The command may come from another environment's image, whose paths do not exist here.
    """
    program, *arguments = server["run"]
    name, path, python = os.path.basename(program), variables.get("PATH"), server["python"]
    if server["image_folder"] is None:
        program, *arguments = map(_in_working_folder, server["run"])
    is_foreign = os.path.isabs(program) and server["image_folder"] is None
    if _PYTHON.fullmatch(name) and (program == name or is_foreign):
        program = python or shutil.which(name, path=path) or "python3"
    elif is_foreign and python and (own := shutil.which(name, path=os.path.dirname(python))):
        program = own
    elif os.path.isabs(program) and not os.path.exists(program):
        program = name
    elif name.endswith(".py") and not shutil.which(program, path=path):
        return [python or "python3", program, *arguments]
    return [program, *arguments]
