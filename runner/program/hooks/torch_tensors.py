"""Finds the tensors in the arguments or the result of a call, and copies them outside the heap."""

from __future__ import annotations

import dataclasses
import itertools
import mmap
from collections.abc import Mapping
from typing import Any, Iterator

import numpy as np
import torch

from ..models import ModelRecorder

MAX_TENSORS = 32
_MAX_BYTES = 2**26
_MAX_DEPTH = 4


def parts_of(value: Any) -> list[tuple[Any, Any]] | None:
    """Returns the keys and values of a container, or None for any other value."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return list(zip(getattr(value, "_fields", range(len(value))), value))
    return None


def named_tensors(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (torch.Tensor, np.ndarray)):
        yield name, value
    elif depth < _MAX_DEPTH:
        parts = parts_of(value)
        if parts is None and dataclasses.is_dataclass(value):
            parts = [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
        for key, part in parts or ():
            part_name = f"{name}[{key}]" if isinstance(key, int) else f"{name}.{key}"
            yield from named_tensors(part, part_name, depth + 1)


def copied_array(tensor: Any) -> Any:
    """Returns a tensor's values as an array, or None if the tensor is too large or not dense.

    `Tensor.numpy()` is not used, because the program could no longer resize that tensor.
    """
    if isinstance(tensor, np.ndarray):
        return tensor
    try:
        name = str(tensor.dtype).rpartition(".")[2]
        dtype = np.dtype("float32" if name.startswith(("bfloat", "float8")) else name)
        size = tensor.numel() * dtype.itemsize
        if size > _MAX_BYTES:
            return None
        array = np.frombuffer(mmap.mmap(-1, size or 1), dtype, tensor.numel()).reshape(tensor.shape)
        torch.from_numpy(array).copy_(tensor.detach())
    except (RuntimeError, TypeError, ValueError):
        return None
    return array


def copied_outputs(result: Any, recorder: ModelRecorder) -> dict[str, Any]:
    with recorder.untimed():
        tensors = itertools.islice(named_tensors(result, "output"), MAX_TENSORS)
        return {name.replace("output.", "", 1): copied_array(tensor) for name, tensor in tensors}
