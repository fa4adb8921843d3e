"""The search for the nodes that change outputs, on two real sessions in this process."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from matrix.investigate.divergence import search_first_differing_input
from matrix.investigate.submodel_runs import SubmodelComparison, differing_outputs
from matrix.progress import Progress
from matrix.workload.builtin import GraphBuilder
from tests.diverging_models import APPROXIMATE, GELU, gelu, growing_error, quantised

FEED = {"images": np.random.RandomState(0).rand(1, 4, 256).astype(np.float32)}


def compare(model, feed):
    sides = []
    for approximates in "01":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry(APPROXIMATE, approximates)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        names = [output.name for output in session.get_outputs()]
        sides.append(dict(zip(names, session.run(None, feed), strict=True)))
    return SubmodelComparison(differing_outputs(*sides, 1e-3), sides[0])


@pytest.fixture
def search(tmp_path):
    def search(model, feeds=(FEED,), compare=compare):
        onnx.save(model, tmp_path / "m.onnx")
        return search_first_differing_input(tmp_path / "m.onnx", list(feeds), compare, Progress())

    return search


def nodes_that_differ(search, random_weights=False):
    model, feed = search.smallest_model(random_weights)
    onnx.checker.check_model(model)
    assert compare(model, feed).differing
    return [node.name for node in model.graph.node]


@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_fusion_is_kept_whole_with_the_nodes_that_its_error_grows_in(search, is_sorted):
    model = growing_error()
    if not is_sorted:
        model.graph.node.reverse()
    found = search(model)
    assert found.first_node == "wave"
    assert nodes_that_differ(found) == [*GELU, "stretch", "wave"]


def test_a_cut_ends_at_floats_and_not_at_one_step_of_a_quantiser(search):
    found = search(quantised())
    assert found.first_node == "scale"
    assert nodes_that_differ(found) == [*GELU, "quantise", "product", "cast", "scale"]


def test_random_weights_are_seen_to_differ_too(search):
    assert "root" not in nodes_that_differ(search(growing_error()), random_weights=True)


def test_a_branch_that_agrees_is_left_out(search):
    graph = GraphBuilder()
    tensor = graph.node("Mul", gelu(graph, "images"), graph.constant(8), name="stretch")
    other = graph.node("Cos", "images", name="other")
    graph.node("Add", graph.node("Sin", tensor, name="wave"), other, name="join")
    found = search(graph.model("m", [1, 4, 256], [1, 4, 256]))
    assert nodes_that_differ(found) == [*GELU, "stretch", "wave"]


def test_it_takes_the_first_input_that_differs(search):
    # GELU of a large number is that number, however it is computed.
    agreeing = {"images": FEED["images"] + 1e4}
    assert search(growing_error(), [agreeing]) is None
    assert search(growing_error(), [agreeing, FEED]).first_node == "wave"


@pytest.mark.parametrize(("last", "first"), [("gelu.mul", "wave"), ("stretch", None)])
def test_it_steps_round_parts_that_do_not_run(search, last, first):
    def refusing(model, feed):
        return None if model.graph.node[-1].name == last else compare(model, feed)

    found = search(growing_error(), compare=refusing)
    assert found.first_node == first
    assert nodes_that_differ(found) == [*GELU, "stretch", "wave"]


def test_it_does_not_cut_through_a_sequence(search):
    model = growing_error()
    nodes = list(model.graph.node)
    nodes[-2].input[0] = "taken"
    model.graph.initializer.append(helper.make_tensor("first", onnx.TensorProto.INT64, [], [0]))
    nodes[-2:-2] = [
        helper.make_node("SequenceConstruct", ["stretch_out"], ["listed"], "list"),
        helper.make_node("SequenceAt", ["listed", "first"], ["taken"], "take"),
    ]
    graph = helper.make_graph(
        nodes, "g", model.graph.input, model.graph.output, model.graph.initializer
    )
    found = search(helper.make_model(graph, ir_version=7, opset_imports=model.opset_import))
    assert nodes_that_differ(found) == [*GELU, "stretch", "list", "take", "wave"]
