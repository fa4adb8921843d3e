"""Follows an integer input through an ONNX graph, to find the values that the graph accepts."""

import functools
from collections.abc import Iterator
from typing import Any, Literal

from matrix.engines.formats import DimensionSize, InputUsage

# How a tensor depends on the traced input. An int: the tensor holds the input's values plus that
# offset. "integer" or "float": the tensor is the result of other arithmetic on the input.
# "bounded": the size of the values no longer depends on the input, as after a comparison.
_Dependence = int | Literal["integer", "float", "bounded"]

# These operators pass on the values of their first operand. Their other operands are sizes, axes or
# bounds.
_REARRANGE = {
    *("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice"),
    *("Expand", "Tile", "Split", "Pad", "Gather", "GatherElements", "GatherND", "Clip"),
    *("ReduceMax", "ReduceMin", "Abs", "Relu"),
}
_SELECT = {"Concat", "Where", "Min", "Max"}
_COMPUTE_FROM_FIRST = {"Div", "Pow", "CumSum", "ReduceSum", "ReduceMean", "DequantizeLinear"}
_COMPUTE = {
    *("Add", "Sub", "Mul", "Neg", "Sum", "Floor", "Ceil", "Round", "MatMul"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"),
}
_BOUND = {
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or", "Xor"),
    *("Sign", "ArgMax", "ArgMin"),
}
_IGNORE_VALUES = {"Shape", "Size"}
_TAKE_FLOAT_SIZES = {"Resize", "Upsample", "Range"}
# FLOAT, FLOAT16, DOUBLE and BFLOAT16.
_FLOAT_TYPES = (1, 10, 11, 16)
_EMBEDDINGS = {0: 2, 1: 4, 8: 3}
# For each operator: a map from the position of an index operand to the position of its table.
_TABLES = {
    "Gather": {1: 0},
    "GatherElements": {1: 0},
    "GatherBlockQuantized": {1: 0},
    "EmbedLayerNormalization": _EMBEDDINGS,
    "QEmbedLayerNormalization": {0: 2, 1: 4},
    "NegativeLogLikelihoodLoss": {1: 0},
    "SoftmaxCrossEntropyLoss": {1: 0},
}
# For each operator: the position of the operand that holds the output shape or sequence lengths.
_SHAPES = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Resize": 3}
_LENGTHS = {"LSTM": 4, "GRU": 4, "RNN": 4, "ReverseSequence": 1}
_MAX_CONSTANT_BYTES = 1024


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _all_graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for body in (body for node in graph.node for body in _subgraphs(node)):
        yield from _all_graphs(body)


def _attribute(node: Any, default: int, *names: str) -> int:
    return int(
        next((attribute.i for attribute in node.attribute if attribute.name in names), default)
    )


def _constants(graph: Any) -> dict[str, Any]:
    constants = {
        tensor.name: tensor for subgraph in _all_graphs(graph) for tensor in subgraph.initializer
    }
    for node in (node for subgraph in _all_graphs(graph) for node in subgraph.node):
        if node.op_type == "Constant":
            values = (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            constants.update(zip(node.output, values, strict=False))
    return constants


def _declared_shapes(graph: Any) -> dict[str, list[int | str]]:
    return {
        value.name: [dim.dim_value if dim.dim_value > 0 else dim.dim_param for dim in shape.dim]
        for subgraph in _all_graphs(graph)
        for value in (*subgraph.value_info, *subgraph.output, *subgraph.input)
        if (shape := value.type.tensor_type.shape).dim
    }


class GraphTensors:
    """Looks up the shapes and the constant values of a model's tensors."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._constants = _constants(model.graph)
        self._inputs = [value.name for value in model.graph.input]
        self._declared = _declared_shapes(model.graph)
        self._declared |= {name: list(tensor.dims) for name, tensor in self._constants.items()}

    @functools.cached_property
    def _inferred(self) -> dict[str, list[int | str]]:
        # Imported late: the import takes a second, and most tables are weights with declared
        # shapes.
        import onnx

        without_weights = onnx.ModelProto.FromString(self._model.SerializeToString())
        for tensor in without_weights.graph.initializer:
            if len(tensor.raw_data) > _MAX_CONSTANT_BYTES:
                tensor.ClearField("raw_data")
        try:
            return _declared_shapes(
                onnx.shape_inference.infer_shapes(without_weights, data_prop=True).graph
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return {}

    def _size_in(
        self, shapes: dict[str, list[int | str]], name: str, axis: int
    ) -> DimensionSize | None:
        shape = shapes.get(name, [])
        if not -len(shape) <= axis < len(shape):
            return None
        if isinstance(size := shape[axis], int):
            return size
        if name in self._inputs:
            return name, axis
        owners = (
            input_name
            for input_name in self._inputs
            if size and size in self._declared.get(input_name, ())
        )
        return next(
            ((input_name, self._declared[input_name].index(size)) for input_name in owners), None
        )

    def size(self, name: str, axis: int) -> DimensionSize | None:
        """Returns the declared or inferred size of a tensor's axis, or None if unknown."""
        declared = self._size_in(self._declared, name, axis)
        return declared or self._size_in(self._inferred, name, axis)

    def declared_shape(self, name: str) -> tuple[DimensionSize, ...]:
        """Returns a tensor's declared shape, or () if any size is unknown."""
        rank = len(self._declared.get(name, ()))
        sizes = [self._size_in(self._declared, name, axis) for axis in range(rank)]
        return tuple(filter(None, sizes)) if all(sizes) else ()

    def number(self, name: str) -> int | None:
        """Returns the value of a constant that holds one integer, or None for any other tensor."""
        tensor = self._constants.get(name)
        if tensor is None or set(tensor.dims) - {1} or tensor.external_data:
            return None
        from onnx import numpy_helper

        value = numpy_helper.to_array(tensor)
        return int(value.item()) if value.dtype.kind in "iu" else None


class _InputTrace:
    """Follows one input through a graph, and collects the fields of its InputUsage."""

    def __init__(self, name: str, tensors: GraphTensors) -> None:
        self._name = name
        self._tensors = tensors
        self.dependences: dict[str, _Dependence] = {name: 0}
        self.usage: dict[str, Any] = {"indexes": ()}

    def follow(self, graph: Any) -> None:
        for node in graph.node:
            results = [
                self._record_use(node, position, self.dependences[name])
                for position, name in enumerate(node.input)
                if name in self.dependences and node.op_type not in _IGNORE_VALUES
            ]
            for body in _subgraphs(node):
                self.follow(body)
                results += ["integer" for output in body.output if output.name in self.dependences]
            result = self._merged(node, [value for value in results if value is not None])
            for name in filter(None, node.output):
                # The two branches of an If may use one name for different tensors.
                self.dependences.pop(name, None)
                self.dependences |= {} if result is None else {name: result}

    @staticmethod
    def _merged(node: Any, results: list[_Dependence]) -> _Dependence | None:
        offsets = [result for result in results if isinstance(result, int)]
        for kind in ("integer", "float"):
            if kind in results:
                return kind
        if offsets and (len(offsets) == 1 or node.op_type in _SELECT):
            # Exporters write Where(ids < 0, ids + rows, ids) for negative indices.
            return min(offsets, key=abs)
        return "bounded" if results else None

    def _record_index(self, size: DimensionSize | None, dependence: _Dependence) -> None:
        if size and isinstance(dependence, int):
            self.usage["indexes"] += ((size, dependence),)
        else:
            self.usage["has_unknown_limits"] = True

    def _record_final_use(self, node: Any, position: int, dependence: _Dependence) -> bool:
        """Records an index, length or shape operand. Returns False for any other operand."""
        op, tensors = node.op_type, self._tensors
        if (table := _TABLES.get(op, {}).get(position)) is not None and node.input[table:]:
            axis = 1 if op.endswith("Loss") else _attribute(node, 0, "axis", "gather_axis")
            is_exact = isinstance(dependence, int)
            self._record_index(
                tensors.size(node.input[table], axis) if is_exact else None, dependence
            )
        elif (op, position) == ("OneHot", 0) and node.input[1:]:
            self._record_index(tensors.number(node.input[1]), dependence)
        elif _LENGTHS.get(op) == position and dependence == 0:
            self.usage["length"] = tensors.size(
                node.input[0], _attribute(node, 0, "layout", "time_axis")
            )
            self.usage["has_unknown_limits"] = True
        elif _SHAPES.get(op) == position and node.input[position] == self._name and node.output:
            self.usage["shape"] = tensors.declared_shape(node.output[0])
            self.usage["has_unknown_limits"] = True
        else:
            return False
        return True

    def _output_dependence(
        self, node: Any, position: int, dependence: _Dependence
    ) -> _Dependence | None:
        """Returns how the node's outputs depend on the input through this operand.

        Returns None if the operand is not known to accept every value.
        """
        op = node.op_type
        computed: _Dependence = "float" if dependence == "float" else "integer"
        if op == "Cast":
            is_float = _attribute(node, 0, "to") in _FLOAT_TYPES
            return "float" if is_float else "integer" if dependence == "float" else dependence
        if op in _BOUND or (op, position) in (("Mod", 0), ("Where", 0)):
            return "bounded"
        if op in _SELECT or (op in _REARRANGE and position == 0):
            return dependence
        if isinstance(dependence, int) and (op == "Add" or (op, position) == ("Sub", 0)):
            number = self._tensors.number(node.input[position - 1])
            return computed if number is None else dependence + (number if op == "Add" else -number)
        return computed if op in _COMPUTE or (op in _COMPUTE_FROM_FIRST and not position) else None

    def _record_use(self, node: Any, position: int, dependence: _Dependence) -> _Dependence | None:
        """Records how the operand is used, and returns how the outputs depend on the input."""
        op = node.op_type
        self.usage["is_used"] = True
        if op in ("If", "Loop"):
            self.usage["chooses_branch"] = True
        if (op, position) == ("GroupQueryAttention", 5):
            self.usage["counts_cached_tokens"] = True
        if dependence == "bounded":
            return (
                dependence
                if self._output_dependence(node, position, "integer") is not None
                else None
            )
        if self._record_final_use(node, position, dependence):
            return None
        output_dependence = self._output_dependence(node, position, dependence)
        if output_dependence is None and (dependence != "float" or op in _TAKE_FLOAT_SIZES):
            self.usage["has_unknown_limits"] = True
        return output_dependence


def trace_input_usage(name: str, graph: Any, tensors: GraphTensors) -> InputUsage:
    trace = _InputTrace(name, tensors)
    trace.follow(graph)
    return InputUsage(**trace.usage)
