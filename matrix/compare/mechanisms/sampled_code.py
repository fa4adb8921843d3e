"""Other code does the work: another vector width, or another library. From the sampling pass."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator

from matrix.compare.mechanisms import time_shifts
from matrix.compare.mechanisms.gap import LaunchFigure, MechanismGap
from matrix.compare.summary import Mechanism, TimeSpent
from matrix.engines import ENGINES
from matrix.results.samples import SCALAR, SPINNING, SYSTEM_CALL, Hotspot, RecordedLaunch

HotspotClassifier = Callable[[Hotspot], str]
_LEAST_SAMPLES = 20
_BITS = {SCALAR: 32, "128-bit": 128, "NEON": 128, "256-bit": 256, "SVE": 256, "512-bit": 512}
# A narrower instruction set also lacks fused operations and registers.
_BEYOND_WIDTH = 3
_TIMES_AS_MUCH = 2
_LEAST_LISTED = 0.01
_MOST_LISTED = 8
JIT_CODE = "JIT code"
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
    **{
        engine.binary_name_pattern: name
        for name, engine in ENGINES.items()
        if engine.binary_name_pattern
    },
}


@functools.cache
def library_of(file: str) -> str:
    """Returns the library name for a mapped file, without the parts that vary between builds."""
    known = next(
        (name for pattern, name in _LIBRARY_NAMES.items() if re.match(pattern, file)), None
    )
    return known or re.split(r"\.|-[\da-f]", file)[0] or JIT_CODE


def vector_width_of(spot: Hotspot) -> str:
    return spot.doing


def hotspot_location(spot: Hotspot) -> str:
    return spot.doing if spot.doing in (SPINNING, SYSTEM_CALL) else library_of(spot.file)


def symbol_of(spot: Hotspot) -> str:
    return f"{spot.symbol} ({library_of(spot.file)})" if spot.symbol else ""


def _shares(kind: HotspotClassifier) -> time_shifts.ShareReader:
    def of(launch: RecordedLaunch) -> dict[str, float] | None:
        counts: Counter[str] = Counter()
        for spot in launch.sampling.spots if launch.sampling else ():
            counts[kind(spot)] += spot.samples
        total = counts.total()
        return {name: n / total for name, n in counts.items()} if total >= _LEAST_SAMPLES else None

    return of


def sample_share(kind: HotspotClassifier, name: str) -> LaunchFigure:
    return time_shifts.share_in(_shares(kind), name)


def is_sampled(gap: MechanismGap) -> bool:
    return all(any(map(_shares(vector_width_of), side)) for side in (gap.fast, gap.slow))


def time_spent(gap: MechanismGap, kind: HotspotClassifier) -> list[TimeSpent]:
    spent = time_shifts.relative_times(gap, _shares(kind), (1, 1))
    rows = [
        TimeSpent(name=name, baseline=before, candidate=after)
        for name, change in spent.items()
        for before, after in [gap.baseline_and_candidate(change)]
        if name and max(before, after) >= _LEAST_LISTED
    ]
    return sorted(rows, key=lambda row: -row.baseline - row.candidate)[:_MOST_LISTED]


def describe_shift(gap: MechanismGap, move: time_shifts.TimeShift, code: str = "{}") -> str:
    names = [move.source, move.destination][:: 1 if gap.candidate_is_slow else -1]
    before, after = gap.baseline_and_candidate(move.shares)
    first, second = map(code.format, names)
    return (
        f"the baseline spends {before:.0%} of its time in {first}, "
        f"and the candidate {after:.0%} in {second}"
    )


def _width(gap: MechanismGap, elsewhere: float) -> Iterator[Mechanism]:
    spent = time_shifts.relative_times(gap, _shares(vector_width_of), gap.relative_cpu_time)
    move = time_shifts.largest_shift(
        {k: own for k, own in spent.items() if k in _BITS}, gap.relative_cpu_time
    )
    if move and _BITS[move.source] > _BITS[move.destination]:
        most = move.lost * _BEYOND_WIDTH * _BITS[move.source] / _BITS[move.destination]
        cost = min(move.gained - elsewhere, most) - move.lost
        figure = "share of CPU time at the width that the text names for each"
        text = describe_shift(gap, move, "{} code")
        yield from gap.mechanism_if_large("vector_width", cost, move.shares, figure, text)


def _library(gap: MechanismGap, elsewhere: float) -> Iterator[Mechanism]:
    spent = time_shifts.relative_times(gap, _shares(hotspot_location), gap.relative_cpu_time)
    spent = {name: own for name, own in spent.items() if name not in (SPINNING, SYSTEM_CALL)}
    if move := time_shifts.largest_shift(spent, gap.relative_cpu_time):
        figure = "share of CPU time in the library that the text names for each"
        text = f"another library does the work: {describe_shift(gap, move)}"
        cost = move.gained - move.lost - elsewhere
        yield from gap.mechanism_if_large("library", cost, move.shares, figure, text)
        return
    for name, own in spent.items():
        # That a slower runtime spends more time in itself explains nothing.
        is_outside = name not in (*ENGINES, JIT_CODE)
        shares = gap.change(sample_share(hotspot_location, name))
        if is_outside and gap.same_model and shares.rose and own.slow > _TIMES_AS_MUCH * own.fast:
            before, after = gap.baseline_and_candidate(shares)
            text = f"the time in {name} goes from {before:.0%} to {after:.0%} of the whole"
            cost = gap.excess_cost(shares) - elsewhere
            yield from gap.mechanism_if_large(
                "library", cost, shares, f"share of CPU time in {name}", text
            )


def find_mechanisms(gap: MechanismGap, in_kernel: float) -> Iterator[Mechanism]:
    """A page fault is sampled at the instruction that caused it, so `in_kernel` is taken off."""
    calls = gap.change(sample_share(vector_width_of, SYSTEM_CALL))
    elsewhere = max(0, in_kernel - gap.excess_cost(calls))
    yield from _width(gap, elsewhere)
    yield from _library(gap, elsewhere)
