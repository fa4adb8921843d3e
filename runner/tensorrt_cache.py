"""Keeps the engines that TensorRT builds in the scratch folder, which outlasts the launches."""

from __future__ import annotations

import base64
import contextlib
import ctypes
import io
import os
import sys
import zipfile
from pathlib import Path

_FOLDER = "tensorrt"
_MAX_RETURNED_BYTES = 2**29


def folder_for(model_hash: str) -> str:
    """Returns the cache folder of one model.

    onnxruntime names an engine only by the names in the graph, so models cannot share a folder.
    """
    folder = os.path.abspath(os.path.join(_FOLDER, model_hash))
    os.makedirs(folder, exist_ok=True)
    return folder


def library_version() -> str:
    for name in (
        ("nvinfer_10.dll",) if sys.platform == "win32" else ("libnvinfer.so.10", "libnvinfer.so.8")
    ):
        with contextlib.suppress(OSError, AttributeError):
            return str(ctypes.CDLL(name).getInferLibVersion())
    return "unknown"


def unpack(packed: str) -> None:
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(packed))) as archive:
        archive.extractall(_FOLDER)


def contents() -> dict[str, int]:
    """Returns the modification time of each file in the cache, by path."""
    files = (path for path in Path(_FOLDER).rglob("*") if path.is_file())
    return {str(path): path.stat().st_mtime_ns for path in files}


def pack() -> str | None:
    """Returns the cache as a zip file in Base64, or None if the cache is too large to send."""
    files, packed = contents(), io.BytesIO()
    if sum(map(os.path.getsize, files)) > _MAX_RETURNED_BYTES:
        return None
    with zipfile.ZipFile(packed, "w") as archive:
        for path in files:
            archive.write(path, os.path.relpath(path, _FOLDER))
    return base64.b64encode(packed.getvalue()).decode()
