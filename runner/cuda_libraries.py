"""Checks that every library needed by a first inference on CUDA can be loaded.

Run it alone as `cuda_libraries.py MODULE`, where MODULE is onnxruntime or cv2. The script needs the
driver's library but no GPU. cuDNN ends the process when one of its sub-libraries cannot be loaded,
and the last line of output then gives the cause.
"""

from __future__ import annotations

import ctypes
import importlib
import re
import sys
from pathlib import Path
from typing import Iterable

# cuDNN loads each sub-library, with its dependencies, at the first call into that sub-library.
_VERSION_CHECKS = {
    "8": ("cudnnOpsInferVersionCheck", "cudnnCnnInferVersionCheck", "cudnnAdvInferVersionCheck"),
    "9": tuple(f"cudnn{part}VersionCheck" for part in ("Graph", "Ops", "Cnn", "Adv")),
}
_NVRTC_NAMES = ("libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2")


def _loaded_cuda_libraries() -> list[str]:
    paths = re.findall(r"/\S*/lib(?:cu|nv|npp)[^/\s]*", Path("/proc/self/maps").read_text())
    return sorted(set(paths))


def _load_any(names: Iterable[str]) -> ctypes.CDLL:
    errors = []
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            errors.append(error)
    raise errors[0]


def _load_runtime(module: str) -> None:
    folder = Path(importlib.import_module(module).__path__[0], "capi")
    if module != "onnxruntime":
        return
    # The provider crashes if it is loaded outside a session, so load only the libraries it names.
    provider = (folder / "libonnxruntime_providers_cuda.so").read_bytes()
    versioned_names: dict[bytes, set[str]] = {}
    for name, library in re.findall(rb"\0((lib(?:cu|nvrtc)\w*)\.so(?:\.\d+)+)(?=\0)", provider):
        versioned_names.setdefault(library, set()).add(name.decode())
    for names in versioned_names.values():
        _load_any(sorted(names, reverse=True))
    if b"libcudnn" not in versioned_names:
        # Recent releases load cuDNN at first use, by a name that the provider's file does not show.
        ctypes.CDLL("libcudnn.so.9")


def missing_library(module: str) -> str | None:
    """Returns the name of a library that the runtime's CUDA code needs and cannot load."""
    try:
        _load_runtime(module)
    except (OSError, AttributeError) as error:
        match = re.match(r"(lib[\w.+-]+): cannot open shared object", str(error))
        return match[1] if match else None
    return None


def _load_cudnn() -> None:
    match = re.search(r"(.*)/libcudnn\.so\.(\d+)", "\n".join(_loaded_cuda_libraries()))
    if not match:
        raise OSError("the runtime loads no cuDNN")
    folder, major = match.groups()
    cudnn = ctypes.CDLL(f"libcudnn.so.{major}")
    for check in _VERSION_CHECKS.get(major, ()):
        if status := getattr(cudnn, check)():
            raise OSError(f"{check} gave status {status}")
    for part in Path(folder).glob("libcudnn_*.so.9"):
        ctypes.CDLL(part.name)


def _compile_a_kernel() -> None:
    """Compiles an empty kernel, since NVRTC loads its built-ins library only when it compiles."""
    nvrtc = _load_any(_NVRTC_NAMES)
    program, source = ctypes.c_void_p(), b"__global__ void nothing() {}"
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"nothing.cu", 0, None, None)
    if status := nvrtc.nvrtcCompileProgram(program, 0, None):
        raise OSError(f"libnvrtc cannot compile (status {status})")


if __name__ == "__main__":
    try:
        _load_runtime(sys.argv[1])
        _load_cudnn()
        _compile_a_kernel()
    except (OSError, ImportError) as error:
        sys.exit(str(error))
    print("\n".join(_loaded_cuda_libraries()))
