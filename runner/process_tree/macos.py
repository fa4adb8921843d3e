"""Implements the process tree on macOS.

macOS has no subreaper, so `ps` finds a worker's descendants by an environment variable that they
inherit, called the mark.
"""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import time
import uuid
from typing import Any

from ..processes import run_quietly
from . import posix
from .base import ProcessTree, ProcessUsage

_MARK_VARIABLE = "MATRIX_TREE"
# `ps` takes longer than a block, so it runs at most this often. Between listings, new processes are
# reached through the process group.
_LISTING_SECONDS = 1
# This script kills the tree when its input closes, which happens when the supervisor ends. The
# script is detached from every tree, so it is never paused.
_GUARD_SCRIPT = (
    'exec 3<&0; (cat <&3; kill -9 "-$0" '
    """$(ps axeww -o pid=,command= | awk -v m="$1=$2" 'index($0, " " m) {print $1}')"""
    ") >/dev/null 2>&1 &"
)


class MacTree:
    """The `ProcessTree` of a process group, the processes with the mark, and their descendants."""

    def __init__(self, leader: int, mark: str) -> None:
        self._leader = leader
        self._mark = mark
        self._listed_pids: set[int] = set()
        self._listed_at = 0.0
        read_end, write_end = os.pipe()
        guard = ["sh", "-c", _GUARD_SCRIPT, str(leader), _MARK_VARIABLE, mark]
        subprocess.run(guard, stdin=read_end, start_new_session=True, check=False)
        os.close(read_end)
        self._guard = os.fdopen(write_end, "wb")

    def members(self) -> set[int]:
        listing = run_quietly(["ps", "axeww", "-o", "pid=,ppid=,command="])
        rows = [[*line.split(None, 2), ""] for line in listing.splitlines()]
        rows = [row for row in rows if len(row) > 2 and row[0].isdigit() and row[1].isdigit()]
        parents = {int(row[0]): int(row[1]) for row in rows}
        marked = {int(row[0]) for row in rows if f"{_MARK_VARIABLE}={self._mark}" in row[2]}
        self._listed_pids = marked.union(*(posix.descendants_of(pid, parents) for pid in marked))
        self._listed_at = time.monotonic()
        return self._listed_pids

    def pause(self) -> bool:
        delivered = posix.send_signal([-self._leader], signal.SIGSTOP)
        if time.monotonic() - self._listed_at > _LISTING_SECONDS:
            self.members()
        return posix.send_signal(self._listed_pids, signal.SIGSTOP) and delivered

    def resume(self) -> None:
        posix.send_signal([-self._leader, *self._listed_pids], signal.SIGCONT)

    def kill(self) -> None:
        stopped: set[int] = set()
        posix.stop_all(self.members, stopped)
        posix.send_signal([-self._leader, *stopped], signal.SIGKILL)
        self._guard.close()

    def outer_pid(self, pid: int) -> int:
        return pid

    def exit_code(self, code: int) -> int:
        return code


def start(command: list[str], **options: Any) -> tuple[subprocess.Popen[bytes], ProcessTree]:
    mark = uuid.uuid4().hex
    options["env"] = {**options.get("env", os.environ), _MARK_VARIABLE: mark}
    process = subprocess.Popen(command, start_new_session=True, **options)
    return process, MacTree(process.pid, mark)


def adopt_descendants() -> None:
    """Does nothing, since descendants inherit the mark automatically."""


def children_usage() -> ProcessUsage:
    """Returns the usage of ended children only, since a `ps` started here would count itself."""
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ProcessUsage(int(reaped.ru_utime * 1e9), int(reaped.ru_stime * 1e9), reaped.ru_minflt)
