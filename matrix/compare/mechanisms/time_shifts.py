"""Detects time that moved from one kind of code to another. Extra work alone is not a shift."""

from collections.abc import Callable
from dataclasses import dataclass

from matrix.compare.mechanisms.gap import FigureChange, MechanismGap
from matrix.results.samples import RecordedLaunch

# Returns a launch's time shares by kind of code, or None if the launch was not profiled.
ShareReader = Callable[[RecordedLaunch], dict[str, float] | None]
_MIN_SOURCE_SHARE = 0.05


def share_in(shares: ShareReader, kind: str) -> Callable[[RecordedLaunch], float | None]:
    return lambda launch: launch_shares.get(kind, 0) if (launch_shares := shares(launch)) else None


def code_categories(gap: MechanismGap, shares: ShareReader) -> list[str]:
    return sorted({kind for launch in (*gap.fast, *gap.slow) for kind in shares(launch) or ()})


@dataclass(frozen=True)
class TimeShift:
    """Time that the slow side spends in different code than the fast side."""

    # The code that the fast side runs, and the code that the slow side runs instead.
    source: str
    destination: str
    # The total time that shrinking kinds of code lost, and that growing kinds gained.
    lost: float
    gained: float
    # The fast side's share in `source`, and the slow side's share in `destination`.
    shares: FigureChange


def relative_times(
    gap: MechanismGap, shares: ShareReader, work: tuple[float, float]
) -> dict[str, FigureChange]:
    """Returns the time in each kind of code. `work` is the total time of each side."""
    return {kind: gap.change(share_in(shares, kind), work) for kind in code_categories(gap, shares)}


def largest_shift(spent: dict[str, FigureChange], work: tuple[float, float]) -> TimeShift | None:
    losers = {
        kind: change.fast - change.slow
        for kind, change in spent.items()
        if change.fell
        and change.fast >= _MIN_SOURCE_SHARE * work[0]
        and change.slow <= change.fast / 2
    }
    gainers = {kind: change.slow - change.fast for kind, change in spent.items() if change.rose}
    if not (losers and gainers):
        return None
    source, destination = max(losers, key=losers.__getitem__), max(gainers, key=gainers.__getitem__)
    shares = FigureChange(spent[source].fast / work[0], spent[destination].slow / work[1], True)
    return TimeShift(source, destination, sum(losers.values()), sum(gainers.values()), shares)
