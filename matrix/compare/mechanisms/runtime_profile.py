"""Detects mechanisms in a runtime's layer profile: changed kernels, and device copies."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from matrix.compare.mechanisms import time_shifts
from matrix.compare.mechanisms.counter_usage import copies_and_kernels_ms
from matrix.compare.mechanisms.gap import MechanismGap
from matrix.compare.mechanisms.sampled_code import describe_shift
from matrix.compare.summary import Mechanism
from matrix.results.samples import RecordedLaunch


def _kernel_shares(launch: RecordedLaunch) -> dict[str, float] | None:
    totals: dict[str, float] = defaultdict(float)
    for layer in launch.profile.layers if launch.profile else ():
        totals[layer.kernel] += statistics.fmean(layer.ms or [0])
    total_ms = sum(totals.values())
    return {name: ms / total_ms for name, ms in totals.items() if name} if total_ms else None


def _copy_share(launch: RecordedLaunch) -> float | None:
    copies, kernels = copies_and_kernels_ms(launch.profile) if launch.profile else (0, 0)
    return copies / (copies + kernels) if kernels else None


def find_mechanisms(gap: MechanismGap, explained_cost: float) -> Iterator[Mechanism]:
    """Yields the mechanisms that the runtime's layer profile shows.

    `explained_cost` is the share of the slow side's time that another mechanism, such as
    throttling, already explains. Layer times are wall times and include that cost, so the cost is
    subtracted.
    """
    # The wall times of the fast side and of the slow side, relative to the slow side.
    work = 1 / gap.ratio, 1
    if shift := time_shifts.largest_shift(
        time_shifts.relative_times(gap, _kernel_shares, work), work
    ):
        # The report shows two shares of the layers' time under this label. The fast side's share is
        # for the kernel that lost the most time, and the slow side's share is for the kernel that
        # gained the most time.
        figure = "each side's share of the layers' time in its own kernel"
        cost = shift.gained - shift.lost - explained_cost
        yield from gap.mechanism_if_large(
            "kernel", cost, shift.shares, figure, describe_shift(gap, shift, "kernel {}")
        )
    copies = gap.change(_copy_share)
    if copies.rose:
        before, after = gap.baseline_and_candidate(copies)
        text = (
            f"copies to and from the device take {before:.0%} of the baseline's time, and "
            f"{after:.0%} of the candidate's"
        )
        yield from gap.mechanism_if_large(
            "transfers", gap.excess_cost(copies), copies, "share of time in copies", text
        )
