"""Holds a verdict against the heap's other state, in which buffers go back to the kernel."""

import statistics
from dataclasses import replace

from matrix.compare.intervals import Interval
from matrix.compare.summary import HeapState, HeapStates
from matrix.compare.verdict import Judgement, Standard, Verdict, judge, pairs_of
from matrix.metrics import Metric, inferences
from matrix.results.samples import Launch


def _returning(launches: list[Launch]) -> list[Launch]:
    return [replace(launch, blocks=launch.returning) for launch in launches if launch.returning]


def _rules_out(verdict: Verdict, other: Interval, standard: Standard) -> bool:
    if verdict == "same":
        return bool(standard.direction(other))
    toward = other.centre if verdict == "slower" else -other.centre
    return toward + other.reach <= standard.bound


def in_both_states(
    kept: Judgement,
    metric: Metric,
    standard: Standard,
    sides: tuple[list[Launch], list[Launch], list[Launch]],
) -> Judgement:
    """`sides` are the baseline, the candidate and the twin."""
    other = judge(metric, standard, *map(_returning, sides)) if metric.of_block else None
    if not (other and other.paired and other.interval):
        return kept
    both = replace(kept, returning=other.interval)
    # A gap that the user's own allocator settings make is theirs to see as it is.
    is_chosen = not all(side[0].start.heap_settled for side in sides[:2]) and kept.verdict != "same"
    # Stalls are too rare for the few blocks of the other state.
    is_exempt = is_chosen or kept.by_totals or kept.verdict == "inconclusive"
    if is_exempt or standard.lean(other.interval) == kept.verdict:
        return both
    decides = _rules_out(kept.verdict, other.interval, standard)
    return replace(both, verdict="inconclusive", heap_decides=decides)


def _faults(launches: list[Launch]) -> float | None:
    each = [
        block.page_faults / inferences(block)
        for launch in launches
        for block in launch.blocks
        if block.page_faults is not None
    ]
    return statistics.median(each) if each else None


def _state(interval: Interval, baseline: list[Launch], candidate: list[Launch]) -> HeapState:
    return HeapState(
        ratio=interval.ratio,
        low=interval.low,
        high=interval.high,
        baseline_page_faults=_faults(baseline),
        candidate_page_faults=_faults(candidate),
    )


def heap_states(
    judged: Judgement, standard: Standard, baseline: list[Launch], candidate: list[Launch]
) -> HeapStates | None:
    """Both ratios, where they are clearly not the same one."""
    kept, returning = judged.interval, judged.returning
    if not (kept and returning):
        return None
    apart = abs(kept.centre - returning.centre)
    noise = (kept.reach**2 + returning.reach**2) ** 0.5
    if not judged.heap_decides and apart <= max(standard.bound, noise):
        return None
    old, new = map(list, zip(*pairs_of(baseline, candidate), strict=True))
    return HeapStates(
        decides=judged.heap_decides,
        kept=_state(kept, old, new),
        returned=_state(returning, _returning(old), _returning(new)),
    )
