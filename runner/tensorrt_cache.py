"""TensorRT's built engines, in the scratch folder that outlasts the launches."""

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
    """onnxruntime names an engine by the graph's names alone, so each model gets a folder."""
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
    """Each file, with the time when it was written."""
    files = (path for path in Path(_FOLDER).rglob("*") if path.is_file())
    return {str(path): path.stat().st_mtime_ns for path in files}


def pack() -> str | None:
    """The folder as a zip file in Base64, unless it is too large to send."""
    files, packed = contents(), io.BytesIO()
    if sum(map(os.path.getsize, files)) > _MAX_RETURNED_BYTES:
        return None
    with zipfile.ZipFile(packed, "w") as archive:
        for path in files:
            archive.write(path, os.path.relpath(path, _FOLDER))
    return base64.b64encode(packed.getvalue()).decode()
