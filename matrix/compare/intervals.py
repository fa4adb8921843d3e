"""Computes Student's t confidence intervals for a ratio, from one log value per launch."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Prevents overflow when the interval of only two or three launches is converted to a ratio.
_MAX_HALF_WIDTH = 50.0


@dataclass(frozen=True)
class ConfidenceInterval:
    """A confidence interval for the logarithm of a ratio. Zero means no change."""

    centre: float
    half_width: float

    @property
    def ratio(self) -> float:
        return math.exp(self.centre)

    @property
    def low(self) -> float:
        return math.exp(self.centre - min(self.half_width, _MAX_HALF_WIDTH))

    @property
    def high(self) -> float:
        return math.exp(self.centre + min(self.half_width, _MAX_HALF_WIDTH))

    @property
    def excludes_one(self) -> bool:
        return abs(self.centre) > self.half_width

    @property
    def largest_log_gap(self) -> float:
        return abs(self.centre) + self.half_width

    def widened(self, margin: float) -> "ConfidenceInterval":
        return ConfidenceInterval(self.centre, self.half_width + margin)


@functools.lru_cache(maxsize=4096)
def t_quantile(degrees: float, alpha: float) -> float:
    """Returns the two-sided critical value of Student's t at the error rate `alpha`."""
    from mpmath import fp

    def excess(log_t: float) -> float:
        edge = degrees / (degrees + math.exp(2 * log_t))
        return math.log(fp.betainc(degrees / 2, 0.5, 0, edge, regularized=True) / alpha)

    normal = math.log(statistics.NormalDist().inv_cdf(1 - alpha / 2))
    return math.exp(fp.findroot(excess, (normal, normal + 0.1), tol=1e-20, verify=False))


def _variance(values: Sequence[float]) -> float:
    """Returns the sample variance. statistics.variance uses exact fractions, which is slow."""
    centre = statistics.fmean(values)
    return sum((value - centre) ** 2 for value in values) / (len(values) - 1)


def paired_interval(values: Sequence[float], alpha: float) -> ConfidenceInterval:
    """Returns the interval for the mean of paired differences. One value gives infinite width."""
    count, centre = len(values), statistics.fmean(values)
    if count < 2:
        return ConfidenceInterval(centre, math.inf)
    return ConfidenceInterval(
        centre, t_quantile(count - 1, alpha) * math.sqrt(_variance(values) / count)
    )


def pooled_interval(
    gaps: Sequence[float], second: Sequence[float], third: Sequence[float], alpha: float
) -> ConfidenceInterval:
    """Returns the interval for the mean of `gaps`, with the variance pooled over all three lists.

    The lists are the pairwise differences between three equally noisy environments.
    """
    count = len(gaps)
    variance = statistics.fmean(map(_variance, (gaps, second, third)))
    half_width = t_quantile(2 * (count - 1), alpha) * math.sqrt(variance / count)
    return ConfidenceInterval(statistics.fmean(gaps), half_width)


def welch_interval(
    before: Sequence[float], after: Sequence[float], alpha: float
) -> ConfidenceInterval:
    """Returns Welch's interval for the difference of two means."""
    centre = statistics.fmean(after) - statistics.fmean(before)
    if min(len(before), len(after)) < 2:
        return ConfidenceInterval(centre, math.inf)
    parts = [(_variance(side) / len(side), len(side) - 1) for side in (before, after)]
    variance = sum(part for part, _ in parts)
    if not variance:
        return ConfidenceInterval(centre, 0)
    degrees = variance**2 / sum(part**2 / freedom for part, freedom in parts)
    return ConfidenceInterval(centre, t_quantile(degrees, alpha) * math.sqrt(variance))
