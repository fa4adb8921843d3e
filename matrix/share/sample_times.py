"""Chooses which times of two single samples to compare, and warns if the methods differ.

A single sample is a result without repeated launches, such as a pasted profile.
"""

from dataclasses import dataclass

from matrix.share.pasted.reader import CONCURRENCY, LatencyStatistic, PastedResult

# A list that names no statistic has the times of one inference, which can be compared with either
# of these statistics.
_TYPICAL = ("mean", "median")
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


def _shared_figure(old: PastedResult, new: PastedResult) -> LatencyStatistic | None:
    """Returns the preferred statistic that both sides have, or None.

    With several concurrent requests, throughput is preferred, because latency then depends on how
    many requests the tool queues.
    """
    is_loaded = old.conditions.get(CONCURRENCY) == new.conditions.get(CONCURRENCY) == "several"
    order = [LatencyStatistic.THROUGHPUT] * is_loaded + list(LatencyStatistic)
    return next((item for item in order if item in old.figures and item in new.figures), None)


def _total(side: PastedResult, other: PastedResult) -> float | None:
    """Returns the side's total time, or None if a total summed from layers may be incomplete.

    A list that prints no total and lacks some of the other side's layers may have been truncated.
    """
    if side.is_summed and other.ms.keys() - side.ms.keys():
        return None
    return side.total_ms


def _other_runs(names: SideNames, old: PastedResult, new: PastedResult) -> list[str]:
    found = [
        f"The two differ in their {condition} ({value} against {new.conditions[condition]})"
        for condition, value in old.conditions.items()
        if new.conditions.get(condition, value) != value
    ]
    if old.tool != new.tool:
        first, second = (side.tool or _timer(side) for side in (old, new))
        return [f"{names[0]} was timed by {first} and {names[1]} by {second}, each in its own way"]
    return found


def _timer(side: PastedResult) -> str:
    if "measurement" in side.kinds:
        return "matrix"
    return "onnxruntime's profiler" if "onnxruntime profile" in side.kinds else "another program"


def _other_layers(names: SideNames, old: PastedResult, new: PastedResult) -> list[str]:
    found = []
    statistics = {old.statistic, new.statistic}
    if len(statistics) > 1 and not ("" in statistics and statistics & set(_TYPICAL)):
        first, second = (f"{side.statistic or 'plain'} times" for side in (old, new))
        found.append(f"{names[0]} has {first} and {names[1]} has {second}")
    if old.has_unit != new.has_unit:
        found.append(f"{names[old.has_unit]} gives no unit (add a first line `in ms`)")
    shared = old.calls.keys() & new.calls.keys()
    if 2 * sum(old.calls[name] != new.calls[name] for name in shared) > len(shared):
        found.append("Most call counts differ, and these times are sums over calls")
    return found


def comparable_times(
    names: SideNames, old: PastedResult, new: PastedResult
) -> ComparableTimes | None:
    """Returns the times to compare, or None if the two sides have no kind of time in common."""
    with_layers = bool(old.ms and new.ms) and bool(old.calls) == bool(new.calls)
    figure = _shared_figure(old, new)
    if not (figure or with_layers):
        return None
    totals = (_total(old, new), _total(new, old))
    first, second = (old.figures[figure], new.figures[figure]) if figure else totals
    # Layer times add up to a latency, not to a throughput.
    before, after = totals if figure is LatencyStatistic.THROUGHPUT else (first, second)
    unlike = _other_runs(names, old, new)
    unlike = unlike or (_other_layers(names, old, new) if with_layers else [])
    is_named = old.calls and old.statistic not in ("", "sum") and old.statistic == new.statistic
    return ComparableTimes(
        measure=str(figure or (f"{old.statistic} total" if is_named else "total")),
        baseline_ms=first,
        candidate_ms=second,
        with_layers=with_layers,
        gap_ms=after - before if before and after else None,
        unlike=[f"{reason}, so there is no ratio." for reason in unlike],
    )


def timing_warnings(
    names: SideNames, old: PastedResult, new: PastedResult, times: ComparableTimes | None
) -> list[str]:
    """Returns warnings about anything that makes the times uncertain or not comparable."""
    if not times:
        held = [describe_timed_quantity(side) or "no times" for side in (old, new)]
        is_expected = "measurement" in (*old.kinds, *new.kinds) and "no times" in held
        if is_expected or held == ["no times"] * 2:
            return []
        return [f"No times are compared: {names[0]} has {held[0]}, and {names[1]} has {held[1]}."]
    found = list(times.unlike)
    # A TensorRT engine or an OpenVINO IR is usually named after its source model, so ignore the
    # suffix.
    if old.model and new.model and old.model.rpartition(".")[0] != new.model.rpartition(".")[0]:
        found.append(f"The models may differ: {old.model} against {new.model}.")
    if not times.with_layers:
        if bool(old.ms) != bool(new.ms) and "measurement" not in (*old.kinds, *new.kinds):
            found.append("Only one of the two has layer times, so none are compared.")
        return found
    if not found and not old.tool and _timer(old) != _timer(new):
        found.append(
            f"{names[0]} was timed by {_timer(old)} and {names[1]} by {_timer(new)}, which alone "
            "can make a gap."
        )
    if 2 * len(old.ms.keys() & new.ms.keys()) < min(len(old.ms), len(new.ms)):
        found.append("Few layer names are in both, so the models or the runtimes may differ.")
    if not times.unlike and any(new.calls.get(n, count) != count for n, count in old.calls.items()):
        found.append("The call counts differ, so the two traces do not cover the same work.")
    return found
