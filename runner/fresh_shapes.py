"""Inputs whose shapes never repeat within a launch. Inference N has the same shape on all sides."""

from __future__ import annotations

import math
import random
import time
from typing import Any, Callable, Iterator, Sequence

from .engines.base import InputTensors
from .heap import page_faults
from .protocol import BlockReply, SizeRange
from .timing import InferenceCallback, clock

_MOST = 100_000


def _feeds(largest: InputTensors, ranges: Sequence[SizeRange], seed: int) -> Iterator[InputTensors]:
    """Cuts of the largest inputs, in a random order. Those themselves ran while loading."""
    choices = [range(item["low"], item["high"] + 1, item["step"]) for item in ranges]
    others = min(math.prod(map(len, choices)) - 1, 2**62)
    for number in random.Random(seed).sample(range(others), min(others, _MOST)):
        cuts = {name: [slice(None)] * array.ndim for name, array in largest.items()}
        for item, sizes in zip(ranges, choices):
            number, position = divmod(number, len(sizes))
            for name, axis in item["axes"]:
                cuts[name][axis] = slice(sizes[position])
        yield {name: array[(*cuts[name], ...)].copy() for name, array in largest.items()}


class FreshShapes:
    def __init__(
        self,
        bind: Callable[[InputTensors], Callable[[], Any]],
        largest: InputTensors,
        ranges: Sequence[SizeRange],
        seed: int,
    ) -> None:
        self._bind = bind
        self._feeds = _feeds(largest, ranges, seed)
        self._reached = 0

    def block(self, counts: Sequence[int], untimed: InferenceCallback | None) -> BlockReply:
        uncounted, counted = counts
        figures = []
        for _, feed in zip(range(uncounted + counted), self._feeds):
            step = self._bind(feed)
            if untimed:
                untimed()
            faults, cpu, start = page_faults() or 0, time.process_time_ns(), clock()
            step()
            ns = clock() - start
            figures.append((ns, time.process_time_ns() - cpu, (page_faults() or 0) - faults))
        has_ended = len(figures) < uncounted + counted
        # With very few shapes, none can be spared.
        uncounted *= bool(self._reached) or not has_ended
        self._reached += len(figures)
        if not figures[uncounted:]:
            return {"lanes": [], "cpu_ns": None, "ended": True}
        times, cpu_times, fault_counts = zip(*figures[uncounted:])
        return {
            "lanes": [{"times_ns": list(times), "wall_ns": sum(times), "settled": uncounted}],
            "cpu_ns": sum(cpu_times),
            "page_faults": sum(fault_counts),
            "ended": has_ended,
            "reached": self._reached,
        }
