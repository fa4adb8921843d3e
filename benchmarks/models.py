"""Builds models with a known slowdown: more layers, a wider layer, or a rarely taken branch."""

import functools
import math
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from matrix.workload.builtin import GraphBuilder

CHANNELS = 32
INFERENCE_SECONDS = 0.010
LAYERS = 20
STALL_EVERY = 40


def save(graph: GraphBuilder, path: Path, shape: list[int]) -> str:
    onnx.save(graph.model(path.stem, shape, shape), path)
    return str(path)


def _layers(graph: GraphBuilder, count: int, wide: int | None = None) -> str:
    tensor = "images"
    for number in range(count):
        size = 7 if number == wide else 3
        # This gain keeps the values away from zero, where denormal numbers would be slow.
        tensor = graph.conv(tensor, (CHANNELS, CHANNELS), size, name=f"conv{number}", gain=0.5**0.5)
    return tensor


def _seconds(count: int, shape: list[int]) -> float:
    graph, options = GraphBuilder(), onnxruntime.SessionOptions()
    _layers(graph, count)
    options.intra_op_num_threads = 1
    model = graph.model("probe", shape, shape).SerializeToString()
    session, feed = onnxruntime.InferenceSession(model, options), {"images": np.ones(shape, "f")}
    return min(timeit.repeat(lambda: session.run(None, feed), number=10, repeat=5)) / 10


@functools.cache
def sized(count: int, wanted: float = INFERENCE_SECONDS) -> list[int]:
    """Returns the input shape at which `count` layers take `wanted` seconds on one core."""
    side = 32
    for _ in range(3):
        seconds = _seconds(count, [1, CHANNELS, side, side])
        side = round(side * math.sqrt(wanted / seconds))
    return [1, CHANNELS, side, side]


def chain(
    path: Path,
    count: int = LAYERS,
    wide: int | None = None,
    like: int = LAYERS,
    seconds: float = INFERENCE_SECONDS,
) -> str:
    """Saves a model whose input is sized for `like` layers, so an extra layer is extra work."""
    graph = GraphBuilder()
    _layers(graph, count, wide)
    return save(graph, path, sized(like, seconds))


def branching(
    path: Path, count: int = LAYERS, stalls: bool = False, seconds: float = INFERENCE_SECONDS
) -> str:
    """Saves a model with a rarely taken branch.

    With `stalls`, one inference in STALL_EVERY runs extra layers, which add 5% to the total time.
    Without `stalls`, the branch is never taken, so that the branch's condition costs both models
    the same.
    """
    shape = sized(LAYERS, seconds)
    extra = GraphBuilder()
    _layers(extra, STALL_EVERY)
    slow = extra.model("slow", shape, shape).graph
    for node in slow.node:
        node.name = f"extra_{node.name}"
        node.input[:] = [f"extra_{name}" if name != "images" else name for name in node.input]
        node.output[:] = [f"extra_{name}" for name in node.output]
    for weight in slow.initializer:
        weight.name = f"extra_{weight.name}"
    slow.output[0].name = "extra_output"
    del slow.input[:]
    graph = GraphBuilder()
    usual = _layers(graph, count)
    passed = helper.make_tensor_value_info("passed", TensorProto.FLOAT, shape)
    quick = helper.make_graph(
        [helper.make_node("Identity", [usual], ["passed"])], "quick", [], [passed]
    )
    rare = graph.node(
        "Less", graph.node("RandomUniform", shape=[1]), graph.constant([stalls / STALL_EVERY])
    )
    graph.node("If", rare, then_branch=slow, else_branch=quick)
    return save(graph, path, shape)


def heavy(path: Path, megabytes: int) -> str:
    """Saves a model of matrix products, each with 16 MiB of weights."""
    graph, tensor, width = GraphBuilder(), "images", 2048
    for number in range(megabytes // 16):
        weights = np.full((width, width), (1 + number / 1000) / width, np.float32)
        tensor = graph.node("MatMul", tensor, graph.constant(weights))
    return save(graph, path, [1, width])


def tiny(path: Path) -> str:
    graph = GraphBuilder()
    graph.node("Relu", "images")
    return save(graph, path, [1, 8])
