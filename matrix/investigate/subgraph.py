"""Cuts nodes out of an ONNX model, with the tensors that really reach them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from matrix.errors import MatrixError

Tensors = dict[str, Any]
# A float tensor this small is a scale or a bound rather than something learnt.
_LARGEST_CONSTANT = 4


def label(node: Any) -> str:
    return str(node.name or node.output[0])


def _reads(node: Any) -> Iterator[str]:
    """Also what the bodies of an If or a Loop take from outside."""
    yield from filter(None, node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {item.name for item in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        yield from (name for inner in body.node for name in _reads(inner) if name not in own)


def _value(name: str, array: Any) -> Any:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


def _like(array: Any, random: Any) -> Any:
    """Random values of about the same size, and positive where a variance or a scale must be."""
    if array.dtype.kind != "f":
        return random.randint(array.min(), int(array.max()) + 1, array.shape).astype(array.dtype)
    size = float(f"{np.sqrt(np.mean(np.square(array, dtype=np.float64))):.0e}")
    values = random.normal(0, size, array.shape)
    return (np.abs(values) if array.min() >= 0 else values).astype(array.dtype)


class WholeModel:
    def __init__(self, path: Path, feed: Tensors) -> None:
        self._path = path
        self._model = onnx.load(path)
        self._feed = feed
        graph = self._model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes = [node for node in graph.node if node.op_type != "Constant"]

    def _compute(self, names: list[str]) -> Tensors:
        known = {
            name: numpy_helper.to_array(self._weights[name])
            for name in names
            if name in self._weights
        }
        known |= {name: self._feed[name] for name in names if name in self._feed}
        wanted = [name for name in names if name not in known]
        if not wanted:
            return known
        probe = onnx.load(self._path, load_external_data=False)
        del probe.graph.output[:]
        probe.graph.output.extend(map(helper.make_empty_tensor_value_info, wanted))
        # Imported late: importing it writes a telemetry id to the home folder.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._path.parent)
        )
        try:
            session = onnxruntime.InferenceSession(
                probe.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            return known | dict(zip(wanted, session.run(wanted, self._feed), strict=True))
        except Exception as error:
            raise MatrixError(
                f"the model's inner tensors cannot be computed here: {error}"
            ) from error

    def _varying(self) -> set[str]:
        """The tensors that depend on the inputs' values."""
        varying = set(self._feed)
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size") and varying.intersection(_reads(node)):
                varying.update(node.output)
        return varying

    def with_sources(self, labels: set[str]) -> set[str]:
        read = {name for node in self.nodes if label(node) in labels for name in _reads(node)}
        return labels | {label(node) for node in self.nodes if read.intersection(node.output)}

    def cut(self, labels: set[str], random_weights: bool = False) -> tuple[Any, Tensors]:
        """A model of these nodes alone, with no metadata, and its inputs."""
        inside = [node for node in self.nodes if label(node) in labels]
        made = [name for node in inside for name in node.output if name]
        read = list(dict.fromkeys(name for node in inside for name in _reads(node)))
        outside = {
            name for node in self.nodes if label(node) not in labels for name in _reads(node)
        }
        outside.update(output.name for output in self._model.graph.output)
        outputs = [name for name in made if name in outside] or made[-1:]
        needed = [name for name in read if name not in made]
        values, varying = self._compute([*needed, *outputs]), self._varying()
        random = np.random.RandomState(0)
        for name in needed if random_weights else ():
            array = values[name]
            is_data = array.dtype.kind == "f" or array.dtype.itemsize == 1 or name in varying
            if is_data and array.dtype.kind in "fiu" and array.size > _LARGEST_CONSTANT:
                values[name] = _like(array, random)
        feed = {name: values[name] for name in needed if name in varying}
        graph = helper.make_graph(
            inside,
            "extract",
            [_value(name, array) for name, array in feed.items()],
            [_value(name, values[name]) for name in outputs],
            [numpy_helper.from_array(values[name], name) for name in needed if name not in feed],
        )
        for node in graph.node:
            node.ClearField("doc_string")
            node.ClearField("metadata_props")
        model = helper.make_model(
            graph, opset_imports=self._model.opset_import, functions=self._model.functions
        )
        # From IR 4 on, a weight need not be listed among the inputs.
        model.ir_version = max(4, self._model.ir_version)
        return model, feed
