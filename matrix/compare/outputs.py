"""Checks whether two environments computed the same outputs, and describes any difference."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from matrix.compare import output_kinds, predictions
from matrix.compare.summary import Agreement
from matrix.engines import engine_of_fingerprint
from matrix.protocol import PRINTED_OUTPUT
from matrix.results.manifest import EnvironmentFingerprint

OUTPUT_TOLERANCE = 1e-3
_ADDED_BY_SETTINGS = re.compile(r"^postprocess| \(stream \d+\)")
# A program's threads take inputs in any order, so the two sides may have reached different inputs.
_PER_INPUT_MARKER = " (for input "
_PRECISION_TOLERANCES = {"fp16": 0.01, "int8": 0.1}
_CHUNK_SIZE = 2**16
_LATER_INPUT = re.compile(r" \(input (\d+)\)$")
_SKIP_COMPARISON = "compare_outputs: false"
# Rounding errors vary a little between machines, so an accepted error gets this much room.
_HEADROOM = 1.1
OutputTensors = dict[str, Any]
# From Ampere on, a runtime may multiply fp32 values in TF32, which has the 10-bit mantissa of fp16.
_MAX_TF32_ERROR = 0.01
_FIRST_TF32_ARCHITECTURE = 8


def _chunks(expected: Any, actual: Any) -> Iterator[tuple[Any, Any]]:
    """Yields both tensors in chunks, because 64-bit copies of a large output use much memory."""
    old, new = np.ravel(expected), np.ravel(actual)
    for start in range(0, old.size, _CHUNK_SIZE):
        yield old[start : start + _CHUNK_SIZE], new[start : start + _CHUNK_SIZE]


def _finite_chunks(expected: Any, actual: Any) -> Iterator[tuple[Any, Any]]:
    for old, new in _chunks(expected, actual):
        finite = np.isfinite(old)
        yield old[finite].astype(np.float64), new[finite].astype(np.float64)


def _are_floats(expected: Any, actual: Any) -> bool:
    return bool(expected.dtype.kind == actual.dtype.kind == "f")


def _agree_where_not_finite(expected: Any, actual: Any) -> bool:
    for old, new in _chunks(expected, actual):
        not_finite = ~(np.isfinite(old) & np.isfinite(new))
        if not np.array_equal(old[not_finite], new[not_finite], equal_nan=True):
            return False
    return True


def relative_error(expected: Any, actual: Any) -> float:
    """Returns the largest error, relative to the value's size plus the tensor's mean size."""
    if not _are_floats(expected, actual):
        return 0.0 if np.array_equal(expected, actual) else np.inf
    if not _agree_where_not_finite(expected, actual):
        return np.inf
    total, count = 0.0, 0
    for old, _ in _finite_chunks(expected, actual):
        total, count = total + float(np.abs(old).sum()), count + old.size
    # A value near zero is a difference of larger values, and inherits their rounding error.
    typical = max(total / max(count, 1), 1e-6)
    errors = (
        float((np.abs(new - old) / (np.abs(old) + typical)).max(initial=0))
        for old, new in _finite_chunks(expected, actual)
    )
    return max(errors, default=0.0)


def overall_error(expected: Any, actual: Any) -> float:
    """Returns the error's norm divided by the tensor's norm.

    For labels, returns the share changed.
    """
    if not _are_floats(expected, actual):
        return float(np.mean(expected != actual)) if expected.size else 0.0
    if not _agree_where_not_finite(expected, actual):
        return np.inf
    error = size = 0.0
    for old, new in _finite_chunks(expected, actual):
        error, size = error + float(np.square(new - old).sum()), size + float(np.square(old).sum())
    return math.sqrt(error) / max(math.sqrt(size), 1e-6)


def precision_tolerance(*sides: EnvironmentFingerprint) -> float | None:
    """Returns the tolerance for a side that runs at reduced precision, or None if no side does."""
    losses = [
        side.precision_tolerance or _PRECISION_TOLERANCES[kind]
        for side in sides
        if (kind := (side.precision or "").partition(" ")[0]) in _PRECISION_TOLERANCES
    ]
    return max(losses, default=None)


def _prediction_agreement(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    measures: dict[str, Any] = {}
    if tops := list(filter(None, (predictions.top_class_agreement(*pair) for pair in pairs))):
        measures["top_1"], measures["top_5"] = np.mean(tops, axis=0).tolist()
    if boxes := list(filter(None, (predictions.box_agreement(*pair) for pair in pairs))):
        measures["matched_boxes"], measures["boxes"] = np.sum(boxes, axis=0).tolist()
    return measures


def _closeness(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Returns the largest error and the cosine over all outputs. Non-finite values count as 0."""
    largest, sums = [], np.zeros(3)
    for pair in pairs:
        for chunks in _chunks(*pair) if all(t.dtype.kind in "fiub" for t in pair) else ():
            old, new = (np.where(np.isfinite(p), p, 0).astype(np.float64) for p in chunks)
            largest.append(float(np.abs(new - old).max()))
            sums += (old * new).sum(), np.square(old).sum(), np.square(new).sum()
    norms = math.sqrt(sums[1]) * math.sqrt(sums[2])
    return {
        "max_error": max(largest, default=None),
        "cosine": float(sums[0]) / norms if 0 < norms < np.inf else None,
    }


def _measures_by_kind(tensors: dict[str, tuple[Any, Any]]) -> dict[str, Any]:
    """Returns the measures that suit the embeddings and the class scores among the outputs."""
    kinds = {name: output_kinds.classify_output(name, pair[0]) for name, pair in tensors.items()}
    cosines = [
        output_kinds.min_cosine_similarity(*tensors[n]) for n in kinds if kinds[n] == "embeddings"
    ]
    rows = [output_kinds.changed_predictions(*tensors[n]) for n in kinds if kinds[n] == "classes"]
    changed, count = np.sum(rows, axis=0).tolist() if rows else (None, None)
    return {
        "least_cosine": min(cosines, default=None),
        "changed_predictions": changed,
        "predictions": count,
    }


def _title(name: str) -> str:
    return _LATER_INPUT.sub(r", for input number \1,", name)


def _describe_mismatch(expected: Any, actual: Any) -> str:
    """Describes a difference that no tolerance covers."""
    if _are_floats(expected, actual):
        return "has NaN or infinity in different positions on the two sides"
    if expected.size == 1:
        return "is not the same on the two sides"
    changed = sum(int(np.sum(old != new)) for old, new in _chunks(expected, actual))
    return f"differs in {changed:,} of its {expected.size:,} values, which must be equal"


def describe_largest_error(expected: Any, actual: Any) -> str:
    chunks = [
        (np.abs(new - old).max(initial=0), np.abs(old).max(initial=0))
        for old, new in _finite_chunks(expected, actual)
    ]
    error, value = np.max(chunks, axis=0)
    return f"is off by up to {error:.3g}, where the baseline's values reach {value:.3g}"


def _accepting_spec_line(key: str, error: float) -> str:
    """Returns the spec line that would accept `error`, rounded up to two significant digits."""
    percent = error * _HEADROOM * 100
    step = 10 ** (math.floor(math.log10(percent)) - 1)
    rounded = np.format_float_positional(math.ceil(percent / step) * step, 2, False, False, "-")
    return f"{key}: {rounded}%"


def accepting_line(error: float | None) -> str:
    """Returns the spec line that accepts a relative error, or any difference if there is none."""
    return _accepting_spec_line("output_tolerance", error) if error else _SKIP_COMPARISON


def _shape(tensor: Any) -> str:
    return "x".join(map(str, tensor.shape)) or "scalar"


def compare_outputs(
    baseline: OutputTensors, candidate: OutputTensors, tolerance: float, loss: float | None = None
) -> Agreement:
    """Compares two sets of outputs.

    `loss` is the tolerance for reduced precision. If `loss` is given, it limits the error of each
    tensor as a whole, and single values may be far off.
    """
    in_order = not any(
        # A printed line is left out on a side where the line varies between launches.
        _PER_INPUT_MARKER in name or name.startswith(PRINTED_OUTPUT)
        for name in (*baseline, *candidate)
    )
    if in_order and not baseline.keys() & candidate.keys() and len(baseline) == len(candidate):
        # Another format of the same model may give the outputs different names.
        candidate = dict(zip(baseline, candidate.values(), strict=True))
    names = [name for name in baseline if name in candidate]
    # One box more or less changes the shape of what a postprocessing stage returns.
    names = [name for name in names if not (loss and name.startswith("postprocess"))]
    if not names:
        return Agreement(outputs="unchecked", detail="the two sides have no output in common")
    # An extra stage or stream adds outputs, which is not an error of the runtime.
    for name in sorted(baseline.keys() ^ candidate.keys()):
        if in_order and not _ADDED_BY_SETTINGS.search(name):
            side = "candidate" if name in baseline else "baseline"
            missing = f"the {side} has no output {name}"
            return Agreement(outputs="differ", detail=missing, accept=_SKIP_COMPARISON)
    for name in names:
        # OpenCV 4 has no tensors of fewer than two dimensions.
        if np.squeeze(baseline[name]).shape != np.squeeze(candidate[name]).shape:
            shapes = f"{_shape(baseline[name])} against {_shape(candidate[name])}"
            mismatch = f"{_title(name)} has the shape {shapes}"
            return Agreement(outputs="differ", detail=mismatch, accept=_SKIP_COMPARISON)
    pairs = {name: (baseline[name].ravel(), candidate[name].ravel()) for name in names}
    overall = {name: overall_error(*pair) for name, pair in pairs.items()}
    errors = overall if loss else {name: relative_error(*pair) for name, pair in pairs.items()}
    predicted = _prediction_agreement([(baseline[name], candidate[name]) for name in names])
    boxes, matched = predicted.get("boxes", 0), predicted.get("matched_boxes", 0)
    worst = max(errors, key=errors.__getitem__)
    detail: str | None = None
    accept: str | None = None
    lost_boxes = (boxes - matched) / (boxes or 1)
    if errors[worst] == np.inf:
        detail, accept = f"{_title(worst)} {_describe_mismatch(*pairs[worst])}", _SKIP_COMPARISON
    elif loss and max(errors[worst], lost_boxes) > loss:
        detail = f"only {matched} of {boxes} boxes match"
        if errors[worst] > loss:
            unit = "magnitude" if _are_floats(*pairs[worst]) else "values"
            detail = f"{_title(worst)} is off by {errors[worst]:.1%} of its {unit}"
        detail += f", where precision.tolerance allows {loss:.1%} to differ"
        accept = _accepting_spec_line("precision.tolerance", max(errors[worst], lost_boxes))
    elif not loss and errors[worst] > tolerance:
        detail = f"{_title(worst)} {describe_largest_error(*pairs[worst])}"
        accept = accepting_line(errors[worst])
    return Agreement(
        outputs="differ" if detail else "match",
        detail=detail,
        accept=accept,
        kind=output_kinds.classify_output(worst, baseline[worst]),
        relative_error=largest if (largest := max(overall.values())) < np.inf else None,
        error=errors[worst] if errors[worst] < np.inf else None,
        allowed=loss or tolerance,
        **_closeness(pairs.values()),
        **predicted,
        **_measures_by_kind({name: (baseline[name], candidate[name]) for name in names}),
    )


def _tf32_switch(side: EnvironmentFingerprint) -> str | None:
    """Returns the setting that turns TF32 off, or None if this side does not use TF32."""
    facts = side.facts
    generation, engine = (
        facts.get("gpu.architecture", "").split(".")[0],
        engine_of_fingerprint(facts),
    )
    is_able = generation.isdecimal() and int(generation) >= _FIRST_TF32_ARCHITECTURE
    if not is_able or not engine or facts.get("env.NVIDIA_TF32_OVERRIDE") == "0":
        return None
    return engine.setting_to_disable_tf32(facts)


def add_tf32_note(agreement: Agreement, *sides: EnvironmentFingerprint) -> Agreement:
    """Adds a note if TF32 rounding can explain the difference between the outputs.

    Two sides that both use TF32 can also differ, because cuDNN may choose different algorithms.
    """
    switches = {side.environment: switch for side in sides if (switch := _tf32_switch(side))}
    error = agreement.relative_error
    if agreement.outputs != "differ" or not switches or error is None or error > _MAX_TF32_ERROR:
        return agreement
    users = "both sides use" if len(switches) > 1 else f"{next(iter(switches))} uses"
    detail = (
        f"{agreement.detail}. An error of this size can come from TF32 rounding, which {users}; "
        f"{min(switches.values())} turns TF32 off"
    )
    return agreement.model_copy(update={"detail": detail})
