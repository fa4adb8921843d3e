"""Withdraws the verdict of an unpaired comparison if the machine may have caused the gap.

The confidence interval already allows for some drift. This module covers two more cases: nothing
recorded differs between the two sides, or the slower side got less CPU time.
"""

import math

from matrix.compare.summary import Comparison, Measurement, SideGap
from matrix.metrics import METRICS
from matrix.results import fingerprint_keys

_CPU_SHORTFALL_TO_WARN = 1.15


def _cpu_shortfall(comparison: Comparison, measurement: Measurement, other: Measurement) -> float:
    """Returns the factor by which `measurement` got less CPU time, unless a difference
    explains it.
    """
    keys = [difference.key for difference in comparison.differences]
    if not (measurement.cpu_ms and other.cpu_ms) or any(
        map(fingerprint_keys.can_cause_waiting, keys)
    ):
        return 1
    expected = other.cpu_ms / other.mean_ms
    if any(map(fingerprint_keys.can_change_core_usage, keys)):
        expected = min(1, expected)
    return max(1, expected / (measurement.cpu_ms / measurement.mean_ms))


def busy_machine_warnings(comparison: Comparison, old: Measurement, new: Measurement) -> list[str]:
    return [
        f"{measurement.environment} got {1 - 1 / factor:.0%} less of the processor than "
        f"{other.environment}. If the machine was busy, those times are too high."
        for measurement, other in ((old, new), (new, old))
        if not comparison.paired
        and (factor := _cpu_shortfall(comparison, measurement, other)) > _CPU_SHORTFALL_TO_WARN
    ]


def _as_inconclusive(comparison: Comparison, reason: str, factor: float) -> Comparison:
    return comparison.model_copy(
        update={
            "verdict": "inconclusive",
            "low": (comparison.low or 1) / factor,
            "high": (comparison.high or 1) * factor,
            "to_settle": f"{reason} Measure again on a quiet machine, or both in one run.",
            "layers": [layer.model_copy(update={"share": None}) for layer in comparison.layers],
            "parts": [part.model_copy(update={"share": None}) for part in comparison.parts],
            "unexplained_share": None,
            "hints": [],
            "mechanisms": [],
            "mechanism_notes": [],
        }
    )


def discount_machine_drift(
    comparison: Comparison, old: Measurement, new: Measurement
) -> Comparison:
    """Returns the comparison without the unpaired gaps that the machine may have caused."""
    if comparison.paired:
        return comparison
    nothing_differs = all(
        fingerprint_keys.is_incidental(difference.key) for difference in comparison.differences
    )

    def shortfall(gap: Comparison | SideGap) -> float:
        return _cpu_shortfall(comparison, *((new, old) if gap.verdict == "slower" else (old, new)))

    def is_trusted(gap: Comparison | SideGap) -> bool:
        if gap.verdict not in ("slower", "faster") or not METRICS[gap.metric].drifts:
            return True
        nearest = min(abs(math.log(bound or 1)) for bound in (gap.low, gap.high))
        return not nothing_differs and math.log(shortfall(gap)) < nearest

    filtered = comparison.model_copy(
        update={"other_gaps": list(filter(is_trusted, comparison.other_gaps))}
    )
    if is_trusted(comparison):
        return filtered
    if nothing_differs:
        reason = (
            "Nothing that was recorded differs between the two, so the machine may have caused "
            "the gap."
        )
        return _as_inconclusive(filtered, reason, math.exp(abs(math.log(comparison.ratio or 1))))
    reason = "The slower side got less of the processor, as happens on a busy machine."
    return _as_inconclusive(filtered, reason, shortfall(comparison))
