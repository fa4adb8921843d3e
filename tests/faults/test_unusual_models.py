"""Models that onnxruntime can run, and that NumPy or the ONNX reader alone could not."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from matrix.errors import MatrixError
from matrix.workload.model import load_model

FLOAT, BFLOAT16 = TensorProto.FLOAT, TensorProto.BFLOAT16
HOST = "launcher: host\nthreads: 1\n"


def save(path, nodes, inputs, outputs):
    described = ([helper.make_tensor_value_info(*v) for v in own] for own in (inputs, outputs))
    graph = helper.make_graph(nodes, "g", *described)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def outputs_of(run, summary):
    assert [item.error for item in summary.environments] == [None] * len(summary.environments)
    return [run.outputs(description) for description in run.fingerprints.values()]


@pytest.mark.parametrize(("rows", "inputs"), [(0, ""), ("n", "inputs: 0x4")])
def test_an_input_with_a_dimension_of_zero(matrix, one_launch, rows, inputs):
    nodes = [
        helper.make_node("Concat", ["past", "x"], ["y"], axis=0),
        helper.make_node("Relu", ["past"], ["none"]),
    ]
    given = [("past", FLOAT, [rows, 4]), ("x", FLOAT, [2, 4])]
    save(matrix.folder / "m.onnx", nodes, given, [("y", FLOAT, None), ("none", FLOAT, None)])
    [found] = outputs_of(*one_launch(f"{HOST}model: m.onnx\n{inputs}"))
    assert (found["y"].shape, found["none"].shape) == ((2, 4), (0, 4))


@pytest.mark.parametrize(
    "other",
    [
        "options.io_binding: on",
        pytest.param("engine: openvino, launcher: venv", marks=pytest.mark.slow),
    ],
)
def test_a_bfloat16_output_keeps_its_values(matrix, one_launch, other):
    nodes = [
        helper.make_node("Cast", ["x"], ["y"], to=BFLOAT16),
        helper.make_node("Neg", ["x"], ["z"]),
    ]
    made = [("y", BFLOAT16, [1, 4]), ("z", FLOAT, [1, 4])]
    save(matrix.folder / "m.onnx", nodes, [("x", FLOAT, [1, 4])], made)
    np.save(matrix.folder / "x.npy", values := np.float32([[1.5, -3, 2.0**100, 0]]))
    spec = f"{HOST}model: m.onnx\ninputs: x.npy\nenvironments: {{a: {{}}, b: {{{other}}}}}"
    for found in outputs_of(*one_launch(spec)):
        assert (found["y"].tolist(), found["z"].tolist()) == (values.tolist(), (-values).tolist())


@pytest.fixture
def converted(matrix):
    nodes = [helper.make_node("Neg", ["x"], ["y"], name="flip")]
    source = save(matrix.folder / "m.onnx", nodes, [("x", FLOAT, ["n", 4])], [("y", FLOAT, None)])
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(source.with_suffix(".ort"))
    onnxruntime.InferenceSession(source, options)
    return source.with_suffix(".ort")


def test_an_ort_model_runs_beside_its_source(matrix, converted, one_launch):
    run, summary = one_launch(f"{HOST}compare_outputs: true\nmatrix: {{model: [m.onnx, m.ort]}}")
    first, second = outputs_of(run, summary)
    assert first["y"].tolist() == second["y"].tolist() and second["y"].shape == (1, 4)
    assert [layer.name for layer in summary.comparisons[0].layers] == ["flip"]
    matrix("init", "m.ort")
    assert "engine: onnxruntime\n" in (matrix.folder / "matrix.yaml").read_text()


def test_an_ort_model_that_is_cut_short_or_misnamed_says_so(matrix, converted):
    converted.write_bytes(converted.read_bytes()[:300])
    with pytest.raises(MatrixError, match="cut short"):
        load_model(str(converted))
    misnamed = (matrix.folder / "m.onnx").rename(matrix.folder / "other.ort")
    with pytest.raises(MatrixError, match="rename it"):
        load_model(str(misnamed))


def test_an_output_of_several_pieces_arrives_whole(matrix, one_launch):
    shape = [1, 2_000_001]
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    save(matrix.folder / "m.onnx", nodes, [("x", FLOAT, shape)], [("y", FLOAT, shape)])
    np.save(matrix.folder / "x.npy", values := np.arange(shape[1], dtype=np.float32)[None])
    [found] = outputs_of(*one_launch(f"{HOST}model: m.onnx\ninputs: x.npy", layers=False))
    assert np.array_equal(found["y"], -values)
