"""Time that left one kind of code for another. More work alone takes time from none."""

from collections.abc import Callable
from dataclasses import dataclass

from matrix.compare.mechanisms.gap import FigureChange, MechanismGap
from matrix.results.samples import RecordedLaunch

# A launch's time by kind, as shares. None where it was not looked at.
ShareReader = Callable[[RecordedLaunch], dict[str, float] | None]
_LEAST_PART = 0.05


def share_in(shares: ShareReader, kind: str) -> Callable[[RecordedLaunch], float | None]:
    return lambda launch: found.get(kind, 0) if (found := shares(launch)) else None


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
        kind: own.fast - own.slow
        for kind, own in spent.items()
        if own.fell and own.fast >= _LEAST_PART * work[0] and own.slow <= own.fast / 2
    }
    gainers = {kind: own.slow - own.fast for kind, own in spent.items() if own.rose}
    if not (losers and gainers):
        return None
    left, entered = max(losers, key=losers.__getitem__), max(gainers, key=gainers.__getitem__)
    shares = FigureChange(spent[left].fast / work[0], spent[entered].slow / work[1], True)
    return TimeShift(left, entered, sum(losers.values()), sum(gainers.values()), shares)
