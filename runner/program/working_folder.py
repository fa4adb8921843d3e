"""Chooses the folder that a program runs in."""

from __future__ import annotations

import os
import shutil

from .. import folders
from ..protocol import FolderJob

_COPY_FOLDER = "program"


def first_missing_file(folder: str, program: FolderJob) -> str | None:
    """Returns the first file on the program's command line that the folder lacks."""
    missing = (name for name in program["needs"] if not os.path.exists(os.path.join(folder, name)))
    return next(missing, None)


def choose_working_folder(program: FolderJob) -> str:
    """Returns the folder to run the program in: the image's folder if suitable, or else the user's.

    If the user's folder was sent to the environment, the program runs in a copy.
    """
    image, user_folder = program["image_folder"], program["folder"]
    if image and not (
        user_folder and (program["prefers_folder"] or first_missing_file(image, program))
    ):
        return image
    assert user_folder
    if not program["is_sent"]:
        return user_folder
    if not os.path.isdir(_COPY_FOLDER):
        shutil.copytree(user_folder, _COPY_FOLDER, copy_function=folders.copy_or_link)
        if image and program["prefers_folder"]:
            _add_from_image(image, _COPY_FOLDER)
    return os.path.abspath(_COPY_FOLDER)


def _add_from_image(image: str, copy: str) -> None:
    """Links in the files that only the image has, such as downloaded models."""
    for root, _, _ in list(os.walk(copy)):
        folders.link_missing(os.path.join(image, os.path.relpath(root, copy)), root)
