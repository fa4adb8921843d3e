"""Captures the text that a C++ library writes to standard output and standard error."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
import tempfile
import threading
from typing import Iterator

# The standard streams belong to the whole process, so only one thread may redirect them at a time.
_redirect_lock = threading.RLock()


@contextlib.contextmanager
def _redirected(stream: int, captured: list[str], hidden: bytes) -> Iterator[None]:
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
            captured.append(text.decode(errors="replace"))
            with open(stream, "wb", closefd=False) as original_stream:
                original_stream.write(re.sub(hidden, b"", text))


@contextlib.contextmanager
def capture_native_output(hidden: bytes) -> Iterator[list[str]]:
    """Yields a list that holds the text of standard output and standard error after the block ends.

    The text is still written to those streams, except for the matches of the pattern `hidden`.
    """
    captured: list[str] = []
    with _redirect_lock, _redirected(1, captured, hidden), _redirected(2, captured, hidden):
        yield captured
