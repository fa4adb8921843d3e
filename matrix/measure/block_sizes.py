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
_WARM_UP_NEGLIGIBLE_MS = 50
_WARM_UP_REQUIRED_MS = 5
_MIN_SLOWDOWN_SAMPLES = 8
_THREADING_OPTION = re.compile("thread|execution_mode$|streams|performance_hint|pinning", re.I)
_QUOTA_PERIODS = 4
_PACED_SECONDS = 0.5
_CONCURRENT_SECONDS = 0.15
_CONCURRENT_CYCLES = 4
_EXTRA_INFERENCE_PROBABILITY = 1 / 16
_MIN_CYCLE_MS = 0.05


def _pause_affects_only_caches(settings: Settings, start: WorkerStart) -> bool:
    """A pause also changes a GPU's clocks, a quota's credit and the overlap of lanes."""
    is_plain = settings.device.lower() == "cpu" and not settings.in_browser
    return is_plain and not (start.quota_period or settings.pace or settings.is_concurrent)


def first_inference_slowdown(block: TimedBlock, start: WorkerStart) -> float | None:
    """The log ratio of the first inference after a thaw to the next one on the same input."""
    stream, position = block.lanes[0], len(start.first_pass_ms) - 1
    if not stream.cold_ns or position >= len(stream.times_ns):
        return None
    return math.log(stream.cold_ns / max(1, stream.times_ns[position]))


def warm_up_is_negligible(settings: Settings, start: WorkerStart) -> bool:
    return (
        _pause_affects_only_caches(settings, start) and start.inference_ms >= _WARM_UP_NEGLIGIBLE_MS
    )


def can_skip_warm_up(
    workers: list[tuple[Settings, WorkerStart, list[float]]], log_tolerance: float
) -> bool:
    """For all sides or none. Each has the coldness of its blocks so far."""
    uncertain = [
        worker
        for worker in workers
        if work_kind(worker[0]).needs_warm_up and not warm_up_is_negligible(*worker[:2])
    ]
    if not all(
        _pause_affects_only_caches(settings, start)
        and start.inference_ms >= _WARM_UP_REQUIRED_MS
        and len(slowdowns) >= _MIN_SLOWDOWN_SAMPLES
        for settings, start, slowdowns in uncertain
    ):
        return False
    pooled = [log for _, _, slowdowns in uncertain for log in slowdowns]
    worst = max((statistics.median(slowdowns) for _, _, slowdowns in uncertain), default=0)
    return statistics.median(pooled or [0]) <= log_tolerance / 2 and worst <= log_tolerance


def block_size(
    metric: str,
    settings: Settings,
    start: WorkerStart,
    round_count: int,
    rng: random.Random,
    skips_warm_up: bool = False,
) -> BlockSize:
    seconds = [BLOCK_SECONDS, METRICS[metric].block_seconds]
    warm_up_seconds = 0.0 if work_kind(settings).needs_warm_up and not skips_warm_up else None
    if METRICS[metric].block_value is cpu_time:
        seconds.append(start.cpu_seconds)
    if start.quota_period:
        # A frozen worker saves up quota, which one uncounted period spends.
        seconds.append(start.quota_period * _QUOTA_PERIODS)
        warm_up_seconds = start.quota_period
    if settings.pace:
        seconds.append(_PACED_SECONDS)
    if settings.is_concurrent:
        seconds += [_CONCURRENT_SECONDS, _CONCURRENT_CYCLES * start.cycle_ms / 1e3]
    min_inferences = math.ceil(METRICS[metric].samples / round_count)
    # With blocks of one length, a stall every Nth inference could always be the uncounted one.
    min_inferences += warm_up_seconds is not None and rng.random() < _EXTRA_INFERENCE_PROBABILITY
    return {
        "seconds": max(seconds),
        "least": min_inferences,
        "settle": warm_up_seconds,
        "pace": settings.pace,
        "returning": False,
        "counts": None,
    }


def equal_inference_counts(sizes: list[tuple[BlockSize, WorkerStart]]) -> tuple[int, int]:
    """The uncounted and the counted inferences that give every side a block of its size."""

    def count(seconds: float, start: WorkerStart) -> int:
        return max(1, math.ceil(seconds * 1e3 / max(start.cycle_ms, _MIN_CYCLE_MS)))

    uncounted = [
        count(size["settle"], start) for size, start in sizes if size["settle"] is not None
    ]
    counted = [max(size["least"], count(size["seconds"], start)) for size, start in sizes]
    return max(uncounted, default=0), max(counted)


def expected_block_seconds(size: BlockSize, start: WorkerStart) -> float:
    cycle = start.cycle_ms / 1e3
    inference = cycle / len(start.first_pass_ms)
    timed = max(size["seconds"], size["least"] * inference)
    warm_up_seconds = 0 if size["settle"] is None else max(size["settle"], inference, 1e-3)
    return float(warm_up_seconds + math.ceil(timed / max(cycle, 1e-9)) * cycle)


def may_share_core(settings: Settings) -> bool:
    """One thread was asked for, and nothing suggests a second or a core of its own."""
    pinned = settings.affinity or settings.cpuset
    runs_user_code = any(
        getattr(settings, name) for name in SETTINGS.having(SettingTrait.RUNS_USER_CODE)
    )
    threaded = any(_THREADING_OPTION.search(name) for name in settings.options)
    # A browser has helper processes and compiles on threads of its own.
    on_cpu = settings.device.lower() == "cpu" and not settings.in_browser
    return (
        settings.threads == 1
        and on_cpu
        and not (pinned or runs_user_code or threaded or settings.is_concurrent)
    )
