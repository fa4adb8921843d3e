import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from matrix.errors import MatrixError
from matrix.spec.values import BUILTIN_MODELS
from matrix.workload.builtin import MODEL_BUILDERS


@pytest.fixture
def weighted(save_model):
    return save_model(
        [helper.make_node("Add", ["x", "w"], ["y"])],
        [numpy_helper.from_array(np.ones(500, np.float32), "w")],
        x=("FLOAT", [500]),
        w=("FLOAT", [500]),
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:2], "cut short"),
        (lambda data: b"<!DOCTYPE html>", "not an ONNX model"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_model_is_refused_at_its_line(work, weighted, tmp_path, damage, words):
    (tmp_path / "m.onnx").write_bytes(damage(weighted.SerializeToString()))
    with pytest.raises(MatrixError, match=rf"spec\.yaml:2: model: .*{words}"):
        work()


def test_weights_listed_among_the_inputs_are_not_fed(work, weighted):
    assert work().streams[0].inputs.descriptions == ("x 500 float32",)


@pytest.fixture
def external(weighted, tmp_path):
    onnx.save(weighted, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "m.data"


def test_external_data_travels_with_the_model(work, external):
    assert [name for name, _ in work().streams[0].model.files.hashes] == ["m.onnx", "m.data"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [(lambda path: path.unlink(), "missing"), (lambda path: path.write_text("a"), "cut short")],
)
def test_damaged_external_data(work, external, damage, words):
    damage(external)
    with pytest.raises(MatrixError, match=rf"weight file m\.data is {words}"):
        work()


def test_external_data_stays_in_the_models_folder(work, weighted, tmp_path):
    weighted.graph.initializer[0].external_data.add(key="location", value="../other")
    (tmp_path / "m.onnx").write_bytes(weighted.SerializeToString())
    with pytest.raises(MatrixError, match="outside the model's folder"):
        work()


def test_each_stream_gets_its_own_model(work):
    (streams,) = work("streams: [builtin:stem, builtin:focus]", "builtin:stem").replicas
    assert [lane.model.files.path.name for lane in streams] == ["stem.onnx", "focus.onnx"]


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_built_in_models_run_and_never_change(work, name):
    shape, operator = {
        "stem": ((1, 128, 1, 1), "LRN"),
        "focus": ((1, 12, 320, 320), "Slice"),
        "detector": ((1, 4032, 85), "Resize"),
    }[name]
    (lane,) = work(model=f"builtin:{name}").streams
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(lane.model.files.path, options)
    with np.load(lane.inputs.files.path) as inputs:
        (output,) = session.run(None, {"images": inputs["0_0"]})
    assert output.shape == shape
    assert 0 < output.std() < np.inf
    assert operator in [node[1] for node in lane.model.nodes]
    assert lane.model.files.path.read_bytes() == MODEL_BUILDERS[name]().SerializeToString()
