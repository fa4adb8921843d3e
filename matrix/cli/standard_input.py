"""Handles input that was piped into matrix and is meant for the user's program."""

import contextlib
import os
import select
import stat
import sys

from matrix.cli.console import print_note
from matrix.errors import MatrixError

_MAX_BYTES = 2**28
# CI or an editor may leave a pipe open and never write to the pipe.
_TIMEOUT_SECONDS = 2


def _has_input(seconds: float) -> bool | None:
    """Returns whether input can be read, or None for an open pipe that is still empty."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        status = os.fstat(sys.stdin.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_size > 0
        if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            # Windows can wait only for sockets.
            is_ready = sys.platform == "win32" or select.select([sys.stdin], [], [], seconds)[0]
            return True if is_ready else None
    return False


def save_piped_input() -> str | None:
    """Saves piped input in a file for every launch to read, and returns the file's path."""
    from matrix.machine.file_set import store_in_cache

    has_input = _has_input(_TIMEOUT_SECONDS)
    if has_input is None:
        print_note(
            f"No standard input arrived in {_TIMEOUT_SECONDS} s, so the program gets none. "
            "If the program needs input, save the input in a file and add `< FILE`."
        )
    if not has_input:
        return None
    print_note("Reading standard input to its end. Every launch will get the whole input.")
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise MatrixError(
            f"standard input has more than {_MAX_BYTES // 2**20} MiB. Save a part of it in a "
            "file, and add --set program.stdin=FILE."
        )
    return str(store_in_cache("stdin", data).path) if data else None


def warn_if_input_ignored() -> None:
    """Prints a note if input is piped in, which the program in a spec does not get.

    The input is not read, because a shell may be reading its script from the same pipe.
    """
    if sys.platform == "win32" or not _has_input(0):
        return
    import fcntl
    import termios

    # A closed, empty pipe also counts as readable, so check that bytes are waiting.
    if any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4))):
        print_note(
            "The program does not get this standard input. Name a file under `program.stdin`."
        )
