"""Outputs are compared a piece at a time. The figures are those of the whole."""

import numpy as np
import pytest

from matrix.compare.outputs import compare_outputs

RANDOM = np.random.RandomState(0)
OLD = RANDOM.normal(size=(1100, 1000)).astype(np.float32)


def test_the_figures_are_those_of_plain_numpy():
    new = OLD + RANDOM.normal(0, 0.01, OLD.shape).astype(np.float32)
    found = compare_outputs({"y": OLD}, {"y": new}, 1e-3)
    a, b = (tensor.astype(np.float64).ravel() for tensor in (OLD, new))
    norm = np.linalg.norm
    assert found.max_error == np.abs(b - a).max()
    assert found.cosine == pytest.approx(a @ b / norm(a) / norm(b), rel=1e-9)
    assert found.relative_error == pytest.approx(norm(b - a) / norm(a), rel=1e-9)
    assert found.error == pytest.approx((abs(b - a) / (abs(a) + abs(a).mean())).max(), rel=1e-9)
    assert found.top_1 == (OLD.argmax(1) == new.argmax(1)).mean() < 1


@pytest.mark.parametrize(
    ("old", "new", "outputs"),
    [
        (1, 1.0001, "match"),
        (1, 1.01, "differ"),
        (1, np.nan, "differ"),
        (np.inf, 1, "differ"),
        (np.inf, -np.inf, "differ"),
        (np.nan, np.nan, "match"),
    ],
)
def test_the_very_last_value_counts(old, new, outputs):
    sides = [{"y": np.append(OLD[:100], np.float32(last))} for last in (old, new)]
    assert compare_outputs(*sides, 1e-3).outputs == outputs
