"""Reads the nodes of an ONNX model without onnx or protobuf, which an environment may lack."""

from __future__ import annotations

from typing import Iterator

from ..protocol import NodeMessage

_GRAPH, _NODE = 7, 1
_INPUT, _OUTPUT, _NAME, _OPERATOR = 1, 2, 3, 4
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def _varint(data: memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, offset = value | (data[offset] & 0x7F) << shift, offset + 1
        if data[offset - 1] < 0x80:
            break
    return value, offset


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yields the number and bytes of each protobuf field that holds text or another message."""
    offset = 0
    while offset < len(message):
        key, offset = _varint(message, offset)
        if key & 7 == _DELIMITED:
            size, offset = _varint(message, offset)
            yield key >> 3, message[offset : offset + size]
            offset += size
        else:
            offset = (
                _varint(message, offset)[1]
                if key & 7 == _VARINT
                else offset + _FIXED_BYTES[key & 7]
            )


def _node(message: memoryview) -> NodeMessage:
    texts: dict[int, list[str]] = {_INPUT: [], _OUTPUT: [], _NAME: [], _OPERATOR: []}
    for number, value in _fields(message):
        if number in texts:
            texts[number].append(bytes(value).decode())
    return "".join(texts[_NAME]), texts[_OPERATOR][0], texts[_INPUT], texts[_OUTPUT]


def read_nodes(model: memoryview) -> list[NodeMessage]:
    """Returns the nodes of an ONNX model, or an empty list for a model in another format."""
    try:
        graphs = [value for number, value in _fields(model) if number == _GRAPH]
        return [_node(value) for g in graphs for number, value in _fields(g) if number == _NODE]
    except (IndexError, KeyError, ValueError):
        return []
