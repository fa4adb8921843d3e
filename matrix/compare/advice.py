"""What would settle an inconclusive comparison: first as data, and then in words."""

import math

from matrix.compare.summary import Advice
from matrix.compare.verdict import DRIFT, LEAST_FOR_SAME, LOOKS, Judgement, Standard
from matrix.metrics import Metric

_WIDEST_ADVISED = 0.15
# A longer window must fit this many times over, beside the pilot launch that finds it.
_LAUNCHES_TO_FIT = 12
_DOUBTS = {
    "batches": "The two sides take batches of different sizes, so only whole runs can be compared.",
    "beyond": "One longer launch showed a gap that the shorter ones do not have.",
}


def _wider_tolerance(judgement: Judgement, standard: Standard) -> float | None:
    needed = math.ceil(math.expm1(min(judgement.farthest, 1)) * 100) / 100
    return needed if standard.tolerance < needed <= _WIDEST_ADVISED else None


def _of_a_program(judgement: Judgement) -> tuple[Advice, str] | None:
    """Where more launches of the same length would not do."""
    if not judgement.turn_seconds or not (judgement.doubt or judgement.launches < LOOKS[0]):
        return None
    budget = 10 * math.ceil(_LAUNCHES_TO_FIT * judgement.turn_seconds / 10)
    reason = _DOUBTS.get(judgement.doubt or "") or (
        f"A verdict needs about {LOOKS[0]} launches, and it has {judgement.launches}."
    )
    return Advice(budget=budget), f"{reason} Run again with --budget {budget}s."


def _without_remedy(judgement: Judgement, metric: Metric) -> str | None:
    """Where no flag of the same command would help."""
    if judgement.emulators:
        return (
            f"Times from under emulation ({', '.join(judgement.emulators)}) prove nothing. "
            "Measure on the real system, with a Python or image built for its processor."
        )
    if not judgement.interval:
        return "This metric could not be measured here. Choose another."
    if judgement.heap_decides:
        return (
            "Programs end up in either state by chance. To choose, set MALLOC_MMAP_THRESHOLD_ and "
            "MALLOC_TRIM_THRESHOLD_ under env: and in production: 268435456 keeps the buffers."
        )
    if not judgement.paired and judgement.launches >= LOOKS[0]:
        widen = f"and {DRIFT:.0%} of drift widen" if metric.drifts else "widens"
        return (
            f"The two did not take turns, so noise {widen} the interval. "
            "Measure both in one run on one machine."
        )
    return None


def what_would_settle(
    judgement: Judgement, metric: Metric, standard: Standard, resume: str = "--resume"
) -> tuple[Advice, str]:
    """`resume` is how the command is continued."""
    if text := _without_remedy(judgement, metric):
        return Advice(), text
    if found := _of_a_program(judgement):
        return found
    interval, count = judgement.interval, judgement.launches
    assert interval
    if count < LOOKS[0]:
        text = f"It needs at least {LOOKS[0]} launches and has {count}. Add {resume}."
        return Advice(resume=True), text
    advice = Advice(resume=True, tolerance=_wider_tolerance(judgement, standard))
    more = f"Add {resume} for more launches ({count} of {LOOKS[-1]} so far), or raise the budget"
    if judgement.returning and standard.lean(judgement.returning) != standard.lean(interval):
        return Advice(resume=True), f"The two states of the heap may disagree. {more}."
    if judgement.farthest <= standard.bound:
        return advice, f"A verdict of same needs {LEAST_FOR_SAME} launches. {more}."
    if count >= LOOKS[-1]:
        advice.resume = advice.tolerance is not None
        more = "Use a quieter machine (see matrix doctor)"
        if not metric.drifts:
            more = f"The interval still crosses the tolerance after {count} launches. Raise it"
    if advice.tolerance:
        more += f". With a tolerance of {advice.tolerance:.0%}, {resume} would settle it sooner"
    return advice, f"{more}."
