"""Detects time lost in the operating system, to page faults or to system calls."""

from collections.abc import Iterator

from matrix.compare.mechanisms.gap import FigureChange, MechanismGap, counter_reader
from matrix.compare.summary import Mechanism

# The cost of one fault on a small page, from bare metal to nested virtual machines.
_PAGE_FAULT_MS_RANGE = 0.0002, 0.01
# The kernel measures its CPU time in ticks, which are too coarse for a smaller share.
_MIN_KERNEL_SHARE = 0.05


def _kernel_share_change(gap: MechanismGap) -> FigureChange:
    return gap.change(counter_reader(lambda usage: usage.kernel_share))


def kernel_time_cost(gap: MechanismGap) -> float:
    return gap.excess_cost(_kernel_share_change(gap))


def find_mechanisms(gap: MechanismGap) -> Iterator[Mechanism]:
    faults, in_kernel = (
        gap.change(counter_reader(lambda usage: usage.page_faults)),
        _kernel_share_change(gap),
    )
    # More work of the same kind causes proportionally more page faults, so those do not count.
    extra = faults.slow - faults.fast * gap.ratio
    page_fault_cost = 0.0
    if faults.rose and extra > 0:
        cpu_ms = gap.slow_ms * (1 if gap.is_cpu_time else gap.cores.slow or 1)
        min_cost, max_cost = (extra * ms / cpu_ms for ms in _PAGE_FAULT_MS_RANGE)
        page_fault_cost = min(max(kernel_time_cost(gap), min_cost), max_cost)
        before, after = gap.baseline_and_candidate(faults)
        change = f"{abs(after - before):,.0f} {'more' if after > before else 'fewer'}"
        text = f"{change} page faults {gap.per_unit_text} ({before:,.0f} → {after:,.0f})"
        yield from gap.mechanism_if_large(
            "page_faults", page_fault_cost, faults, f"page faults {gap.per_unit_text}", text
        )
    if in_kernel.rose and in_kernel.slow > max(_MIN_KERNEL_SHARE, 2 * in_kernel.fast):
        before, after = gap.baseline_and_candidate(in_kernel)
        text = (
            f"the operating system takes {before:.0%} of the baseline's CPU time, and {after:.0%} "
            "of the candidate's"
        )
        figure = "share of CPU time in the operating system"
        yield from gap.mechanism_if_large(
            "system_calls", kernel_time_cost(gap) - page_fault_cost, in_kernel, figure, text
        )
