"""Detects from profiler samples that the work moved to another vector width or library."""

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
_MIN_SAMPLES = 20
_BITS = {SCALAR: 32, "128-bit": 128, "NEON": 128, "256-bit": 256, "SVE": 256, "512-bit": 512}
# Narrower code can be slower than its width suggests, as it lacks fused operations and registers.
_EXTRA_SLOWDOWN_FACTOR = 3
_MIN_GROWTH_FACTOR = 2
_MIN_LISTED_SHARE = 0.01
_MAX_LISTED = 8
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
    known_name = next(
        (name for pattern, name in _LIBRARY_NAMES.items() if re.match(pattern, file)), None
    )
    return known_name or re.split(r"\.|-[\da-f]", file)[0] or JIT_CODE


def vector_width_of(hotspot: Hotspot) -> str:
    """Returns the vector width, or another activity such as spinning or system calls."""
    return hotspot.doing


def hotspot_location(hotspot: Hotspot) -> str:
    return hotspot.doing if hotspot.doing in (SPINNING, SYSTEM_CALL) else library_of(hotspot.file)


def symbol_of(hotspot: Hotspot) -> str:
    return f"{hotspot.symbol} ({library_of(hotspot.file)})" if hotspot.symbol else ""


def _share_reader(classify: HotspotClassifier) -> time_shifts.ShareReader:
    def read_shares(launch: RecordedLaunch) -> dict[str, float] | None:
        counts: Counter[str] = Counter()
        for hotspot in launch.sampling.spots if launch.sampling else ():
            counts[classify(hotspot)] += hotspot.samples
        total = counts.total()
        return {name: n / total for name, n in counts.items()} if total >= _MIN_SAMPLES else None

    return read_shares


def sample_share(classify: HotspotClassifier, name: str) -> LaunchFigure:
    return time_shifts.share_in(_share_reader(classify), name)


def is_sampled(gap: MechanismGap) -> bool:
    return all(any(map(_share_reader(vector_width_of), side)) for side in (gap.fast, gap.slow))


def time_spent(gap: MechanismGap, classify: HotspotClassifier) -> list[TimeSpent]:
    """Returns the largest shares of CPU time on both sides, grouped by `classify`."""
    spent = time_shifts.relative_times(gap, _share_reader(classify), (1, 1))
    rows = [
        TimeSpent(name=name, baseline=before, candidate=after)
        for name, change in spent.items()
        for before, after in [gap.baseline_and_candidate(change)]
        if name and max(before, after) >= _MIN_LISTED_SHARE
    ]
    return sorted(rows, key=lambda row: -row.baseline - row.candidate)[:_MAX_LISTED]


def describe_shift(gap: MechanismGap, shift: time_shifts.TimeShift, code: str = "{}") -> str:
    names = [shift.source, shift.destination][:: 1 if gap.candidate_is_slow else -1]
    before, after = gap.baseline_and_candidate(shift.shares)
    first, second = map(code.format, names)
    return (
        f"the baseline spends {before:.0%} of its time in {first}, "
        f"and the candidate {after:.0%} in {second}"
    )


def _vector_width_mechanisms(gap: MechanismGap, explained_cost: float) -> Iterator[Mechanism]:
    spent = time_shifts.relative_times(gap, _share_reader(vector_width_of), gap.relative_cpu_time)
    shift = time_shifts.largest_shift(
        {k: change for k, change in spent.items() if k in _BITS}, gap.relative_cpu_time
    )
    if shift and _BITS[shift.source] > _BITS[shift.destination]:
        max_cost = (
            shift.lost * _EXTRA_SLOWDOWN_FACTOR * _BITS[shift.source] / _BITS[shift.destination]
        )
        cost = min(shift.gained - explained_cost, max_cost) - shift.lost
        figure = "each side's share of CPU time at its own vector width"
        text = describe_shift(gap, shift, "{} code")
        yield from gap.mechanism_if_large("vector_width", cost, shift.shares, figure, text)


def _library_mechanisms(gap: MechanismGap, explained_cost: float) -> Iterator[Mechanism]:
    spent = time_shifts.relative_times(gap, _share_reader(hotspot_location), gap.relative_cpu_time)
    spent = {name: change for name, change in spent.items() if name not in (SPINNING, SYSTEM_CALL)}
    if shift := time_shifts.largest_shift(spent, gap.relative_cpu_time):
        figure = "each side's share of CPU time in its own library"
        text = f"another library does the work: {describe_shift(gap, shift)}"
        cost = shift.gained - shift.lost - explained_cost
        yield from gap.mechanism_if_large("library", cost, shift.shares, figure, text)
        return
    for name, change in spent.items():
        # More time inside the runtime itself does not explain why the runtime is slower.
        is_outside = name not in (*ENGINES, JIT_CODE)
        shares = gap.change(sample_share(hotspot_location, name))
        if (
            is_outside
            and gap.same_model
            and shares.rose
            and change.slow > _MIN_GROWTH_FACTOR * change.fast
        ):
            before, after = gap.baseline_and_candidate(shares)
            text = (
                f"{name} takes {before:.0%} of the baseline's CPU time, and {after:.0%} of the "
                "candidate's"
            )
            cost = gap.excess_cost(shares) - explained_cost
            yield from gap.mechanism_if_large(
                "library", cost, shares, f"share of CPU time in {name}", text
            )


def find_mechanisms(gap: MechanismGap, in_kernel: float) -> Iterator[Mechanism]:
    """Yields the mechanisms that the sampled code shows.

    `in_kernel` is the share of the slow side's time that is extra time in the operating system. The
    part outside system calls is subtracted from each cost, because the profiler attributes a page
    fault to the instruction that caused the page fault.
    """
    calls = gap.change(sample_share(vector_width_of, SYSTEM_CALL))
    explained_cost = max(0, in_kernel - gap.excess_cost(calls))
    yield from _vector_width_mechanisms(gap, explained_cost)
    yield from _library_mechanisms(gap, explained_cost)
