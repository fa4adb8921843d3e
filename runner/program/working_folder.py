"""Chooses the folder that a program runs in."""

from __future__ import annotations

import os
import shutil

from .. import folders
from ..protocol import ProgramJob

_COPY = "program"


def first_missing_file(folder: str, program: ProgramJob) -> str | None:
    """The first file of the command line that the folder lacks."""
    lacking = (name for name in program["needs"] if not os.path.exists(os.path.join(folder, name)))
    return next(lacking, None)


def choose_working_folder(program: ProgramJob) -> str:
    """Makes a copy of the user's folder, if that was sent and the image's own will not do."""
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
    """The image may hold files that the user's folder never had, such as downloaded models."""
    for root, _, _ in list(os.walk(copy)):
        folders.link_missing(os.path.join(image, os.path.relpath(root, copy)), root)
