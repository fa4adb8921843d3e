"""Limits each mechanism's share of the gap to what the other evidence allows."""

import math

from matrix.compare.mechanisms.gap import MIN_SHARE, MechanismGap
from matrix.compare.summary import Comparison, Mechanism

_SLOWER_CODE = ("vector_width", "library", "kernel")
_LACK_OF_CORES = ("waiting", "spinning")
# A lack of cores slows many layers. It is ruled out where a few layers hold this much of the gap.
_CONCENTRATED = 0.75


def _concentration(comparison: Comparison, gap: MechanismGap) -> float:
    """Returns the share of the gap that layers hold beyond their share of the fast side's time.

    A layer counts only if the confidence interval of its gap excludes zero.
    """
    layers = [layer for layer in comparison.layers if layer.share is not None]
    times = [
        (layer.baseline_ms if gap.candidate_is_slow else layer.candidate_ms) or 0
        for layer in layers
    ]
    total = sum(times) or 1
    return sum(
        max(0, (layer.share or 0) - ms / total)
        for layer, ms in zip(layers, times, strict=True)
        if (layer.low_ms or 0) * (layer.high_ms or 0) > 0
    )


def _largest_share(mechanism: Mechanism, gap: MechanismGap, comparison: Comparison) -> float:
    # If the summed layer times contradict the timed ratio, no share can be trusted.
    if comparison.contradicting_layers_ratio:
        return 0
    if mechanism.kind in _LACK_OF_CORES:
        return 0 if _concentration(comparison, gap) > _CONCENTRATED else 1
    if mechanism.kind not in _SLOWER_CODE:
        return 1
    # Slower code costs CPU time, so the limit is the CPU time that the fast side saves. A side that
    # is faster because it uses more cores has saved none. `relative_cpu_time[0]` is the fast side's
    # CPU time divided by the slow side's, and `size` is the gap as a share of the slow side's time.
    limits = [1, (1 - gap.relative_cpu_time[0]) / gap.size]
    # A program (only a program has `parts`) also runs code outside its models, and any workload may
    # call a library between layers.
    is_in_layers = mechanism.kind == "kernel" or (
        mechanism.kind == "vector_width" and not comparison.parts
    )
    if is_in_layers and comparison.unexplained_share is not None:
        limits.append(1 - comparison.unexplained_share)
    return min(limits)


def limit_shares(
    mechanisms: list[Mechanism], gap: MechanismGap, comparison: Comparison
) -> list[Mechanism]:
    """Returns the mechanisms, largest first, with shares that add up to at most 100%."""
    for mechanism in mechanisms:
        mechanism.share = min(mechanism.share, _largest_share(mechanism, gap, comparison))
    large = sorted(
        (mechanism for mechanism in mechanisms if mechanism.share >= MIN_SHARE),
        key=lambda mechanism: -mechanism.share,
    )
    percent_left = 100
    for mechanism in large:
        percent = math.floor(mechanism.share * 100 + 0.5)
        # Two mechanisms can report the same change. For example, the slow side may run another
        # kernel that also uses narrower vector instructions.
        overlaps = percent > percent_left
        mechanism.text += (
            ". This time largely overlaps with the line above"
            if overlaps
            else f". That is {percent}% of the gap"
        )
        mechanism.share = min(percent, percent_left) / 100
        percent_left -= min(percent, percent_left)
    return large
