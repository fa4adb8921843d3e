"""The metrics: a row of METRICS and a function for each. For all of them, higher is worse."""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrix.results.samples import RecordedLaunch, TimedBlock

MIN_SAMPLES_FOR_P95 = 20
MIN_SAMPLES_FOR_P99 = 100
# Allocators take memory in pages, so slower growth than this cannot be told from none.
MIN_GROWTH_BYTES = 1024


def times_ms(blocks: list[TimedBlock], lane: int | None = None) -> Any:
    lanes = [item for block in blocks for item in block.lanes]
    if lane is not None:
        lanes = [block.lanes[lane] for block in blocks]
    return np.concatenate([item.times_ns for item in lanes]) / 1e6


def inference_count(block: TimedBlock) -> int:
    return sum(len(lane.times_ns) + lane.uncounted for lane in block.lanes)


def latency(block: TimedBlock) -> float:
    """The mean, so that a stall inside the block counts. Each lane weighs the same."""
    return (
        sum(sum(lane.times_ns) / len(lane.times_ns) for lane in block.lanes)
        / len(block.lanes)
        / 1e6
    )


def time_per_result(block: TimedBlock) -> float:
    return 1 / sum(len(lane.times_ns) / lane.wall_ns for lane in block.lanes) / 1e6


def cpu_time(block: TimedBlock) -> float | None:
    return None if block.cpu_ns is None else block.cpu_ns / inference_count(block) / 1e6


def _p99(launch: RecordedLaunch) -> float | None:
    times = times_ms(launch.blocks)
    if len(times) < MIN_SAMPLES_FOR_P99:
        return None
    return float(statistics.quantiles(times.tolist(), n=100, method="inclusive")[-1])


def _jitter(launch: RecordedLaunch) -> float | None:
    if len(times_ms(launch.blocks)) < MIN_SAMPLES_FOR_P95:
        return None
    lanes = range(len(launch.blocks[0].lanes))
    return statistics.fmean(float(times_ms(launch.blocks, lane).std(ddof=1)) for lane in lanes)


def _memory(launch: RecordedLaunch) -> float | None:
    peaks = [block.peak for block in launch.blocks if block.peak]
    return max(peaks) / 2**20 if peaks else None


def _gpu_memory(launch: RecordedLaunch) -> float | None:
    peaks = [block.gpu.peak for block in launch.blocks if block.gpu and block.gpu.peak]
    return max(peaks) / 2**20 if peaks else None


def growth_bytes(launch: RecordedLaunch) -> float | None:
    """The median slope between blocks some way apart: one arena's step is not a leak."""
    # The first blocks still fill the runtime's pools.
    blocks = launch.blocks[len(launch.blocks) // 4 :]
    sizes = [block.resident for block in blocks if block.resident]
    if len(sizes) < 3:
        return None
    done = list(
        itertools.accumulate(inference_count(b) + sum(i.settled for i in b.lanes) for b in blocks)
    )
    apart = max(1, len(sizes) // 4)
    slopes = [
        (sizes[end] - sizes[end - apart]) / (done[end] - done[end - apart])
        for end in range(apart, len(sizes))
    ]
    return float(statistics.median(slopes))


def _growth(launch: RecordedLaunch) -> float | None:
    grown = growth_bytes(launch)
    return None if grown is None else max(grown, MIN_GROWTH_BYTES) / 1024


def _millijoules(launch: RecordedLaunch) -> float | None:
    used = launch.energy
    return 1e3 * sum(used.joules.values()) / used.inferences if used and used.inferences else None


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    block_value: Callable[[TimedBlock], float | None] | None = None
    launch_value: Callable[[RecordedLaunch], float | None] | None = None
    # Only memory is the same on a busy day.
    drifts: bool = True
    # It is made of the time that warm layers take.
    is_warm_time: bool = False
    # It is timed while a worker starts, which must then count against the budget.
    is_startup_metric: bool = False
    needs_blocks: bool = True
    needs_energy_pass: bool = False
    # What a coarse counter or a tail needs: the least seconds of a block, and samples of a launch.
    block_seconds: float = 0
    samples: int = 1
    # It is tested beside the run's own `metric`.
    is_secondary: bool = True
    # What a `same` cannot see.
    blind_to: str | None = None

    def value_of(self, launch: RecordedLaunch) -> float | None:
        if self.launch_value:
            return self.launch_value(launch)
        # A stall ends its block early, so a plain mean of blocks would count it several times.
        figures, weights = self.block_values(launch), list(map(inference_count, launch.blocks))
        return statistics.fmean(figures, weights) if figures else None

    def typical_value(self, launches: list[RecordedLaunch]) -> float | None:
        """What a ratio compares: the median, or for a program the geometric mean of launches."""
        if launches and launches[0].start.free:
            means = [mean for mean in map(self.value_of, launches) if mean]
            return statistics.geometric_mean(means) if means else None
        if self.block_value:
            figures = [figure for launch in launches for figure in self.block_values(launch)]
        else:
            figures = [figure for figure in map(self.value_of, launches) if figure is not None]
        return statistics.median(figures) if figures else None

    def block_values(self, launch: RecordedLaunch) -> list[float]:
        assert self.block_value
        figures = [self.block_value(block) for block in launch.blocks]
        return [] if None in figures else [figure or 0 for figure in figures]

    def mean(self, launches: list[RecordedLaunch]) -> float | None:
        figures = [figure for figure in map(self.value_of, launches) if figure is not None]
        return statistics.fmean(figures) if figures else None


def _first(launch: RecordedLaunch) -> float:
    return statistics.fmean(launch.start.first_pass_ms)


METRICS = {
    "latency": Metric("time", "ms", block_value=latency, is_warm_time=True),
    "p99": Metric("p99", "ms", launch_value=_p99, samples=200, is_secondary=False),
    "jitter": Metric("jitter", "ms", launch_value=_jitter, samples=48, is_secondary=False),
    "throughput": Metric("time per result", "ms", block_value=time_per_result, is_warm_time=True),
    "import": Metric("import time", "ms", launch_value=lambda launch: launch.start.import_ms),
    "load": Metric(
        "load time",
        "ms",
        launch_value=lambda launch: launch.start.load_ms,
        is_startup_metric=True,
        needs_blocks=False,
    ),
    "first": Metric(
        "first inference", "ms", launch_value=_first, is_startup_metric=True, needs_blocks=False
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
        blind_to=f"growth under {MIN_GROWTH_BYTES} bytes an inference",
    ),
    "energy": Metric(
        "energy", "mJ", launch_value=_millijoules, needs_blocks=False, needs_energy_pass=True
    ),
}
