"""Implements the process tree on Linux.

A worker runs under a subreaper, which is an idle parent process that adopts every orphan.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
from pathlib import Path
from typing import Any, NoReturn

from ..system import read_field, read_text, thread_ids
from . import posix
from .base import ProcessTree, ProcessUsage

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# A subreaper reports its child's fatal signal as 128 plus the signal number, as a shell does. It
# cannot raise the signal itself, since process 1 of a namespace would not die.
_SIGNAL_EXIT_BASE = 128
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def _stat(pid: int | str) -> list[str]:
    """Returns the fields of /proc/PID/stat from the third on, or [] if the process has gone."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


def parents() -> dict[int, int]:
    """Returns the parent's id for the id of every process."""
    stats = {int(path.name): _stat(path.name) for path in Path("/proc").glob("[0-9]*")}
    return {pid: int(fields[1]) for pid, fields in stats.items() if fields}


def descendants(root: int) -> set[int]:
    if not _LISTS_CHILDREN:
        return posix.descendants_of(root, parents())
    pids: set[int] = set()
    pending = [root]
    while pending:
        pid = pending.pop()
        lists = (read_text(f"/proc/{pid}/task/{thread}/children") for thread in thread_ids(pid))
        children = {int(child) for text in lists for child in text.split()} - pids
        pids |= children
        pending += children
    return pids


def cpu_seconds(pid: int) -> float:
    return sum(map(int, _stat(pid)[11:13])) * _TICK_NS / 1e9


class LinuxTree:
    """The `ProcessTree` of all descendants of a subreaper."""

    def __init__(self, reaper: subprocess.Popen[bytes]) -> None:
        self._reaper = reaper
        self._stopped: set[int] = set()

    def members(self) -> set[int]:
        # The subreaper is never paused, so that it can clean up if the supervisor is killed.
        return descendants(self._reaper.pid) if self._reaper.returncode is None else set()

    def pause(self) -> bool:
        return posix.stop_all(self.members, self._stopped)

    def resume(self) -> None:
        stopped, self._stopped = self._stopped, set()
        posix.send_signal(stopped, signal.SIGCONT)

    def kill(self) -> None:
        stopped, self._stopped = self._stopped, set()
        posix.send_signal(stopped | self.members(), signal.SIGKILL)
        self._reaper.terminate()

    def outer_pid(self, pid: int) -> int:
        for tree_pid in self.members():
            if read_field(read_text(f"/proc/{tree_pid}/status"), "NSpid").split()[-1:] == [
                str(pid)
            ]:
                return tree_pid
        return pid

    def exit_code(self, code: int) -> int:
        return (
            _SIGNAL_EXIT_BASE - code
            if _SIGNAL_EXIT_BASE < code < _SIGNAL_EXIT_BASE + signal.NSIG
            else code
        )


def start(command: list[str], **options: Any) -> tuple[subprocess.Popen[bytes], ProcessTree]:
    process = subprocess.Popen(command, start_new_session=True, **options)
    return process, LinuxTree(process)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def _kill_descendants_and_exit(code: int) -> NoReturn:
    with contextlib.suppress(ChildProcessError):
        while True:
            posix.send_signal(descendants(os.getpid()), signal.SIGKILL)
            os.wait()
    os._exit(code)


def fork_under_reaper() -> None:
    """Forks, and returns only in the child.

    The parent becomes the subreaper: it reaps orphans, and kills them when the child ends.
    """
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    previous_handler = signal.signal(
        signal.SIGTERM, lambda number, _: _kill_descendants_and_exit(1)
    )
    child = os.fork()
    if not child:
        signal.signal(signal.SIGTERM, previous_handler)
        # A paused process cannot notice that its input has closed, so the kernel must kill it.
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        return
    while True:
        pid, status = os.wait()
        if pid == child:
            killed = os.WIFSIGNALED(status)
            code = _SIGNAL_EXIT_BASE + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
            _kill_descendants_and_exit(code)


def adopt_descendants() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    fork_under_reaper()


def proportional_memory(pid: int) -> int:
    """Returns the proportional set size, so that pages shared after a fork count only once."""
    size = read_field(read_text(f"/proc/{pid}/smaps_rollup"), "Pss")
    return (
        int((size or read_field(read_text(f"/proc/{pid}/status"), "VmRSS") or "0").split()[0])
        * 1024
    )


def children_usage() -> ProcessUsage:
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    user, system, faults = int(reaped.ru_utime * 1e9), int(reaped.ru_stime * 1e9), reaped.ru_minflt
    reaper = os.getppid()
    alive = descendants(reaper) - {os.getpid()}
    for pid in (reaper, *alive):
        if fields := _stat(pid):
            process_faults, reaped_faults = map(int, fields[7:9])
            process_user, process_system, reaped_user, reaped_system = map(int, fields[11:15])
            is_counted = pid != reaper
            user += (process_user * is_counted + reaped_user) * _TICK_NS
            system += (process_system * is_counted + reaped_system) * _TICK_NS
            faults += process_faults * is_counted + reaped_faults
    return ProcessUsage(user, system, faults, sum(map(proportional_memory, alive)))


def _open_pipes(pid: int, descriptor: str = "*") -> set[str]:
    files = set()
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").glob(descriptor):
            with contextlib.suppress(OSError):
                files.add(os.readlink(link))
    return {file for file in files if file.startswith("pipe:")}


class EntrypointProcesses:
    """The processes that a container's entrypoint left running, which are paused with the workers.

    The supervisor, its ancestors and descendants, and any process that reads from one of the
    supervisor's pipes are excluded.
    """

    def __init__(self) -> None:
        parent_pids = parents()
        excluded = descendants(os.getpid())
        ancestor = os.getpid()
        while ancestor:
            excluded.add(ancestor)
            ancestor = parent_pids.get(ancestor, 0)
        supervisor_pipes = _open_pipes(os.getpid())
        self._pids = {
            pid
            for pid in parent_pids.keys() - excluded
            if not _open_pipes(pid, "0") & supervisor_pipes
        }
        self._stopped: set[int] = set()

    def pause(self) -> bool:
        return posix.stop_all(
            lambda: self._pids.union(*map(descendants, self._pids)), self._stopped
        )

    def resume(self) -> None:
        stopped, self._stopped = self._stopped, set()
        posix.send_signal(stopped, signal.SIGCONT)
