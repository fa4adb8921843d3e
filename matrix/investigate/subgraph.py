"""Cuts nodes out of an ONNX model, and computes the real input tensors of those nodes."""

import functools
import graphlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from matrix.errors import MatrixError

Tensors = dict[str, Any]
# A float tensor of at most this size is a scale or a bound, not a learned weight.
_MAX_CONSTANT_SIZE = 4
_SHAPE_OPERATORS = ("Shape", "Size")
# The first output of these operators is an integer that a later node scales back to a float.
_QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger")


class NotATensor(MatrixError):
    """Raised when a cut crosses a sequence or a map, which an input file cannot hold."""


@dataclass(frozen=True)
class Subgraph:
    """A set of a model's nodes, by label, and the tensors to use as outputs."""

    labels: frozenset[str]
    outputs: tuple[str, ...]
    # The subgraph begins at the model's inputs, and keeps their dynamic dimensions.
    is_start: bool = False


def node_label(node: Any) -> str:
    return str(node.name or node.output[0])


def _tensors_read_by(node: Any) -> Iterator[str]:
    """Yields a node's inputs, including the outer tensors that an If or Loop body reads."""
    yield from filter(None, node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        local_names = {entry.name for entry in (*body.input, *body.initializer)}
        local_names.update(name for inner in body.node for name in inner.output)
        yield from (
            name
            for inner in body.node
            for name in _tensors_read_by(inner)
            if name not in local_names
        )


def _topological_order(nodes: list[Any]) -> list[Any]:
    """Sorts the nodes topologically.

    Some converters append nodes out of order, and runtimes allow it.
    """
    positions = {name: position for position, node in enumerate(nodes) for name in node.output}
    sources = {
        position: [positions[name] for name in _tensors_read_by(node) if name in positions]
        for position, node in enumerate(nodes)
    }
    if all(
        source < position for position, node_sources in sources.items() for source in node_sources
    ):
        return nodes
    return [nodes[position] for position in graphlib.TopologicalSorter(sources).static_order()]


def _value_info(name: str, array: Any, is_fixed: bool = True) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(
        name, kind, array.shape if is_fixed else [None] * array.ndim
    )


def _random_like(array: Any, rng: Any) -> Any:
    """Returns random values of a similar magnitude. A non-negative tensor stays non-negative."""
    if array.dtype.kind != "f":
        return rng.randint(array.min(), int(array.max()) + 1, array.shape).astype(array.dtype)
    size = float(f"{np.sqrt(np.mean(np.square(array, dtype=np.float64))):.0e}")
    values = rng.normal(0, size, array.shape)
    return (np.abs(values) if array.min() >= 0 else values).astype(array.dtype)


class SourceModel:
    """An ONNX model and one set of inputs, from which submodels are cut."""

    def __init__(self, path: Path, feed: Tensors) -> None:
        self._path = path
        self._model = onnx.load(path)
        self._feed = feed
        graph = self._model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._outputs = [output.name for output in graph.output]
        self.nodes = _topological_order([node for node in graph.node if node.op_type != "Constant"])
        self._producers = {name: node for node in self.nodes for name in node.output if name}
        # A step is a node that depends on the inputs' values, not only on shapes or weights.
        self.steps = [node for node in self.nodes if self._varying.intersection(node.output)]

    def _compute(self, names: list[str]) -> Tensors:
        available = {
            name: numpy_helper.to_array(self._weights[name])
            for name in names
            if name in self._weights
        }
        available |= {name: self._feed[name] for name in names if name in self._feed}
        needed_tensors = [name for name in names if name not in available]
        if not needed_tensors:
            return available
        probe = onnx.load(self._path, load_external_data=False)
        del probe.graph.output[:]
        probe.graph.output.extend(map(helper.make_empty_tensor_value_info, needed_tensors))
        # Imported late, because importing onnxruntime writes a telemetry id to the home folder.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._path.parent)
        )
        try:
            session = onnxruntime.InferenceSession(
                probe.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            return available | dict(
                zip(needed_tensors, session.run(needed_tensors, self._feed), strict=True)
            )
        except Exception as error:
            raise MatrixError(
                f"the model's inner tensors cannot be computed here: {error}"
            ) from error

    def _depending_on_inputs(self, ignored: tuple[str, ...] = ()) -> set[str]:
        dependent = set(self._feed)
        for node in self.nodes:
            if node.op_type not in ignored and dependent.intersection(_tensors_read_by(node)):
                dependent.update(filter(None, node.output))
        return dependent

    @functools.cached_property
    def _varying(self) -> set[str]:
        """The tensors that depend on the inputs' values."""
        return self._depending_on_inputs(_SHAPE_OPERATORS)

    def _unquantised(self, name: str) -> str:
        """Returns the float source of a quantised tensor, since an integer off by 1 is no error."""
        while (node := self._producers.get(name)) and name == node.output[0]:
            source = self._producers.get(node.input[0]) if node.op_type == "Cast" else node
            if not source or source.op_type not in _QUANTISING:
                break
            name = node.input[0]
        return name

    def results_after(self, count: int) -> list[str]:
        """Returns the tensors that the first `count` steps pass to later nodes or output."""
        if count == len(self.steps):
            return self._outputs
        later = {name for node in self.steps[count:] for name in _tensors_read_by(node)}
        results = (
            name if name in self._outputs else self._unquantised(name)
            for node in self.steps[:count]
            for name in node.output
            if name in later or name in self._outputs
        )
        return [name for name in dict.fromkeys(results) if name in self._producers]

    def _needed_for(self, outputs: Iterable[str], candidates: list[Any]) -> frozenset[str]:
        needed_tensors, labels = set(outputs), set()
        for node in reversed(candidates):
            if needed_tensors.intersection(node.output):
                labels.add(node_label(node))
                needed_tensors.update(_tensors_read_by(node))
        return frozenset(labels)

    def subgraph_for_outputs(self, outputs: Iterable[str]) -> Subgraph:
        produced = tuple(name for name in outputs if name in self._producers)
        return Subgraph(self._needed_for(produced, self.nodes), produced, is_start=True)

    def count_steps(self, subgraph: Subgraph) -> int:
        return sum(node_label(node) in subgraph.labels for node in self.steps)

    def last_steps(self, subgraph: Subgraph, count: int) -> Subgraph:
        """Returns a subgraph's last `count` steps, with the nodes that prepare their weights."""
        last = set(
            [node_label(node) for node in self.steps if node_label(node) in subgraph.labels][
                -count:
            ]
        )
        fed = self._depending_on_inputs()
        candidates = [
            n for n in self.nodes if node_label(n) in last or not fed.intersection(n.output)
        ]
        outputs = tuple(
            name for name in subgraph.outputs if node_label(self._producers[name]) in last
        )
        return Subgraph(self._needed_for(outputs, candidates), outputs)

    def _external_inputs(self, labels: frozenset[str]) -> list[str]:
        inside = [node for node in self.nodes if node_label(node) in labels]
        produced = {name for node in inside for name in node.output}
        return list(
            dict.fromkeys(n for node in inside for n in _tensors_read_by(node) if n not in produced)
        )

    def inputs_of(self, subgraph: Subgraph) -> list[str]:
        return [name for name in self._external_inputs(subgraph.labels) if name in self._varying]

    def with_predecessors(self, labels: set[str]) -> set[str]:
        read = {
            name
            for node in self.nodes
            if node_label(node) in labels
            for name in _tensors_read_by(node)
        }
        return labels | {node_label(node) for node in self.nodes if read.intersection(node.output)}

    def cut(self, labels: set[str], random_weights: bool = False) -> tuple[Any, Tensors]:
        """Like `cut_subgraph`, with every tensor that the rest of the model reads as an output."""
        produced = [
            name
            for node in self.nodes
            if node_label(node) in labels
            for name in node.output
            if name
        ]
        outside = {
            name
            for node in self.nodes
            if node_label(node) not in labels
            for name in _tensors_read_by(node)
        }
        outputs = [
            name for name in produced if name in outside or name in self._outputs
        ] or produced[-1:]
        return self.cut_subgraph(Subgraph(frozenset(labels), tuple(outputs)), random_weights)

    def _inputs_and_outputs(
        self, subgraph: Subgraph, feed: Tensors, values: Tensors
    ) -> tuple[list[Any], list[Any]]:
        """Declares the inputs and outputs.

        Dynamic dimensions are kept, because with fixed sizes a runtime folds the nodes that read
        shapes, and fuses differently.
        """
        model_inputs = (
            {value.name: value for value in self._model.graph.input} if subgraph.is_start else {}
        )
        inputs = [
            model_inputs.get(name) or _value_info(name, array) for name, array in feed.items()
        ]
        dims = [dim for value in inputs for dim in value.type.tensor_type.shape.dim]
        is_fixed = all(dim.dim_value > 0 for dim in dims)
        declared = {value.name: value for value in self._model.graph.output}
        return inputs, [
            _value_info(name, values[name], is_fixed)
            if hasattr(values[name], "dtype")
            else declared[name]
            for name in subgraph.outputs
        ]

    def cut_subgraph(
        self, subgraph: Subgraph, random_weights: bool = False, recorded: Mapping[str, Any] = {}
    ) -> tuple[Any, Tensors]:
        """Returns a model of only these nodes, without metadata, and its inputs.

        The inputs come from `recorded` if it has them, and are otherwise computed here.
        """
        needed, varying = self._external_inputs(subgraph.labels), self._varying
        values = self._compute([*needed, *subgraph.outputs])
        for name in (*needed, *(name for name in subgraph.outputs if name not in self._outputs)):
            if not hasattr(values[name], "dtype"):
                raise NotATensor(f"the model cannot be cut at {name}, which is not a tensor.")
        for name in recorded.keys() & set(needed):
            # A runtime may give a tensor another rank or type than the model does.
            if recorded[name].size == values[name].size:
                values[name] = recorded[name].reshape(values[name].shape).astype(values[name].dtype)
        rng = np.random.RandomState(0)
        for name in needed if random_weights else ():
            array = values[name]
            is_data = array.dtype.kind == "f" or array.dtype.itemsize == 1 or name in varying
            if is_data and array.dtype.kind in "fiu" and array.size > _MAX_CONSTANT_SIZE:
                values[name] = _random_like(array, rng)
        feed = {name: values[name] for name in needed if name in varying}
        graph = helper.make_graph(
            [node for node in self.nodes if node_label(node) in subgraph.labels],
            "extract",
            *self._inputs_and_outputs(subgraph, feed, values),
            [numpy_helper.from_array(values[name], name) for name in needed if name not in feed],
        )
        for entry in (*graph.node, *graph.input, *graph.output):
            entry.ClearField("doc_string")
            entry.ClearField("metadata_props")
        model = helper.make_model(
            graph, opset_imports=self._model.opset_import, functions=self._model.functions
        )
        # From IR 4 on, a weight need not be listed among the inputs.
        model.ir_version = max(4, self._model.ir_version)
        return model, feed
