"""Times inferences on inputs whose shapes never repeat within a launch.

The order of the shapes depends only on a seed, so inference N has the same shape in every
environment.
"""

from __future__ import annotations

import math
import random
import time
from typing import Any, Callable, Iterator, Sequence

from .engines.base import InputTensors
from .heap import page_faults
from .protocol import BlockReply, SizeRange
from .timing import InferenceCallback, clock

_MAX_SHAPES = 100_000


def _sliced_feeds(
    largest: InputTensors, ranges: Sequence[SizeRange], seed: int
) -> Iterator[InputTensors]:
    """Yields slices of the largest inputs, with their shapes in a random order.

    The largest shape is left out, because it already ran while the model was loading.
    """
    choices = [
        range(size_range["low"], size_range["high"] + 1, size_range["step"])
        for size_range in ranges
    ]
    shape_count = min(math.prod(map(len, choices)) - 1, 2**62)
    for number in random.Random(seed).sample(range(shape_count), min(shape_count, _MAX_SHAPES)):
        slices = {name: [slice(None)] * array.ndim for name, array in largest.items()}
        for size_range, sizes in zip(ranges, choices):
            number, position = divmod(number, len(sizes))
            for name, axis in size_range["axes"]:
                slices[name][axis] = slice(sizes[position])
        yield {name: array[(*slices[name], ...)].copy() for name, array in largest.items()}


class FreshShapes:
    """Times blocks in which every inference has a new input shape."""

    def __init__(
        self,
        bind: Callable[[InputTensors], Callable[[], Any]],
        largest: InputTensors,
        ranges: Sequence[SizeRange],
        seed: int,
    ) -> None:
        self._bind = bind
        self._feeds = _sliced_feeds(largest, ranges, seed)
        self._inference_count = 0

    def block(self, counts: Sequence[int], untimed: InferenceCallback | None) -> BlockReply:
        """Times one block. `counts` holds the numbers of warm-up and of timed inferences.

        `untimed` is called before each inference.
        """
        uncounted, counted = counts
        measurements = []
        for _, feed in zip(range(uncounted + counted), self._feeds):
            step = self._bind(feed)
            if untimed:
                untimed()
            faults_before, cpu_before, start = page_faults() or 0, time.process_time_ns(), clock()
            step()
            ns = clock() - start
            measurements.append(
                (ns, time.process_time_ns() - cpu_before, (page_faults() or 0) - faults_before)
            )
        has_ended = len(measurements) < uncounted + counted
        # If the shapes run out in the first block, none can be spared for warm-up.
        uncounted *= bool(self._inference_count) or not has_ended
        self._inference_count += len(measurements)
        if not measurements[uncounted:]:
            return {"lanes": [], "cpu_ns": None, "ended": True}
        times, cpu_times, fault_counts = zip(*measurements[uncounted:])
        return {
            "lanes": [{"times_ns": list(times), "wall_ns": sum(times), "settled": uncounted}],
            "cpu_ns": sum(cpu_times),
            "page_faults": sum(fault_counts),
            "ended": has_ended,
            "reached": self._inference_count,
        }
