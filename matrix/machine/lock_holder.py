"""Tells a waiting run who holds the timing lock, using a note file next to the lock file."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

HOLDER_FILE = "timing.holder"
_MAX_NOTE_LENGTH = 300
# A note holds the Unix time at which the lock was taken, and a description of the run.
_NOTE_FORMAT = re.compile(r"(\d{1,12}) (.+)")


def _describe_this_run() -> str:
    """Describes this process without its arguments, because other users can read the note."""
    command = next((word for word in sys.argv[1:2] if word.isalpha()), "run")
    return f"matrix {command} (process {os.getpid()}, in {os.getcwd()})"


@contextlib.contextmanager
def record_holder(lock: Path) -> Iterator[None]:
    """Writes a note about this run next to the lock, and removes the note on exit."""
    note = lock.with_name(HOLDER_FILE)
    with contextlib.suppress(OSError):
        # Anyone can write to this folder, so an existing file or link is never opened.
        note.unlink(missing_ok=True)
        with open(note, "x", encoding="utf-8", errors="replace") as file:
            file.write(f"{time.time():.0f} {_describe_this_run()}\n")
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            note.unlink()


def read_holder(lock: Path) -> str:
    """Returns the note of the run that holds the lock, or "" if there is no readable note."""
    note = lock.with_name(HOLDER_FILE)
    with contextlib.suppress(OSError):
        if note.is_file() and not note.is_symlink():
            with open(note, encoding="utf-8", errors="replace") as file:
                return file.readline(_MAX_NOTE_LENGTH)
    return ""


def waiting_message(machine: str, note: str) -> str:
    holder, duration = "another matrix run", ""
    if match := _NOTE_FORMAT.match(note):
        holder = "".join(filter(str.isprintable, match[2][:_MAX_NOTE_LENGTH]))
        seconds = max(0, time.time() - int(match[1]))
        duration = f" for {seconds:.0f} s" if seconds < 120 else f" for {seconds / 60:.0f} min"
    return (
        f"Waiting: {holder} has been building or timing on {machine}{duration}. "
        "This run starts afterwards, because the two runs would disturb each other's timings."
    )
