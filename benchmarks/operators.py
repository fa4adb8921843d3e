"""Builds single operators and small models, where chance effects in a worker matter most."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MAP = (1, 64, 48, 48)
# An operator, its attributes, and its other inputs: a shape for random weights, a value, or "x".
Step = tuple[str, dict[str, Any], list[Any]]


def _conv(size: int, group: int = 1, stride: int = 1, inputs: int = 64) -> Step:
    shape = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
    return "Conv", {"group": group, **shape}, [(64, inputs // group, size, size)]


def _plain(operator: str, *others: Any, **attributes: Any) -> Step:
    return operator, attributes, list(others)


RELU, POOL = _plain("Relu"), {"kernel_shape": [3, 3], "strides": [2, 2]}
MODELS: dict[str, tuple[tuple[int, ...], list[Step]]] = {
    # The layer of opencv/opencv#23941.
    "depthwise5": (MAP, [_conv(5, group=64)]),
    "depthwise3": (MAP, [_conv(3, group=64)]),
    "conv1": (MAP, [_conv(1)]),
    "conv3": (MAP, [_conv(3)]),
    "grouped": (MAP, [_conv(3, group=4)]),
    "stem": ((1, 3, 160, 160), [_conv(7, stride=2, inputs=3)]),
    "deconv": (MAP, [_plain("ConvTranspose", (64, 32, 2, 2), kernel_shape=[2, 2], strides=[2, 2])]),
    "maxpool": (MAP, [_plain("MaxPool", **POOL)]),
    "avgpool": (MAP, [_plain("AveragePool", **POOL)]),
    "globalpool": (MAP, [_plain("GlobalAveragePool")]),
    "relu": (MAP, [RELU]),
    "sigmoid": (MAP, [_plain("Sigmoid")]),
    "softmax": (MAP, [_plain("Softmax", axis=1)]),
    "lrn": (MAP, [_plain("LRN", size=5)]),
    "batchnorm": (MAP, [_plain("BatchNormalization", *[(64,)] * 4)]),
    "instancenorm": (MAP, [_plain("InstanceNormalization", (64,), (64,), epsilon=1e-5)]),
    "transpose": (MAP, [_plain("Transpose", perm=[0, 2, 3, 1])]),
    "concat": (MAP, [RELU, _plain("Concat", "x", axis=1)]),
    "resize": (MAP, [_plain("Resize", "", np.array([1, 1, 2, 2], "f"), mode="nearest")]),
    "mean": (MAP, [_plain("ReduceMean", axes=[2, 3])]),
    "gemm": ((32, 512), [_plain("Gemm", (512, 512), (512,), transB=1)]),
    "separable": (MAP, [_conv(3, group=64), RELU, _conv(1), RELU]),
    "residual": (MAP, [_conv(3), RELU, _conv(3), _plain("Add", "x")]),
    "perceptron": ((32, 512), [_plain("Gemm", (512, 512), (512,), transB=1), RELU] * 3),
}


def _model(shape: tuple[int, ...], steps: list[Step]) -> onnx.ModelProto:
    draw: Callable[..., Any] = np.random.default_rng(0).uniform
    nodes, weights, last = list[onnx.NodeProto](), list[TensorProto](), "x"
    for operator, attributes, others in steps:
        names = [last]
        for other in others:
            if not isinstance(other, str):
                value = draw(0.01, 0.1, other).astype("f") if isinstance(other, tuple) else other
                weights.append(numpy_helper.from_array(value, f"w{len(weights)}"))
            names.append(other if isinstance(other, str) else weights[-1].name)
        last = f"t{len(nodes)}"
        nodes.append(helper.make_node(operator, names, [last], f"n{len(nodes)}", **attributes))
    ends = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
    ends.append(helper.make_tensor_value_info(last, TensorProto.FLOAT, None))
    graph = helper.make_graph(nodes, "sweep", ends[:1], ends[1:], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    return onnx.shape_inference.infer_shapes(model)


def saved(folder: Path, names: list[str]) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """Saves each model, and yields its file and the shape of its input."""
    for name in names or MODELS:
        onnx.save(_model(*MODELS[name]), folder / f"{name}.onnx")
        yield folder / f"{name}.onnx", MODELS[name][0]
