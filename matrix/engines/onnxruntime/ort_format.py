"""Reads models in the ORT format, with the FlatBuffers classes that onnxruntime includes."""

import functools
import importlib
import importlib.util
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matrix.engines.formats import (
    PARSE_ERRORS,
    FileFetcher,
    ModelContents,
    ModelFormat,
    ModelInput,
    check_download_complete,
)
from matrix.engines.onnx_format import dtype_name
from matrix.errors import MatrixError

_IDENTIFIER = b"ORTM"


@functools.cache
def _schema(name: str) -> Any:
    # Importing onnxruntime.tools would also add this folder to sys.path, but would import PyTorch.
    package = importlib.util.find_spec("onnxruntime")
    assert package and package.origin
    if (folder := str(Path(package.origin).parent / "tools/ort_format_model")) not in sys.path:
        sys.path.append(folder)
    return getattr(importlib.import_module(f"ort_flatbuffers_py.fbs.{name}"), name)


def _read_vector(getter: Callable[[int], Any], count: int) -> list[Any]:
    return list(map(getter, range(count)))


def _read_names(getter: Callable[[int], bytes], count: int) -> list[str]:
    return [name.decode() for name in _read_vector(getter, count)]


def _size(dimension: Any) -> int | str:
    value = dimension.Value()
    if value and value.DimType() == _schema("DimensionValueType").VALUE and value.DimValue() >= 0:
        return int(value.DimValue())
    return ((value and value.DimParam()) or b"").decode()


def _input(path: Path, name: str, type_info: Any) -> ModelInput:
    if type_info.ValueType() != _schema("TypeInfoValue").tensor_type:
        raise MatrixError(f"{path}: input '{name}' is not a tensor. Use `command`.")
    tensor = _schema("TensorTypeAndShape")()
    tensor.Init(type_info.Value().Bytes, type_info.Value().Pos)
    shape = tensor.Shape()
    sizes = tuple(map(_size, _read_vector(shape.Dim, shape.DimLength()))) if shape else ()
    return ModelInput(name, dtype_name(tensor.ElemType()), sizes, None, has_rank=bool(shape))


def _contents(path: Path) -> ModelContents:
    graph = _schema("InferenceSession").GetRootAs(path.read_bytes()).Model().Graph()
    values = _read_vector(graph.NodeArgs, graph.NodeArgsLength())
    types = {value.Name().decode(): value.Type() for value in values}
    weights = {
        w.Name().decode() for w in _read_vector(graph.Initializers, graph.InitializersLength())
    }
    inputs = [
        name for name in _read_names(graph.Inputs, graph.InputsLength()) if name not in weights
    ]
    nodes = tuple(
        (
            (node.Name() or b"").decode(),
            node.OpType().decode(),
            _read_names(node.Inputs, node.InputsLength()),
            _read_names(node.Outputs, node.OutputsLength()),
        )
        for node in _read_vector(graph.Nodes, graph.NodesLength())
    )
    return ModelContents(tuple(_input(path, name, types[name]) for name in inputs), nodes)


def _read(path: Path, _fetch: FileFetcher) -> ModelContents:
    if check_download_complete(path, ".ort")[4:8] != _IDENTIFIER:
        raise MatrixError(
            f"{path} is not in the ORT format. If the file is an ONNX model, rename it to .onnx."
        )
    try:
        return _contents(path)
    except (*PARSE_ERRORS, struct.error) as error:
        raise MatrixError(f"{path} is cut short. Convert or download the model again.") from error


ORT = ModelFormat("a model in the ORT format", (".ort",), "FILE.ort", _read)
