"""Builds the built-in ONNX models from a fixed seed, so that nothing has to be downloaded."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

_FIRST_GAIN, _HEAD_GAIN, _OBJECTNESS = 8, 0.3, -3
# These versions are fixed because onnx defaults to its newest versions, which older runtimes
# reject.
_IR_VERSION, _OPSET = 7, 12
_CLASSES, _ANCHORS = 80, 3


class GraphBuilder:
    """Builds an ONNX graph node by node. Methods that add a node return the name of its output."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._weights: list[TensorProto] = []
        self.random = np.random.RandomState(0)

    def constant(self, values: Any, dtype: Any = np.float32) -> str:
        name = f"weight_{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{op}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(
        self,
        source: str,
        channels: tuple[int, int],
        size: int,
        stride: int = 1,
        name: str = "",
        pad: int | None = None,
        bias: Any = 0.0,
        gain: float = 1.0,
    ) -> str:
        standard_deviation = gain * (2 / (channels[0] * size**2)) ** 0.5
        weights = self.random.normal(0, standard_deviation, (channels[1], channels[0], size, size))
        return self.node(
            "Conv",
            *(source, self.constant(weights), self.constant(np.zeros(channels[1]) + bias)),
            name=name,
            kernel_shape=[size, size],
            strides=[stride, stride],
            pads=[size // 2 if pad is None else pad] * 4,
        )

    def model(self, name: str, input_shape: list[Any], output_shape: list[Any]) -> ModelProto:
        """Returns the finished model. The input is named `images`, and the last node's output
        `output`.
        """
        self._nodes[-1].output[0] = "output"
        value_infos = [
            [helper.make_tensor_value_info(tensor_name, TensorProto.FLOAT, shape)]
            for tensor_name, shape in (("images", input_shape), ("output", output_shape))
        ]
        graph = helper.make_graph(self._nodes, name, value_infos[0], value_infos[1], self._weights)
        opset = helper.make_opsetid("", _OPSET)
        return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[opset])


def _focus_block(graph: GraphBuilder, size: int) -> str:
    """Adds a space-to-depth step made of strided slices, as in older YOLOv5 exports."""
    quarters = []
    for starts in ((0, 0), (1, 0), (0, 1), (1, 1)):
        tensor = "images"
        for axis, start in zip((2, 3), starts, strict=True):
            bounds = [graph.constant([value], np.int64) for value in (start, size, axis, 2)]
            tensor = graph.node("Slice", tensor, *bounds)
        quarters.append(tensor)
    return graph.node("Concat", *quarters, axis=1)


def build_focus_model() -> ModelProto:
    graph = GraphBuilder()
    _focus_block(graph, 640)
    return graph.model("focus", [1, 3, 640, 640], [1, 12, 320, 320])


def build_stem_model() -> ModelProto:
    graph = GraphBuilder()
    tensor = graph.conv("images", (3, 96), 11, stride=4, name="conv1", pad=0)
    tensor = graph.node("LRN", graph.node("Relu", tensor, name="relu1"), name="norm1", size=5)
    tensor = graph.node("MaxPool", tensor, name="pool1", kernel_shape=[3, 3], strides=[2, 2])
    tensor = graph.node("Relu", graph.conv(tensor, (96, 128), 5, name="conv2"), name="relu2")
    graph.node("GlobalAveragePool", tensor, name="gap")
    return graph.model("stem", [1, 3, 227, 227], [1, 128, 1, 1])


class _DetectorBuilder(GraphBuilder):
    size = 256

    def conv_silu(
        self,
        source: str,
        inputs: int,
        outputs: int,
        size: int = 1,
        stride: int = 1,
        gain: float = 1.0,
    ) -> str:
        tensor = self.conv(source, (inputs, outputs), size, stride, gain=gain)
        return self.node("Mul", tensor, self.node("Sigmoid", tensor))

    def c3_block(self, source: str, inputs: int, outputs: int) -> str:
        half = outputs // 2
        main = self.conv_silu(source, inputs, half)
        main = self.node(
            "Add", main, self.conv_silu(self.conv_silu(main, half, half), half, half, 3)
        )
        joined = self.node("Concat", main, self.conv_silu(source, inputs, half), axis=1)
        return self.conv_silu(joined, outputs, outputs)

    def pyramid_pool(self, source: str, channels: int) -> str:
        pooled = [self.conv_silu(source, channels, channels // 2)]
        for _ in range(3):
            pooled.append(self.node("MaxPool", pooled[-1], kernel_shape=[5, 5], pads=[2] * 4))
        return self.conv_silu(self.node("Concat", *pooled, axis=1), channels * 2, channels)

    def merge_up(self, coarse: str, fine: str, channels: int) -> str:
        scales = (self.constant([]), self.constant([1, 1, 2, 2]))
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        narrow = self.conv_silu(coarse, channels * 2, channels)
        larger = self.node("Resize", narrow, *scales, name="", mode="nearest", **modes)
        return self.c3_block(self.node("Concat", larger, fine, axis=1), channels * 2, channels)

    def head(self, source: str, channels: int, stride: int) -> str:
        """Adds a detection head. Each output row has a box's centre and size in pixels, its
        objectness and its class scores.
        """
        side, width = self.size // stride, 5 + _CLASSES
        # The objectness is low so that only a few boxes pass, as in a trained detector.
        bias = np.tile([0, 0, 0, 0, _OBJECTNESS] + [0] * _CLASSES, _ANCHORS)
        tensor = self.conv(source, (channels, _ANCHORS * width), 1, bias=bias, gain=_HEAD_GAIN)
        tensor = self.node(
            "Reshape", tensor, self.constant([1, _ANCHORS, width, side**2], np.int64)
        )
        tensor = self.node("Transpose", tensor, perm=[0, 1, 3, 2])
        rows = (1, _ANCHORS * side**2, width)
        tensor = self.node("Sigmoid", self.node("Reshape", tensor, self.constant(rows, np.int64)))
        scale, offset = np.ones(rows), np.zeros(rows)
        scale[..., :2], scale[..., 2:4] = stride, stride * 6
        cells = np.indices((side, side)).reshape(2, -1)[::-1].T
        offset[0, :, :2] = np.tile(cells, (_ANCHORS, 1)) * stride
        return self.node(
            "Add", self.node("Mul", tensor, self.constant(scale)), self.constant(offset)
        )


def build_detector_model() -> ModelProto:
    graph = _DetectorBuilder()
    # Without the gain, small values would fade to zero near SiLU's origin, and the outputs would
    # not depend on the image.
    tensor = graph.conv_silu(_focus_block(graph, graph.size), 12, 16, 3, gain=_FIRST_GAIN)
    levels = []
    for channels in (32, 64, 128, 256):
        tensor = graph.c3_block(
            graph.conv_silu(tensor, channels // 2, channels, 3, 2), channels, channels
        )
        levels.append(tensor)
    coarse = graph.pyramid_pool(tensor, 256)
    middle = graph.merge_up(coarse, levels[2], 128)
    fine = graph.merge_up(middle, levels[1], 64)
    heads = [graph.head(fine, 64, 8), graph.head(middle, 128, 16), graph.head(coarse, 256, 32)]
    graph.node("Concat", *heads, axis=1)
    rows = sum(_ANCHORS * (graph.size // stride) ** 2 for stride in (8, 16, 32))
    return graph.model("detector", [1, 3, graph.size, graph.size], [1, rows, 5 + _CLASSES])


MODEL_BUILDERS: dict[str, Callable[[], ModelProto]] = {
    "detector": build_detector_model,
    "focus": build_focus_model,
    "stem": build_stem_model,
}
