"""What is said about outputs that differ, and whether the advice to accept them works."""

import numpy as np
import pytest

from matrix.compare.outputs import OUTPUT_TOLERANCE, compare_outputs
from matrix.report.changed_outputs import interpretation
from matrix.spec.values import parse_percent

CHANCE = np.random.default_rng(0)


def compared(name, old, new, tolerance=OUTPUT_TOLERANCE, loss=None):
    return compare_outputs({name: old}, {name: new}, tolerance, loss)


def noisy(shape, noise):
    old = CHANCE.normal(size=shape).astype("f")
    return old, old + noise * CHANCE.normal(size=shape).astype("f")


def test_embeddings_are_judged_by_their_worst_vector():
    old, new = noisy((1, 16, 384), 0.01)
    new[0, 3] += 0.3 * CHANCE.normal(size=384).astype("f")
    agreed = compared("last_hidden_state (input 4)", old, new)
    cosine = old[0, 3] @ new[0, 3] / np.linalg.norm(old[0, 3]) / np.linalg.norm(new[0, 3])
    assert agreed.kind == "embeddings" and agreed.least_cosine == pytest.approx(cosine)
    assert agreed.detail == (
        f"last_hidden_state, for input number 4, is off by up to {np.abs(new - old).max():.3g}, "
        f"where the baseline's values reach {np.abs(old).max():.3g}"
    )
    assert f"The lowest is {cosine:.4f}" in interpretation(agreed)[0]


@pytest.mark.parametrize("shape", [(8, 2), (8, 1000), (1, 8, 50), (8, 10, 1, 1)])
def test_class_scores_are_judged_by_their_top_class(shape):
    old = np.zeros(shape, "f")
    rows = old.reshape(8, -1)
    rows[:, 0] = 1
    new = old.copy()
    new.reshape(8, -1)[:3, 1] = 2
    agreed = compared("logits", old, new)
    assert "The top class changes in 3 of 8 predictions" in interpretation(agreed)[0]


def test_a_feature_map_is_not_taken_for_classes_or_embeddings():
    agreed = compared("pred_features", *noisy((1, 32, 20, 20), 0.1))
    assert agreed.kind == "values" and len(interpretation(agreed)) == 1


@pytest.mark.parametrize("noise", [1e-3, 0.02, 0.5, 30])
@pytest.mark.parametrize("loss", [None, 1e-4])
def test_the_advised_tolerance_accepts_the_change_and_not_a_larger_one(noise, loss):
    old, new = noisy((4, 100), noise)
    key, _, percent = compared("y", old, new, loss=loss).accept.partition(": ")
    assert key == ("precision.tolerance" if loss else "output_tolerance")
    accepting = (
        (OUTPUT_TOLERANCE, parse_percent(percent)) if loss else (parse_percent(percent), None)
    )
    assert compared("y", old, new, *accepting).outputs == "match"
    assert compared("y", old, old + 2 * (new - old), *accepting).outputs == "differ"


@pytest.mark.parametrize(
    ("new", "said"),
    [(np.array([1, 2, 4]), "differs in 1 of its 3 values"), (np.array([1, 2, np.nan]), "NaN")],
)
def test_what_no_tolerance_covers_is_named(new, said):
    agreed = compared("y", np.array([1, 2, 3], new.dtype), new)
    assert said in agreed.detail and agreed.accept == "compare_outputs: false"
