"""Reads input tensors from the .npz file that all environments share, and encodes outputs."""

from __future__ import annotations

import base64
import io
import json
import mmap
from typing import Any

import numpy as np

from .engines.base import InputTensors

# The size is a multiple of three, so that the pieces can be joined while still in Base64.
_PIECE_BYTES = 3 * 2**20
_unsent = io.BytesIO()


def _copy_at_page_offset(array: Any, offset: int) -> Any:
    """Returns a copy of the array that starts `offset` bytes into a page.

    The alignment of an input can change a layer's time.
    """
    if array.dtype.kind not in "biufc" or not array.size:
        return array
    buffer = np.empty(array.nbytes + mmap.PAGESIZE, np.uint8)
    start = (offset - buffer.ctypes.data) % mmap.PAGESIZE
    copy = buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_feeds(path: str, offset: int = 0) -> list[InputTensors]:
    """Returns the input tensors of each inference. Each array starts `offset` bytes into a page."""
    with np.load(path) as file:
        return [
            {
                name: _copy_at_page_offset(file[f"{position}_{index}"], offset)
                for index, name in enumerate(names)
            }
            for position, names in enumerate(json.loads(str(file["names"])))
        ]


def flatten_outputs(name: str, value: Any) -> InputTensors:
    """Converts sequences, maps and strings to plain arrays, which can be saved without pickle."""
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
    """Saves the outputs as an .npz file in memory, and returns its first piece in Base64.

    The file is sent in pieces because each process on the way copies a message several times.
    """
    arrays: InputTensors = {f"0_{index}": array for index, array in enumerate(outputs.values())}
    _unsent.seek(0)
    _unsent.truncate()
    np.savez(_unsent, names=np.array(json.dumps([list(outputs)])), **arrays)
    _unsent.seek(0)
    return next_chunk()


def next_chunk() -> str:
    """Returns the next piece of the encoded outputs in Base64, or "" after the last piece."""
    piece = _unsent.read(_PIECE_BYTES)
    if not piece:
        _unsent.truncate(0)
    return base64.b64encode(piece).decode()
