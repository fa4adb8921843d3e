"""How long a block is and how many a launch has. docs/method.md gives the reasons."""

import math
import random
import re

from matrix.launch.link import Message
from matrix.results.samples import Start
from matrix.spec.settings import Settings

ROUNDS = 16
SCREENING_ROUNDS = 8
BLOCK_SECONDS = 0.008
LAYER_ROUNDS = 3
ALONE_ROUNDS = 2
_SECONDS_FOR_METRIC = {"cpu": 0.1, "growth": 0.05}
_SAMPLES_FOR_METRIC = {"p99": 200, "jitter": 48}
_NEEDS_NO_BLOCKS = ("load", "first", "memory", "gpu_memory", "energy")
_THREADED = re.compile("thread|execution_mode$|streams|performance_hint|pinning", re.I)
_QUOTA_PERIODS = 4
_PACED_SECONDS = 0.5
_CONCURRENT_SECONDS = 0.15
_CONCURRENT_CYCLES = 4
_EXTRA_INFERENCE = 1 / 16


def rounds(metric: str, starts: list[Start]) -> int:
    """A block of seconds has averaged its own noise, so a slow model needs fewer."""
    slowest = max(start.cycle_ms for start in starts)
    if metric in _NEEDS_NO_BLOCKS or slowest > 2000:
        return ROUNDS // 4
    return ROUNDS // 2 if slowest > 500 else ROUNDS


def block_request(
    metric: str, settings: Settings, start: Start, count: int, chance: random.Random
) -> Message:
    seconds = [_SECONDS_FOR_METRIC.get(metric, BLOCK_SECONDS)]
    settle = 0.0
    if start.quota_period:
        # A frozen worker saves up quota, which one uncounted period spends.
        seconds.append(start.quota_period * _QUOTA_PERIODS)
        settle = start.quota_period
    if settings.pace:
        seconds.append(_PACED_SECONDS)
    if settings.concurrent:
        seconds += [_CONCURRENT_SECONDS, _CONCURRENT_CYCLES * start.cycle_ms / 1e3]
    least = math.ceil(_SAMPLES_FOR_METRIC.get(metric, 1) / count)
    # With blocks of one length, a stall every Nth inference could always be the uncounted one.
    least += chance.random() < _EXTRA_INFERENCE
    return {"seconds": max(seconds), "least": least, "settle": settle, "pace": settings.pace}


def expected_seconds(request: Message, start: Start) -> float:
    cycle = start.cycle_ms / 1e3
    inference = cycle / len(start.first_pass_ms)
    timed = max(request["seconds"], request["least"] * inference)
    return float(max(request["settle"], inference) + math.ceil(timed / max(cycle, 1e-9)) * cycle)


def may_share_core(settings: Settings) -> bool:
    """One thread was asked for, and nothing suggests a second or a core of its own."""
    pinned = settings.affinity or settings.cpuset
    own_code = settings.command or settings.setup or settings.stages
    threaded = any(_THREADED.search(name) for name in settings.options)
    # A browser has helper processes and compiles on threads of its own.
    on_cpu = settings.device.lower() == "cpu" and not settings.in_browser
    return (
        settings.threads == 1
        and on_cpu
        and not (pinned or own_code or threaded or settings.concurrent)
    )
