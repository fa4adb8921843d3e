"""Decides how long a block is, and whether the block starts with a warm-up.

docs/method.md gives the reasons.
"""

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
# In an inference this long, the time to refill the CPU caches is lost in the noise.
_WARM_UP_NEGLIGIBLE_MS = 50
# An inference shorter than this always gets a warm-up.
_WARM_UP_REQUIRED_MS = 5
_MIN_SLOWDOWN_SAMPLES = 8
_THREADING_OPTION = re.compile("thread|execution_mode$|streams|performance_hint|pinning", re.I)
QUOTA_PERIODS = 4
_PACED_SECONDS = 0.5
_CONCURRENT_SECONDS = 0.15
_CONCURRENT_CYCLES = 4
# A server's block also opens connections and waits for the server to become idle, which takes
# milliseconds. With several clients, a block lasts this many latencies.
_SERVER_SECONDS, _SERVER_WARM_UP_SECONDS, _SERVER_CYCLES = 0.04, 0.005, 2
_EXTRA_INFERENCE_PROBABILITY = 1 / 16
_MIN_CYCLE_MS = 0.05


def _pause_affects_only_caches(settings: Settings, start: WorkerStart) -> bool:
    """Returns False if a pause also changes GPU clocks, CPU quota or the overlap of streams."""
    is_plain = settings.device.lower() == "cpu" and not settings.in_browser
    has_queue = settings.server and (settings.server.rate or (settings.server.concurrency or 1) > 1)
    return is_plain and not (
        start.quota_period or settings.pace or settings.is_concurrent or has_queue
    )


def first_inference_slowdown(block: TimedBlock, start: WorkerStart) -> float | None:
    """Returns the log ratio of the first inference after a pause to the next on the same input."""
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
    """Returns whether all workers can skip the warm-up. Either all skip it or none does.

    Each entry has a worker's settings, its start and its first-inference slowdowns so far.
    """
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
    """Returns the size of one block in a launch that has `round_count` rounds."""
    seconds = [BLOCK_SECONDS, METRICS[metric].block_seconds]
    warm_up_seconds = 0.0 if work_kind(settings).needs_warm_up and not skips_warm_up else None
    if METRICS[metric].block_value is cpu_time:
        # `cpu_seconds` is the shortest block that the worker's CPU clock can measure.
        seconds.append(start.cpu_seconds)
    if server := settings.server:
        seconds.append(_PACED_SECONDS if server.rate else _SERVER_SECONDS)
        if (server.concurrency or 1) > 1:
            seconds.append(_SERVER_CYCLES * start.cycle_ms / 1e3)
        if warm_up_seconds is not None:
            warm_up_seconds = _SERVER_WARM_UP_SECONDS
    if start.quota_period:
        # A paused worker saves up CPU quota. One untimed period uses up the saved quota.
        seconds.append(start.quota_period * QUOTA_PERIODS)
        warm_up_seconds = start.quota_period
    if settings.pace:
        seconds.append(_PACED_SECONDS)
    if settings.is_concurrent:
        seconds += [_CONCURRENT_SECONDS, _CONCURRENT_CYCLES * start.cycle_ms / 1e3]
    min_inferences = math.ceil(METRICS[metric].samples / round_count)
    # Vary the length. Otherwise a stall on every Nth inference could always hit the warm-up.
    min_inferences += warm_up_seconds is not None and rng.random() < _EXTRA_INFERENCE_PROBABILITY
    return {
        "seconds": max(seconds),
        "least": min_inferences,
        "settle": warm_up_seconds,
        "pace": settings.pace,
        # No heap trimming: the worker keeps its free heap pages between inferences.
        "returning": False,
        "counts": None,
    }


def equal_inference_counts(sizes: list[tuple[BlockSize, WorkerStart]]) -> tuple[int, int]:
    """Returns the numbers of warm-up and timed inferences that fill every worker's block.

    This is for work whose inferences differ from each other, such as a model whose input shapes are
    drawn from a range. `cycle_ms`, the time of one pass over the inputs, serves as the estimate for
    one inference.
    """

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
    """Returns whether the settings ask for one thread, and imply no more threads or pinning."""
    pinned = settings.affinity or settings.cpuset
    runs_user_code = any(
        getattr(settings, name) for name in SETTINGS.having(SettingTrait.RUNS_USER_CODE)
    )
    threaded = any(_THREADING_OPTION.search(name) for name in settings.options)
    # A browser has helper processes and separate compiler threads.
    on_cpu = settings.device.lower() == "cpu" and not settings.in_browser
    return (
        settings.threads == 1
        and on_cpu
        and not (pinned or runs_user_code or threaded or settings.is_concurrent)
    )
