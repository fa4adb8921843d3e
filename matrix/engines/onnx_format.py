"""Reads ONNX models.

Only ONNX's protobuf module is loaded, because `import onnx` takes a second.
"""

import functools
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix.engines.formats import (
    FileFetcher,
    ModelContents,
    ModelFormat,
    ModelInput,
    check_download_complete,
    fetch_weight_files,
)
from matrix.engines.onnx_input_usage import GraphTensors, trace_input_usage
from matrix.errors import MatrixError

_KEEPS_VALUES = ("Cast", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Flatten")
_BUILTIN_NUMPY_TYPES = re.compile(r"float(16)?|double|string|bool|u?int(8|16|32|64)")
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


@functools.cache
def _protobuf_module() -> Any:
    package = importlib.util.find_spec("onnx")
    assert package and package.origin
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_known_type(element_type: int) -> bool:
    """Returns whether ONNX defines this element type. The first value, 0, is UNDEFINED."""
    return element_type in _protobuf_module().TensorProto.DataType.values()[1:]


def dtype_name(element_type: int) -> str:
    """Returns the NumPy name of an ONNX element type."""
    name: str = _protobuf_module().TensorProto.DataType.Name(element_type).lower()
    if not _BUILTIN_NUMPY_TYPES.fullmatch(name):
        # NumPy knows types such as bfloat16 only after onnx has registered them.
        import onnx

        return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)
    return _NUMPY_NAMES.get(name, name)


def read_proto(path: Path) -> Any:
    """Returns the file's ModelProto.

    Raises MatrixError if the file is not a complete ONNX model.
    """
    from google.protobuf.message import DecodeError

    start = check_download_complete(path, ".onnx")
    if start.startswith((b"PK\x03\x04", b"\x80\x02", b"\x89HDF")):
        raise MatrixError(f"{path} is a checkpoint or an archive. Export the model to ONNX first.")
    try:
        proto = _protobuf_module().ModelProto.FromString(path.read_bytes())
    except DecodeError:
        proto = None
    if proto is None or not proto.graph.output or not proto.opset_import:
        raise MatrixError(
            f"{path} is cut short or is not an ONNX model. Export or download the model again."
        )
    return proto


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def _external_files(graph: Any) -> list[str]:
    entries = (entry for tensor in _tensors(graph) for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def _check_weights(path: Path, graph: Any) -> None:
    for tensor in _tensors(graph):
        external_data = {entry.key: entry.value for entry in tensor.external_data}
        if name := external_data.get("location"):
            end = sum(
                int(external_data[k])
                for k in ("offset", "length")
                if external_data.get(k, "").isdecimal()
            )
            if (path.parent / name).stat().st_size < end:
                raise MatrixError(
                    f"{path}: the weight file {name} is cut short or is a Git LFS pointer. "
                    "Download that file again."
                )


def _table_rows(graph: Any, name: str) -> int | None:
    """Returns the row count of the smallest weight table that the named input indexes."""
    sizes = {tensor.name: tensor.dims for tensor in graph.initializer}
    aliases, rows = {name}, []
    for node in graph.node:
        if node.op_type in _KEEPS_VALUES and node.input[0] in aliases:
            aliases.add(node.output[0])
        elif node.op_type == "Gather" and node.input[1] in aliases and node.input[0] in sizes:
            axis = next(
                (attribute.i for attribute in node.attribute if attribute.name == "axis"), 0
            )
            rows.append(sizes[node.input[0]][axis])
    return min(rows, default=None)


def _inputs(path: Path, model: Any) -> Iterator[ModelInput]:
    graph, tensors = model.graph, functools.cache(lambda: GraphTensors(model))
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    for value in graph.input:
        if value.name in weights:
            continue
        if not value.type.HasField("tensor_type"):
            raise MatrixError(f"{path}: input '{value.name}' is not a tensor. Use `command`.")
        tensor = value.type.tensor_type
        if not _is_known_type(tensor.elem_type):
            raise MatrixError(
                f"{path}: input '{value.name}' has no known type. Export the model again."
            )
        dtype = dtype_name(tensor.elem_type)
        shape = tuple(
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param
            for d in tensor.shape.dim
        )
        rows = _table_rows(graph, value.name)
        is_integer = dtype.startswith(("int", "uint", "bool"))
        usage = trace_input_usage(value.name, graph, tensors()) if is_integer else None
        yield ModelInput(value.name, dtype, shape, rows, tensor.HasField("shape"), usage)


def _read(path: Path, fetch: FileFetcher) -> ModelContents:
    model = read_proto(path)
    graph = model.graph
    weights = fetch_weight_files(path, _external_files(graph), fetch)
    _check_weights(path, graph)
    nodes = tuple((n.name, n.op_type, list(n.input), list(n.output)) for n in graph.node)
    return ModelContents(tuple(_inputs(path, model)), nodes, weights)


ONNX = ModelFormat("an ONNX model", (".onnx",), "FILE.onnx", _read)
