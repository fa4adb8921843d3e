"""ONNX's protobuf messages by themselves: `import onnx` takes a second, mostly in ml_dtypes."""

import functools
import importlib.util
import re
from pathlib import Path
from typing import Any

_PLAIN = re.compile(r"float(16)?|double|string|bool|u?int(8|16|32|64)")
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


@functools.cache
def messages() -> Any:
    package = importlib.util.find_spec("onnx")
    assert package and package.origin
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def is_type(element_type: int) -> bool:
    """0 is UNDEFINED."""
    return element_type in messages().TensorProto.DataType.values()[1:]


def dtype_name(element_type: int) -> str:
    name: str = messages().TensorProto.DataType.Name(element_type).lower()
    if not _PLAIN.fullmatch(name):
        # NumPy knows the narrow types only once onnx has registered them.
        import onnx

        return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)
    return _NUMPY_NAMES.get(name, name)
