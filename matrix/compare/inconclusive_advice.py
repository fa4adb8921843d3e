"""Advises how to get a verdict for an inconclusive comparison, both as data and as text."""

import math

from matrix.compare.summary import Advice
from matrix.compare.verdict import (
    INTERIM_ANALYSES,
    MIN_LAUNCHES_FOR_SAME,
    UNPAIRED_DRIFT,
    Judgement,
    Thresholds,
)
from matrix.metrics import Metric

_MAX_ADVISED_TOLERANCE = 0.15
# The advised budget covers this many launches, in addition to the pilot launch that sizes them.
_LAUNCHES_TO_FIT = 12
_OBSTACLE_TEXTS = {
    "batches": "The two sides take batches of different sizes, so only whole runs can be compared.",
    # The gap appears beyond the last frame of the timed launches.
    "beyond": "One longer launch showed a gap that the shorter ones do not have.",
}


def _wider_tolerance(judgement: Judgement, thresholds: Thresholds) -> float | None:
    needed = math.ceil(math.expm1(min(judgement.largest_log_gap, 1)) * 100) / 100
    return needed if thresholds.tolerance < needed <= _MAX_ADVISED_TOLERANCE else None


def _program_advice(judgement: Judgement) -> tuple[Advice, str] | None:
    """Returns advice for a program when more launches within the same budget would not help."""
    if not judgement.launch_round_seconds or not (
        judgement.program_obstacle or judgement.launches < INTERIM_ANALYSES[0]
    ):
        return None
    budget = 10 * math.ceil(_LAUNCHES_TO_FIT * judgement.launch_round_seconds / 10)
    reason = _OBSTACLE_TEXTS.get(judgement.program_obstacle or "") or (
        f"A verdict needs about {INTERIM_ANALYSES[0]} launches, and this run has "
        f"{judgement.launches}."
    )
    return Advice(budget=budget), f"{reason} Run again with --budget {budget}s."


def _advice_beyond_flags(judgement: Judgement, metric: Metric) -> str | None:
    """Returns advice for the cases in which no flag of the same command would help."""
    if judgement.emulators:
        return (
            f"Times from under emulation ({', '.join(judgement.emulators)}) prove nothing. "
            "Measure on the real system, with a Python or image built for its processor."
        )
    if not judgement.interval:
        return "This metric could not be measured here. Choose another metric."
    # The two heap states: the allocator keeps freed buffers, or gives them back to the kernel.
    if judgement.heap_decides:
        return (
            "A program ends up in either heap state by chance. To keep freed buffers, set "
            "MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_ to 268435456, under env: and in "
            "production."
        )
    if not judgement.paired and judgement.launches >= INTERIM_ANALYSES[0]:
        widen = f"and {UNPAIRED_DRIFT:.0%} of drift widen" if metric.drifts else "widens"
        return (
            f"The two sides did not take turns, so noise {widen} the interval. "
            "Measure both in one run on one machine."
        )
    return None


def advice_for_inconclusive(
    judgement: Judgement, metric: Metric, thresholds: Thresholds, resume: str = "--resume"
) -> tuple[Advice, str]:
    """Returns the advice and its text. `resume` holds the flags that continue the command."""
    if judgement.withheld:
        return Advice(resume=not judgement.is_final), judgement.withheld
    if text := _advice_beyond_flags(judgement, metric):
        return Advice(), text
    if program_advice := _program_advice(judgement):
        return program_advice
    interval, count = judgement.interval, judgement.launches
    assert interval
    if count < INTERIM_ANALYSES[0]:
        text = (
            f"A verdict needs at least {INTERIM_ANALYSES[0]} launches, and this run has {count}. "
            f"Add {resume}."
        )
        return Advice(resume=True), text
    advice = Advice(resume=True, tolerance=_wider_tolerance(judgement, thresholds))
    next_step = (
        f"Add {resume} for more launches ({count} of {INTERIM_ANALYSES[-1]} so far), or raise the "
        "budget"
    )
    if judgement.trimmed_heap_interval and thresholds.point_verdict(
        judgement.trimmed_heap_interval
    ) != thresholds.point_verdict(interval):
        return Advice(resume=True), f"The two states of the heap may disagree. {next_step}."
    if judgement.largest_log_gap <= thresholds.log_tolerance:
        return advice, f"A verdict of same needs {MIN_LAUNCHES_FOR_SAME} launches. {next_step}."
    if count >= INTERIM_ANALYSES[-1]:
        advice.resume = advice.tolerance is not None
        next_step = "Use a quieter machine (see matrix doctor)"
        if not metric.drifts:
            next_step = (
                f"The interval still crosses the tolerance after {count} launches. Raise the "
                "tolerance"
            )
    if advice.tolerance:
        next_step += (
            f". With a tolerance of {advice.tolerance:.0%}, {resume} would reach a verdict sooner"
        )
    return advice, f"{next_step}."
