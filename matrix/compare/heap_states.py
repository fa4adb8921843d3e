"""Holds a verdict against the heap's other state, in which buffers go back to the kernel."""

import statistics
from dataclasses import replace

from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.summary import HeapState, HeapStates
from matrix.compare.verdict import Judgement, Thresholds, Verdict, judge_launches, pair_launches
from matrix.metrics import Metric, inference_count
from matrix.results.samples import RecordedLaunch


def _returning(launches: list[RecordedLaunch]) -> list[RecordedLaunch]:
    return [replace(launch, blocks=launch.returning) for launch in launches if launch.returning]


def _rules_out(verdict: Verdict, other: ConfidenceInterval, standard: Thresholds) -> bool:
    if verdict == "same":
        return bool(standard.significant_verdict(other))
    toward = other.centre if verdict == "slower" else -other.centre
    return toward + other.half_width <= standard.log_tolerance


def judge_both_heap_states(
    kept: Judgement,
    metric: Metric,
    standard: Thresholds,
    sides: tuple[list[RecordedLaunch], list[RecordedLaunch], list[RecordedLaunch]],
) -> Judgement:
    """`sides` are the baseline, the candidate and the twin."""
    other = (
        judge_launches(metric, standard, *map(_returning, sides)) if metric.block_value else None
    )
    if not (other and other.paired and other.interval):
        return kept
    both = replace(kept, trimmed_heap_interval=other.interval)
    # A gap that the user's own allocator settings make is theirs to see as it is.
    is_chosen = not all(side[0].start.heap_settled for side in sides[:2]) and kept.verdict != "same"
    # Stalls are too rare for the few blocks of the other state.
    is_exempt = is_chosen or kept.by_totals or kept.verdict == "inconclusive"
    if is_exempt or standard.point_verdict(other.interval) == kept.verdict:
        return both
    decides = _rules_out(kept.verdict, other.interval, standard)
    return replace(both, verdict="inconclusive", heap_decides=decides)


def _faults(launches: list[RecordedLaunch]) -> float | None:
    each = [
        block.page_faults / inference_count(block)
        for launch in launches
        for block in launch.blocks
        if block.page_faults is not None
    ]
    return statistics.median(each) if each else None


def _state(
    interval: ConfidenceInterval, baseline: list[RecordedLaunch], candidate: list[RecordedLaunch]
) -> HeapState:
    return HeapState(
        ratio=interval.ratio,
        low=interval.low,
        high=interval.high,
        baseline_page_faults=_faults(baseline),
        candidate_page_faults=_faults(candidate),
    )


def differing_heap_states(
    judged: Judgement,
    standard: Thresholds,
    baseline: list[RecordedLaunch],
    candidate: list[RecordedLaunch],
) -> HeapStates | None:
    """Both ratios, where they are clearly not the same one."""
    kept, returning = judged.interval, judged.trimmed_heap_interval
    if not (kept and returning):
        return None
    apart = abs(kept.centre - returning.centre)
    noise = (kept.half_width**2 + returning.half_width**2) ** 0.5
    if not judged.heap_decides and apart <= max(standard.log_tolerance, noise):
        return None
    old, new = map(list, zip(*pair_launches(baseline, candidate), strict=True))
    return HeapStates(
        decides=judged.heap_decides,
        kept=_state(kept, old, new),
        returned=_state(returning, _returning(old), _returning(new)),
    )
