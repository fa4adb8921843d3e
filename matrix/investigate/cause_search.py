"""Finds the smallest sets of candidate causes that create a gap, knowing only their names.

The candidates are ordered. Applying them one after another turns environment A into B, and
bisection finds the step at which the gap appears. If that step has no effect alone, it needs
partners among the earlier candidates.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from matrix.compare.intervals import t_quantile
from matrix.compare.verdict import Judgement, Thresholds

CandidateNames = frozenset[str]
# Returns the log ratio of each mixed environment to the first, over the given number of launches.
# None means that the environment cannot run.
Estimator = Callable[[CandidateNames, list[CandidateNames], int], list[float | None]]

_SMALLEST_SHARE = 1 / 4
_STANDARD_ERRORS = 3
_MAX_LAUNCHES = 6
_MAX_CUTS_TRIED = 6
_AMBIGUOUS_FROM_SHARE = 0.3


@dataclass(frozen=True)
class TargetGap:
    """The gap to search for, its noise and the tolerance, all as logarithms of ratios."""

    size: float
    # The standard deviation between launches.
    deviation: float
    tolerance: float

    @classmethod
    def from_judgement(cls, judgement: Judgement, tolerance: float) -> "TargetGap":
        assert judgement.interval
        thresholds = Thresholds(tolerance)
        error = judgement.interval.half_width / t_quantile(judgement.launches - 1, thresholds.alpha)
        return cls(
            judgement.interval.centre,
            error * math.sqrt(judgement.launches),
            thresholds.log_tolerance,
        )

    @property
    def threshold(self) -> float:
        """The smallest step to follow.

        The caller searches again without the causes found so far, and then finds the smaller
        causes.
        """
        return min(
            abs(self.size) / 2, max(self.tolerance * 2 / 3, abs(self.size) * _SMALLEST_SHARE)
        )

    @property
    def launches(self) -> int:
        needed = math.ceil((_STANDARD_ERRORS * self.deviation / self.threshold) ** 2)
        return min(max(needed, 1), _MAX_LAUNCHES)


@dataclass(frozen=True)
class _Step:
    """A range of the ordered candidates, and the part of the gap that appears within the range."""

    start: int
    end: int
    size: float


class CauseSearch:
    """Bisects the ordered candidates with short screening measurements."""

    def __init__(
        self,
        candidates: Sequence[str],
        without_build_count: int,
        gap: TargetGap,
        estimate: Estimator,
    ) -> None:
        """The first `without_build_count` candidates need no build."""
        self._candidates = candidates
        self._without_build_count = without_build_count
        self._gap = gap
        self._estimate = estimate

    def _toward_gap(
        self, base: CandidateNames, others: list[CandidateNames], size: float
    ) -> list[float | None]:
        """Returns log ratios, signed so that positive means toward the gap.

        One launch is enough if each mixed environment shows either all of `size` or none.
        """
        sign = math.copysign(1, self._gap.size)
        for launches in sorted({1, self._gap.launches}):
            logs = self._estimate(base, others, launches)
            shares = [abs(log) / size for log in logs if log is not None]
            is_split = len(shares) < 2 or min(
                shares
            ) < _AMBIGUOUS_FROM_SHARE < 1 - _AMBIGUOUS_FROM_SHARE < max(shares)
            if is_split and not any(
                _AMBIGUOUS_FROM_SHARE < share < 1 - _AMBIGUOUS_FROM_SHARE for share in shares
            ):
                break
        return [None if log is None else log * sign for log in logs]

    def _cuts(self, step: _Step) -> list[int]:
        middle = (
            self._without_build_count
            if step.start < self._without_build_count < step.end
            else (step.start + step.end) / 2
        )
        return sorted(range(step.start + 1, step.end), key=lambda cut: abs(cut - middle))[
            :_MAX_CUTS_TRIED
        ]

    def _halves(self, applied: CandidateNames, step: _Step) -> tuple[_Step, _Step] | None:
        for cut in self._cuts(step):
            start, middle, end = (
                applied.union(self._candidates[:n]) for n in (step.start, cut, step.end)
            )
            # At this cut, measuring the end would need a build. The second half's size is instead
            # the step's size minus the first half's size.
            ends = [start] if cut == self._without_build_count else [start, end]
            to_start, to_end = [*self._toward_gap(middle, ends, step.size), None][:2]
            if to_start is not None:
                rest = step.size + to_start if to_end is None else to_end
                return _Step(step.start, cut, -to_start), _Step(cut, step.end, rest)
            if to_end is not None:
                return _Step(step.start, cut, step.size - to_end), _Step(cut, step.end, to_end)
        return None

    def _steps(self, applied: CandidateNames, step: _Step) -> Iterator[_Step]:
        halves = self._halves(applied, step)
        if not halves:
            yield step
            return
        large = [half for half in halves if half.size > self._gap.threshold]
        if not large and sum(half.size for half in halves) > self._gap.threshold:
            large = [max(halves, key=lambda half: half.size)]
        for half in large:
            yield from self._steps(applied, half)

    def _with_partners(self, step: _Step, known_causes: CandidateNames) -> CandidateNames:
        names, before = frozenset(self._candidates[step.start : step.end]), step.start
        while before:
            [alone] = self._toward_gap(frozenset(), [names], step.size)
            missing = step.size - (alone or 0)
            if missing < max(self._gap.threshold, step.size / 3):
                break
            steps = list(self._steps(names, _Step(0, before, missing)))
            # These steps can include causes that are already known and act alone. A known cause
            # counts as a partner only if every step consists of known causes.
            new = [
                s for s in steps if not known_causes.issuperset(self._candidates[s.start : s.end])
            ] or steps
            if not new:
                break
            partner = max(new, key=lambda step: step.size)
            names, before = (
                names.union(self._candidates[partner.start : partner.end]),
                partner.start,
            )
        return names

    def screen_suspects(self, suspects: Sequence[str]) -> list[CandidateNames]:
        """Returns the suspects whose removal removes much of the gap.

        One screening tests them all.
        """
        whole, size = frozenset(self._candidates), self._gap.size
        others = [whole - {name} for name in suspects]
        changes = self._estimate(whole, others, min(2, self._gap.launches))
        pairs = zip(suspects, changes, strict=True)
        return [
            frozenset([n]) for n, change in pairs if (change or 0) / size < -_AMBIGUOUS_FROM_SHARE
        ]

    def causes(self) -> Iterator[CandidateNames]:
        """Yields likely causes as they are found. A later set may contain an earlier set."""
        known_causes: CandidateNames = frozenset()
        for step in self._steps(frozenset(), _Step(0, len(self._candidates), abs(self._gap.size))):
            cause = self._with_partners(step, known_causes)
            known_causes |= cause
            yield cause
