"""Checks a verdict against the blocks that were timed with heap trimming.

An allocator either keeps freed buffers or gives them back to the kernel. A program can end up in
either state by chance, so a verdict must hold in both. Heap trimming gives the buffers back. A
block is a few timed inferences in a row.
"""

import statistics
from dataclasses import replace

from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.summary import HeapState, HeapStates
from matrix.compare.verdict import Judgement, Thresholds, Verdict, judge_launches, pair_launches
from matrix.metrics import Metric, inference_count
from matrix.results.samples import RecordedLaunch


def _trimmed_heap_launches(launches: list[RecordedLaunch]) -> list[RecordedLaunch]:
    # `returning` holds the blocks that were timed with heap trimming.
    return [replace(launch, blocks=launch.returning) for launch in launches if launch.returning]


def _rules_out(verdict: Verdict, trimmed: ConfidenceInterval, thresholds: Thresholds) -> bool:
    if verdict == "same":
        return bool(thresholds.significant_verdict(trimmed))
    gap_toward_verdict = trimmed.centre if verdict == "slower" else -trimmed.centre
    return gap_toward_verdict + trimmed.half_width <= thresholds.log_tolerance


def judge_both_heap_states(
    untrimmed: Judgement,
    metric: Metric,
    thresholds: Thresholds,
    sides: tuple[list[RecordedLaunch], list[RecordedLaunch], list[RecordedLaunch]],
) -> Judgement:
    """Returns the judgement, made inconclusive if the trimmed heap gives another verdict.

    `sides` are the launches of the baseline, the candidate and the control. The control is a second
    copy of the baseline, which shows the noise.
    """
    trimmed = (
        judge_launches(metric, thresholds, *map(_trimmed_heap_launches, sides))
        if metric.block_value
        else None
    )
    if not (trimmed and trimmed.paired and trimmed.interval):
        return untrimmed
    both = replace(untrimmed, trimmed_heap_interval=trimmed.interval)
    # If the user's allocator settings cause the gap, the gap is reported as measured.
    # `heap_settled` is false if the worker left the heap to such settings.
    has_allocator_settings = (
        not all(side[0].start.heap_settled for side in sides[:2]) and untrimmed.verdict != "same"
    )
    # A verdict `by_totals` comes from stalls (rare long delays), which are too rare to appear in
    # the few blocks that are timed with heap trimming.
    is_exempt = has_allocator_settings or untrimmed.by_totals or untrimmed.verdict == "inconclusive"
    if is_exempt or thresholds.point_verdict(trimmed.interval) == untrimmed.verdict:
        return both
    # The heap's state decides if the trimmed interval excludes the untrimmed verdict. Otherwise the
    # disagreement may be only noise.
    decides = _rules_out(untrimmed.verdict, trimmed.interval, thresholds)
    return replace(both, verdict="inconclusive", heap_decides=decides)


def _median_page_faults(launches: list[RecordedLaunch]) -> float | None:
    faults_per_inference = [
        block.page_faults / inference_count(block)
        for launch in launches
        for block in launch.blocks
        if block.page_faults is not None
    ]
    return statistics.median(faults_per_inference) if faults_per_inference else None


def _heap_state(
    interval: ConfidenceInterval, baseline: list[RecordedLaunch], candidate: list[RecordedLaunch]
) -> HeapState:
    return HeapState(
        ratio=interval.ratio,
        low=interval.low,
        high=interval.high,
        baseline_page_faults=_median_page_faults(baseline),
        candidate_page_faults=_median_page_faults(candidate),
    )


def differing_heap_states(
    judgement: Judgement,
    thresholds: Thresholds,
    baseline: list[RecordedLaunch],
    candidate: list[RecordedLaunch],
) -> HeapStates | None:
    """Returns the ratios in both heap states if they clearly differ, and otherwise None."""
    untrimmed, trimmed = judgement.interval, judgement.trimmed_heap_interval
    if not (untrimmed and trimmed):
        return None
    distance = abs(untrimmed.centre - trimmed.centre)
    noise = (untrimmed.half_width**2 + trimmed.half_width**2) ** 0.5
    if not judgement.heap_decides and distance <= max(thresholds.log_tolerance, noise):
        return None
    old, new = map(list, zip(*pair_launches(baseline, candidate), strict=True))
    return HeapStates(
        decides=judgement.heap_decides,
        kept=_heap_state(untrimmed, old, new),
        returned=_heap_state(trimmed, _trimmed_heap_launches(old), _trimmed_heap_launches(new)),
    )
