"""Finds the smallest sets of candidates that make a gap. It knows nothing of what they are.

The candidates stand in a row. Applying more and more of them leads from A to B, and a cause is a
step on that way, found by halving. A step that does nothing alone has partners before it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from matrix.compare.intervals import t_quantile
from matrix.compare.verdict import Judgement, Thresholds

CandidateNames = frozenset[str]
# The log ratio of each of several hybrids to the first, over so many launches. None: not runnable.
Estimator = Callable[[CandidateNames, list[CandidateNames], int], list[float | None]]

_SMALLEST_SHARE = 1 / 4
_STANDARD_ERRORS = 3
_MOST_LAUNCHES = 6
_MOST_DETOURS = 6
_CLEAR = 0.3


@dataclass(frozen=True)
class TargetGap:
    """The gap that is sought, its noise and the tolerance, as logarithms of ratios."""

    size: float
    # Between launches.
    deviation: float
    tolerance: float

    @classmethod
    def from_judgement(cls, found: Judgement, tolerance: float) -> "TargetGap":
        assert found.interval
        standard = Thresholds(tolerance)
        error = found.interval.half_width / t_quantile(found.launches - 1, standard.alpha)
        return cls(found.interval.centre, error * math.sqrt(found.launches), standard.log_tolerance)

    @property
    def threshold(self) -> float:
        """A smaller cause is found in a later round, once the larger ones are out of the way."""
        return min(
            abs(self.size) / 2, max(self.tolerance * 2 / 3, abs(self.size) * _SMALLEST_SHARE)
        )

    @property
    def launches(self) -> int:
        needed = math.ceil((_STANDARD_ERRORS * self.deviation / self.threshold) ** 2)
        return min(max(needed, 1), _MOST_LAUNCHES)


@dataclass(frozen=True)
class _Step:
    start: int
    end: int
    size: float


class CauseSearch:
    def __init__(self, row: Sequence[str], free: int, gap: TargetGap, estimate: Estimator) -> None:
        """The first `free` candidates of the row need no build."""
        self._row = row
        self._free = free
        self._gap = gap
        self._estimate = estimate

    def _toward_gap(
        self, base: CandidateNames, others: list[CandidateNames], size: float
    ) -> list[float | None]:
        """One launch is enough where each hybrid shows all of `size` or none of it."""
        sign = math.copysign(1, self._gap.size)
        for launches in sorted({1, self._gap.launches}):
            found = self._estimate(base, others, launches)
            shares = [abs(log) / size for log in found if log is not None]
            is_split = len(shares) < 2 or min(shares) < _CLEAR < 1 - _CLEAR < max(shares)
            if is_split and not any(_CLEAR < share < 1 - _CLEAR for share in shares):
                break
        return [None if log is None else log * sign for log in found]

    def _cuts(self, step: _Step) -> list[int]:
        middle = self._free if step.start < self._free < step.end else (step.start + step.end) / 2
        return sorted(range(step.start + 1, step.end), key=lambda cut: abs(cut - middle))[
            :_MOST_DETOURS
        ]

    def _halves(self, given: CandidateNames, step: _Step) -> tuple[_Step, _Step] | None:
        for cut in self._cuts(step):
            start, middle, end = (given.union(self._row[:n]) for n in (step.start, cut, step.end))
            # An end that would need a build is inferred until the free candidates are ruled out.
            ends = [start] if cut == self._free else [start, end]
            back, forth = [*self._toward_gap(middle, ends, step.size), None][:2]
            if back is not None:
                rest = step.size + back if forth is None else forth
                return _Step(step.start, cut, -back), _Step(cut, step.end, rest)
            if forth is not None:
                return _Step(step.start, cut, step.size - forth), _Step(cut, step.end, forth)
        return None

    def _steps(self, given: CandidateNames, step: _Step) -> Iterator[_Step]:
        halves = self._halves(given, step)
        if not halves:
            yield step
            return
        large = [half for half in halves if half.size > self._gap.threshold]
        if not large and sum(half.size for half in halves) > self._gap.threshold:
            large = [max(halves, key=lambda half: half.size)]
        for half in large:
            yield from self._steps(given, half)

    def _with_partners(self, step: _Step, known: CandidateNames) -> CandidateNames:
        members, before = frozenset(self._row[step.start : step.end]), step.start
        while before:
            [alone] = self._toward_gap(frozenset(), [members], step.size)
            missing = step.size - (alone or 0)
            if missing < max(self._gap.threshold, step.size / 3):
                break
            steps = list(self._steps(members, _Step(0, before, missing)))
            # Causes that act by themselves show here too, and are partners only if none is new.
            new = [s for s in steps if not known.issuperset(self._row[s.start : s.end])] or steps
            if not new:
                break
            partner = max(new, key=lambda step: step.size)
            members, before = members.union(self._row[partner.start : partner.end]), partner.start
        return members

    def screen_suspects(self, suspects: Sequence[str]) -> list[CandidateNames]:
        """Those without which much of the gap is gone. One screening tries them all."""
        whole, size = frozenset(self._row), self._gap.size
        others = [whole - {name} for name in suspects]
        changes = self._estimate(whole, others, min(2, self._gap.launches))
        pairs = zip(suspects, changes, strict=True)
        return [frozenset([n]) for n, change in pairs if (change or 0) / size < -_CLEAR]

    def causes(self) -> Iterator[CandidateNames]:
        """Likely causes, as they are found. A later one may contain an earlier one."""
        known: CandidateNames = frozenset()
        for step in self._steps(frozenset(), _Step(0, len(self._row), abs(self._gap.size))):
            cause = self._with_partners(step, known)
            known |= cause
            yield cause
