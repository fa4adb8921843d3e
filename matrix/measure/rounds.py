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
_NEVER_SHORTER_SECONDS = 0.5
# What a launch's standard error is brought down to, as a part of the tolerance or of the gap.
_OF_TOLERANCE = 0.4
_OF_GAP = 0.2
# With twice the launches, Student's t needs this much fewer rounds in each.
_FEWER_AT_NEXT_LOOK = 6
# A median's standard error, for one round, from the median absolute deviation of normal noise.
_ERROR_PER_DEVIATION = 1.86

# The log ratio of each round, for each launch so far.
RoundRatios = list[list[float]]


def _round_error(history: RoundRatios) -> float:
    deviations = []
    for launch in history:
        centre = statistics.median(launch)
        # The rounds nearest to the median made it, and say little about the noise.
        deviations += sorted(abs(log - centre) for log in launch)[1:]
    return _ERROR_PER_DEVIATION * statistics.median(deviations or [0])


@dataclass(frozen=True)
class RoundsEstimate:
    # Enough for the first look to settle it.
    rounds_for_verdict: int
    # The gap is clearly past the tolerance, so stalls cannot change the verdict.
    has_gap: bool
    # The gap as it is estimated, in tolerances.
    gap_in_tolerances: float


def estimate_rounds(history: RoundRatios, bound: float) -> RoundsEstimate:
    """What one candidate needs of its next launch."""
    error, figures = _round_error(history), list(map(statistics.median, history))
    spread = statistics.stdev(figures) if len(figures) >= INTERIM_ANALYSES[0] else 0
    timed = sum(map(len, history))
    doubt = max(error / math.sqrt(timed), spread / math.sqrt(len(figures)))
    centre = statistics.fmean(figures)
    # The noise of a few rounds is itself in doubt.
    gap = abs(centre) - (2 + 2 * MIN_ROUNDS / timed) * doubt
    # More rounds cannot take out what differs between launches.
    wanted = max(bound * _OF_TOLERANCE, gap * _OF_GAP, spread / 2)
    return RoundsEstimate(math.ceil((error / wanted) ** 2), gap > bound, centre / bound)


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


def _worth_having(sharp: int, round_seconds: float, start_seconds: float) -> float:
    """Past twice the time of a start, it is quicker to go on to the next look."""
    cheaper = max(2 * start_seconds / round_seconds, sharp / _FEWER_AT_NEXT_LOOK)
    return min(sharp, cheaper, MAX_ROUNDS)


def choose_round_count(
    needs: list[RoundsEstimate],
    for_same: int,
    round_seconds: float,
    start_seconds: float,
    allowance: TimeBudget,
) -> int:
    """With no needs yet, it is what a verdict of same would take."""
    all_gaps = bool(needs) and all(item.has_gap for item in needs)
    cheap = max(MIN_ROUNDS, _NEVER_SHORTER_SECONDS / round_seconds)
    least = min(cheap, for_same) if all_gaps else for_same
    sharp = 0 if allowance.is_tight else max((item.rounds_for_verdict for item in needs), default=0)
    spare = (allowance.to_next_analysis if all_gaps else allowance.to_same_verdict) / round_seconds
    wanted = max(least, min(_worth_having(sharp, round_seconds, start_seconds), spare))
    return int(max(MIN_ROUNDS_OVER_BUDGET, min(wanted, allowance.at_most / round_seconds)))
