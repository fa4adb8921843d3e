"""Freezes, thaws and kills process trees, on POSIX and on Windows."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Iterable

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

if sys.platform == "win32":
    _SUSPEND_RESUME = 0x0800
    _HAS_ENDED = 87
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.OpenProcess.restype = _kernel.CreateToolhelp32Snapshot.restype = ctypes.c_void_p

    def _call_on(pids: Iterable[int], function: str) -> bool:
        done = True
        for pid in pids:
            handle = ctypes.c_void_p(_kernel.OpenProcess(_SUSPEND_RESUME, False, pid))
            if handle:
                done = getattr(ctypes.WinDLL("ntdll"), function)(handle) == 0 and done
                _kernel.CloseHandle(handle)
            elif ctypes.get_last_error() != _HAS_ENDED:
                done = False
        return done

    def freeze(leader: int, others: Iterable[int]) -> bool:
        return _call_on({leader, *others}, "NtSuspendProcess")

    def thaw(leader: int, others: Iterable[int]) -> None:
        _call_on({leader, *others}, "NtResumeProcess")

    def kill(leader: int, others: Iterable[int]) -> None:
        command = ["taskkill", "/F", "/T", "/PID", str(leader)]
        subprocess.run(command, capture_output=True, check=False)

else:

    def _signal(leader: int, others: Iterable[int], number: int) -> bool:
        delivered = True
        for target in (-leader, *others):
            try:
                os.kill(target, number)
            except ProcessLookupError:
                continue
            except PermissionError:
                delivered = False
        return delivered

    def freeze(leader: int, others: Iterable[int]) -> bool:
        return _signal(leader, others, signal.SIGSTOP)

    def thaw(leader: int, others: Iterable[int]) -> None:
        _signal(leader, others, signal.SIGCONT)

    def kill(leader: int, others: Iterable[int]) -> None:
        _signal(leader, others, signal.SIGKILL)


def die_with_parent() -> None:
    """A stopped process cannot see its input close, so the kernel must end it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


class GroupGuard:
    """Kills this process's group when it ends, even if the supervisor is gone and they are frozen.

    From here on, a descendant that forks twice to escape stays a descendant.
    """

    # A shell that is nobody's child is never frozen, and its input ends when we do.
    _SCRIPT = 'exec 3<&0; (kill -9 "-$0" $(cat <&3)) >/dev/null 2>&1 &'

    def __init__(self) -> None:
        self._pipe: int | None = None
        if sys.platform == "win32" or os.getpgrp() != os.getpid():
            return
        reading, self._pipe = os.pipe()
        command = ["sh", "-c", self._SCRIPT, str(os.getpid())]
        subprocess.run(command, stdin=reading, start_new_session=True, check=False)
        os.close(reading)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def also(self, pids: Iterable[int]) -> None:
        """Adds those that have left the group."""
        for pid in pids:
            with contextlib.suppress(OSError):
                if self._pipe and os.getpgid(pid) != os.getpid():
                    os.write(self._pipe, b"%d\n" % pid)


if sys.platform == "win32":
    _SNAP_PROCESSES, _QUERY = 0x2, 0x1000

    class _Entry(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_uint32),
            ("usage", ctypes.c_uint32),
            ("pid", ctypes.c_uint32),
            ("heap", ctypes.c_void_p),
            ("module_and_threads", ctypes.c_uint32 * 2),
            ("parent", ctypes.c_uint32),
            ("priority_and_flags", ctypes.c_uint32 * 2),
            ("program", ctypes.c_wchar * 260),
        )

    def _birth(pid: int) -> int:
        """Zero for a process that is not ours to ask."""
        handle = ctypes.c_void_p(_kernel.OpenProcess(_QUERY, False, pid))
        times = [ctypes.c_uint64() for _ in range(4)]
        _kernel.GetProcessTimes(handle, *map(ctypes.byref, times))
        _kernel.CloseHandle(handle)
        return times[0].value

    def _parents() -> dict[int, int]:
        snapshot = ctypes.c_void_p(_kernel.CreateToolhelp32Snapshot(_SNAP_PROCESSES, 0))
        entry, parents = _Entry(size=ctypes.sizeof(_Entry)), {}
        step = _kernel.Process32FirstW
        while step(snapshot, ctypes.byref(entry)):
            parents[entry.pid], step = entry.parent, _kernel.Process32NextW
        _kernel.CloseHandle(snapshot)
        births = {pid: _birth(pid) for pid in parents}
        # An orphan keeps its parent's number, which a process of ours may have got since.
        return {
            pid: parent
            for pid, parent in parents.items()
            if 0 < births.get(parent, 0) <= births[pid]
        }

else:

    def _parents() -> dict[int, int]:
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, IndexError):
                parents[int(stat.parent.name)] = int(
                    stat.read_bytes().rpartition(b")")[2].split()[1]
                )
        return parents


def descendants(root: int) -> set[int]:
    """Also those that left the process group. Empty on macOS, where the group must do."""
    parents = _parents()
    found = {root}
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return found - {root}


def container_neighbours() -> set[int]:
    """What an entrypoint left running, but for whatever carries our own streams."""
    parents = _parents()
    spared = descendants(os.getpid())
    ancestor = os.getpid()
    while ancestor:
        spared.add(ancestor)
        ancestor = parents.get(ancestor, 0)
    ours = _open_files(os.getpid())
    return {pid for pid in parents.keys() - spared if not _open_files(pid, "0") & ours}


def _open_files(pid: int, number: str = "*") -> set[str]:
    pipes = set()
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").glob(number):
            with contextlib.suppress(OSError):
                pipes.add(os.readlink(link))
    return {pipe for pipe in pipes if pipe.startswith("pipe:")}


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by {signal.Signals(-code).name}"


def run_quietly(command: list[str], variables: dict[str, str] | None = None) -> str:
    """A system tool's output, or nothing where the tool is missing or fails."""
    try:
        return subprocess.check_output(
            command, text=True, timeout=20, env=variables, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.SubprocessError):
        return ""
