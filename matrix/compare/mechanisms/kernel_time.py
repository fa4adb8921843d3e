"""Time in the operating system: page faults, and what they leave for system calls."""

from collections.abc import Iterator

from matrix.compare.mechanisms.gap import Change, Gap, counted
from matrix.compare.summary import Mechanism

# What one fault of a small page can cost, from bare metal to nested virtual machines.
_FAULT_MS = 0.0002, 0.01
# The kernel samples its own share by ticks, which is too coarse for less.
_LEAST_IN_KERNEL = 0.05


def _in_kernel(gap: Gap) -> Change:
    return gap.change(counted(lambda usage: usage.in_kernel))


def cost(gap: Gap) -> float:
    return gap.excess(_in_kernel(gap))


def mechanisms(gap: Gap) -> Iterator[Mechanism]:
    faults, in_kernel = gap.change(counted(lambda usage: usage.page_faults)), _in_kernel(gap)
    # More work of the same kind brings more faults with it.
    extra = faults.slow - faults.fast * gap.ratio
    of_faults = 0.0
    if faults.rose and extra > 0:
        cpu_ms = gap.slow_ms * (1 if gap.is_of_cpu else gap.cores.slow or 1)
        least, most = (extra * ms / cpu_ms for ms in _FAULT_MS)
        of_faults = min(max(cost(gap), least), most)
        before, after = gap.in_order(faults)
        change = f"{abs(after - before):,.0f} {'more' if after > before else 'fewer'}"
        text = f"{change} page faults {gap.each} ({before:,.0f} → {after:,.0f})"
        yield from gap.named("page_faults", of_faults, faults, f"page faults {gap.each}", text)
    if in_kernel.rose and in_kernel.slow > max(_LEAST_IN_KERNEL, 2 * in_kernel.fast):
        before, after = gap.in_order(in_kernel)
        text = f"{before:.0%} of the CPU time was in the operating system, now {after:.0%}"
        figure = "share of CPU time in the operating system"
        yield from gap.named("system_calls", cost(gap) - of_faults, in_kernel, figure, text)
