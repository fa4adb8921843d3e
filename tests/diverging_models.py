"""Models whose outputs differ where onnxruntime is told to approximate GELU."""

import numpy as np

from matrix.workload.builtin import GraphBuilder

APPROXIMATE = "optimization.enable_gelu_approximation"
GELU = ["gelu.div", "gelu.erf", "gelu.add", "gelu.mul", "gelu.half"]


def gelu(graph, source):
    """Only all five nodes of GELU together are fused, and so approximated. The error is under 0.1%."""
    biased = graph.node("Add", source, graph.constant(np.linspace(0, 5, 256)), name="bias")
    tensor = graph.node("Div", biased, graph.constant(2**0.5), name="gelu.div")
    tensor = graph.node("Erf", tensor, name="gelu.erf")
    tensor = graph.node("Add", tensor, graph.constant(1), name="gelu.add")
    tensor = graph.node("Mul", biased, tensor, name="gelu.mul")
    return graph.node("Mul", tensor, graph.constant(0.5), name="gelu.half")


def growing_error():
    """The error of the fusion passes the tolerance two nodes later, at `wave`."""
    graph = GraphBuilder()
    tensor = gelu(graph, graph.node("Sqrt", "images", name="root"))
    tensor = graph.node("Mul", tensor, graph.constant(8), name="stretch")
    graph.node("Neg", graph.node("Sin", tensor, name="wave"), name="last")
    return graph.model("growing", [1, 4, 256], [1, 4, 256])


def quantised():
    """The error moves some values to the next of 255 steps, which `scale` turns into floats."""
    graph = GraphBuilder()
    tensor = gelu(graph, graph.node("Sqrt", "images", name="root"))
    scale, zero = graph.constant(0.03), graph.constant(0, np.uint8)
    tensor = graph.node("QuantizeLinear", tensor, scale, zero, name="quantise")
    weights = graph.constant(graph.random.randint(-60, 60, (256, 16)), np.int8)
    tensor = graph.node("MatMulInteger", tensor, weights, name="product")
    tensor = graph.node("Cast", tensor, name="cast", to=1)
    graph.node("Neg", graph.node("Mul", tensor, scale, name="scale"), name="last")
    return graph.model("quantised", [1, 4, 256], [1, 4, 16])
