"""Installs seccomp filters for what Landlock does not cover: the network and file metadata."""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import struct
from typing import NamedTuple

from .syscalls import call_libc


class _SyscallNumbers(NamedTuple):
    """The system call numbers of one architecture."""

    architecture: int
    seccomp: int
    socket: int
    connect: int
    utimensat: int
    # The other calls that change a file's mode, owner, dates or extended attributes.
    metadata: tuple[int, ...]


_SYSCALLS = {
    "x86_64": _SyscallNumbers(
        *(0xC000003E, 317, 41, 42, 280),
        (90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 452, 463, 466),
    ),
    "aarch64": _SyscallNumbers(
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


def _instruction(code: int, value: int, skip_if_equal: int = 0, skip_otherwise: int = 0) -> bytes:
    """Returns one BPF instruction."""
    return struct.pack("HBBI", code, skip_if_equal, skip_otherwise, value)


def _return_errno(number: int) -> bytes:
    """Returns an instruction that skips the call and gives this error number. 0 means success."""
    return _instruction(_RETURN, _FAIL_WITH | number)


def _for_call(number: int, *instructions: bytes) -> list[bytes]:
    """Returns a rule that runs the instructions only for the system call with this number."""
    return [_instruction(_IF_EQUAL, number, 0, len(instructions)), *instructions]


def is_available() -> bool:
    return os.uname().machine in _SYSCALLS and os.path.isdir("/proc/sys/kernel/seccomp")


def _install(rules: list[bytes]) -> None:
    calls = _SYSCALLS[os.uname().machine]
    instructions = [
        _instruction(_LOAD, _ARCHITECTURE),
        _instruction(_IF_EQUAL, calls.architecture, 1),
        _return_errno(errno.ENOSYS),
        _instruction(_LOAD, _NUMBER),
        # Requests made through io_uring would bypass the filter.
        *_for_call(_IO_URING_SETUP, _return_errno(errno.ENOSYS)),
        *rules,
        _instruction(_RETURN, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    call_libc("syscall", calls.seccomp, _SET_FILTER, _KEEP_SPECULATION, program)


def deny_network() -> None:
    """Denies all connections. Local sockets can still be created, since CUDA needs one to start."""
    calls = _SYSCALLS[os.uname().machine]
    socket_rule = _for_call(
        calls.socket,
        _instruction(_LOAD, _ARGUMENTS),
        _instruction(_IF_EQUAL, socket.AF_UNIX, 2),
        _instruction(_IF_EQUAL, socket.AF_NETLINK, 1),
        _return_errno(errno.ENETUNREACH),
        _instruction(_RETURN, _ALLOW),
    )
    _install([*socket_rule, *_for_call(calls.connect, _return_errno(errno.ENETUNREACH))])


def ignore_metadata_changes() -> None:
    """Makes changes to a file's mode, owner, dates and attributes succeed without any effect.

    A filter cannot tell the user's files from copies, and an error would break `shutil.copy`.
    """
    calls = _SYSCALLS[os.uname().machine]
    # `Path.touch` creates a file only if setting the file's date to the current time fails.
    touch_rule = _for_call(
        calls.utimensat,
        _instruction(_LOAD, _ARGUMENTS + 8),
        _instruction(_IF_EQUAL, 0, 3),
        _instruction(_LOAD, _ARGUMENTS + 16),
        _instruction(_IF_EQUAL, 0, 0, 1),
        _return_errno(errno.EACCES),
        _return_errno(0),
    )
    _install(
        [
            *touch_rule,
            *(
                instruction
                for number in calls.metadata
                for instruction in _for_call(number, _return_errno(0))
            ),
        ]
    )
