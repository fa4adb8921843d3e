"""Outputs of 300 MB. `pytest -m slow -s` on this file prints the figures."""

import json

import numpy as np
import pytest
from onnx import helper, numpy_helper

from benchmarks.footprint import footprint
from tests.faults.test_unusual_models import FLOAT, save

ROWS, COLUMNS = 75_000, 1000
MB = ROWS * COLUMNS * 4 / 1e6


def write_model(path, last):
    """Its output is an outer product, and only the last row has anything to do with `last`."""
    weights = np.random.RandomState(0).uniform(1, 2, (ROWS, 1)).astype(np.float32)
    weights[-1] = last
    nodes = [
        helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(weights)),
        helper.make_node("Mul", ["w", "x"], ["y"]),
    ]
    save(path, nodes, [("x", FLOAT, [1, COLUMNS])], [("y", FLOAT, [ROWS, COLUMNS])])


@pytest.mark.slow
def test_they_are_compared_to_the_last_value_in_bounded_memory(matrix):
    for name, last in {"a": 1.5, "close": 1.50001, "off": 1.6}.items():
        write_model(matrix.folder / f"{name}.onnx", last)
    matrix.write(
        "spec.yaml",
        "{launcher: host, threads: 1, metric: first, budget: 1s, compare_outputs: true,"
        " matrix: {model: [a.onnx, close.onnx, off.onnx]}}",
    )
    commands = {
        "run": ("run", "spec.yaml", "--out", "out", "--json"),
        "report": ("report", "out", "--json"),
        "bundle": ("bundle", "out"),
        "report of the bundle": ("report", "out.zip", "--json"),
        "diff": ("diff", "out:model=a.onnx", "out:model=off.onnx", "--json"),
    }
    costs = {name: footprint(matrix.folder, *command) for name, command in commands.items()}
    stored = sum(path.stat().st_size for path in (matrix.folder / "out").rglob("*")) / 1e6
    bundled = (matrix.folder / "out.zip").stat().st_size / 1e6
    print(f"folder {stored:.0f} MB, bundle {bundled:.1f} MB")
    for name, cost in costs.items():
        print(
            f"{name}: {cost.cpu_seconds:.1f} s, {cost.peak_mb:.0f} MB, below {cost.peak_below_mb:.0f} MB"
        )
    assert [cost.code for cost in costs.values()] == [0] * len(costs)
    for name in ("run", "report", "report of the bundle"):
        close, off = json.loads(costs[name].printed)["comparisons"]
        assert (close["outputs"], off["outputs"]) == ("match", "differ")
        assert off["agreement"]["max_error"] == pytest.approx(0.1, rel=0.01)
    assert json.loads(costs["diff"].printed)["comparisons"][0]["outputs"] == "differ"
    assert stored < 3.1 * MB and bundled < 3
    assert max(cost.peak_mb for cost in costs.values()) < 3 * MB
    assert costs["run"].peak_below_mb < 4 * MB
