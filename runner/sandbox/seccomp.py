"""Filters for what Landlock does not cover: the network, and the modes and dates of files."""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import struct
from typing import NamedTuple

from .syscalls import call_libc


class _Calls(NamedTuple):
    """One architecture's system call numbers."""

    architecture: int
    seccomp: int
    socket: int
    connect: int
    utimensat: int
    # The other calls that change a file's mode, owner, dates or extended attributes.
    metadata: tuple[int, ...]


_CALLS = {
    "x86_64": _Calls(
        *(0xC000003E, 317, 41, 42, 280),
        (90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 452, 463, 466),
    ),
    "aarch64": _Calls(
        *(0xC00000B7, 277, 198, 203, 88), (5, 6, 7, 14, 15, 16, 52, 53, 54, 55, 452, 463, 466)
    ),
}
_IO_URING_SETUP = 425
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_SET_FILTER = 1
# Without this flag a kernel may switch on Speculative Store Bypass Disable, which slows the work.
_KEEP_SPECULATION = 4


def _step(code: int, value: int, skip_if_equal: int = 0, skip_otherwise: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_equal, skip_otherwise, value)


def _result(number: int) -> bytes:
    """The call is not made, and gives this error. Zero is success."""
    return _step(_RETURN, _FAIL_WITH | number)


def _for_call(number: int, *steps: bytes) -> list[bytes]:
    return [_step(_IF_EQUAL, number, 0, len(steps)), *steps]


def is_available() -> bool:
    return os.uname().machine in _CALLS and os.path.isdir("/proc/sys/kernel/seccomp")


def _install(rules: list[bytes]) -> None:
    calls = _CALLS[os.uname().machine]
    steps = [
        _step(_LOAD, _ARCHITECTURE),
        _step(_IF_EQUAL, calls.architecture, 1),
        _result(errno.ENOSYS),
        _step(_LOAD, _NUMBER),
        # A ring's requests would pass by the filter.
        *_for_call(_IO_URING_SETUP, _result(errno.ENOSYS)),
        *rules,
        _step(_RETURN, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    call_libc("syscall", calls.seccomp, _SET_FILTER, _KEEP_SPECULATION, program)


def deny_network() -> None:
    """A local socket can still be made, since CUDA does not start without one."""
    calls = _CALLS[os.uname().machine]
    local = _for_call(
        calls.socket,
        _step(_LOAD, _ARGUMENTS),
        _step(_IF_EQUAL, socket.AF_UNIX, 2),
        _step(_IF_EQUAL, socket.AF_NETLINK, 1),
        _result(errno.ENETUNREACH),
        _step(_RETURN, _ALLOW),
    )
    _install([*local, *_for_call(calls.connect, _result(errno.ENETUNREACH))])


def ignore_metadata_changes() -> None:
    """A filter cannot tell the user's files from copies. An error would break `shutil.copy`."""
    calls = _CALLS[os.uname().machine]
    # `Path.touch` creates a file only if setting its date to the present fails.
    touch = _for_call(
        calls.utimensat,
        _step(_LOAD, _ARGUMENTS + 8),
        _step(_IF_EQUAL, 0, 3),
        _step(_LOAD, _ARGUMENTS + 16),
        _step(_IF_EQUAL, 0, 0, 1),
        _result(errno.EACCES),
        _result(0),
    )
    _install([*touch, *(step for n in calls.metadata for step in _for_call(n, _result(0)))])
