"""Input that was piped into matrix, which is meant for the user's program."""

import contextlib
import os
import select
import stat
import sys

from matrix.cli.console import print_note
from matrix.errors import MatrixError

_MAX_BYTES = 2**28
# A pipe that CI or an editor has left open never brings anything.
_TIMEOUT_SECONDS = 2


def _has_input(seconds: float) -> bool | None:
    """Whether input can be read. None for a pipe that is open and has brought nothing yet."""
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
    """Keeps the input in a file, from which every launch then reads it."""
    from matrix.machine.file_set import store_in_cache

    has_input = _has_input(_TIMEOUT_SECONDS)
    if has_input is None:
        print_note(
            f"Standard input brought nothing in {_TIMEOUT_SECONDS} s, so the program gets none. "
            "If it needs some, save that in a file and add `< FILE`."
        )
    if not has_input:
        return None
    print_note("Reading standard input to its end. Every launch will get all of it.")
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise MatrixError(
            f"standard input has more than {_MAX_BYTES // 2**20} MiB. Save a part of it in a "
            "file, and add --set program.stdin=FILE."
        )
    return str(store_in_cache("stdin", data).path) if data else None


def warn_if_input_ignored() -> None:
    """For a spec, whose command may stand in a script that a shell reads from the same pipe."""
    if sys.platform == "win32" or not _has_input(0):
        return
    import fcntl
    import termios

    # A pipe that was closed without any input can be read from too.
    if any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4))):
        print_note(
            "The program does not get this standard input. Name a file under `program.stdin`."
        )
