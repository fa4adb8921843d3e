"""A range of sizes gives every inference a shape that the worker has not met."""

import json

import pytest

from matrix.errors import MatrixError
from tests.applications import convolutions

RECORDS = """
import json, os, onnxruntime as ort
run = ort.InferenceSession.run
def recorded(self, names, feed, *more):
    with open(os.environ["RECORD"], "a") as file:
        print(json.dumps(feed["x"].shape), file=file)
    return run(self, names, feed, *more)
ort.InferenceSession.run = recorded
"""


@pytest.mark.parametrize(
    ("inputs", "count"),
    [("{height: 8..40/4, width: 20..30}", 99), ("1x8x8..40/4x30", 9), ("[1, 8, 40, 3..30/3]", 10)],
)
def test_no_shape_repeats_and_both_sides_get_the_same(matrix, one_launch, inputs, count):
    convolutions(matrix.folder / "m.onnx", 2)
    matrix.write("records.py", RECORDS)
    sides = ", ".join(f"{name}: {{env: {{RECORD: {matrix.folder / name}}}}}" for name in "ab")
    _, summary = one_launch(
        f"launcher: host\nmodel: m.onnx\nsetup: records.py\ninputs: {inputs}\nenvironments: {{{sides}}}",
        layers=False,
    )
    a, b = (
        [
            shape
            for shape in map(json.loads, (matrix.folder / name).read_text().splitlines())
            if shape != [1, 8, 40, 30]
        ]
        for name in "ab"
    )
    assert a == b != sorted(a)
    assert len({*map(tuple, a)}) == len(a) == count - 1
    [found] = summary.comparisons
    assert found.outputs == "match" and "a new shape each time" in found.scope


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("inputs: {height: 40..8}", "is not a range"),
        ("inputs: {height: 8..10}", "at least 8 shapes"),
        ("inputs: 1x1..8x8x8", "axis 1 of 'x' is fixed at 8"),
        ("inputs: {height: 8..40}\nstreams: 2", "timed by itself"),
    ],
)
def test_a_range_that_cannot_be_run_is_refused(matrix, one_launch, more, said):
    convolutions(matrix.folder / "m.onnx", 1)
    with pytest.raises(MatrixError, match=said):
        one_launch(f"launcher: host\nmodel: m.onnx\n{more}")
