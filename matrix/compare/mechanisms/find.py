"""Finds the mechanisms that make one side slower. docs/mechanisms.md explains the rules."""

from matrix.compare.mechanisms import (
    cores,
    kernel_time,
    known_causes,
    runtime_profile,
    sampled_code,
    shares,
)
from matrix.compare.mechanisms.gap import MechanismGap, counter_reader
from matrix.compare.summary import Comparison, Mechanism
from matrix.metrics import METRICS
from matrix.results.samples import RecordedLaunch

NO_MECHANISM_NOTE = "No mechanism was found."
# The report speaks of more CPU work if the extra CPU time is at least this share of the gap.
_MIN_CPU_WORK_SHARE = 0.5


def _mechanism_gap(
    comparison: Comparison, sides: tuple[list[RecordedLaunch], ...], same_model: bool
) -> MechanismGap | None:
    metric, is_slower = METRICS[comparison.metric], comparison.verdict == "slower"
    has_counters = all(any(launch.blocks[0].counters for launch in side) for side in sides)
    if not (comparison.verdict in ("slower", "faster") and comparison.ratio and metric.block_value):
        return None
    # The counters cover only a program's frames (the iterations of its loop), not its start-up.
    if comparison.phase not in (None, "steady"):
        return None
    fast, slow = sides if is_slower else sides[::-1]
    gap = MechanismGap(
        fast,
        slow,
        ratio=comparison.ratio if is_slower else 1 / comparison.ratio,
        slow_ms=metric.mean(slow) or 0,
        candidate_is_slow=is_slower,
        # A metric that comes from blocks is either elapsed time after warm-up, or CPU time.
        is_cpu_time=not metric.is_warm_time,
        same_model=same_model,
        per_unit_text=f"per {comparison.per}",
    )
    return gap if has_counters and gap.slow_ms else None


def find_mechanisms(gap: MechanismGap) -> list[Mechanism]:
    mechanisms = [*kernel_time.find_mechanisms(gap), *cores.find_mechanisms(gap)]
    explained_cost = max((mechanism.share for mechanism in mechanisms), default=0) * gap.size
    in_kernel = kernel_time.kernel_time_cost(gap) if mechanisms else 0
    # A spin loop would be mistaken for code with narrower vectors.
    if not any(mechanism.kind == "spinning" for mechanism in mechanisms):
        mechanisms += sampled_code.find_mechanisms(gap, in_kernel)
    mechanisms += runtime_profile.find_mechanisms(gap, explained_cost)
    return mechanisms


def _note_without_mechanism(gap: MechanismGap) -> str:
    """Returns what the counters still show about a gap that has no mechanism."""
    cpu_ms = gap.change(
        counter_reader(
            lambda usage: usage.per_inference(
                lambda counters: (counters.user_ns or 0) + (counters.system_ns or 0), 1e6
            )
        )
    )
    # With several threads, the CPU time can be larger than the elapsed time.
    needed_ms = _MIN_CPU_WORK_SHARE * gap.size * max(gap.slow_ms, cpu_ms.slow)
    if not cpu_ms.rose or cpu_ms.slow - cpu_ms.fast < needed_ms:
        return NO_MECHANISM_NOTE
    amount = "more" if gap.candidate_is_slow else "less"
    return f"The candidate does {amount} CPU work {gap.per_unit_text} than the baseline."


def add_mechanisms(
    comparison: Comparison, sides: tuple[list[RecordedLaunch], ...], same_model: bool
) -> None:
    """Adds the mechanisms to `comparison`. `sides` are the baseline's and candidate's launches."""
    gap = _mechanism_gap(comparison, sides, same_model)
    if not gap:
        return
    comparison.mechanisms = shares.limit_shares(find_mechanisms(gap), gap, comparison)
    # For a faster candidate, the advice would be to undo the gain.
    for mechanism in comparison.mechanisms if gap.candidate_is_slow else ():
        mechanism.advice = known_causes.advice_for(mechanism, comparison.differences)
    comparison.mechanism_notes = [] if comparison.mechanisms else [_note_without_mechanism(gap)]


def add_sampled_code(
    comparison: Comparison, sides: tuple[list[RecordedLaunch], ...], same_model: bool
) -> None:
    """Adds the code that each side spends its time in, or a note on why that is not known."""
    gap = _mechanism_gap(comparison, sides, same_model)
    if not gap:
        return
    if sampled_code.is_sampled(gap):
        comparison.by_library, comparison.by_width, comparison.by_symbol = (
            sampled_code.time_spent(gap, kind)
            for kind in (
                sampled_code.hotspot_location,
                sampled_code.vector_width_of,
                sampled_code.symbol_of,
            )
        )
        return
    passes = [launch.sampling for side in sides for launch in side if launch.sampling]
    reason = next((sampling.not_sampled for sampling in passes if sampling.not_sampled), None)
    if reason or not comparison.mechanisms:
        comparison.mechanism_notes.append(
            f"Native code cannot be sampled: {reason}."
            if reason
            else "Native code was not sampled."
        )
