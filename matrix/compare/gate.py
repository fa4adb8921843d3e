"""`run --not-slower`: whether a slowdown past the tolerance is ruled out, whatever else is."""

import statistics

from matrix.compare import intervals
from matrix.compare.intervals import Interval
from matrix.compare.verdict import (
    ALPHA,
    FALSE_ALARMS,
    LEAST_FOR_SAME,
    LOOKS,
    Judgement,
    Standard,
    log_ratios,
    pairs_of,
    rounds_for_same,
)
from matrix.metrics import Metric, inferences
from matrix.results.samples import Launch

BY_VERDICT = {"slower": False, "faster": True, "same": True}
# An interval's upper end errs at half of its rate.
_ONE_SIDED = 2 / len(LOOKS)


def _top(interval: Interval) -> float:
    return interval.centre + interval.reach


def _has_met_stalls(pairs: list[tuple[Launch, Launch]]) -> bool:
    """Whether it has timed as many inferences as a `same` must."""
    slowest = max(launch.start.cycle_ms for pair in pairs for launch in pair)
    timed = sum(inferences(block) for _, candidate in pairs for block in candidate.blocks)
    return timed >= LEAST_FOR_SAME * rounds_for_same(slowest)


def not_slower(
    judged: Judgement,
    metric: Metric,
    standard: Standard,
    sides: tuple[list[Launch], list[Launch], list[Launch]],
) -> bool | None:
    """None while that is open. `sides` are the baseline, the candidate and the twin."""
    if judged.verdict != "inconclusive":
        return BY_VERDICT[judged.verdict]
    if judged.extremes:
        return (judged.launches >= LOOKS[0] and judged.extremes[1] <= standard.bound) or None
    pairs = pairs_of(sides[0], sides[1])
    typical, _ = log_ratios(metric, pairs)
    if len(typical) < LOOKS[0] or (metric.of_block and not _has_met_stalls(pairs)):
        return None
    control, across = (
        log_ratios(metric, pairs_of(list(side), sides[2]))[0] for side in zip(*pairs, strict=True)
    )
    usual = intervals.paired(typical, ALPHA * _ONE_SIDED)
    if len(typical) == len(control) == len(across):
        usual = intervals.among_three(typical, control, across, ALPHA * _ONE_SIDED)
    # This one rests on the candidate's own noise, which may be more than the baseline's.
    strict = intervals.paired(typical, FALSE_ALARMS * _ONE_SIDED)
    margin = abs(statistics.fmean(control)) if judged.twins_differ else 0
    tops = [_top(usual) + margin, (_top(strict) + margin) / 2]
    tops += [_top(judged.totals)] if judged.totals else []
    tops += [judged.returning.centre] if judged.returning else []
    return max(tops) <= standard.bound or None
