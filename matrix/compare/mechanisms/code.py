"""Other code does the work: another vector width, or another library. From the sampling pass."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator

from matrix.compare.mechanisms import moves
from matrix.compare.mechanisms.gap import Figure, Gap
from matrix.compare.summary import Mechanism, TimeSpent
from matrix.engines import ENGINES
from matrix.results.samples import SCALAR, SPINNING, SYSTEM_CALL, Launch, Spot

Kind = Callable[[Spot], str]
_LEAST_SAMPLES = 20
_BITS = {SCALAR: 32, "128-bit": 128, "NEON": 128, "256-bit": 256, "SVE": 256, "512-bit": 512}
# A narrower instruction set also lacks fused operations and registers.
_BEYOND_WIDTH = 3
_TIMES_AS_MUCH = 2
_LEAST_LISTED = 0.01
_MOST_LISTED = 8
GENERATED = "JIT code"
_LIBRARY_NAMES = {
    r"(lib)?python\d?": "Python",
    r"lib(scipy_)?openblas": "OpenBLAS",
    r"libc?blas[.-]": "the reference BLAS",
    r"libmkl": "MKL",
    r"libblis": "BLIS",
    r"_(multiarray_umath|umath_linalg)": "NumPy",
    r"ld-musl|libc[.-]": "libc",
    r"lib[gi]?omp": "OpenMP",
    r"libtbb": "TBB",
    **{engine.binaries: name for name, engine in ENGINES.items() if engine.binaries},
}


@functools.cache
def library_of(file: str) -> str:
    """Returns the library name for a mapped file, without the parts that vary between builds."""
    known = next(
        (name for pattern, name in _LIBRARY_NAMES.items() if re.match(pattern, file)), None
    )
    return known or re.split(r"\.|-[\da-f]", file)[0] or GENERATED


def width_of(spot: Spot) -> str:
    return spot.doing


def place_of(spot: Spot) -> str:
    return spot.doing if spot.doing in (SPINNING, SYSTEM_CALL) else library_of(spot.file)


def symbol_of(spot: Spot) -> str:
    return f"{spot.symbol} ({library_of(spot.file)})" if spot.symbol else ""


def _shares(kind: Kind) -> moves.Shares:
    def of(launch: Launch) -> dict[str, float] | None:
        counts: Counter[str] = Counter()
        for spot in launch.sampling.spots if launch.sampling else ():
            counts[kind(spot)] += spot.samples
        total = counts.total()
        return {name: n / total for name, n in counts.items()} if total >= _LEAST_SAMPLES else None

    return of


def share_of(kind: Kind, name: str) -> Figure:
    return moves.share_in(_shares(kind), name)


def is_sampled(gap: Gap) -> bool:
    return all(any(map(_shares(width_of), side)) for side in (gap.fast, gap.slow))


def time_spent(gap: Gap, kind: Kind) -> list[TimeSpent]:
    spent = moves.times(gap, _shares(kind), (1, 1))
    rows = [
        TimeSpent(name=name, baseline=before, candidate=after)
        for name, change in spent.items()
        for before, after in [gap.in_order(change)]
        if name and max(before, after) >= _LEAST_LISTED
    ]
    return sorted(rows, key=lambda row: -row.baseline - row.candidate)[:_MOST_LISTED]


def moved_text(gap: Gap, move: moves.Move, code: str = "{}") -> str:
    names = [move.left, move.entered][:: 1 if gap.candidate_is_slow else -1]
    before, after = gap.in_order(move.shares)
    first, second = map(code.format, names)
    return (
        f"the baseline spends {before:.0%} of its time in {first}, "
        f"and the candidate {after:.0%} in {second}"
    )


def _width(gap: Gap, elsewhere: float) -> Iterator[Mechanism]:
    spent = moves.times(gap, _shares(width_of), gap.work)
    move = moves.largest_move({k: own for k, own in spent.items() if k in _BITS}, gap.work)
    if move and _BITS[move.left] > _BITS[move.entered]:
        most = move.lost * _BEYOND_WIDTH * _BITS[move.left] / _BITS[move.entered]
        cost = min(move.gained - elsewhere, most) - move.lost
        figure = "share of CPU time at the width that the text names for each"
        text = moved_text(gap, move, "{} code")
        yield from gap.named("vector_width", cost, move.shares, figure, text)


def _library(gap: Gap, elsewhere: float) -> Iterator[Mechanism]:
    spent = moves.times(gap, _shares(place_of), gap.work)
    spent = {name: own for name, own in spent.items() if name not in (SPINNING, SYSTEM_CALL)}
    if move := moves.largest_move(spent, gap.work):
        figure = "share of CPU time in the library that the text names for each"
        text = f"another library does the work: {moved_text(gap, move)}"
        cost = move.gained - move.lost - elsewhere
        yield from gap.named("library", cost, move.shares, figure, text)
        return
    for name, own in spent.items():
        # That a slower runtime spends more time in itself explains nothing.
        is_outside = name not in (*ENGINES, GENERATED)
        shares = gap.change(share_of(place_of, name))
        if is_outside and gap.same_model and shares.rose and own.slow > _TIMES_AS_MUCH * own.fast:
            before, after = gap.in_order(shares)
            text = f"the time in {name} goes from {before:.0%} to {after:.0%} of the whole"
            cost = gap.excess(shares) - elsewhere
            yield from gap.named("library", cost, shares, f"share of CPU time in {name}", text)


def mechanisms(gap: Gap, in_kernel: float) -> Iterator[Mechanism]:
    """A page fault is sampled at the instruction that caused it, so `in_kernel` is taken off."""
    calls = gap.change(share_of(width_of, SYSTEM_CALL))
    elsewhere = max(0, in_kernel - gap.excess(calls))
    yield from _width(gap, elsewhere)
    yield from _library(gap, elsewhere)
