"""Installs the third-party software and the models that the benchmarks run.

Everything goes into MATRIX_BENCHMARK_HOME, and is reused by later runs. The virtualenvs are made
from the system's Python, so a container of the same Linux release can mount and run them.
"""

import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import platformdirs

HOME = Path(
    os.environ.get("MATRIX_BENCHMARK_HOME") or platformdirs.user_cache_dir("matrix-benchmarks")
)
_SYSTEM_PYTHON = "/usr/bin/python3"
_PIP_PACKAGES = {
    "ocr": ("rapidocr-api==0.2.0", "rapidocr==3.10.0", "onnxruntime==1.23.2"),
    "piper": ("piper-tts[http]==1.8.0", "onnxruntime==1.32.0"),
    "torch": ("torch==2.13.0", "transformers==5.27.1", "sentence-transformers==6.3.0"),
    "bentoml": ("bentoml==1.4.40", "onnxruntime==1.32.0", "tokenizers==0.22.1"),
    # The instrumentation packages have only pre-releases, among which pip cannot choose.
    "mlserver": (
        *("mlserver==1.7.1", "mlserver-sklearn==1.7.1"),
        *(f"opentelemetry-instrumentation-{name}==0.67b1" for name in ("fastapi", "grpc")),
    ),
    # Olive does not declare psutil or requests, and cannot import a newer opentelemetry-sdk.
    "olive": (
        *("olive-ai==0.13.0", "torch==2.13.0", "onnxruntime==1.32.0"),
        *("psutil", "requests", "opentelemetry-sdk==1.39.1"),
    ),
    "gguf": ("gguf",),
}
_CONDA_PACKAGES = {"llama": "llama.cpp=9222"}


def installed(name: str) -> Path:
    """Returns the folder of an installation, whose programs are in `bin`."""
    folder = HOME / name
    if (folder / "complete").exists():
        return folder
    if name in _CONDA_PACKAGES:
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(folder)]
        subprocess.run([*create, _CONDA_PACKAGES[name]], check=True)
    else:
        subprocess.run([_SYSTEM_PYTHON, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python")]
        subprocess.run([*pip, "install", "-q", *_PIP_PACKAGES[name]], check=True)
    (folder / "complete").touch()
    return folder


def downloaded(repository: str, pattern: str = "*") -> Path:
    """Returns a folder with the matching files of a model from the Hugging Face Hub."""
    folder = HOME / "models" / repository
    if not (folder / "complete").exists():
        huggingface_hub.snapshot_download(repository, allow_patterns=pattern, local_dir=folder)
        (folder / "complete").touch()
    return folder
