"""Chooses the folder that a program runs in."""

from __future__ import annotations

import os
import shutil

from .. import folders
from ..protocol import ProgramJob

_COPY = "program"


def first_missing_file(folder: str, program: ProgramJob) -> str | None:
    """Returns the first file on the program's command line that the folder lacks."""
    lacking = (name for name in program["needs"] if not os.path.exists(os.path.join(folder, name)))
    return next(lacking, None)


def choose_working_folder(program: ProgramJob) -> str:
    """Returns the folder to run the program in: the image's folder if suitable, or else the user's.

    If the user's folder was sent to the environment, the program runs in a copy.
    """
    image, own = program["image_folder"], program["folder"]
    if image and not (own and (program["prefers_folder"] or first_missing_file(image, program))):
        return image
    assert own
    if not program["is_sent"]:
        return own
    if not os.path.isdir(_COPY):
        shutil.copytree(own, _COPY, copy_function=folders.copy_or_link)
        if image and program["prefers_folder"]:
            _add_from_image(image, _COPY)
    return os.path.abspath(_COPY)


def _add_from_image(image: str, copy: str) -> None:
    """Links in the files that only the image has, such as downloaded models."""
    for root, _, _ in list(os.walk(copy)):
        folders.link_missing(os.path.join(image, os.path.relpath(root, copy)), root)
