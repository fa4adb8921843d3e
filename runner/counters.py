"""What the system counts for this process. It is read between blocks, never inside one."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path
from typing import NamedTuple, cast

from . import system
from .protocol import BlockTimes, Counters
from .timing import clock

# Shorter than any thread pool spins by default.
_REST_SECONDS = 0.002


class Reading(NamedTuple):
    totals: dict[str, int]
    # How long each thread has been ready to run without a core.
    waits: dict[str, int]


def _usage() -> dict[str, int]:
    if sys.platform == "win32":
        times = os.times()
        return {"user_ns": int(times.user * 1e9), "system_ns": int(times.system * 1e9)}
    import resource

    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return {
        "user_ns": int(sum(usage.ru_utime for usage in both) * 1e9),
        "system_ns": int(sum(usage.ru_stime for usage in both) * 1e9),
        "switches": sum(usage.ru_nivcsw for usage in both),
    }


def _waits() -> dict[str, int]:
    figures = {
        thread: system.read(f"/proc/self/task/{thread}/schedstat").split()
        for thread in system.threads("self")
    }
    return {thread: int(own[1]) for thread, own in figures.items() if own}


def _throttling(cgroup: Path) -> dict[str, int]:
    """cgroup v1 counts nanoseconds, and v2 microseconds."""
    stat = system.read(cgroup / "cpu.stat")

    def count(name: str) -> int:
        return int(system.field(stat, name) or 0)

    return {
        "periods": count("nr_periods"),
        "throttled_periods": count("nr_throttled"),
        "throttled_ns": count("throttled_time") + 1000 * count("throttled_usec"),
    }


class Meter:
    def __init__(self, cgroup: Path | None, does_the_work: bool) -> None:
        """`cgroup` is the one that sets a quota, which also counts for other processes in it."""
        self._cgroup = cgroup
        self._does_the_work = does_the_work
        self._has_rested = False

    def read(self) -> Reading:
        totals = _throttling(self._cgroup) if self._cgroup else {}
        if not self._does_the_work:
            return Reading({**totals, "wall_ns": clock()}, {})
        waits = _waits()
        return Reading({**totals, **_usage(), "wall_ns": clock()}, waits)

    def _rest(self) -> dict[str, int]:
        self._has_rested = True
        began, cpu_ns = clock(), time.process_time_ns() - time.thread_time_ns()
        time.sleep(_REST_SECONDS)
        burnt = time.process_time_ns() - time.thread_time_ns() - cpu_ns
        return {"rest_ns": clock() - began, "rest_cpu_ns": max(0, burnt)}

    def add_to(self, block: BlockTimes, before: Reading) -> None:
        after = self.read()
        gained = {name: total - before.totals[name] for name, total in after.totals.items()}
        if self._cgroup:
            block["throttled_ns"] = gained.pop("throttled_ns")
        if after.waits:
            gained["waiting_ns"] = max(
                total - before.waits.get(thread, 0) for thread, total in after.waits.items()
            )
        if len(after.waits) > 1 and not self._has_rested:
            gained.update(self._rest())
        block["counters"] = cast(Counters, {name: max(0, value) for name, value in gained.items()})
