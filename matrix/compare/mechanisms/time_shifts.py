"""Time that left one kind of code for another. More work alone takes time from none."""

from collections.abc import Callable
from dataclasses import dataclass

from matrix.compare.mechanisms.gap import FigureChange, MechanismGap
from matrix.results.samples import RecordedLaunch

# A launch's time by kind, as shares. None where it was not looked at.
ShareReader = Callable[[RecordedLaunch], dict[str, float] | None]
_MIN_SOURCE_SHARE = 0.05


def share_in(shares: ShareReader, kind: str) -> Callable[[RecordedLaunch], float | None]:
    return lambda launch: launch_shares.get(kind, 0) if (launch_shares := shares(launch)) else None


def code_categories(gap: MechanismGap, shares: ShareReader) -> list[str]:
    return sorted({kind for launch in (*gap.fast, *gap.slow) for kind in shares(launch) or ()})


@dataclass(frozen=True)
class TimeShift:
    # What the fast side ran, and what the slow side runs in its place.
    source: str
    destination: str
    # The time that each lost and gained.
    lost: float
    gained: float
    # The fast side's share in the first, and the slow side's in the second.
    shares: FigureChange


def relative_times(
    gap: MechanismGap, shares: ShareReader, work: tuple[float, float]
) -> dict[str, FigureChange]:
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
