"""Chooses which times of two single samples to compare, and warns if the methods differ.

A single sample is a result without repeated launches, such as a pasted profile.
"""

from dataclasses import dataclass

from matrix.share.pasted.reader import CONCURRENCY, LatencyStatistic, PastedResult

# A list that names no statistic has the times of one inference, which can be compared with either
# of these statistics.
_TYPICAL_STATISTICS = ("mean", "median")
SideNames = tuple[str, str]


@dataclass(frozen=True)
class ComparableTimes:
    """The two times that a diff of single samples compares."""

    measure: str
    baseline_ms: float | None
    candidate_ms: float | None
    with_layers: bool
    # The total gap, of which each layer gets a share. None if a total is missing.
    gap_ms: float | None
    # The reasons why the two times are not comparable. Any reason rules out a ratio and shares.
    unlike: list[str]

    @property
    def ratio(self) -> float | None:
        if self.unlike or not (self.baseline_ms and self.candidate_ms):
            return None
        return self.candidate_ms / self.baseline_ms


def describe_timed_quantity(side: PastedResult) -> str:
    layers = ["sums over calls" if side.calls else "layer times"] if side.ms else []
    return ", ".join([*side.figures, *layers])


def _shared_statistic(old: PastedResult, new: PastedResult) -> LatencyStatistic | None:
    """Returns the preferred statistic that both sides have, or None.

    With several concurrent requests, throughput is preferred, because latency then depends on how
    many requests the tool queues.
    """
    is_concurrent = old.conditions.get(CONCURRENCY) == new.conditions.get(CONCURRENCY) == "several"
    order = [LatencyStatistic.THROUGHPUT] * is_concurrent + list(LatencyStatistic)
    return next(
        (statistic for statistic in order if statistic in old.figures and statistic in new.figures),
        None,
    )


def _complete_total_ms(side: PastedResult, other: PastedResult) -> float | None:
    """Returns the side's total time, or None if a total summed from layers may be incomplete.

    A list that prints no total and lacks some of the other side's layers may have been truncated.
    """
    if side.is_summed and other.ms.keys() - side.ms.keys():
        return None
    return side.total_ms


def _run_mismatches(names: SideNames, old: PastedResult, new: PastedResult) -> list[str]:
    reasons = [
        f"The two differ in their {condition} ({value} against {new.conditions[condition]})"
        for condition, value in old.conditions.items()
        if new.conditions.get(condition, value) != value
    ]
    if old.tool != new.tool:
        first, second = (side.tool or _timer_name(side) for side in (old, new))
        return [f"{names[0]} was timed by {first} and {names[1]} by {second}, each in its own way"]
    return reasons


def _timer_name(side: PastedResult) -> str:
    if "measurement" in side.kinds:
        return "matrix"
    return "onnxruntime's profiler" if "onnxruntime profile" in side.kinds else "another program"


def _layer_mismatches(names: SideNames, old: PastedResult, new: PastedResult) -> list[str]:
    reasons = []
    statistics = {old.statistic, new.statistic}
    if len(statistics) > 1 and not ("" in statistics and statistics & set(_TYPICAL_STATISTICS)):
        first, second = (f"{side.statistic or 'plain'} times" for side in (old, new))
        reasons.append(f"{names[0]} has {first} and {names[1]} has {second}")
    if old.has_unit != new.has_unit:
        reasons.append(f"{names[old.has_unit]} gives no unit (add a first line `in ms`)")
    shared = old.calls.keys() & new.calls.keys()
    if 2 * sum(old.calls[name] != new.calls[name] for name in shared) > len(shared):
        reasons.append("Most call counts differ, and these times are sums over calls")
    return reasons


def comparable_times(
    names: SideNames, old: PastedResult, new: PastedResult
) -> ComparableTimes | None:
    """Returns the times to compare, or None if the two sides have no kind of time in common."""
    with_layers = bool(old.ms and new.ms) and bool(old.calls) == bool(new.calls)
    statistic = _shared_statistic(old, new)
    if not (statistic or with_layers):
        return None
    totals = (_complete_total_ms(old, new), _complete_total_ms(new, old))
    first, second = (old.figures[statistic], new.figures[statistic]) if statistic else totals
    # Layer times add up to a latency, not to a throughput.
    before, after = totals if statistic is LatencyStatistic.THROUGHPUT else (first, second)
    mismatches = _run_mismatches(names, old, new)
    mismatches = mismatches or (_layer_mismatches(names, old, new) if with_layers else [])
    has_named_statistic = (
        old.calls and old.statistic not in ("", "sum") and old.statistic == new.statistic
    )
    return ComparableTimes(
        measure=str(statistic or (f"{old.statistic} total" if has_named_statistic else "total")),
        baseline_ms=first,
        candidate_ms=second,
        with_layers=with_layers,
        gap_ms=after - before if before and after else None,
        unlike=[f"{reason}, so there is no ratio." for reason in mismatches],
    )


def timing_warnings(
    names: SideNames, old: PastedResult, new: PastedResult, times: ComparableTimes | None
) -> list[str]:
    """Returns warnings about anything that makes the times uncertain or not comparable."""
    if not times:
        quantities = [describe_timed_quantity(side) or "no times" for side in (old, new)]
        is_expected = "measurement" in (*old.kinds, *new.kinds) and "no times" in quantities
        if is_expected or quantities == ["no times"] * 2:
            return []
        return [
            f"No times are compared: {names[0]} has {quantities[0]}, and {names[1]} has "
            f"{quantities[1]}."
        ]
    warnings = list(times.unlike)
    # A TensorRT engine or an OpenVINO IR is usually named after its source model, so ignore the
    # suffix.
    if old.model and new.model and old.model.rpartition(".")[0] != new.model.rpartition(".")[0]:
        warnings.append(f"The models may differ: {old.model} against {new.model}.")
    if not times.with_layers:
        if bool(old.ms) != bool(new.ms) and "measurement" not in (*old.kinds, *new.kinds):
            warnings.append("Only one of the two has layer times, so none are compared.")
        return warnings
    if not warnings and not old.tool and _timer_name(old) != _timer_name(new):
        warnings.append(
            f"{names[0]} was timed by {_timer_name(old)} and {names[1]} by "
            f"{_timer_name(new)}, which alone "
            "can make a gap."
        )
    if 2 * len(old.ms.keys() & new.ms.keys()) < min(len(old.ms), len(new.ms)):
        warnings.append("Few layer names are in both, so the models or the runtimes may differ.")
    if not times.unlike and any(new.calls.get(n, count) != count for n, count in old.calls.items()):
        warnings.append("The call counts differ, so the two traces do not cover the same work.")
    return warnings
