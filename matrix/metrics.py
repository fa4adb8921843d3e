"""Defines the metrics that a run can compare. Each metric is an entry in METRICS and a function of
a block or a launch. For every metric, a higher value is worse.
"""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrix.results.samples import RecordedLaunch, TimedBlock

MIN_SAMPLES_FOR_P95 = 20
MIN_SAMPLES_FOR_P99 = 100
# Allocators take memory in whole pages, so slower growth per inference cannot be detected.
MIN_GROWTH_BYTES = 1024


def times_ms(blocks: list[TimedBlock], stream_index: int | None = None) -> Any:
    """Returns the time of every inference in the blocks, for one stream or for all streams."""
    streams = [stream for block in blocks for stream in block.lanes]
    if stream_index is not None:
        streams = [block.lanes[stream_index] for block in blocks]
    return np.concatenate([stream.times_ns for stream in streams]) / 1e6


def inference_count(block: TimedBlock) -> int:
    """Returns how many inferences a block ran after its warm-up.

    The count includes `uncounted`: the untimed inferences with which a stream keeps up the load
    until the other streams have finished.
    """
    return sum(len(stream.times_ns) + stream.uncounted for stream in block.lanes)


def latency(block: TimedBlock) -> float:
    """Returns the mean inference time in milliseconds, with equal weight for each stream.

    The mean is used so that a stall inside the block counts.
    """
    return (
        sum(sum(stream.times_ns) / len(stream.times_ns) for stream in block.lanes)
        / len(block.lanes)
        / 1e6
    )


def time_per_result(block: TimedBlock) -> float:
    """Returns the inverse of the combined throughput of all streams, in milliseconds."""
    return 1 / sum(len(stream.times_ns) / stream.wall_ns for stream in block.lanes) / 1e6


def cpu_time(block: TimedBlock) -> float | None:
    """Returns the CPU time per inference in milliseconds, or None if CPU time was not measured."""
    return None if block.cpu_ns is None else block.cpu_ns / inference_count(block) / 1e6


def _p99(launch: RecordedLaunch) -> float | None:
    times = times_ms(launch.blocks)
    if len(times) < MIN_SAMPLES_FOR_P99:
        return None
    return float(statistics.quantiles(times.tolist(), n=100, method="inclusive")[-1])


def _jitter(launch: RecordedLaunch) -> float | None:
    if len(times_ms(launch.blocks)) < MIN_SAMPLES_FOR_P95:
        return None
    stream_indexes = range(len(launch.blocks[0].lanes))
    return statistics.fmean(
        float(times_ms(launch.blocks, index).std(ddof=1)) for index in stream_indexes
    )


def _memory(launch: RecordedLaunch) -> float | None:
    peaks = [block.peak for block in launch.blocks if block.peak]
    return max(peaks) / 2**20 if peaks else None


def _gpu_memory(launch: RecordedLaunch) -> float | None:
    peaks = [block.gpu.peak for block in launch.blocks if block.gpu and block.gpu.peak]
    return max(peaks) / 2**20 if peaks else None


def growth_bytes(launch: RecordedLaunch) -> float | None:
    """Returns the growth of resident memory per inference, or None if there are too few blocks.

    The result is the median slope between blocks that are some distance apart, so that a single
    step in the size of a memory arena does not look like a leak.
    """
    # Skip the first blocks, during which the runtime is still filling its memory pools.
    blocks = launch.blocks[len(launch.blocks) // 4 :]
    sizes = [block.resident for block in blocks if block.resident]
    if len(sizes) < 3:
        return None
    # `settled` is the number of warm-up inferences, which can also leak memory.
    inferences_so_far = list(
        itertools.accumulate(
            inference_count(block) + sum(stream.settled for stream in block.lanes)
            for block in blocks
        )
    )
    distance = max(1, len(sizes) // 4)
    slopes = [
        (sizes[end] - sizes[end - distance])
        / (inferences_so_far[end] - inferences_so_far[end - distance])
        for end in range(distance, len(sizes))
    ]
    return float(statistics.median(slopes))


def _growth(launch: RecordedLaunch) -> float | None:
    growth = growth_bytes(launch)
    return None if growth is None else max(growth, MIN_GROWTH_BYTES) / 1024


def _millijoules(launch: RecordedLaunch) -> float | None:
    energy = launch.energy
    return (
        1e3 * sum(energy.joules.values()) / energy.inferences
        if energy and energy.inferences
        else None
    )


@dataclass(frozen=True)
class Metric:
    """Describes how one metric is computed, and what a run must measure to compute it."""

    title: str
    unit: str
    block_value: Callable[[TimedBlock], float | None] | None = None
    launch_value: Callable[[RecordedLaunch], float | None] | None = None
    # The value changes with the load on the machine. Only memory metrics do not.
    drifts: bool = True
    # The value is the time of inferences after warm-up, so the times of a model's layers can
    # explain a gap in the value.
    is_warm_time: bool = False
    # The value is measured while a worker starts, so start-up counts against the time budget.
    is_startup_metric: bool = False
    # False means that more timed blocks do not improve the value, so a launch runs only the minimum
    # number of rounds.
    needs_blocks: bool = True
    needs_energy_pass: bool = False
    # The minimum duration of a block, which a coarse counter needs, and the minimum number of
    # samples in a launch, which a tail statistic needs.
    block_seconds: float = 0
    samples: int = 1
    # The metric is also tested when the run's `metric` setting names another metric.
    is_secondary: bool = True
    # What a verdict of `same` cannot rule out. `{one}` stands for one inference or one request.
    not_covered: str | None = None
    # The title for a server, if it differs.
    server_title: str = ""

    def title_for(self, unit_of_work: str) -> str:
        """Returns the title for times that are per `inference`, per `frame` or per `request`."""
        return self.server_title or self.title if unit_of_work == "request" else self.title

    def value_of(self, launch: RecordedLaunch) -> float | None:
        """Returns the metric's value for one launch, or None if the launch has no such value."""
        if self.launch_value:
            return self.launch_value(launch)
        # A stall ends its block early, so an unweighted mean of blocks would overstate the stall.
        values, weights = self.block_values(launch), list(map(inference_count, launch.blocks))
        return statistics.fmean(values, weights) if values else None

    def typical_value(self, launches: list[RecordedLaunch]) -> float | None:
        """Returns the median value, or for a program the geometric mean of the launches.

        A ratio between two environments compares these values.
        """
        # `free` is set only for a launch of the user's program.
        if launches and launches[0].start.free:
            means = [mean for mean in map(self.value_of, launches) if mean]
            return statistics.geometric_mean(means) if means else None
        if self.block_value:
            values = [value for launch in launches for value in self.block_values(launch)]
        else:
            values = [value for value in map(self.value_of, launches) if value is not None]
        return statistics.median(values) if values else None

    def block_values(self, launch: RecordedLaunch) -> list[float]:
        """Returns one value for each block, or an empty list if any block has no value."""
        assert self.block_value
        values = [self.block_value(block) for block in launch.blocks]
        return [] if None in values else [value or 0 for value in values]

    def mean(self, launches: list[RecordedLaunch]) -> float | None:
        values = [value for value in map(self.value_of, launches) if value is not None]
        return statistics.fmean(values) if values else None


def _first_inference_ms(launch: RecordedLaunch) -> float:
    return statistics.fmean(launch.start.first_pass_ms)


METRICS = {
    "latency": Metric(
        "time", "ms", block_value=latency, is_warm_time=True, server_title="mean latency"
    ),
    "p99": Metric("p99", "ms", launch_value=_p99, samples=200, is_secondary=False),
    "jitter": Metric("jitter", "ms", launch_value=_jitter, samples=48, is_secondary=False),
    "throughput": Metric("time per result", "ms", block_value=time_per_result, is_warm_time=True),
    "import": Metric("import time", "ms", launch_value=lambda launch: launch.start.import_ms),
    "load": Metric(
        "load time",
        "ms",
        server_title="start-up time",
        launch_value=lambda launch: launch.start.load_ms,
        is_startup_metric=True,
        needs_blocks=False,
    ),
    "first": Metric(
        "first inference",
        "ms",
        server_title="first request",
        launch_value=_first_inference_ms,
        is_startup_metric=True,
        needs_blocks=False,
    ),
    "cpu": Metric("CPU time", "ms", block_value=cpu_time, block_seconds=0.1),
    "memory": Metric("peak memory", "MiB", launch_value=_memory, drifts=False, needs_blocks=False),
    "gpu_memory": Metric(
        "peak GPU memory",
        "MiB",
        launch_value=_gpu_memory,
        drifts=False,
        needs_blocks=False,
    ),
    "growth": Metric(
        "memory growth",
        "KiB",
        launch_value=_growth,
        drifts=False,
        block_seconds=0.05,
        not_covered=f"growth under {MIN_GROWTH_BYTES} bytes {{one}}",
    ),
    "energy": Metric(
        "energy", "mJ", launch_value=_millijoules, needs_blocks=False, needs_energy_pass=True
    ),
}
