"""Describes a gap as a fast side and a slow side, with the tests that a mechanism must pass."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from matrix.compare import intervals
from matrix.compare.mechanisms.counter_usage import CounterUsage
from matrix.compare.summary import Mechanism, MechanismKind
from matrix.results.samples import RecordedLaunch

ALPHA = 0.02
MIN_LAUNCHES = 3
MIN_SHARE = 0.25
_MAX_TIME_SHARE = 0.98

LaunchFigure = Callable[[RecordedLaunch], float | None]


def counter_reader(read: Callable[[CounterUsage], float | None]) -> LaunchFigure:
    return lambda launch: read(CounterUsage(launch.blocks))


@dataclass(frozen=True)
class FigureChange:
    """The mean of one figure on the fast side and on the slow side."""

    fast: float = 0
    slow: float = 0
    # The change is larger than the variation between launches can explain.
    is_significant: bool = False

    @property
    def rose(self) -> bool:
        return self.is_significant and self.slow > self.fast

    @property
    def fell(self) -> bool:
        return self.is_significant and self.slow < self.fast


@dataclass(frozen=True)
class MechanismGap:
    """A gap between two sides. Costs and `size` are shares of the slow side's time."""

    fast: list[RecordedLaunch]
    slow: list[RecordedLaunch]
    # The slow side's value divided by the fast side's value.
    ratio: float
    slow_ms: float
    candidate_is_slow: bool
    # The gap is in CPU time, not in wall time.
    is_cpu_time: bool = False
    same_model: bool = True
    per_unit_text: str = "per inference"

    @property
    def size(self) -> float:
        return 1 - 1 / self.ratio

    def change(self, figure: LaunchFigure, scales: tuple[float, float] = (1, 1)) -> FigureChange:
        """Returns how `figure` differs between the sides, after multiplying by `scales`."""
        fast, slow = (
            [value * scale for value in map(figure, side) if value is not None]
            for side, scale in zip((self.fast, self.slow), scales, strict=True)
        )
        if not (fast and slow):
            return FigureChange()
        is_enough = min(len(fast), len(slow)) >= MIN_LAUNCHES
        stands_out = is_enough and intervals.welch_interval(fast, slow, ALPHA).excludes_one
        return FigureChange(statistics.fmean(fast), statistics.fmean(slow), stands_out)

    @cached_property
    def cores(self) -> FigureChange:
        return self.change(counter_reader(lambda usage: usage.cores))

    @property
    def relative_cpu_time(self) -> tuple[float, float]:
        """The CPU times of the fast side and of the slow side, divided by the slow side's."""
        cores = self.cores
        is_known = cores.fast and cores.slow and not self.is_cpu_time
        return (cores.fast / cores.slow if is_known else 1) / self.ratio, 1

    @staticmethod
    def excess_cost(part: FigureChange) -> float:
        """Returns the time lost because one part of the time grew more than the rest."""
        fast, slow = (min(value, _MAX_TIME_SHARE) for value in (part.fast, part.slow))
        return max(0, (slow - fast) / (1 - fast))

    def baseline_and_candidate(self, change: FigureChange) -> tuple[float, float]:
        """Returns the baseline's figure and the candidate's figure."""
        pair = change.fast, change.slow
        return pair if self.candidate_is_slow else (pair[1], pair[0])

    def mechanism_if_large(
        self, kind: MechanismKind, cost: float, change: FigureChange, figure: str, text: str
    ) -> Iterator[Mechanism]:
        """Yields the mechanism, unless its cost is too small a share of the gap."""
        share = min(1, cost / self.size)
        if share >= MIN_SHARE:
            baseline, candidate = self.baseline_and_candidate(change)
            yield Mechanism(
                kind=kind,
                text=text,
                baseline=baseline,
                candidate=candidate,
                figure=figure,
                share=share,
            )
