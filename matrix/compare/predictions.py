"""Measures how well two outputs agree as predictions: top classes and detected boxes."""

from typing import Any

import numpy as np

TOP_K = 5
MIN_BOX_CONFIDENCE = 0.25
# A box just over the threshold on one side may be just under it on the other.
_NEAR_CONFIDENCE = 0.2
_SUPPRESSION_IOU, _SAME_BOX_IOU = 0.45, 0.5
_SORTED_AT_ONCE = 2**20
_MAX_BOXES, _MIN_CANDIDATES = 300, 100


def _top_classes(scores: Any) -> Any:
    """Returns each row's top classes. Rows are sorted in chunks to limit memory use."""
    step = max(1, _SORTED_AT_ONCE // scores.shape[1])
    parts = (scores[start : start + step] for start in range(0, len(scores), step))
    return np.concatenate([np.argsort(-part)[:, :TOP_K].copy() for part in parts])


def top_class_agreement(expected: Any, actual: Any) -> tuple[float, float] | None:
    """Returns the top-1 and top-5 agreement as shares, or None for other than class scores."""
    if expected.dtype.kind != "f" or expected.size == 0:
        return None
    if expected.ndim < 2 or expected.size != expected.shape[0] * expected.shape[1]:
        return None
    if expected.shape[1] <= TOP_K:
        return None
    old, new = (_top_classes(tensor.reshape(expected.shape[:2])) for tensor in (expected, actual))
    shared = (old[:, :, None] == new[:, None, :]).any(axis=2)
    return float((old[:, 0] == new[:, 0]).mean()), float(shared.mean())


def _rows(head: Any) -> Any:
    """Returns one row per candidate box. YOLOv8 and later store one column per candidate."""
    return (head if head.shape[0] > head.shape[1] else head.T).astype(np.float32, copy=False)


def is_yolo_output(output: Any) -> bool:
    if output.ndim != 3 or output.dtype.kind != "f" or not output.size:
        return False
    if min(output.shape[1:]) < 5 or max(output.shape[1:]) < _MIN_CANDIDATES:
        return False
    rows = _rows(output[0])
    return bool(rows[:, 2:].min() >= 0 and rows[:, 4:].max() <= 1 and rows[:, :4].max() > 1)


def _proposed_boxes(head: Any) -> tuple[Any, Any]:
    """Returns the corners of each proposed box, and the box's score for each class."""
    rows = _rows(head)
    has_objectness = head.shape[0] > head.shape[1] and rows.shape[1] > 5
    scores = rows[:, 5:] * rows[:, 4:5] if has_objectness else rows[:, 4:]
    return np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]), scores


def _intersection_over_union(box: Any, others: Any) -> Any:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    intersection = sides.clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - intersection
    return intersection / np.maximum(union, 1e-9)


def _detections(boxes: Any, scores: Any) -> list[tuple[Any, int]]:
    """Returns the confident boxes and their classes after non-maximum suppression."""
    best, classes = scores.max(axis=1), scores.argmax(axis=1)
    waiting = np.argsort(-best)[: int((best > MIN_BOX_CONFIDENCE).sum())]
    detections: list[tuple[Any, int]] = []
    while waiting.size and len(detections) < _MAX_BOXES:
        first, waiting = waiting[0], waiting[1:]
        detections.append((boxes[first], int(classes[first])))
        is_apart = _intersection_over_union(boxes[first], boxes[waiting]) <= _SUPPRESSION_IOU
        waiting = waiting[is_apart | (classes[waiting] != classes[first])]
    return detections


def box_agreement(expected: Any, actual: Any) -> tuple[int, int] | None:
    """Returns how many boxes both sides detect, and how many either side detects."""
    if not is_yolo_output(expected):
        return None
    matched = total = 0
    for heads in zip(expected, np.nan_to_num(actual).reshape(expected.shape), strict=True):
        old, new = map(_proposed_boxes, heads)
        also_in_actual, also_in_expected = (
            [
                bool(
                    (
                        _intersection_over_union(
                            box, boxes[scores[:, class_index] > _NEAR_CONFIDENCE]
                        )
                        >= _SAME_BOX_IOU
                    ).any()
                )
                for box, class_index in _detections(*side)
            ]
            for side, (boxes, scores) in ((old, new), (new, old))
        )
        matched += sum(also_in_actual)
        total += len(also_in_actual) + also_in_expected.count(False)
    return matched, total
