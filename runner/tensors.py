"""Tensors on their way in (one .npz for all environments) and out (bytes in a message)."""

from __future__ import annotations

import base64
import io
import json
import mmap
from typing import Any

import numpy as np

from .engines.base import InputTensors

# A multiple of three, so that pieces in Base64 can be joined.
_PIECE_BYTES = 3 * 2**20
_unsent = io.BytesIO()


def _copy_at_page_offset(array: Any, offset: int) -> Any:
    """A copy that starts so far into a page. How an input is aligned can change a layer's time."""
    if array.dtype.kind not in "biufc" or not array.size:
        return array
    buffer = np.empty(array.nbytes + mmap.PAGESIZE, np.uint8)
    start = (offset - buffer.ctypes.data) % mmap.PAGESIZE
    copy = buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_feeds(path: str, offset: int = 0) -> list[InputTensors]:
    with np.load(path) as file:
        return [
            {
                name: _copy_at_page_offset(file[f"{position}_{index}"], offset)
                for index, name in enumerate(names)
            }
            for position, names in enumerate(json.loads(str(file["names"])))
        ]


def flatten_outputs(name: str, value: Any) -> InputTensors:
    """Sequences, maps and strings become plain arrays, which need no pickle."""
    if isinstance(value, dict):
        return {name: np.array([value[key] for key in sorted(value)])}
    if isinstance(value, (list, tuple)):
        parts = (
            flatten_outputs(f"{name}[{index}]", element) for index, element in enumerate(value)
        )
        return {key: array for part in parts for key, array in part.items()}
    array = np.array(value)
    return {name: array.astype(str) if array.dtype == object else array}


def encode_outputs(outputs: InputTensors) -> str:
    """The first piece of their file. Each process on the way copies a message several times."""
    arrays: InputTensors = {f"0_{index}": array for index, array in enumerate(outputs.values())}
    _unsent.seek(0)
    _unsent.truncate()
    np.savez(_unsent, names=np.array(json.dumps([list(outputs)])), **arrays)
    _unsent.seek(0)
    return next_chunk()


def next_chunk() -> str:
    piece = _unsent.read(_PIECE_BYTES)
    if not piece:
        _unsent.truncate(0)
    return base64.b64encode(piece).decode()
