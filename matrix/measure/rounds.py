"""Computes how many rounds a launch needs, from the gap and the noise so far.

docs/method.md gives the reasons.

In a round, every environment times one block, which is a few inferences in a row.
"""

import math
import statistics
from dataclasses import dataclass

from matrix.compare.verdict import INTERIM_ANALYSES

# Used for a metric that does not come from blocks, or when launches are not paired.
DEFAULT_ROUNDS = 16
MIN_ROUNDS = 4
# Used when the budget is too short even for MIN_ROUNDS.
MIN_ROUNDS_OVER_BUDGET = 2
MAX_ROUNDS = 128
# Starting a launch takes about this long, and an undecided interim analysis costs four more
# launches. Shorter launches would therefore save nothing.
_MIN_LAUNCH_SECONDS = 0.5
# The target for a launch's standard error, as a fraction of the tolerance or of the gap.
_TOLERANCE_FRACTION = 0.4
_GAP_FRACTION = 0.2
# With twice the launches, Student's t test needs this many times fewer rounds in each launch.
_NEXT_ANALYSIS_DIVISOR = 6
# Converts the median absolute deviation of normal noise to a median's standard error for one round.
_ERROR_PER_DEVIATION = 1.86

# The log ratio of each round, for each launch so far.
RoundRatios = list[list[float]]


def _round_error(history: RoundRatios) -> float:
    deviations = []
    for launch in history:
        centre = statistics.median(launch)
        # The round nearest to the median defines the median, and says little about the noise.
        deviations += sorted(abs(log_ratio - centre) for log_ratio in launch)[1:]
    return _ERROR_PER_DEVIATION * statistics.median(deviations or [0])


@dataclass(frozen=True)
class RoundsEstimate:
    """What the rounds so far show about one comparison."""

    # The rounds per launch that let the first interim analysis reach a verdict.
    rounds_for_verdict: int
    # The gap is clearly larger than the tolerance, so stalls (rare and very slow inferences) cannot
    # change the verdict.
    has_gap: bool
    # The estimated gap, as a multiple of the tolerance.
    gap_in_tolerances: float


def estimate_rounds(history: RoundRatios, log_tolerance: float) -> RoundsEstimate:
    """Estimates one comparison's gap, and the rounds that its next launch needs."""
    error, medians = _round_error(history), list(map(statistics.median, history))
    spread = statistics.stdev(medians) if len(medians) >= INTERIM_ANALYSES[0] else 0
    round_count = sum(map(len, history))
    uncertainty = max(error / math.sqrt(round_count), spread / math.sqrt(len(medians)))
    centre = statistics.fmean(medians)
    # The noise estimate from a few rounds is itself uncertain.
    gap = abs(centre) - (2 + 2 * MIN_ROUNDS / round_count) * uncertainty
    # More rounds cannot remove the variation between launches.
    target_error = max(log_tolerance * _TOLERANCE_FRACTION, gap * _GAP_FRACTION, spread / 2)
    return RoundsEstimate(
        math.ceil((error / target_error) ** 2), gap > log_tolerance, centre / log_tolerance
    )


@dataclass(frozen=True)
class TimeBudget:
    """The seconds that the budget allows for the rounds of one launch."""

    # The allowance if the run is to reach the next interim analysis, or a verdict of same.
    to_next_analysis: float = math.inf
    to_same_verdict: float = math.inf
    # The first interim analysis is always reached, so only fewer rounds can keep the budget.
    at_most: float = math.inf
    # The launch gets the fewest rounds possible, however noisy the rounds are.
    is_tight: bool = False


TIGHT_BUDGET = TimeBudget(is_tight=True)


def _worthwhile_rounds(
    rounds_for_verdict: int, round_seconds: float, start_seconds: float
) -> float:
    """Caps the rounds. Beyond twice the start time, more launches are quicker than more rounds."""
    cheaper = max(2 * start_seconds / round_seconds, rounds_for_verdict / _NEXT_ANALYSIS_DIVISOR)
    return min(rounds_for_verdict, cheaper, MAX_ROUNDS)


def choose_round_count(
    estimates: list[RoundsEstimate],
    rounds_for_same: int,
    round_seconds: float,
    start_seconds: float,
    time_budget: TimeBudget,
) -> int:
    """Returns the rounds for a launch. Without estimates, the plan is for a verdict of same.

    `rounds_for_same` is the fewest rounds per launch with which a verdict of same is allowed.
    """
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
