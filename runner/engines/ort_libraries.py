"""Finds CUDA and cuDNN in NVIDIA's wheels, as `onnxruntime-gpu[cuda,cudnn]` installs them."""

from __future__ import annotations

import ctypes
import sys

import onnxruntime as ort


def _loads(on_linux: str, on_windows: str) -> bool:
    try:
        # With this mode Windows searches PATH, as it does for onnxruntime.
        ctypes.CDLL(on_windows if sys.platform == "win32" else on_linux, winmode=0)
    except OSError:
        return False
    return True


def preload() -> None:
    """Only what the loader cannot find, since a wheel would hide the environment's own CUDA."""
    major = str(getattr(ort, "cuda_version", "")).partition(".")[0]
    if not (major and hasattr(ort, "preload_dlls")):
        return
    has_cuda = all(
        _loads(f"lib{name}.so.{major}", f"{name}64_{major}.dll") for name in ("cublasLt", "cudart")
    )
    has_cudnn = _loads("libcudnn.so.9", "cudnn64_9.dll")
    if not (has_cuda and has_cudnn):
        ort.preload_dlls(cuda=not has_cuda, cudnn=not has_cudnn)
