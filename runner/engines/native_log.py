"""Catches what a C++ library prints."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
import tempfile
import threading
from typing import Iterator

# The streams belong to the whole process.
_one_at_a_time = threading.RLock()


@contextlib.contextmanager
def _diverted(stream: int, caught: list[str], hidden: bytes) -> Iterator[None]:
    flush_all = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush
    flush_all(None)
    with tempfile.TemporaryFile(dir=os.environ.get("MATRIX_SCRATCH") or None) as file:
        original = os.dup(stream)
        os.dup2(file.fileno(), stream)
        try:
            yield
        finally:
            flush_all(None)
            os.dup2(original, stream)
            os.close(original)
            file.seek(0)
            text = file.read()
            caught.append(text.decode(errors="replace"))
            with open(stream, "wb", closefd=False) as onward:
                onward.write(re.sub(hidden, b"", text))


@contextlib.contextmanager
def capture_native_output(hidden: bytes) -> Iterator[list[str]]:
    """Gives a list that afterwards holds the text of standard output and standard error.

    The text still reaches those streams, without what matches the pattern `hidden`.
    """
    caught: list[str] = []
    with _one_at_a_time, _diverted(1, caught, hidden), _diverted(2, caught, hidden):
        yield caught
