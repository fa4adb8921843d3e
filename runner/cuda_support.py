"""Reads whether a runtime's build can use CUDA, as the text of the `cuda_support` fact.

Run alone as `cuda_support.py MODULE MODEL`, the file prints facts about one runtime as JSON. MODEL
is a small ONNX model in hexadecimal. The file imports nothing from the runner.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import re
import sys
import warnings
from typing import Any

_CUDA_PROVIDER = "CUDAExecutionProvider"


def _state(is_built: object, error: str = "") -> str:
    return (error or "built") if is_built else "not built"


def onnxruntime_support(ort: Any, trial_model: bytes = b"") -> str:
    """With `trial_model`, the provider is also started, which logs why it fails if it does."""
    is_built, error = _CUDA_PROVIDER in ort.get_available_providers(), ""
    if is_built and trial_model:
        session = ort.InferenceSession(trial_model, None, providers=[_CUDA_PROVIDER])
        error = "" if _CUDA_PROVIDER in session.get_providers() else "the CUDA provider failed"
    return f"onnxruntime: {_state(is_built, error)}"


def opencv_support(cv2: Any) -> str:
    is_built = re.search(r"NVIDIA CUDA:\s+YES", cv2.getBuildInformation())
    return f"opencv: {_state(is_built)}"


def torch_support(torch: Any) -> str:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_available = torch.version.cuda and torch.cuda.is_available()
    # PyTorch gives the cause, such as an old driver, only in a warning.
    cause = "".join(f" ({str(w.message).partition('. ')[0].rstrip('.')})" for w in caught[:1])
    error = "" if is_available else f"its CUDA {torch.version.cuda} cannot start{cause}"
    return f"torch: {_state(torch.version.cuda, error)}"


def _facts(module_name: str, trial_model: bytes) -> dict[str, str]:
    from importlib import metadata

    if not importlib.util.find_spec(module_name):
        return {}
    module = importlib.import_module(module_name)
    if module_name == "onnxruntime":
        support = onnxruntime_support(module, trial_model)
    else:
        support = {"cv2": opencv_support, "torch": torch_support}[module_name](module)
    packages = {
        "packages." + re.sub(r"[-_.]+", "-", found.metadata["Name"] or "").lower(): found.version
        for found in metadata.distributions()
    }
    return {**packages, "cuda_support": support}


if __name__ == "__main__":
    print(json.dumps(_facts(sys.argv[1], bytes.fromhex(sys.argv[2]))))
