"""Classifies a model's output, and measures differences in the way that suits each kind."""

import re
from typing import Any

import numpy as np

from matrix.compare import predictions
from matrix.compare.summary import OutputKind

_EMBEDDING_NAME = re.compile("embed|hidden|feat|pool|latent|encod", re.I)
_SCORE_NAME = re.compile("logit|prob|score|class|softmax|pred", re.I)
_SHORTEST_EMBEDDING = 16
_ROWS_AT_ONCE = 256


def _vectors(tensor: Any) -> Any:
    """Returns a row for each item or token. Trailing axes of size 1, as in 1×C×1×1, are dropped."""
    length = next((size for size in reversed(tensor.shape) if size > 1), 1)
    return tensor.reshape(-1, length)


def classify_output(name: str, tensor: Any) -> OutputKind:
    """Guesses what an output holds from its name, type, shape and values."""
    if tensor.dtype.kind != "f":
        return "labels"
    if predictions.is_yolo_output(tensor):
        return "boxes"
    # An image or a feature map has its channels in the middle.
    if not tensor.size or np.squeeze(tensor[:1] if tensor.ndim else tensor).ndim > 2:
        return "values"
    rows = _vectors(tensor)
    if _EMBEDDING_NAME.search(name) and rows.shape[1] >= _SHORTEST_EMBEDDING:
        return "embeddings"
    first = rows[0].astype(np.float64)
    is_distribution = first.min() >= 0 and abs(first.sum() - 1) < 0.01
    if rows.shape[1] > 1 and (_SCORE_NAME.search(name) or is_distribution):
        return "classes"
    return "values"


def _row_pairs(expected: Any, actual: Any) -> Any:
    old = _vectors(expected)
    new = actual.reshape(old.shape)
    for start in range(0, len(old), _ROWS_AT_ONCE):
        yield old[start : start + _ROWS_AT_ONCE], new[start : start + _ROWS_AT_ONCE]


def min_cosine_similarity(expected: Any, actual: Any) -> float:
    """Returns the lowest cosine similarity between a vector and its counterpart."""
    least = 1.0
    for pair in _row_pairs(expected, actual):
        old, new = (np.nan_to_num(rows.astype(np.float64), posinf=0, neginf=0) for rows in pair)
        norms = np.linalg.norm(old, axis=1) * np.linalg.norm(new, axis=1)
        cosines = (old * new).sum(axis=1) / np.maximum(norms, 1e-300)
        # Two vectors of zeros, such as padding, are equal.
        least = min(least, float(cosines[(old != new).any(axis=1)].min(initial=1)))
    return least


def changed_predictions(expected: Any, actual: Any) -> tuple[int, int]:
    """Returns how many rows of scores have another top class, and the number of rows."""
    changed = sum(
        int((old.argmax(axis=1) != new.argmax(axis=1)).sum())
        for old, new in _row_pairs(expected, actual)
    )
    return changed, len(_vectors(expected))
