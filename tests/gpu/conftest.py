"""What the GPU suite needs of the machine, its models, and the file that its figures go to."""

import glob
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from matrix.runner import cuda_driver, gpu

from matrix.workload.builtin import GraphBuilder

WIDTH = 2048
# A layer should take a good part of a millisecond. A small card wants fewer.
ROWS = int(os.environ.get("MATRIX_TEST_GPU_ROWS", 8192))


@pytest.fixture(scope="session")
def card():
    found = cuda_driver.probe(0)
    if "fault" in found:
        pytest.skip(f"no GPU: {found['fault']}")
    return found


@pytest.fixture(scope="session")
def figures(card):
    """Written even when a test fails, since the machine may not be at hand again."""
    began, written = time.monotonic(), {"machine": gpu.gpu_facts(card)}
    yield written
    written["seconds"] = round(time.monotonic() - began)
    path = Path(os.environ.get("MATRIX_GPU_FIGURES", "gpu-figures.json"))
    path.write_text(json.dumps(written, indent=2))


@pytest.fixture(scope="session")
def cuda_libraries(card):
    """Where NVIDIA's wheels are installed, as for PyTorch, workers are given their libraries."""
    folders = [found for root in sys.path for found in glob.glob(f"{root}/nvidia/*/lib")]
    with pytest.MonkeyPatch.context() as patch:
        paths = [os.environ.get("LD_LIBRARY_PATH"), *folders]
        patch.setenv("LD_LIBRARY_PATH", os.pathsep.join(filter(None, paths)))
        yield


@pytest.fixture(scope="session")
def has(cuda_libraries):
    def has(condition, what):
        if subprocess.run([sys.executable, "-c", condition], capture_output=True).returncode:
            pytest.skip(f"this Python has no {what}")

    return has


@pytest.fixture(scope="session")
def onnxruntime_gpu(has, figures):
    import onnxruntime

    has(
        "import onnxruntime as o; assert 'CUDAExecutionProvider' in o.get_available_providers()",
        "onnxruntime-gpu",
    )
    figures["onnxruntime"] = onnxruntime.__version__


@pytest.fixture
def chain(tmp_path):
    """Equal matrix products, between an input and an output that are too small to matter."""

    def chain(layers, spare_mb=0):
        graph = GraphBuilder()
        weights = graph.constant(graph.random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)))
        tensor = graph.node("Expand", "images", graph.constant([ROWS, WIDTH], np.int64))
        for number in range(layers):
            tensor = graph.node("MatMul", tensor, weights, name=f"product{number}")
        if spare_mb:
            shape = graph.constant([spare_mb * 2**18 // WIDTH, WIDTH], np.int64)
            spare = graph.node("ReduceMax", graph.node("Expand", "images", shape), axes=[0])
            tensor = graph.node("Add", tensor, spare)
        graph.node("Gather", tensor, graph.constant([0], np.int64))
        path = tmp_path / f"chain{layers}-{spare_mb}.onnx"
        onnx.save(graph.model("chain", [1, WIDTH], [1, WIDTH]), path)
        return path

    return chain
