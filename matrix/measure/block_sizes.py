"""How long a block is, and whether its first inference counts. docs/method.md gives the reasons."""

import math
import random
import re
import statistics

from matrix.metrics import METRICS, cpu_time
from matrix.protocol import BlockSize
from matrix.results.samples import TimedBlock, WorkerStart
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait
from matrix.work import work_kind

BLOCK_SECONDS = 0.008
# Refilling the caches is too small a part of an inference this long to tell from noise.
_NEVER_COLD_MS = 50
_ALWAYS_COLD_MS = 5
_LEAST_COLD_SAMPLES = 8
_THREADED = re.compile("thread|execution_mode$|streams|performance_hint|pinning", re.I)
_QUOTA_PERIODS = 4
_PACED_SECONDS = 0.5
_CONCURRENT_SECONDS = 0.15
_CONCURRENT_CYCLES = 4
_EXTRA_INFERENCE = 1 / 16
_SHORTEST_MS = 0.05


def _only_caches_cool(settings: Settings, start: WorkerStart) -> bool:
    """A pause also changes a GPU's clocks, a quota's credit and the overlap of lanes."""
    is_plain = settings.device.lower() == "cpu" and not settings.in_browser
    return is_plain and not (start.quota_period or settings.pace or settings.is_concurrent)


def first_inference_slowdown(block: TimedBlock, start: WorkerStart) -> float | None:
    """The log ratio of the first inference after a thaw to the next one on the same input."""
    lane, position = block.lanes[0], len(start.first_pass_ms) - 1
    if not lane.cold_ns or position >= len(lane.times_ns):
        return None
    return math.log(lane.cold_ns / max(1, lane.times_ns[position]))


def warm_up_is_negligible(settings: Settings, start: WorkerStart) -> bool:
    return _only_caches_cool(settings, start) and start.inference_ms >= _NEVER_COLD_MS


def can_skip_warm_up(sides: list[tuple[Settings, WorkerStart, list[float]]], bound: float) -> bool:
    """For all sides or none. Each has the coldness of its blocks so far."""
    doubtful = [
        s for s in sides if work_kind(s[0]).needs_warm_up and not warm_up_is_negligible(*s[:2])
    ]
    if not all(
        _only_caches_cool(settings, start)
        and start.inference_ms >= _ALWAYS_COLD_MS
        and len(seen) >= _LEAST_COLD_SAMPLES
        for settings, start, seen in doubtful
    ):
        return False
    pooled = [log for _, _, seen in doubtful for log in seen]
    worst = max((statistics.median(seen) for _, _, seen in doubtful), default=0)
    return statistics.median(pooled or [0]) <= bound / 2 and worst <= bound


def block_size(
    metric: str,
    settings: Settings,
    start: WorkerStart,
    count: int,
    chance: random.Random,
    counts_first: bool = False,
) -> BlockSize:
    seconds = [BLOCK_SECONDS, METRICS[metric].block_seconds]
    settle = 0.0 if work_kind(settings).needs_warm_up and not counts_first else None
    if METRICS[metric].block_value is cpu_time:
        seconds.append(start.cpu_seconds)
    if start.quota_period:
        # A frozen worker saves up quota, which one uncounted period spends.
        seconds.append(start.quota_period * _QUOTA_PERIODS)
        settle = start.quota_period
    if settings.pace:
        seconds.append(_PACED_SECONDS)
    if settings.is_concurrent:
        seconds += [_CONCURRENT_SECONDS, _CONCURRENT_CYCLES * start.cycle_ms / 1e3]
    least = math.ceil(METRICS[metric].samples / count)
    # With blocks of one length, a stall every Nth inference could always be the uncounted one.
    least += settle is not None and chance.random() < _EXTRA_INFERENCE
    return {
        "seconds": max(seconds),
        "least": least,
        "settle": settle,
        "pace": settings.pace,
        "returning": False,
        "counts": None,
    }


def equal_inference_counts(sizes: list[tuple[BlockSize, WorkerStart]]) -> tuple[int, int]:
    """The uncounted and the counted inferences that give every side a block of its size."""

    def count(seconds: float, start: WorkerStart) -> int:
        return max(1, math.ceil(seconds * 1e3 / max(start.cycle_ms, _SHORTEST_MS)))

    uncounted = [
        count(size["settle"], start) for size, start in sizes if size["settle"] is not None
    ]
    counted = [max(size["least"], count(size["seconds"], start)) for size, start in sizes]
    return max(uncounted, default=0), max(counted)


def expected_block_seconds(size: BlockSize, start: WorkerStart) -> float:
    cycle = start.cycle_ms / 1e3
    inference = cycle / len(start.first_pass_ms)
    timed = max(size["seconds"], size["least"] * inference)
    settling = 0 if size["settle"] is None else max(size["settle"], inference, 1e-3)
    return float(settling + math.ceil(timed / max(cycle, 1e-9)) * cycle)


def may_share_core(settings: Settings) -> bool:
    """One thread was asked for, and nothing suggests a second or a core of its own."""
    pinned = settings.affinity or settings.cpuset
    own_code = any(getattr(settings, name) for name in SETTINGS.having(SettingTrait.RUNS_USER_CODE))
    threaded = any(_THREADED.search(name) for name in settings.options)
    # A browser has helper processes and compiles on threads of its own.
    on_cpu = settings.device.lower() == "cpu" and not settings.in_browser
    return (
        settings.threads == 1
        and on_cpu
        and not (pinned or own_code or threaded or settings.is_concurrent)
    )
