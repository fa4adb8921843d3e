"""Decides for `run --not-slower` whether a slowdown beyond the tolerance is ruled out."""

import statistics

from matrix.compare import intervals
from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.verdict import (
    ALPHA,
    FALSE_ALARM_RATE,
    INTERIM_ANALYSES,
    MIN_LAUNCHES_FOR_SAME,
    Judgement,
    Thresholds,
    log_ratios,
    min_rounds_for_same,
    pair_launches,
)
from matrix.metrics import Metric, inference_count
from matrix.results.samples import RecordedLaunch

NOT_SLOWER_BY_VERDICT = {"slower": False, "faster": True, "same": True}
# Only the upper bound is tested, so alpha is doubled, and then divided among the interim analyses.
_ONE_SIDED_ALPHA_FACTOR = 2 / len(INTERIM_ANALYSES)


def _upper_bound(interval: ConfidenceInterval) -> float:
    return interval.centre + interval.half_width


def _has_enough_inferences(pairs: list[tuple[RecordedLaunch, RecordedLaunch]]) -> bool:
    """Returns whether as many inferences were timed as the verdict `same` requires."""
    slowest = max(launch.start.cycle_ms for pair in pairs for launch in pair)
    timed = sum(inference_count(block) for _, candidate in pairs for block in candidate.blocks)
    return timed >= MIN_LAUNCHES_FOR_SAME * min_rounds_for_same(slowest)


def is_slowdown_ruled_out(
    judgement: Judgement,
    metric: Metric,
    thresholds: Thresholds,
    sides: tuple[list[RecordedLaunch], list[RecordedLaunch], list[RecordedLaunch]],
) -> bool | None:
    """Returns True if a slowdown is ruled out, False if one is shown, and None if undecided.

    `sides` are the launches of the baseline, the candidate and the control.
    """
    if judgement.verdict != "inconclusive":
        return NOT_SLOWER_BY_VERDICT[judgement.verdict]
    if judgement.log_ratio_range:
        return (
            judgement.launches >= INTERIM_ANALYSES[0]
            and judgement.log_ratio_range[1] <= thresholds.log_tolerance
        ) or None
    pairs = pair_launches(sides[0], sides[1])
    typical, _ = log_ratios(metric, pairs)
    if len(typical) < INTERIM_ANALYSES[0] or (
        metric.block_value and not _has_enough_inferences(pairs)
    ):
        return None
    control, control_to_candidate = (
        log_ratios(metric, pair_launches(list(side), sides[2]))[0]
        for side in zip(*pairs, strict=True)
    )
    interval = intervals.paired_interval(typical, ALPHA * _ONE_SIDED_ALPHA_FACTOR)
    if len(typical) == len(control) == len(control_to_candidate):
        interval = intervals.pooled_interval(
            typical, control, control_to_candidate, ALPHA * _ONE_SIDED_ALPHA_FACTOR
        )
    # The strict interval uses only this pair's noise, since the candidate may be the noisier side.
    strict = intervals.paired_interval(typical, FALSE_ALARM_RATE * _ONE_SIDED_ALPHA_FACTOR)
    margin = abs(statistics.fmean(control)) if judgement.control_differs else 0
    upper_bounds = [_upper_bound(interval) + margin, (_upper_bound(strict) + margin) / 2]
    upper_bounds += [_upper_bound(judgement.totals)] if judgement.totals else []
    upper_bounds += (
        [judgement.trimmed_heap_interval.centre] if judgement.trimmed_heap_interval else []
    )
    return max(upper_bounds) <= thresholds.log_tolerance or None
