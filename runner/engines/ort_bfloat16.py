"""Passes bfloat16 tensors to and from onnxruntime as OrtValues, because NumPy has no bfloat16."""

from __future__ import annotations

import ctypes
from typing import Any, Callable, Sequence

import numpy as np
import onnxruntime as ort

from ..channel import RunnerError
from .base import InputTensors, LazyOutputs, bfloat16_to_float32

TYPE = "tensor(bfloat16)"
_ONNX_NUMBER = 16


def has_bfloat16_output(session: Any) -> bool:
    return any(output.type == TYPE for output in session.get_outputs())


def to_bfloat16(tensor: Any) -> Any:
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise RunnerError(
            f"onnxruntime {ort.__version__} takes no bfloat16 input. Use 1.20 or later."
        )
    bits = (tensor.view(np.uint32) >> 16).astype(np.uint16)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _ONNX_NUMBER)


def as_array(value: Any) -> Any:
    if value.data_type() != TYPE:
        return value.numpy()
    if value.device_name().lower() != "cpu":
        raise RunnerError("a bfloat16 output cannot be read from the device. Turn io_binding off.")
    count = int(np.prod(value.shape()))
    data = ctypes.string_at(value.data_ptr(), 2 * count) if count else b""
    return bfloat16_to_float32(np.frombuffer(data, np.uint16).reshape(value.shape()))


def bind(
    session: Any, names: list[str], feed: InputTensors, options: Any
) -> Callable[[], Sequence[Any]]:
    values = {
        name: tensor
        if isinstance(tensor, ort.OrtValue)
        else ort.OrtValue.ortvalue_from_numpy(tensor)
        for name, tensor in feed.items()
    }
    return lambda: LazyOutputs(session.run_with_ort_values(names, values, options), as_array)
