"""Detects a shortage of cores: a CPU quota, competing work, or idle threads that spin."""

from collections.abc import Iterator

from matrix.compare.mechanisms import sampled_code
from matrix.compare.mechanisms.gap import FigureChange, MechanismGap, counter_reader
from matrix.compare.summary import Mechanism
from matrix.results.samples import SPINNING

_SPINNING_CORES = 0.25


def _lost_core_share(gap: MechanismGap) -> float:
    """Returns the share of busy cores that the slow side lost.

    This share is the upper bound for the cost of throttling and of waiting for a core. If the
    process's threads only take cores from each other, the process keeps as many cores busy as
    before, and the share is 0.
    """
    return 0 if gap.is_cpu_time or not gap.cores.fast else 1 - gap.cores.slow / gap.cores.fast


def _spinning(gap: MechanismGap, shortage: float) -> Iterator[Mechanism]:
    """Yields the spinning mechanism.

    `shortage` is the share of time in which a core was lacking. Spinning on spare cores costs
    nothing.
    """
    spin_share = gap.change(counter_reader(lambda usage: usage.idle_cpu_share))
    is_from_counters = gap.is_cpu_time and spin_share.rose
    if not is_from_counters:
        # `vector_width_of` also classifies samples by activity, and spinning is one activity.
        spin_share = gap.change(sampled_code.sample_share(sampled_code.vector_width_of, SPINNING))
    max_cost = 1 if gap.is_cpu_time else shortage
    spinning_cores = gap.change(counter_reader(lambda usage: usage.spinning_cores or 0))
    is_new = spinning_cores.rose and spinning_cores.fast < _SPINNING_CORES < spinning_cores.slow
    # The number of cores that idle threads keep busy is preferred to the sampled share, which is
    # too low: the sampling profiler recognizes the pause instruction of a spin loop, but not the
    # part of the loop that polls for work.
    if (
        is_new
        and gap.same_model
        and not is_from_counters
        and (spin_share.rose or not sampled_code.is_sampled(gap))
    ):
        before, after = gap.baseline_and_candidate(spinning_cores)
        text = (
            f"idle threads keep {before:.1f} cores busy in the baseline, and {after:.1f} in the "
            "candidate"
        )
        # The first term is the share of the slow side's CPU time that the fast side does not need.
        cost = min(1 - gap.relative_cpu_time[0], max_cost)
        yield from gap.mechanism_if_large(
            "spinning", cost, spinning_cores, "cores that idle threads keep busy", text
        )
    elif spin_share.rose:
        before, after = gap.baseline_and_candidate(spin_share)
        text = (
            f"idle threads spin for {before:.0%} of the baseline's CPU time, and {after:.0%} of "
            "the candidate's"
        )
        cost = min(gap.excess_cost(spin_share), max_cost)
        yield from gap.mechanism_if_large(
            "spinning", cost, spin_share, "share of CPU time spent spinning", text
        )


def find_mechanisms(gap: MechanismGap) -> Iterator[Mechanism]:
    throttled = gap.change(counter_reader(lambda usage: usage.throttled_share))
    periods = gap.change(counter_reader(lambda usage: usage.throttled_periods or 0))
    waiting = gap.change(counter_reader(lambda usage: usage.waiting_share))
    quota_cost = min(gap.excess_cost(throttled), _lost_core_share(gap)) if throttled.rose else 0
    before, after = gap.baseline_and_candidate(periods)
    text = (
        f"a CPU limit pauses the baseline in {before:.0%} of its scheduling periods, "
        f"and the candidate in {after:.0%}"
    )
    yield from gap.mechanism_if_large(
        "throttling", quota_cost, periods, "share of periods throttled", text
    )
    if waiting.rose:
        # Most kernels count a throttled thread as waiting.
        unthrottled = FigureChange(
            waiting.fast, waiting.slow - max(0, throttled.slow - throttled.fast)
        )
        cost = min(gap.excess_cost(unthrottled), _lost_core_share(gap) - quota_cost)
        before, after = gap.baseline_and_candidate(waiting)
        text = (
            f"threads wait for a core for {before:.0%} of the baseline's time, and {after:.0%} of "
            "the candidate's"
        )
        yield from gap.mechanism_if_large(
            "waiting", cost, waiting, "share of time waiting for a core", text
        )
    yield from _spinning(gap, max(waiting.slow, throttled.slow))
