"""Implements the process tree on Windows, as a job object that descendants cannot leave."""

from __future__ import annotations

import contextlib
import ctypes
import os
import subprocess
import sys
from typing import Any, Iterator

from .base import ProcessTree, ProcessUsage

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_SUSPEND_RESUME, _QUERY, _SET_QUOTA_AND_TERMINATE = 0x0800, 0x1000, 0x0101
_ERROR_PROCESS_GONE = 87
_ACCOUNTING, _PROCESS_IDS, _EXTENDED_LIMITS = 1, 3, 9
_KILL_ON_CLOSE = 0x2000
_MAX_PROCESSES = 4096
_TICK_NS = 100

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.OpenProcess.restype = _kernel.CreateJobObjectW.restype = ctypes.c_void_p
_ntdll = ctypes.WinDLL("ntdll")


@contextlib.contextmanager
def _process_handle(pid: int, rights: int) -> Iterator[ctypes.c_void_p]:
    handle = ctypes.c_void_p(_kernel.OpenProcess(rights, False, pid))
    try:
        yield handle
    finally:
        if handle:
            _kernel.CloseHandle(handle)


def _call_on_process(pid: int, function: str) -> bool:
    with _process_handle(pid, _SUSPEND_RESUME) as handle:
        if not handle:
            return ctypes.get_last_error() == _ERROR_PROCESS_GONE
        return bool(getattr(_ntdll, function)(handle) == 0)


def _job_pids(job: ctypes.c_void_p | None) -> set[int]:
    """Returns the ids of a job's processes. None means the job of the calling process."""
    # JOBOBJECT_BASIC_PROCESS_ID_LIST: two 32-bit counts, then the ids.
    ids = (ctypes.c_uint64 * (1 + _MAX_PROCESSES))()
    _kernel.QueryInformationJobObject(job, _PROCESS_IDS, ids, ctypes.sizeof(ids), None)
    return set(ids[1 : 1 + (ids[0] >> 32)])


class WindowsTree:
    """The `ProcessTree` of a job object. The first process must have been created suspended."""

    def __init__(self, first_pid: int) -> None:
        self._job = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION. The flag ends the job if the supervisor is killed.
        limits = (ctypes.c_uint64 * 18)(0, 0, _KILL_ON_CLOSE)
        _kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        with _process_handle(first_pid, _SET_QUOTA_AND_TERMINATE) as handle:
            if not _kernel.AssignProcessToJobObject(self._job, handle):
                raise ctypes.WinError(ctypes.get_last_error())
        self._stopped = {first_pid}

    def members(self) -> set[int]:
        return _job_pids(self._job) if self._job else set()

    def pause(self) -> bool:
        paused = True
        while new := self.members() - self._stopped:
            paused = all([_call_on_process(pid, "NtSuspendProcess") for pid in new]) and paused  # noqa: C419
            self._stopped |= new
        return paused

    def resume(self) -> None:
        while self._stopped:
            _call_on_process(self._stopped.pop(), "NtResumeProcess")

    def kill(self) -> None:
        job, self._job = self._job, ctypes.c_void_p()
        if job:
            _kernel.TerminateJobObject(job, 1)
            _kernel.CloseHandle(job)

    def outer_pid(self, pid: int) -> int:
        return pid

    def exit_code(self, code: int) -> int:
        return code


def start(command: list[str], **options: Any) -> tuple[subprocess.Popen[bytes], ProcessTree]:
    # The process starts suspended, because a virtualenv's python.exe starts the real Python at
    # once, before the process could be added to the job.
    process = subprocess.Popen(command, creationflags=_CREATE_SUSPENDED, **options)
    try:
        tree = WindowsTree(process.pid)
    except OSError:
        process.kill()
        raise
    tree.resume()
    return process, tree


def adopt_descendants() -> None:
    """Does nothing, since descendants join the job automatically."""


def _working_set(pid: int) -> int:
    # PROCESS_MEMORY_COUNTERS: two 32-bit fields, then the peak and the current working set.
    counters = (ctypes.c_uint64 * 9)()
    with _process_handle(pid, _QUERY) as handle:
        _kernel.K32GetProcessMemoryInfo(handle, counters, ctypes.sizeof(counters))
    return int(counters[2])


def children_usage() -> ProcessUsage:
    # JOBOBJECT_BASIC_ACCOUNTING_INFORMATION starts with the user and the kernel time.
    totals = (ctypes.c_uint64 * 6)()
    _kernel.QueryInformationJobObject(None, _ACCOUNTING, totals, ctypes.sizeof(totals), None)
    worker_times = os.times()
    return ProcessUsage(
        max(0, totals[0] * _TICK_NS - int(worker_times.user * 1e9)),
        max(0, totals[1] * _TICK_NS - int(worker_times.system * 1e9)),
        resident=sum(map(_working_set, _job_pids(None) - {os.getpid(), os.getppid()})),
    )
