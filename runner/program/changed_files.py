"""Keeps the sandbox's copying of files out of a program's time.

An overlay copies an existing file, and waits for the disk, when the file is first renamed or
changed. That takes milliseconds, which a real run does not spend. The first launch therefore
records which files the program changes, and later launches copy those before the timing starts.
"""

from __future__ import annotations

import os
import stat
import sys

# Every Python process of a program may import this module, and `typing` is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    from .tree.process_start import ObservedProcess

_MAX_FILES = 20_000


def record_changed_files(on_change: Callable[[str], None], skipped: str) -> None:
    """Calls `on_change` with each existing file that Python code renames or writes into.

    The files in the folder `skipped` are the runner's own.
    """
    # A file that the program has created itself is not there when the next launch starts.
    seen: set[str] = set()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (is_write or event == "os.rename") or len(seen) >= _MAX_FILES:
            return
        try:
            path = os.path.abspath(os.fsdecode(arguments[0]))
            # The content of a truncated file is never copied.
            is_truncated = is_write and arguments[2] & os.O_TRUNC
            # Python renames each bytecode file that it has just written.
            is_own = path.startswith(skipped) or ".pyc." in path
            if not (path in seen or is_truncated or is_own) and os.path.isfile(path):
                on_change(path)
            seen.add(path)
        except (OSError, TypeError, ValueError):
            return

    sys.addaudithook(on_event)


def start(process: ObservedProcess) -> None:
    """The start-up step that records the files that a child process changes."""
    record_changed_files(lambda path: process.log.write("changed", path), process.log.folder)


def copy_into_overlay(paths: Sequence[str]) -> None:
    """Makes the overlay copy each file now, by setting the mode that the file already has."""
    import contextlib

    for path in paths:
        with contextlib.suppress(OSError):
            os.chmod(path, stat.S_IMODE(os.stat(path).st_mode))
