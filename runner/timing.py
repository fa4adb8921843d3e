"""The timed loops. A step is one inference; a lane cycles through its steps."""

from __future__ import annotations

import itertools
import threading
import time
from typing import Any, Callable, Sequence

from .engines.base import SelfTimedStep
from .heap import page_faults
from .protocol import BlockReply, BlockSize, StreamTimesReply

Steps = Sequence[Callable[[], Any]]
InferenceCallback = Callable[[], None]
clock = time.perf_counter_ns
# One tiny inference does not refill the caches after a thaw.
MIN_WARM_UP_NS = 1_000_000


def timed_ms(step: Callable[[], Any]) -> float:
    if isinstance(step, SelfTimedStep):
        return step.timed_ms()
    start = clock()
    step()
    return (clock() - start) / 1e6


def warm_up(steps: Steps, seconds: float | None) -> list[int]:
    """Uncounted inferences, on the cycle's last input so that the first meets its usual switch."""
    if seconds is None:
        return []
    ends = [clock()]
    deadline = ends[0] + max(int(seconds * 1e9), MIN_WARM_UP_NS)
    while ends[-1] < deadline:
        steps[-1]()
        ends.append(clock())
    return [end - start for start, end in zip(ends, ends[1:])]


def _after_settling(lane: StreamTimesReply, settled: list[int]) -> StreamTimesReply:
    return {**lane, "settled": len(settled), "cold_ns": settled[0]} if settled else lane


def time_back_to_back(
    steps: Steps, size: BlockSize, untimed: InferenceCallback | None
) -> StreamTimesReply:
    times: list[int] = []
    end = began = clock()
    deadline = began + int(size["seconds"] * 1e9)
    least = size["least"]
    while end < deadline or len(times) < least:
        for step in steps:
            if untimed:
                untimed()
                began += clock() - end
            start = clock()
            step()
            end = clock()
            times.append(end - start)
    return {"times_ns": times, "wall_ns": end - began}


def time_paced(
    steps: Steps, size: BlockSize, untimed: InferenceCallback | None
) -> StreamTimesReply:
    """One inference a frame. A late inference drops the frames that it ran into."""
    period = int(1e9 / (size["pace"] or 1))
    times: list[int] = []
    missed = idle_ns = idle_cpu_ns = 0
    due = began = clock()
    while due - began < size["seconds"] * 1e9 or len(times) < size["least"]:
        for step in steps:
            # The wait comes first, so that every counted inference follows one.
            due += period
            if untimed:
                untimed()
            cpu, waiting = time.process_time_ns(), clock()
            time.sleep(max(0, due - waiting) / 1e9)
            idle_cpu_ns += time.process_time_ns() - cpu
            start = clock()
            step()
            end = clock()
            times.append(end - start)
            idle_ns += start - waiting
            late = max(0, (end - due) // period)
            missed += late
            due += late * period
    return {
        "times_ns": times,
        "wall_ns": clock() - began,
        "missed": missed,
        "idle_ns": idle_ns,
        "idle_cpu_ns": idle_cpu_ns,
    }


class StreamRunner:
    """Runs one lane on this thread, or several at once on threads that last the whole launch."""

    def __init__(self, lanes: list[Steps]) -> None:
        self._lanes = lanes
        if len(lanes) > 1:
            # Imported late: every launch pays for what a worker imports.
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(len(lanes))

    def block(
        self,
        size: BlockSize,
        only: int | None,
        on_settled: InferenceCallback,
        untimed: InferenceCallback | None,
    ) -> BlockReply:
        """`untimed` comes before each inference."""
        lanes = self._lanes if only is None else [self._lanes[only]]
        loop = time_paced if size["pace"] else time_back_to_back
        cpu_began, faults_began = [0], [0]

        def begin() -> None:
            on_settled()
            faults_began[0] = page_faults() or 0
            cpu_began[0] = time.process_time_ns()

        if len(lanes) == 1:
            settled = warm_up(lanes[0], size["settle"])
            begin()
            results = [_after_settling(loop(lanes[0], size, untimed), settled)]
        else:
            ready = threading.Barrier(len(lanes), begin)
            finished: list[None] = []

            def run(steps: Steps) -> StreamTimesReply:
                try:
                    settled = warm_up(steps, size["settle"])
                    ready.wait()
                    result = _after_settling(loop(steps, size, untimed), settled)
                except BaseException:
                    ready.abort()
                    raise
                finally:
                    finished.append(None)
                # A lane that is done keeps its load up, or the slowest would finish alone.
                extra = itertools.cycle(steps)
                result["uncounted"] = 0
                while len(finished) < len(lanes) and not size["pace"]:
                    next(extra)()
                    result["uncounted"] += 1
                return result

            results = list(self._pool.map(run, lanes))
        cpu_ns, faults = time.process_time_ns() - cpu_began[0], page_faults()
        faults = None if faults is None else faults - faults_began[0]
        return {"lanes": results, "cpu_ns": cpu_ns, "page_faults": faults}
