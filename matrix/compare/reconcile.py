"""Rescales the figures of a summary so that they agree with its ratios.

A ratio comes from paired blocks, but an environment's median depends on when the environment ran.
On a machine that drifts, two medians therefore do not divide to the ratio. The baseline keeps its
measured figure, and the other figures of a comparison are put on the same scale.
"""

from matrix.compare.summary import Comparison, Measurement, Summary
from matrix.metrics import METRICS

# Layers are timed in a separate pass. They are scaled to the timed gap only within this factor.
_MAX_LAYER_SCALE = 1.5
# The field of `Measurement` that holds the figure of each secondary metric.
_FIELD_BY_METRIC = {
    "load": "load_ms",
    "memory": "peak_memory_mb",
    "import": "import_ms",
    "cpu": "cpu_ms",
}


def _ratio_of_values(comparison: Comparison) -> float | None:
    """Returns the ratio of the two values. A program's value is always its steady frame time.

    A frame is one iteration of the program's main loop, and the steady frames follow the start-up.
    """
    if comparison.phase:
        return next((gap.ratio for gap in comparison.phases if gap.phase == "steady"), None)
    return comparison.ratio


def _fit_frame(measurement: Measurement, frame_ms: float) -> None:
    models, between = measurement.models or [], measurement.between_models_ms or 0
    if total := sum(model.ms for model in models) + between:
        measurement.between_models_ms = between * frame_ms / total
        for model in models:
            model.ms *= frame_ms / total


def _parts_of(measurement: Measurement) -> dict[str | None, float]:
    times: dict[str | None, float] = {model.name: model.ms for model in measurement.models or ()}
    return times | {None: measurement.between_models_ms or 0}


def _fit_parts(comparison: Comparison, baseline: Measurement, candidate: Measurement) -> None:
    old, new = _parts_of(baseline), _parts_of(candidate)
    total_gap_ms = sum(new.values()) - sum(old.values())
    for part in comparison.parts:
        before, after = old.get(part.model, 0), new.get(part.model, 0)
        shift = after - before - (part.candidate_ms - part.baseline_ms)
        part.baseline_ms, part.candidate_ms = before, after
        if part.low_ms is not None and part.high_ms is not None:
            part.low_ms, part.high_ms = part.low_ms + shift, part.high_ms + shift
        if part.share is not None:
            part.share = (after - before) / total_gap_ms if total_gap_ms else None
    comparison.parts.sort(key=lambda part: -(part.share or 0))


def _fit_layers(comparison: Comparison, gap_ms: float) -> None:
    largest = max(comparison.layers, key=lambda layer: abs(layer.share or 0), default=None)
    if not (largest and largest.share):
        return
    layer_gap_ms = largest.gap_ms / largest.share
    scale = gap_ms / layer_gap_ms
    if not 1 / _MAX_LAYER_SCALE <= scale <= _MAX_LAYER_SCALE:
        comparison.layer_gap_ms = layer_gap_ms
        return
    for layer in comparison.layers:
        for field in ("baseline_ms", "candidate_ms", "low_ms", "high_ms"):
            if (value := getattr(layer, field)) is not None:
                setattr(layer, field, value * scale)


def _fit_other_gaps(comparison: Comparison, baseline: Measurement, candidate: Measurement) -> None:
    for gap in comparison.other_gaps:
        field = _FIELD_BY_METRIC.get(gap.metric)
        gap.baseline = (field and getattr(baseline, field)) or gap.baseline
        # The ratio of memory growth uses values that were clamped to a minimum, so multiplying the
        # baseline by that ratio does not give the candidate's growth.
        if gap.baseline and gap.metric != "growth":
            gap.candidate = gap.baseline * gap.ratio
            if field:
                setattr(candidate, field, gap.candidate)


def reconcile_with_ratios(summary: Summary) -> None:
    """Rescales the candidates' figures in place."""
    measurements = {
        (measurement.workload, measurement.environment): measurement
        for measurement in summary.measurements
    }
    is_time = METRICS[summary.metric].is_warm_time
    for comparison in summary.comparisons:
        baseline, candidate = (
            measurements[comparison.workload, name]
            for name in (comparison.baseline, comparison.candidate)
        )
        _fit_other_gaps(comparison, baseline, candidate)
        ratio = _ratio_of_values(comparison)
        if not (ratio and baseline.value):
            continue
        candidate.value = baseline.value * ratio
        comparison.baseline_value, comparison.candidate_value = baseline.value, candidate.value
        if not is_time:
            continue
        for gap in (gap for gap in comparison.phases if gap.phase == "steady"):
            gap.baseline_ms, gap.candidate_ms = baseline.value, candidate.value
        _fit_frame(baseline, baseline.value)
        _fit_frame(candidate, candidate.value)
        # The parts of a server's latency already add up to these values.
        if not baseline.server:
            _fit_parts(comparison, baseline, candidate)
        _fit_layers(comparison, candidate.value - baseline.value)
    if is_time:
        for measurement in summary.measurements:
            _fit_frame(measurement, measurement.value or 0)
