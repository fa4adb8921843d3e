"""Time that left one kind of code for another. More work alone takes time from none."""

from collections.abc import Callable
from dataclasses import dataclass

from matrix.compare.mechanisms.gap import Change, Gap
from matrix.results.samples import Launch

# A launch's time by kind, as shares. None where it was not looked at.
Shares = Callable[[Launch], dict[str, float] | None]
_LEAST_PART = 0.05


def share_in(shares: Shares, kind: str) -> Callable[[Launch], float | None]:
    return lambda launch: found.get(kind, 0) if (found := shares(launch)) else None


def kinds_of(gap: Gap, shares: Shares) -> list[str]:
    return sorted({kind for launch in (*gap.fast, *gap.slow) for kind in shares(launch) or ()})


@dataclass(frozen=True)
class Move:
    # What the fast side ran, and what the slow side runs in its place.
    left: str
    entered: str
    # The time that each lost and gained.
    lost: float
    gained: float
    # The fast side's share in the first, and the slow side's in the second.
    shares: Change


def times(gap: Gap, shares: Shares, work: tuple[float, float]) -> dict[str, Change]:
    return {kind: gap.change(share_in(shares, kind), work) for kind in kinds_of(gap, shares)}


def largest_move(spent: dict[str, Change], work: tuple[float, float]) -> Move | None:
    losers = {
        kind: own.fast - own.slow
        for kind, own in spent.items()
        if own.fell and own.fast >= _LEAST_PART * work[0] and own.slow <= own.fast / 2
    }
    gainers = {kind: own.slow - own.fast for kind, own in spent.items() if own.rose}
    if not (losers and gainers):
        return None
    left, entered = max(losers, key=losers.__getitem__), max(gainers, key=gainers.__getitem__)
    shares = Change(spent[left].fast / work[0], spent[entered].slow / work[1], True)
    return Move(left, entered, sum(losers.values()), sum(gainers.values()), shares)
