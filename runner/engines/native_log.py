"""Catches what a C++ library prints to standard output."""

from __future__ import annotations

import ctypes
import os
import sys
import tempfile
from typing import Callable


def printed_by(action: Callable[[], object]) -> str:
    flush_all = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush
    flush_all(None)
    with tempfile.TemporaryFile(dir=".") as file:
        original = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            action()
        finally:
            flush_all(None)
            os.dup2(original, 1)
            os.close(original)
        file.seek(0)
        return file.read().decode(errors="replace")
