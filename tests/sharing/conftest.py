from pathlib import Path

import pytest
from onnx import TensorProto, helper

from matrix.share.diff import diff_results
from matrix.share.diff_sides import open_sides


@pytest.fixture(scope="session")
def samples():
    return Path(__file__).parents[1] / "samples"


@pytest.fixture
def compared(tmp_path_factory):
    def summary(first, second, **options):
        scratch = tmp_path_factory.mktemp("diff")
        return diff_results(
            open_sides(str(first), str(second), scratch), scratch / "both", **options
        )[0]

    return summary


@pytest.fixture
def tiny_model(tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [64, 64]) for name in "xy")
    nodes = [
        helper.make_node("MatMul", ["x", "x"], ["square"], name="product"),
        helper.make_node("Softmax", ["square"], ["y"], name="scores"),
    ]
    graph = helper.make_graph(nodes, "tiny", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    (tmp_path / "tiny.onnx").write_bytes(model.SerializeToString())
    return tmp_path / "tiny.onnx"
