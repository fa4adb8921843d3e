"""Copies, compares and removes the folders that the user's code writes to."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from typing import Callable, Iterable

MAX_COPIED_BYTES = 2**23
_MAX_LISTED_FILES = 200_000


def copy_or_link(source: str, target: str) -> None:
    """Copies a small file, and links to a large file.

    The scratch folder may be in memory. A large file is assumed to be a model, which the program
    will not write to.
    """
    if os.path.getsize(source) > MAX_COPIED_BYTES:
        os.symlink(source, target)
    else:
        shutil.copy2(source, target)


def link_missing(source: str, target: str) -> None:
    """Creates, inside `target`, a symbolic link to each entry of `source` that `target` lacks."""
    with contextlib.suppress(OSError):
        for name in os.listdir(source):
            if not os.path.lexists(os.path.join(target, name)):
                os.symlink(os.path.join(source, name), os.path.join(target, name))


def folder_signature(
    roots: Iterable[str], skips: Callable[[str], bool] = lambda _: False
) -> set[object]:
    """Returns a value that changes when a file is written, moved or removed.

    Bytecode is ignored, and so is each folder for which `skips` returns True.
    """
    signature: set[object] = set()
    pending = list(roots)
    while pending and len(signature) < _MAX_LISTED_FILES:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                file_stat = entry.stat(follow_symlinks=False)
                if not stat.S_ISDIR(file_stat.st_mode):
                    signature.add((entry.path, file_stat.st_size, file_stat.st_mtime_ns))
                elif entry.name != "__pycache__" and not skips(entry.path):
                    pending.append(entry.path)
    return signature


def remove(folder: str) -> None:
    """Removes a folder, even if a subfolder has no permissions, as overlayfs's work folder does."""
    shutil.rmtree(folder, ignore_errors=True)
    for root, folders, _ in os.walk(folder):
        for path in (os.path.join(root, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
