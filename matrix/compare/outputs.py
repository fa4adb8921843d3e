"""Whether two environments computed the same thing."""

import re
from typing import Any

import numpy as np

from matrix.compare import predictions
from matrix.compare.summary import Agreement
from matrix.results.manifest import Description

TOLERANCE = 1e-3
_ADDED_BY_SETTINGS = re.compile(r"^postprocess| \(stream \d+\)")
# A program's threads take their inputs in any order, so the sides may have got to different ones.
_FOR_AN_INPUT = " (for input "
_LOSS = {"fp16": 0.01, "int8": 0.1}
Outputs = dict[str, Any]


def relative_error(expected: Any, found: Any) -> float:
    """The largest error, against each value's own size plus the tensor's typical size."""
    if expected.dtype.kind != "f" or found.dtype.kind != "f":
        return 0.0 if np.array_equal(expected, found) else np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
        return np.inf
    old, new = expected[finite].astype(np.float64), found[finite].astype(np.float64)
    if not old.size or not np.isfinite(new).all():
        return np.inf if old.size else 0.0
    # A value near zero is a difference of larger ones, and keeps their rounding.
    scale = np.abs(old) + max(float(np.abs(old).mean()), 1e-6)
    return float((np.abs(new - old) / scale).max())


def overall_error(expected: Any, found: Any) -> float:
    """The error's norm over the tensor's; for labels, the share that changed."""
    if expected.dtype.kind != "f" or found.dtype.kind != "f":
        return float(np.mean(expected != found)) if expected.size else 0.0
    if relative_error(expected, found) == np.inf:
        return np.inf
    old, new = (tensor[np.isfinite(expected)].astype(np.float64) for tensor in (expected, found))
    return float(np.linalg.norm(new - old) / max(float(np.linalg.norm(old)), 1e-6))


def expected_loss(*sides: Description) -> float | None:
    """The tolerance that applies where either side runs at a lower precision."""
    losses = [
        side.precision_tolerance or _LOSS[kind]
        for side in sides
        if (kind := (side.precision or "").partition(" ")[0]) in _LOSS
    ]
    return max(losses, default=None)


def _predictions(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if tops := list(filter(None, (predictions.top_classes(*pair) for pair in pairs))):
        found["top_1"], found["top_5"] = np.mean(tops, axis=0).tolist()
    if boxes := list(filter(None, (predictions.matched_boxes(*pair) for pair in pairs))):
        found["matched_boxes"], found["boxes"] = np.sum(boxes, axis=0).tolist()
    return found


def _numbers(tensors: list[Any]) -> Any:
    numeric = [np.ravel(tensor) for tensor in tensors if tensor.dtype.kind in "fiub"]
    return np.nan_to_num(np.concatenate([[], *numeric]), posinf=0, neginf=0)


def _shape(tensor: Any) -> str:
    return "x".join(map(str, tensor.shape)) or "scalar"


def compare_outputs(
    baseline: Outputs, candidate: Outputs, tolerance: float, loss: float | None = None
) -> Agreement:
    """With `loss`, single values may be far off, and the tensor as a whole is held to that."""
    in_order = not any(_FOR_AN_INPUT in name for name in (*baseline, *candidate))
    if in_order and not baseline.keys() & candidate.keys() and len(baseline) == len(candidate):
        # Another format of the same model may name its outputs otherwise.
        candidate = dict(zip(baseline, candidate.values(), strict=True))
    names = [name for name in baseline if name in candidate]
    # One box more or less changes the shape of what a postprocessing stage returns.
    names = [name for name in names if not (loss and name.startswith("postprocess"))]
    if not names:
        return Agreement(outputs="unchecked", detail="they have no output in common")
    # Another stage or stream has outputs of its own, which are no fault of the runtime.
    for name in sorted(baseline.keys() ^ candidate.keys()):
        if in_order and not _ADDED_BY_SETTINGS.search(name):
            side = "candidate" if name in baseline else "baseline"
            return Agreement(outputs="differ", detail=f"the {side} has no output {name}")
    for name in names:
        # OpenCV 4 has no tensors of fewer than two dimensions.
        if np.squeeze(baseline[name]).shape != np.squeeze(candidate[name]).shape:
            shapes = f"{_shape(baseline[name])} against {_shape(candidate[name])}"
            return Agreement(outputs="differ", detail=f"{name} has the shape {shapes}")
    pairs = {name: (baseline[name].ravel(), candidate[name].ravel()) for name in names}
    overall = {name: overall_error(*pair) for name, pair in pairs.items()}
    errors = overall if loss else {name: relative_error(*pair) for name, pair in pairs.items()}
    predicted = _predictions([(baseline[name], candidate[name]) for name in names])
    boxes, matched = predicted.get("boxes", 0), predicted.get("matched_boxes", 0)
    worst = max(errors, key=errors.__getitem__)
    old, new = (_numbers([pair[side] for pair in pairs.values()]) for side in (0, 1))
    comparable = old.size == new.size > 0
    norms = float(np.linalg.norm(old) * np.linalg.norm(new)) if comparable else 0
    detail = None
    if errors[worst] == np.inf:
        detail = f"{worst} has other values"
    elif loss and errors[worst] > loss:
        detail = f"{worst} is off by {errors[worst]:.1%}, where precision.tolerance is {loss:.1%}"
    elif loss and boxes - matched > loss * boxes:
        detail = f"only {matched} of {boxes} boxes match, where precision.tolerance is {loss:.1%}"
    elif not loss and errors[worst] > tolerance:
        detail = f"{worst} is off by up to {errors[worst]:.2%}, where {tolerance:.2%} is allowed"
    return Agreement(
        outputs="differ" if detail else "match",
        detail=detail,
        max_error=float(np.abs(new - old).max()) if comparable else None,
        cosine=float(old @ new) / norms if 0 < norms < np.inf else None,
        relative_error=largest if (largest := max(overall.values())) < np.inf else None,
        error=errors[worst] if errors[worst] < np.inf else None,
        allowed=loss or tolerance,
        **predicted,
    )
