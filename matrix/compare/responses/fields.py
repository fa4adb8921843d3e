"""Splits the body of a response into named fields, each with a list of values.

The elements of a long list share their fields, so `results[].score` holds every result's score.
"""

import contextlib
import hashlib
import io
import json
import re
import struct
import wave
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

# `structure` holds the types, list lengths and constants such as null. `signal` holds pixels or
# audio samples, and `size` holds the length of compressed audio or video.
ValueKind = Literal["structure", "number", "text", "signal", "size", "bytes"]
BODY = "the body"
_MAX_PIXELS = 2**24
_MAX_DEPTH = 40
# A list up to this length is often a record, such as a box and its score, whose positions have
# different meanings and scales.
_MAX_RECORD_LENGTH = 8
_MAX_KEY_LENGTH = 40
_DECIMAL = r"[-+]?\d{1,20}(?:\.\d{1,30}(?:[eE][-+]?\d{1,3})?|[eE]-\d{1,3})"
_WORD = re.compile(
    rf"\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\d[\d.]{{0,30}} ?(?:[mµun]s|s|secs?|seconds)\b"
    rf"|(?<![\w.])(?P<number>{_DECIMAL})(?!\w|\.\d)|\w+|\S"
)


class ResponseField(NamedTuple):
    """The path of a field, such as `results[].score`, and the kind of values that it holds."""

    path: str
    kind: ValueKind


FieldValues = dict[ResponseField, Any]


def _child_path(path: str, key: str) -> str:
    name = key if len(key) <= _MAX_KEY_LENGTH else f"{key[:_MAX_KEY_LENGTH]}…"
    return f"{path}.{name}" if path else name


def _add_value(fields: FieldValues, path: str, value: Any, depth: int = 0) -> None:
    structure = fields[ResponseField(path, "structure")]
    if depth > _MAX_DEPTH:
        fields[ResponseField(path, "text")].append(json.dumps(value))
    elif isinstance(value, dict):
        structure.append("an object")
        for key in sorted(value):
            _add_value(fields, _child_path(path, key), value[key], depth + 1)
    elif isinstance(value, list):
        structure.append(f"a list of {len(value):,}")
        is_record = len(value) <= _MAX_RECORD_LENGTH and any(
            isinstance(element, int | float) for element in value
        )
        for index, element in enumerate(value):
            _add_value(fields, f"{path}[{index if is_record else ''}]", element, depth + 1)
    elif value is None or isinstance(value, bool):
        structure.append(json.dumps(value))
    elif isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**53):
        structure.append("a number")
        fields[ResponseField(path, "number")].append(value)
    else:
        structure.append("a string")
        # Some servers write their scores as strings.
        is_decimal = re.fullmatch(_DECIMAL, str(value))
        key = ResponseField(path, "number" if is_decimal else "text")
        fields[key].append(float(value) if is_decimal else str(value))


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _events(text: str) -> Iterator[dict[str, Any]]:
    """Yields each server-sent event. Comments, which only keep a connection open, are skipped."""
    for block in re.sub(r"\r\n?", "\n", text).split("\n\n"):
        lines: dict[str, list[str]] = defaultdict(list)
        for name, _, value in (line.partition(":") for line in block.split("\n")):
            lines[name].append(value.removeprefix(" "))
        if "data" in lines:
            event: dict[str, str] = {
                name: lines[name][-1] for name in ("event", "id") if name in lines
            }
            yield {**event, "data": _json_or_text("\n".join(lines["data"]))}


def _text_fields(text: str, media_type: str) -> FieldValues:
    fields: FieldValues = defaultdict(list)
    if media_type == "text/event-stream":
        _add_value(fields, "events", list(_events(text)))
        return fields
    with contextlib.suppress(ValueError):
        _add_value(fields, "", json.loads(text))
        return fields
    with contextlib.suppress(ValueError):
        lines = [json.loads(line) for line in text.split("\n") if line.strip()]
        if lines:
            _add_value(fields, "lines", lines)
            return fields
    fields[ResponseField("", "structure")].append("plain text")
    for word in _WORD.finditer(text):
        fields[ResponseField("", "text")].append("0.0" if word["number"] else word[0])
        if word["number"]:
            fields[ResponseField("the numbers in the text", "number")].append(float(word[0]))
    return fields


def _wave_fields(body: bytes) -> FieldValues | None:
    with (
        contextlib.suppress(wave.Error, EOFError, RuntimeError),
        wave.open(io.BytesIO(body)) as audio,
    ):
        if audio.getsampwidth() in (2, 4):
            data = audio.readframes(len(body))
            width = audio.getsampwidth()
            samples = np.frombuffer(data, f"<i{width}", len(data) // width)
            layout = f"{audio.getnchannels()}-channel audio at {audio.getframerate()} Hz"
            return {
                ResponseField("", "structure"): [layout],
                ResponseField("the audio samples", "signal"): samples,
            }
    return None


def _pixel_count(body: bytes) -> int | None:
    """Returns the size that a PNG or JPEG image declares, or None for any other data."""
    if body.startswith(b"\x89PNG") and len(body) >= 24:
        width, height = struct.unpack(">II", body[16:24])
        return int(width * height)
    position = 2
    while body.startswith(b"\xff\xd8") and position + 9 <= len(body):
        marker, length, _, height, width = struct.unpack_from(">xBHBHH", body, position)
        if marker in (0xC0, 0xC1, 0xC2):
            return int(width * height)
        position += 2 + length
    return None


def _image_fields(body: bytes) -> FieldValues | None:
    if not 0 < (_pixel_count(body) or 0) <= _MAX_PIXELS:
        return None
    import cv2

    pixels = cv2.imdecode(np.frombuffer(body, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        return None
    return {
        ResponseField("", "structure"): [f"an image of {pixels.shape[1]}x{pixels.shape[0]}"],
        ResponseField("the pixels", "signal"): pixels.ravel(),
    }


def _binary_fields(body: bytes, media_type: str) -> FieldValues:
    if decoded := _wave_fields(body) or _image_fields(body):
        return decoded
    # Rounding in a model changes nearly every byte of compressed audio or video.
    if media_type.startswith(("audio/", "video/")):
        return {ResponseField(f"the length of the {media_type[:5]}", "size"): [len(body)]}
    return {
        ResponseField("", "structure"): [f"binary data of {len(body):,} bytes"],
        ResponseField("", "bytes"): [hashlib.sha256(body).hexdigest()],
    }


def split_into_fields(body: bytes, content_type: str) -> FieldValues:
    """Returns the fields of JSON, NDJSON, server-sent events, text, an image or other data."""
    media_type = content_type.partition(";")[0].strip().lower()
    with contextlib.suppress(UnicodeDecodeError, RecursionError):
        if b"\0" not in body:
            return dict(_text_fields(body.decode("utf-8-sig"), media_type))
    return _binary_fields(body, media_type)
