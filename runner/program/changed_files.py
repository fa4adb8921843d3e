"""Keeps the sandbox's copying of files out of a program's time.

An overlay copies an existing file, and waits for the disk, when the file is first renamed or
changed. That takes milliseconds, which a real run does not spend. The first launch therefore
records which files the program changes, and later launches copy those before the timing starts.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from typing import Any, Sequence

_MAX_FILES = 20_000


def record_changed_files() -> list[str]:
    """Returns a list that grows by each existing file that Python code renames or writes into."""
    changed: list[str] = []
    # A file that the program has created itself is not there when the next launch starts.
    seen: set[str] = set()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (is_write or event == "os.rename") or len(seen) >= _MAX_FILES:
            return
        with contextlib.suppress(OSError, TypeError, ValueError):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            # The content of a truncated file is never copied.
            is_truncated = is_write and arguments[2] & os.O_TRUNC
            if path not in seen and not is_truncated and os.path.isfile(path):
                changed.append(path)
            seen.add(path)

    sys.addaudithook(on_event)
    return changed


def copy_into_overlay(paths: Sequence[str]) -> None:
    """Makes the overlay copy each file now, by setting the mode that the file already has."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.chmod(path, stat.S_IMODE(os.stat(path).st_mode))
