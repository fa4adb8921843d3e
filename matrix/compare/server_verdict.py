"""Checks the verdict on two servers against errors, the load generator and a sustained load.

The servers take turns in short blocks of requests. A sustained run is one long block, in which a
server is never paused. docs/servers.md gives the reasons for each check.
"""

import itertools
import math
import statistics
from dataclasses import replace

import numpy as np

from matrix.compare.verdict import (
    INTERIM_ANALYSES,
    Judgement,
    Thresholds,
    judge_launches,
    pair_launches,
)
from matrix.metrics import METRICS, Metric, latency, time_per_result
from matrix.results.samples import RecordedLaunch, TimedBlock

Launches = list[RecordedLaunch]
# A machine's speed may drift this much between two sustained runs in a row.
_DRIFT = math.log(1.10)
# The two estimates of a gap may also differ by this fraction of the gap, and by this many standard
# errors.
_GAP_FRACTION, _STANDARD_ERRORS = 0.1, 3
# The noise of a sustained run is estimated from this many consecutive parts.
_PARTS = 8
# The generator is one Python process, which can use about one core.
_GENERATOR_LIMIT = 0.7


def is_server(launches: Launches) -> bool:
    return bool(launches and launches[0].blocks[0].requests)


def _relative_error(block: TimedBlock) -> float:
    """Returns the relative standard error of a block's mean latency.

    Only neighbouring parts are compared, so that a server that keeps slowing down is not noise.
    """
    times = block.lanes[0].times_ns
    parts = np.array_split(times, min(_PARTS, len(times)))
    means = [math.log(max(1, part.mean())) for part in parts]
    steps = [abs(new - old) for old, new in itertools.pairwise(means)]
    return statistics.median(steps or [0]) / math.sqrt(len(means))


def _log_ratio(metric: Metric, old: RecordedLaunch, new: RecordedLaunch) -> float | None:
    before, after = metric.value_of(old), metric.value_of(new)
    return math.log(after / before) if before and after else None


def _as_sustained(launches: Launches) -> Launches:
    return [replace(launch, blocks=launch.sustained) for launch in launches if launch.sustained]


def _disagreement(
    metric: Metric, thresholds: Thresholds, baseline: Launches, candidate: Launches
) -> tuple[float, float] | None:
    """Returns the log ratios of the blocks and of the sustained runs, if the two disagree."""
    metric = metric if metric.block_value else METRICS["latency"]
    sustained = pair_launches(_as_sustained(baseline), _as_sustained(candidate))
    in_blocks, under_load = (
        [ratio for pair in pairs if (ratio := _log_ratio(metric, *pair)) is not None]
        for pairs in (pair_launches(baseline, candidate), sustained)
    )
    if not (in_blocks and under_load):
        return None
    short, long = statistics.median(in_blocks), statistics.median(under_load)
    noise = statistics.fmean(
        math.hypot(_relative_error(old.blocks[0]), _relative_error(new.blocks[0]))
        for old, new in sustained
    )
    if len(under_load) > 2:
        noise = max(noise, statistics.stdev(under_load))
    root = math.sqrt(len(under_load))
    allowed = max(thresholds.log_tolerance, (_DRIFT + _STANDARD_ERRORS * noise) / root)
    return (short, long) if abs(long - short) > allowed + _GAP_FRACTION * abs(long) else None


def sustained_runs_agree(
    metric: Metric, thresholds: Thresholds, baseline: Launches, candidate: Launches
) -> bool:
    """Returns whether a pair of servers has sustained runs, and these agree with the blocks."""
    has_run = pair_launches(_as_sustained(baseline), _as_sustained(candidate))
    return bool(has_run) and not _disagreement(metric, thresholds, baseline, candidate)


def needs_sustained_run(
    metric: Metric, thresholds: Thresholds, baseline: Launches, candidate: Launches
) -> bool:
    """Returns whether a pair of servers has no sustained runs, or runs that disagree."""
    if not (metric.needs_blocks and pair_launches(baseline, candidate)):
        return False
    return not sustained_runs_agree(metric, thresholds, baseline, candidate)


def _withheld(judgement: Judgement, reason: str, is_final: bool = True) -> Judgement:
    return replace(
        judgement, verdict="inconclusive", not_slower=None, withheld=reason, is_final=is_final
    )


def _checked_against_sustained_runs(
    judgement: Judgement, metric: Metric, thresholds: Thresholds, sides: tuple[Launches, Launches]
) -> Judgement:
    if not (metric.needs_blocks and (ratios := _disagreement(metric, thresholds, *sides))):
        return judgement
    short, long = map(math.exp, ratios)
    reason = (
        f"The ratio is {short:.2f} in short blocks, but {long:.2f} under a sustained load, which "
        "is the reference."
    )
    baseline, candidate = map(_as_sustained, sides)
    reference = replace(judge_launches(metric, thresholds, baseline, candidate, []), sustained=True)
    if reference.launches < INTERIM_ANALYSES[0] or reference.verdict == "inconclusive":
        reason += " Add --resume for more launches, or raise the budget."
        return _withheld(reference if reference.launches > 1 else judgement, reason, is_final=False)
    return replace(reference, not_slower=judgement.not_slower and reference.verdict != "slower")


def _all_blocks(launches: Launches) -> list[TimedBlock]:
    return [block for launch in launches for block in (*launch.blocks, *launch.sustained)]


def _error_text(side: str, launches: Launches) -> str | None:
    seen = [block.requests for block in _all_blocks(launches) if block.requests]
    if not (errors := sum(requests.errors for requests in seen)):
        return None
    total = sum(sum(requests.statuses.values()) for requests in seen)
    outcomes = {name for requests in seen for name in requests.statuses if name[0] != "2"}
    return (
        f"The {side} failed {errors:,} of {total:,} requests ({', '.join(sorted(outcomes))}), and "
        "a failure can take less time than a response. Remove the cause, or lower the load."
    )


def _generator_ms(launches: Launches) -> tuple[float, float]:
    """Returns the generator's CPU time for each request, and the share of a core that it used."""
    costs = [
        (block.requests.generator_cpu_ns / 1e6 / len(block.lanes[0].times_ns), block)
        for launch in launches
        for block in launch.blocks
        if block.requests
    ]
    return (
        statistics.median(ms for ms, _ in costs),
        statistics.median(ms / time_per_result(block) for ms, block in costs),
    )


def _generator_text(judgement: Judgement, baseline: Launches, candidate: Launches) -> str | None:
    """Returns why the load generator may have decided the verdict, or None if it has not."""
    (old_ms, old_share), (new_ms, new_share) = map(_generator_ms, (baseline, candidate))
    if judgement.verdict in ("slower", "faster"):
        old, new = (
            statistics.median(latency(block) for launch in side for block in launch.blocks)
            for side in (baseline, candidate)
        )
        if new == old or (new_ms - old_ms) / (new - old) < 1:
            return None
        return (
            f"The load generator needed {old_ms:.2f} ms of CPU time for a request on one side and "
            f"{new_ms:.2f} ms on the other, which could be the whole gap. Send a request that "
            "makes the server do more work."
        )
    if (share := max(old_share, new_share)) < _GENERATOR_LIMIT:
        return None
    return (
        f"The load generator was busy for {min(share, 1):.0%} of the time, so the generator and "
        "not the server set the speed. Send a request that makes the server do more work."
    )


def check_server_verdict(
    judgement: Judgement, metric: Metric, thresholds: Thresholds, sides: tuple[Launches, Launches]
) -> Judgement:
    """Returns the verdict that still holds after the checks. Other work is not checked."""
    if not all(map(is_server, sides)):
        return judgement
    judgement = _checked_against_sustained_runs(judgement, metric, thresholds, sides)
    # Errors can only make a side look better, so that side can still be shown to be worse.
    for name, launches, worse in zip(
        ("baseline", "candidate"), sides, ("faster", "slower"), strict=True
    ):
        if judgement.verdict != worse and (reason := _error_text(name, launches)):
            return _withheld(judgement, reason)
    if metric.is_warm_time and (reason := _generator_text(judgement, *sides)):
        # A gap may still show in later launches, but `same` can never be trusted.
        return _withheld(judgement, reason, is_final=judgement.verdict != "inconclusive")
    return judgement
