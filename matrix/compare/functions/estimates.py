"""Estimates the gap in any set of sampled stacks, with a confidence interval.

The time of some stacks is their share of a launch's samples, multiplied by the time that the
verdict measured. A change in the machine's speed between launches does not change the shares.
Shares are compared by their square roots, whose sampling error hardly depends on their size.
"""

import math
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from matrix.compare.functions.matching import MatchedStacks
from matrix.compare.intervals import ConfidenceInterval, t_quantile

# Even with unlimited samples, the odds of a share vary by about this fraction between launches.
_LAUNCH_NOISE = 0.08
# The variance of a few launches is unreliable, so it is averaged with the variance that the other
# functions suggest. That second estimate counts as this many degrees of freedom.
_PRIOR_DEGREES = 8
# A smaller share has too few samples to say anything about the variation between launches.
_MIN_INFORMATIVE_SHARE = 0.02


@dataclass(frozen=True)
class GapEstimate:
    """The time of some stacks on each side, as fractions of the faster side's whole time."""

    fast: float
    slow: float
    # The interval of slow - fast.
    low: float
    high: float
    # The stacks take a significantly larger share of the slower side than of the faster side.
    share_has_grown: bool

    @property
    def gap(self) -> float:
        return self.slow - self.fast


class GapEstimator:
    """Estimates gaps from both sides' stacks. `ratio` is the slower time over the faster time."""

    def __init__(
        self, matched: MatchedStacks, ratio: ConfidenceInterval, groups: list[Any]
    ) -> None:
        """`groups` has the rows of each function, from which the usual variation is estimated."""
        self._ratio = ratio
        self._samples = [side.sum(axis=0) for side in (matched.fast, matched.slow)]
        self._shares = [side / side.sum(axis=0) for side in (matched.fast, matched.slow)]
        # The gap in each stack.
        self.gaps = self._shares[1].mean(axis=1) * ratio.ratio - self._shares[0].mean(axis=1)
        # Each stack's share of the samples of both sides.
        self.sizes = (self._shares[0].mean(axis=1) + self._shares[1].mean(axis=1)) / 2
        large = (rows for rows in groups if self.sizes[rows].sum() >= _MIN_INFORMATIVE_SHARE)
        # Samples that come in bursts, as under a CPU quota, make every share vary more.
        factors = [seen / expected for _, expected, seen in map(self._moments, large)]
        self._usual_dispersion = max(1, statistics.median(factors or [1]))

    def _moments(self, rows: Any) -> tuple[list[float], float, float]:
        """Returns each side's share, and the expected and the observed variance of the difference.

        The difference is that of the square roots of the two times.
        """
        means, expected, observed = [], 0.0, 0.0
        for shares, samples, scale in zip(
            self._shares, self._samples, (1, self._ratio.ratio), strict=True
        ):
            by_launch = shares[rows].sum(axis=0)
            share = min(1.0, float(by_launch.mean()))
            sampling = float(np.mean((1 - share + 1 / samples) / samples))
            between_launches = share * ((1 - share) * _LAUNCH_NOISE) ** 2
            expected += scale * (sampling + between_launches) / 4 / len(samples)
            observed += scale * float(np.sqrt(by_launch).var(ddof=1)) / len(samples)
            means.append(share)
        return means, expected, observed

    def estimate(self, rows: Any, alpha: float) -> GapEstimate:
        """Returns the gap in the stacks `rows`. `alpha` is the error rate of each bound."""
        (fast_share, slow_share), expected, observed = self._moments(rows)
        degrees = sum(len(samples) - 1 for samples in self._samples)
        prior = _PRIOR_DEGREES * self._usual_dispersion * expected
        variance = max(expected, (prior + degrees * observed) / (_PRIOR_DEGREES + degrees))
        # Rounding the error rate down to a power of two lets the quantiles be cached.
        rounded_alpha = 2.0 ** math.floor(math.log2(2 * alpha))
        share_error = t_quantile(_PRIOR_DEGREES + degrees, rounded_alpha) * math.sqrt(variance)
        fast, slow = fast_share, slow_share * self._ratio.ratio
        old, new = math.sqrt(fast), math.sqrt(slow)
        below = math.hypot(share_error, new - math.sqrt(slow_share * self._ratio.low))
        above = math.hypot(share_error, math.sqrt(slow_share * self._ratio.high) - new)
        share_growth = (math.sqrt(slow_share) - old) * math.sqrt((1 + self._ratio.ratio) / 2)
        return GapEstimate(
            fast,
            slow,
            (new - old - below) * (new + old),
            (new - old + above) * (new + old),
            share_growth > share_error,
        )
