"""Records the files of a finished installation, and later checks that all of them still exist.

    inventory.py record|check MARKER

The installation is the folder that contains MARKER. `check` prints whole, missing or changed.
"""

from __future__ import annotations

import csv
import json
import os
import sys
from typing import Iterator


def _files(folder: str) -> Iterator[str]:
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (os.path.join(root, name) for name in names)


def _listed_by_packages(folder: str) -> dict[str, int | None]:
    """Returns the files that the installed packages list in their RECORD files, without sizes.

    This list is used when the marker is empty, as earlier releases of matrix wrote it.
    """
    listed: dict[str, int | None] = {}
    for own in {os.path.dirname(path) for path in _files(folder)}:
        if own.endswith(".dist-info") and os.path.exists(os.path.join(own, "INSTALLER")):
            record = os.path.join(own, "RECORD")
            listed[record] = None
            if os.path.exists(record):
                with open(record, encoding="utf-8", newline="") as file:
                    names = [row[0] for row in csv.reader(file) if row and ".." not in row[0]]
                for name in (name for name in names if not name.endswith(".pyc")):
                    listed[os.path.join(os.path.dirname(own), name)] = None
    return listed


def record(marker: str) -> None:
    folder = os.path.dirname(marker)
    sizes = {os.path.relpath(path, folder): os.lstat(path).st_size for path in _files(folder)}
    with open(f"{marker}.partial", "w") as file:
        json.dump(sizes, file)
    os.replace(file.name, marker)


def check(marker: str) -> str:
    folder = os.path.dirname(marker)
    with open(marker) as file:
        text = file.read()
    state = "whole"
    for name, size in (json.loads(text) if text else _listed_by_packages(folder)).items():
        path = os.path.join(folder, name)
        if not os.path.lexists(path):
            state = "missing"
        elif size not in (None, os.lstat(path).st_size):
            return "changed"
    return state


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record(sys.argv[2])
    else:
        print(check(sys.argv[2]))
