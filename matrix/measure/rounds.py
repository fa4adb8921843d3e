"""How many rounds a launch needs, by the gap and the noise so far. See docs/method.md."""

import math
import statistics
from dataclasses import dataclass

from matrix.compare.verdict import INTERIM_ANALYSES

# For a metric that is not made of blocks, or where nothing is paired.
DEFAULT_ROUNDS = 16
MIN_ROUNDS = 4
# Where the budget is too short even for those.
MIN_ROUNDS_OVER_BUDGET = 2
MAX_ROUNDS = 128
# Starting a launch takes about this long, and a look that is missed costs four more.
_MIN_LAUNCH_SECONDS = 0.5
# What a launch's standard error is brought down to, as a part of the tolerance or of the gap.
_TOLERANCE_FRACTION = 0.4
_GAP_FRACTION = 0.2
# With twice the launches, Student's t needs this much fewer rounds in each.
_NEXT_ANALYSIS_DIVISOR = 6
# A median's standard error, for one round, from the median absolute deviation of normal noise.
_ERROR_PER_DEVIATION = 1.86

# The log ratio of each round, for each launch so far.
RoundRatios = list[list[float]]


def _round_error(history: RoundRatios) -> float:
    deviations = []
    for launch in history:
        centre = statistics.median(launch)
        # The rounds nearest to the median made it, and say little about the noise.
        deviations += sorted(abs(log_ratio - centre) for log_ratio in launch)[1:]
    return _ERROR_PER_DEVIATION * statistics.median(deviations or [0])


@dataclass(frozen=True)
class RoundsEstimate:
    # Enough for the first look to settle it.
    rounds_for_verdict: int
    # The gap is clearly past the tolerance, so stalls cannot change the verdict.
    has_gap: bool
    # The gap as it is estimated, in tolerances.
    gap_in_tolerances: float


def estimate_rounds(history: RoundRatios, log_tolerance: float) -> RoundsEstimate:
    """What one candidate needs of its next launch."""
    error, medians = _round_error(history), list(map(statistics.median, history))
    spread = statistics.stdev(medians) if len(medians) >= INTERIM_ANALYSES[0] else 0
    round_count = sum(map(len, history))
    uncertainty = max(error / math.sqrt(round_count), spread / math.sqrt(len(medians)))
    centre = statistics.fmean(medians)
    # The noise of a few rounds is itself in doubt.
    gap = abs(centre) - (2 + 2 * MIN_ROUNDS / round_count) * uncertainty
    # More rounds cannot take out what differs between launches.
    target_error = max(log_tolerance * _TOLERANCE_FRACTION, gap * _GAP_FRACTION, spread / 2)
    return RoundsEstimate(
        math.ceil((error / target_error) ** 2), gap > log_tolerance, centre / log_tolerance
    )


@dataclass(frozen=True)
class TimeBudget:
    """The seconds of rounds that the budget leaves for this launch."""

    # If it is to reach the next look, and if it is to reach a verdict of same.
    to_next_analysis: float = math.inf
    to_same_verdict: float = math.inf
    # The first look is never cut off, so only fewer rounds can make it fit.
    at_most: float = math.inf
    # It gets its fewest rounds, however noisy they are.
    is_tight: bool = False


TIGHT_BUDGET = TimeBudget(is_tight=True)


def _worthwhile_rounds(
    rounds_for_verdict: int, round_seconds: float, start_seconds: float
) -> float:
    """Past twice the time of a start, it is quicker to go on to the next look."""
    cheaper = max(2 * start_seconds / round_seconds, rounds_for_verdict / _NEXT_ANALYSIS_DIVISOR)
    return min(rounds_for_verdict, cheaper, MAX_ROUNDS)


def choose_round_count(
    estimates: list[RoundsEstimate],
    rounds_for_same: int,
    round_seconds: float,
    start_seconds: float,
    time_budget: TimeBudget,
) -> int:
    """With no needs yet, it is what a verdict of same would take."""
    all_gaps = bool(estimates) and all(estimate.has_gap for estimate in estimates)
    cheap = max(MIN_ROUNDS, _MIN_LAUNCH_SECONDS / round_seconds)
    min_rounds = min(cheap, rounds_for_same) if all_gaps else rounds_for_same
    rounds_for_verdict = (
        0
        if time_budget.is_tight
        else max((estimate.rounds_for_verdict for estimate in estimates), default=0)
    )
    affordable = (
        time_budget.to_next_analysis if all_gaps else time_budget.to_same_verdict
    ) / round_seconds
    wanted = max(
        min_rounds,
        min(_worthwhile_rounds(rounds_for_verdict, round_seconds, start_seconds), affordable),
    )
    return int(max(MIN_ROUNDS_OVER_BUDGET, min(wanted, time_budget.at_most / round_seconds)))
