"""How long a block is and how many a launch has. docs/method.md gives the reasons."""

import math
import random
import re

from matrix.metrics import METRICS
from matrix.protocol import BlockSize
from matrix.results.samples import Start
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import Trait

ROUNDS = 16
SCREENING_ROUNDS = 8
BLOCK_SECONDS = 0.008
LAYER_ROUNDS = 3
ALONE_ROUNDS = 2
_THREADED = re.compile("thread|execution_mode$|streams|performance_hint|pinning", re.I)
_QUOTA_PERIODS = 4
_PACED_SECONDS = 0.5
_CONCURRENT_SECONDS = 0.15
_CONCURRENT_CYCLES = 4
_EXTRA_INFERENCE = 1 / 16


def rounds(metric: str, starts: list[Start]) -> int:
    """A block of seconds has averaged its own noise, so a slow model needs fewer."""
    slowest = max(start.cycle_ms for start in starts)
    if not METRICS[metric].needs_blocks or slowest > 2000:
        return ROUNDS // 4
    return ROUNDS // 2 if slowest > 500 else ROUNDS


def block_size(
    metric: str, settings: Settings, start: Start, count: int, chance: random.Random
) -> BlockSize:
    seconds = [BLOCK_SECONDS, METRICS[metric].block_seconds]
    settle = 0.0
    if start.quota_period:
        # A frozen worker saves up quota, which one uncounted period spends.
        seconds.append(start.quota_period * _QUOTA_PERIODS)
        settle = start.quota_period
    if settings.pace:
        seconds.append(_PACED_SECONDS)
    if settings.concurrent:
        seconds += [_CONCURRENT_SECONDS, _CONCURRENT_CYCLES * start.cycle_ms / 1e3]
    least = math.ceil(METRICS[metric].samples / count)
    # With blocks of one length, a stall every Nth inference could always be the uncounted one.
    least += chance.random() < _EXTRA_INFERENCE
    return {"seconds": max(seconds), "least": least, "settle": settle, "pace": settings.pace}


def expected_seconds(size: BlockSize, start: Start) -> float:
    cycle = start.cycle_ms / 1e3
    inference = cycle / len(start.first_pass_ms)
    timed = max(size["seconds"], size["least"] * inference)
    return float(max(size["settle"], inference) + math.ceil(timed / max(cycle, 1e-9)) * cycle)


def may_share_core(settings: Settings) -> bool:
    """One thread was asked for, and nothing suggests a second or a core of its own."""
    pinned = settings.affinity or settings.cpuset
    own_code = any(getattr(settings, name) for name in SETTINGS.having(Trait.OWN_CODE))
    threaded = any(_THREADED.search(name) for name in settings.options)
    # A browser has helper processes and compiles on threads of its own.
    on_cpu = settings.device.lower() == "cpu" and not settings.in_browser
    return (
        settings.threads == 1
        and on_cpu
        and not (pinned or own_code or threaded or settings.concurrent)
    )


def asks_for_energy(metric: str, settings: Settings) -> bool:
    return METRICS[metric].needs_energy_pass or settings.energy
