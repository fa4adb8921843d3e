"""Reads the operating system's counters for a worker and its descendants between blocks."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path
from typing import NamedTuple, cast

from .. import system
from ..heap import page_faults
from ..process_tree import SYSTEM, ProcessUsage
from ..protocol import BlockReply, CountersReply
from ..timing import clock

# This is shorter than the default spin time of any thread pool.
_IDLE_SECONDS = 0.002


class CounterSnapshot(NamedTuple):
    """The values of the counters at one moment."""

    totals: dict[str, int]
    # How long each thread has waited for a core while it was ready to run.
    waits: dict[str, int]
    children: ProcessUsage = ProcessUsage()
    # The remaining fields cover this process only. `memory` is the current and the peak size.
    cpu_ns: int = 0
    page_faults: int | None = None
    memory: tuple[int | None, int | None] = (None, None)


def _process_usage() -> dict[str, int]:
    if sys.platform == "win32":
        times = os.times()
        return {"user_ns": int(times.user * 1e9), "system_ns": int(times.system * 1e9)}
    import resource

    process, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {
        "user_ns": int(process.ru_utime * 1e9),
        "system_ns": int(process.ru_stime * 1e9),
        "switches": process.ru_nivcsw + children.ru_nivcsw,
    }


def _run_queue_waits() -> dict[str, int]:
    schedstats = {
        thread: system.read_text(f"/proc/self/task/{thread}/schedstat").split()
        for thread in system.thread_ids("self")
    }
    return {thread: int(fields[1]) for thread, fields in schedstats.items() if fields}


def _throttling(cgroup: Path) -> dict[str, int]:
    """Returns the throttling counters. cgroup v1 counts nanoseconds, and v2 microseconds."""
    stat = system.read_text(cgroup / "cpu.stat")

    def count(name: str) -> int:
        return int(system.read_field(stat, name) or 0)

    return {
        "periods": count("nr_periods"),
        "throttled_periods": count("nr_throttled"),
        "throttled_ns": count("throttled_time") + 1000 * count("throttled_usec"),
    }


class CounterReader:
    """Takes snapshots of the counters, and adds the difference between two snapshots to a block."""

    def __init__(self, cgroup: Path | None, counts_timed_work: bool) -> None:
        """`cgroup` is the cgroup that sets a CPU quota. Its counters include its other processes.

        If `counts_timed_work` is False, only the cgroup's counters and the wall time are read.
        """
        self._cgroup = cgroup
        self._counts_timed_work = counts_timed_work
        self._has_measured_idle = False

    def read(self) -> CounterSnapshot:
        totals = _throttling(self._cgroup) if self._cgroup else {}
        if not self._counts_timed_work:
            return CounterSnapshot({**totals, "wall_ns": clock()}, {})
        waits, children, usage = _run_queue_waits(), SYSTEM.children_usage(), _process_usage()
        usage["user_ns"] += children.user_ns
        usage["system_ns"] += children.system_ns
        process_totals = time.process_time_ns(), page_faults(), system.resident_bytes()
        return CounterSnapshot(
            {**totals, **usage, "wall_ns": clock()}, waits, children, *process_totals
        )

    def add_idle_cpu(self, block: BlockReply) -> None:
        """Measures, once per launch, the CPU time that other threads use during a short sleep."""
        if (
            self._has_measured_idle
            or not self._counts_timed_work
            or len(system.thread_ids("self")) < 2
        ):
            return
        self._has_measured_idle = True
        began, cpu_ns = clock(), time.process_time_ns() - time.thread_time_ns()
        time.sleep(_IDLE_SECONDS)
        idle_cpu_ns = time.process_time_ns() - time.thread_time_ns() - cpu_ns
        block["counters"].update({"rest_ns": clock() - began, "rest_cpu_ns": max(0, idle_cpu_ns)})

    def add_counters(
        self, block: BlockReply, before: CounterSnapshot, after: CounterSnapshot
    ) -> None:
        """Sets the block's `counters` to the increase between the two snapshots."""
        increases = {name: total - before.totals[name] for name, total in after.totals.items()}
        if self._cgroup:
            block["throttled_ns"] = increases.pop("throttled_ns")
        if after.waits:
            increases["waiting_ns"] = max(
                total - before.waits.get(thread, 0) for thread, total in after.waits.items()
            )
        block["counters"] = cast(
            CountersReply, {name: max(0, value) for name, value in increases.items()}
        )

    @staticmethod
    def add_children(block: BlockReply, before: CounterSnapshot, after: CounterSnapshot) -> None:
        """Adds the descendants' usage to a block that has counted only this process."""
        stream, old, new = block["lanes"][0], before.children, after.children
        # The snapshots also cover the warm-up before the block.
        share = len(stream["times_ns"]) / (len(stream["times_ns"]) + stream.get("settled", 0))
        if block["cpu_ns"] is not None:
            block["cpu_ns"] += max(0, round((new.cpu_ns - old.cpu_ns) * share))
        if (faults := block.get("page_faults")) is not None:
            block["page_faults"] = faults + max(
                0, round((new.page_faults - old.page_faults) * share)
            )
        if new.resident and (resident := block.get("resident")):
            block["resident"] = resident + new.resident
            block["peak"] = max(block.get("peak") or 0, resident + new.resident)

    def add_all_counters(
        self, block: BlockReply, before: CounterSnapshot, after: CounterSnapshot
    ) -> None:
        """Adds the CPU time, page faults, memory and counters to a block that has only times."""
        block["cpu_ns"] = after.cpu_ns - before.cpu_ns
        if after.page_faults is not None:
            block["page_faults"] = after.page_faults - (before.page_faults or 0)
        block["resident"], block["peak"] = after.memory
        self.add_children(block, before, after)
        self.add_counters(block, before, after)
