"""Each metric as a figure of one block or one launch. For all of them, higher is worse."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrix.results.samples import Block, Launch

LEAST_FOR_P95 = 20
LEAST_FOR_P99 = 100
# Allocators take memory in pages, so slower growth than this cannot be told from none.
GROWTH_FLOOR = 1024
# Only these are made of the time that warm layers take.
WARM_TIMES = ("latency", "throughput")


def times_ms(blocks: list[Block], lane: int | None = None) -> Any:
    lanes = [item for block in blocks for item in block.lanes]
    if lane is not None:
        lanes = [block.lanes[lane] for block in blocks]
    return np.concatenate([item.times_ns for item in lanes]) / 1e6


def inferences(block: Block) -> int:
    return sum(len(lane.times_ns) + lane.uncounted for lane in block.lanes)


def latency(block: Block) -> float:
    """The mean, so that a stall inside the block counts. Each lane weighs the same."""
    return (
        sum(sum(lane.times_ns) / len(lane.times_ns) for lane in block.lanes)
        / len(block.lanes)
        / 1e6
    )


def time_per_result(block: Block) -> float:
    return 1 / sum(len(lane.times_ns) / lane.wall_ns for lane in block.lanes) / 1e6


def cpu_time(block: Block) -> float | None:
    return None if block.cpu_ns is None else block.cpu_ns / inferences(block) / 1e6


def _p99(launch: Launch) -> float | None:
    times = times_ms(launch.blocks)
    return float(np.percentile(times, 99)) if len(times) >= LEAST_FOR_P99 else None


def _jitter(launch: Launch) -> float | None:
    if len(times_ms(launch.blocks)) < LEAST_FOR_P95:
        return None
    lanes = range(len(launch.blocks[0].lanes))
    return statistics.fmean(float(times_ms(launch.blocks, lane).std(ddof=1)) for lane in lanes)


def _memory(launch: Launch) -> float | None:
    peaks = [block.peak for block in launch.blocks if block.peak]
    return max(peaks) / 2**20 if peaks else None


def _gpu_memory(launch: Launch) -> float | None:
    peaks = [block.gpu.peak for block in launch.blocks if block.gpu and block.gpu.peak]
    return max(peaks) / 2**20 if peaks else None


def growth_bytes(launch: Launch) -> float | None:
    """The median slope between blocks some way apart: one arena's step is not a leak."""
    # The first blocks still fill the runtime's pools.
    blocks = launch.blocks[len(launch.blocks) // 4 :]
    sizes = [block.resident for block in blocks if block.resident]
    if len(sizes) < 3:
        return None
    done = np.cumsum([inferences(b) + sum(lane.settled for lane in b.lanes) for b in blocks])
    apart = max(1, len(sizes) // 4)
    slopes = [
        (sizes[end] - sizes[end - apart]) / (done[end] - done[end - apart])
        for end in range(apart, len(sizes))
    ]
    return float(statistics.median(slopes))


def _growth(launch: Launch) -> float | None:
    grown = growth_bytes(launch)
    return None if grown is None else max(grown, GROWTH_FLOOR) / 1024


def _millijoules(launch: Launch) -> float | None:
    used = launch.energy
    return 1e3 * sum(used.joules.values()) / used.inferences if used and used.inferences else None


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    of_block: Callable[[Block], float | None] | None = None
    of_launch: Callable[[Launch], float | None] | None = None

    @property
    def drifts(self) -> bool:
        """Only memory is the same on a busy day."""
        return self.unit not in ("MiB", "KiB")

    def figure(self, launch: Launch) -> float | None:
        if self.of_launch:
            return self.of_launch(launch)
        # A stall ends its block early, so a plain mean of blocks would count it several times.
        figures, weights = self.block_figures(launch), list(map(inferences, launch.blocks))
        return statistics.fmean(figures, weights) if figures else None

    def typical(self, launches: list[Launch]) -> float | None:
        """The median, which is what a ratio compares."""
        if self.of_block:
            figures = [figure for launch in launches for figure in self.block_figures(launch)]
        else:
            figures = [figure for figure in map(self.figure, launches) if figure is not None]
        return statistics.median(figures) if figures else None

    def block_figures(self, launch: Launch) -> list[float]:
        assert self.of_block
        figures = [self.of_block(block) for block in launch.blocks]
        return [] if None in figures else [figure or 0 for figure in figures]

    def mean(self, launches: list[Launch]) -> float | None:
        figures = [figure for figure in map(self.figure, launches) if figure is not None]
        return statistics.fmean(figures) if figures else None


METRICS = {
    "latency": Metric("time", "ms", of_block=latency),
    "throughput": Metric("time per result", "ms", of_block=time_per_result),
    "cpu": Metric("CPU time", "ms", of_block=cpu_time),
    "p99": Metric("p99", "ms", of_launch=_p99),
    "jitter": Metric("jitter", "ms", of_launch=_jitter),
    "import": Metric("import time", "ms", of_launch=lambda launch: launch.start.import_ms),
    "load": Metric("load time", "ms", of_launch=lambda launch: launch.start.load_ms),
    "first": Metric(
        "first inference",
        "ms",
        of_launch=lambda launch: statistics.fmean(launch.start.first_pass_ms),
    ),
    "memory": Metric("peak memory", "MiB", of_launch=_memory),
    "gpu_memory": Metric("peak GPU memory", "MiB", of_launch=_gpu_memory),
    "growth": Metric("memory growth", "KiB", of_launch=_growth),
    "energy": Metric("energy", "mJ", of_launch=_millijoules),
}
