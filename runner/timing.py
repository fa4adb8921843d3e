"""Contains the loops that time inferences.

A step is a function that runs one inference on one input. A stream runs its steps in a cycle.
"""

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
# One very short inference does not refill the CPU caches after a worker is resumed.
MIN_WARM_UP_NS = 1_000_000


def timed_ms(step: Callable[[], Any]) -> float:
    if isinstance(step, SelfTimedStep):
        return step.timed_ms()
    start = clock()
    step()
    return (clock() - start) / 1e6


def warm_up(steps: Steps, seconds: float | None) -> list[int]:
    """Runs warm-up inferences, and returns the time of each in nanoseconds.

    The warm-up uses the last input of the cycle, so that the first timed inference follows the same
    input as in every later cycle.
    """
    if seconds is None:
        return []
    ends = [clock()]
    deadline = ends[0] + max(int(seconds * 1e9), MIN_WARM_UP_NS)
    while ends[-1] < deadline:
        steps[-1]()
        ends.append(clock())
    return [end - start for start, end in zip(ends, ends[1:])]


def _with_warm_up(times: StreamTimesReply, warm_up_ns: list[int]) -> StreamTimesReply:
    return {**times, "settled": len(warm_up_ns), "cold_ns": warm_up_ns[0]} if warm_up_ns else times


def time_back_to_back(
    steps: Steps, size: BlockSize, untimed: InferenceCallback | None
) -> StreamTimesReply:
    """Times whole cycles without pauses. `untimed` is called before each inference."""
    times: list[int] = []
    end = began = clock()
    deadline = began + int(size["seconds"] * 1e9)
    min_inferences = size["least"]
    while end < deadline or len(times) < min_inferences:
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
    """Times one inference per frame. A late inference drops the frames that it overlaps."""
    period = int(1e9 / (size["pace"] or 1))
    times: list[int] = []
    missed = idle_ns = idle_cpu_ns = 0
    due = began = clock()
    while due - began < size["seconds"] * 1e9 or len(times) < size["least"]:
        for step in steps:
            # The wait comes first, so that every timed inference follows a wait.
            due += period
            if untimed:
                untimed()
            cpu_before, wait_start = time.process_time_ns(), clock()
            time.sleep(max(0, due - wait_start) / 1e9)
            idle_cpu_ns += time.process_time_ns() - cpu_before
            start = clock()
            step()
            end = clock()
            times.append(end - start)
            idle_ns += start - wait_start
            dropped_frames = max(0, (end - due) // period)
            missed += dropped_frames
            due += dropped_frames * period
    return {
        "times_ns": times,
        "wall_ns": clock() - began,
        "missed": missed,
        "idle_ns": idle_ns,
        "idle_cpu_ns": idle_cpu_ns,
    }


class StreamRunner:
    """Runs one stream on this thread, or several at once on threads that last the whole launch."""

    def __init__(self, streams: list[Steps]) -> None:
        self._streams = streams
        if len(streams) > 1:
            # Imported late: every launch pays for what a worker imports.
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(len(streams))

    def block(
        self,
        size: BlockSize,
        stream_index: int | None,
        on_warmed_up: InferenceCallback,
        untimed: InferenceCallback | None,
    ) -> BlockReply:
        """Times one block of every stream, or only of the stream at `stream_index`.

        `on_warmed_up` is called once after the warm-up, and `untimed` before each inference.
        """
        streams = self._streams if stream_index is None else [self._streams[stream_index]]
        loop = time_paced if size["pace"] else time_back_to_back
        cpu_began, faults_began = [0], [0]

        def begin() -> None:
            on_warmed_up()
            faults_began[0] = page_faults() or 0
            cpu_began[0] = time.process_time_ns()

        if len(streams) == 1:
            warm_up_ns = warm_up(streams[0], size["settle"])
            begin()
            results = [_with_warm_up(loop(streams[0], size, untimed), warm_up_ns)]
        else:
            ready = threading.Barrier(len(streams), begin)
            finished: list[None] = []

            def run(steps: Steps) -> StreamTimesReply:
                try:
                    warm_up_ns = warm_up(steps, size["settle"])
                    ready.wait()
                    result = _with_warm_up(loop(steps, size, untimed), warm_up_ns)
                except BaseException:
                    ready.abort()
                    raise
                finally:
                    finished.append(None)
                # A finished stream keeps running, or the slowest stream would finish without
                # competition.
                extra_steps = itertools.cycle(steps)
                result["uncounted"] = 0
                while len(finished) < len(streams) and not size["pace"]:
                    next(extra_steps)()
                    result["uncounted"] += 1
                return result

            results = list(self._pool.map(run, streams))
        cpu_ns, faults = time.process_time_ns() - cpu_began[0], page_faults()
        faults = None if faults is None else faults - faults_began[0]
        return {"lanes": results, "cpu_ns": cpu_ns, "page_faults": faults}
