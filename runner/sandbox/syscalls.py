"""Makes the Linux system calls that Python 3.8 has no function for."""

from __future__ import annotations

import ctypes
import os
from typing import Any

_LIBC = ctypes.CDLL(None, use_errno=True)


def call_libc(function: str, *arguments: Any) -> int:
    """Calls a function of the C library, and raises OSError if the call fails."""
    c_arguments = [
        os.fsencode(value)
        if isinstance(value, str)
        else ctypes.c_long(value)
        if isinstance(value, int)
        else value
        for value in arguments
    ]
    result = int(getattr(_LIBC, function)(*c_arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result
