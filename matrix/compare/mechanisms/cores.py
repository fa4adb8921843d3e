"""Too few cores: a quota, other work on them, or threads that hold them and do nothing."""

from collections.abc import Iterator

from matrix.compare.mechanisms import code
from matrix.compare.mechanisms.gap import Change, Gap, counted
from matrix.compare.summary import Mechanism
from matrix.results.samples import SPINNING

_SPINNING_CORES = 0.25


def _lost(gap: Gap) -> float:
    """Waiting costs only as far as fewer cores were at work: threads may wait for each other."""
    return 0 if gap.is_of_cpu or not gap.cores.fast else 1 - gap.cores.slow / gap.cores.fast


def _spinning(gap: Gap, short: float) -> Iterator[Mechanism]:
    """`short` is the part of the time that lacked a core. Spinning on spare ones is free."""
    spun = gap.change(counted(lambda usage: usage.burnt_between_frames))
    is_counted = gap.is_of_cpu and spun.rose
    if not is_counted:
        spun = gap.change(code.share_of(code.width_of, SPINNING))
    most = 1 if gap.is_of_cpu else short
    resting = gap.change(counted(lambda usage: usage.spinning_cores or 0))
    is_new = resting.rose and resting.fast < _SPINNING_CORES < resting.slow
    # Samples see only the pause of a loop that also looks for work.
    if is_new and gap.same_model and not is_counted and (spun.rose or not code.is_sampled(gap)):
        before, after = gap.in_order(resting)
        text = f"idle threads kept {before:.1f} cores busy, now {after:.1f}"
        cost = min(1 - gap.work[0], most)
        yield from gap.named("spinning", cost, resting, "cores that idle threads keep busy", text)
    elif spun.rose:
        before, after = gap.in_order(spun)
        text = f"idle threads burnt {before:.0%} of the CPU time, now {after:.0%}"
        cost = min(gap.excess(spun), most)
        yield from gap.named("spinning", cost, spun, "share of CPU time spent spinning", text)


def mechanisms(gap: Gap) -> Iterator[Mechanism]:
    throttled = gap.change(counted(lambda usage: usage.throttled))
    periods = gap.change(counted(lambda usage: usage.throttled_periods or 0))
    waiting = gap.change(counted(lambda usage: usage.waiting))
    of_quota = min(gap.excess(throttled), _lost(gap)) if throttled.rose else 0
    before, after = gap.in_order(periods)
    text = (
        f"a CPU limit pauses the baseline in {before:.0%} of its scheduling periods, "
        f"and the candidate in {after:.0%}"
    )
    yield from gap.named("throttling", of_quota, periods, "share of periods throttled", text)
    if waiting.rose:
        # Most kernels count a throttled thread as waiting.
        unthrottled = Change(waiting.fast, waiting.slow - max(0, throttled.slow - throttled.fast))
        cost = min(gap.excess(unthrottled), _lost(gap) - of_quota)
        before, after = gap.in_order(waiting)
        text = f"a thread waited for a core {before:.0%} of the time, now {after:.0%}"
        yield from gap.named("waiting", cost, waiting, "share of time waiting for a core", text)
    yield from _spinning(gap, max(waiting.slow, throttled.slow))
