"""The timed loops. A step is one inference; a lane cycles through its steps."""

from __future__ import annotations

import itertools
import threading
import time
from typing import Any, Callable, Sequence

from .channel import Message
from .engines.base import SelfTimedStep

Steps = Sequence[Callable[[], Any]]
clock = time.perf_counter_ns
# One tiny inference does not refill the caches after a thaw.
LEAST_SETTLE_NS = 1_000_000


def timed_ms(step: Callable[[], Any]) -> float:
    if isinstance(step, SelfTimedStep):
        return step.timed_ms()
    start = clock()
    step()
    return (clock() - start) / 1e6


def settle(steps: Steps, seconds: float) -> int:
    """Uncounted inferences, on the cycle's last input so that the first meets its usual switch."""
    deadline = clock() + max(int(seconds * 1e9), LEAST_SETTLE_NS)
    count = 0
    while not count or clock() < deadline:
        steps[-1]()
        count += 1
    return count


def back_to_back(steps: Steps, request: Message) -> Message:
    times: list[int] = []
    end = began = clock()
    deadline = began + int(request["seconds"] * 1e9)
    least = request["least"]
    while end < deadline or len(times) < least:
        for step in steps:
            start = clock()
            step()
            end = clock()
            times.append(end - start)
    return {"times_ns": times, "wall_ns": end - began}


def paced(steps: Steps, request: Message) -> Message:
    """One inference a frame. A late inference drops the frames that it ran into."""
    period = int(1e9 / request["pace"])
    times: list[int] = []
    missed = idle_ns = idle_cpu_ns = 0
    due = began = clock()
    while due - began < request["seconds"] * 1e9 or len(times) < request["least"]:
        for step in steps:
            # The wait comes first, so that every counted inference follows one.
            due += period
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
    idle = {"idle_ns": idle_ns, "idle_cpu_ns": idle_cpu_ns}
    return {"times_ns": times, "wall_ns": clock() - began, "missed": missed, **idle}


class Lanes:
    """Runs one lane on this thread, or several at once on threads that last the whole launch."""

    def __init__(self, lanes: list[Steps]) -> None:
        self._lanes = lanes
        if len(lanes) > 1:
            # Imported late: every launch pays for what a worker imports.
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(len(lanes))

    def block(self, request: Message, on_settled: Callable[[], None]) -> Message:
        only = request.get("stream")
        lanes = self._lanes if only is None else [self._lanes[only]]
        loop = paced if request["pace"] else back_to_back
        cpu_began = [0]

        def begin() -> None:
            on_settled()
            cpu_began[0] = time.process_time_ns()

        if len(lanes) == 1:
            settled = settle(lanes[0], request["settle"])
            begin()
            results = [{**loop(lanes[0], request), "settled": settled}]
        else:
            ready = threading.Barrier(len(lanes), begin)
            finished: list[None] = []

            def run(steps: Steps) -> Message:
                try:
                    settled = settle(steps, request["settle"])
                    ready.wait()
                    result = {**loop(steps, request), "settled": settled}
                except BaseException:
                    ready.abort()
                    raise
                finally:
                    finished.append(None)
                # A lane that is done keeps its load up, or the slowest would finish alone.
                extra = itertools.cycle(steps)
                result["uncounted"] = 0
                while len(finished) < len(lanes) and not request["pace"]:
                    next(extra)()
                    result["uncounted"] += 1
                return result

            results = list(self._pool.map(run, lanes))
        return {"lanes": results, "cpu_ns": time.process_time_ns() - cpu_began[0]}
