import numpy as np
import onnx
import onnxruntime
import pytest

from matrix.investigate.subgraph import SourceModel, node_label
from matrix.workload.model import load_model


@pytest.fixture(scope="module")
def stem():
    feed = {"images": np.random.RandomState(0).rand(1, 3, 227, 227).astype(np.float32)}
    path = load_model("builtin:stem").files.path
    return SourceModel(path, feed), onnxruntime.InferenceSession(path).run(None, feed)


def test_the_last_nodes_on_real_inner_tensors_give_the_models_outputs(stem):
    source, expected = stem
    model, feed = source.cut({node_label(node) for node in source.nodes[2:]})
    onnx.checker.check_model(model)
    assert "images" not in feed
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0],
        expected[0],
        atol=1e-4,
    )


def test_random_weights_keep_no_value_of_the_original(stem):
    source, _ = stem
    (real, real_feed), (masked, masked_feed) = (
        source.cut({"conv2"}, random) for random in (False, True)
    )
    pairs = [
        [onnx.numpy_helper.to_array(t) for t in pair]
        for pair in zip(real.graph.initializer, masked.graph.initializer, strict=True)
    ]
    for old, new in [*pairs, *zip(real_feed.values(), masked_feed.values(), strict=True)]:
        assert old.shape == new.shape and not (old == new)[old != 0].any()
