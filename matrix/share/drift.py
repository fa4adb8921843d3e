"""Withdraws the verdict of an unpaired comparison if the machine may have caused the gap.

The confidence interval already allows for some drift. This module covers two more cases: nothing
recorded differs between the two sides, or the slower side got less CPU time.
"""

import math

from matrix.compare.summary import Comparison, Measurement, SideGap
from matrix.metrics import METRICS
from matrix.results import fingerprint_keys

_WORTH_A_WARNING = 1.15


def _starved(comparison: Comparison, one: Measurement, other: Measurement) -> float:
    """Returns the factor by which `measurement` got less CPU time, unless a difference explains it."""
    keys = [item.key for item in comparison.differences]
    if not (one.cpu_ms and other.cpu_ms) or any(map(fingerprint_keys.can_cause_waiting, keys)):
        return 1
    expected = other.cpu_ms / other.mean_ms
    if any(map(fingerprint_keys.can_change_core_usage, keys)):
        expected = min(1, expected)
    return max(1, expected / (one.cpu_ms / one.mean_ms))


def busy_machine_warnings(comparison: Comparison, old: Measurement, new: Measurement) -> list[str]:
    return [
        f"{one.environment} got {1 - 1 / factor:.0%} less of the processor than "
        f"{other.environment}. If the machine was busy, those times are too high."
        for one, other in ((old, new), (new, old))
        if not comparison.paired and (factor := _starved(comparison, one, other)) > _WORTH_A_WARNING
    ]


def _undecided(comparison: Comparison, why: str, factor: float) -> Comparison:
    return comparison.model_copy(
        update={
            "verdict": "inconclusive",
            "low": (comparison.low or 1) / factor,
            "high": (comparison.high or 1) * factor,
            "to_settle": f"{why} Measure again on a quiet machine, or both in one run.",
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
    is_alike = all(fingerprint_keys.is_incidental(item.key) for item in comparison.differences)

    def factor(gap: Comparison | SideGap) -> float:
        return _starved(comparison, *((new, old) if gap.verdict == "slower" else (old, new)))

    def stands(gap: Comparison | SideGap) -> bool:
        if gap.verdict not in ("slower", "faster") or not METRICS[gap.metric].drifts:
            return True
        nearest = min(abs(math.log(bound or 1)) for bound in (gap.low, gap.high))
        return not is_alike and math.log(factor(gap)) < nearest

    kept = comparison.model_copy(update={"other_gaps": list(filter(stands, comparison.other_gaps))})
    if stands(comparison):
        return kept
    if is_alike:
        why = "Nothing that was recorded differs between the two, so the machine may have caused the gap."
        return _undecided(kept, why, math.exp(abs(math.log(comparison.ratio or 1))))
    why = "The slower side got less of the processor, as happens on a busy machine."
    return _undecided(kept, why, factor(comparison))
