"""Builds that compile or download gigabytes."""

from pathlib import Path

import pytest

from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.lookup import LOCAL_MACHINE

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


def built_image(matrix, spec):
    matrix.write("spec.yaml", spec)
    return matrix.json("build", "spec.yaml")["environments"][0]["image"]


def test_a_cmake_flag_is_compiled_in_and_measured(matrix, docker):
    [found] = matrix.json("run", EXAMPLES / "opencv-flags.yaml")["comparisons"]
    assert (found["verdict"], found["outputs"]) == ("slower", "match")
    assert {"opencv.flags.CPU_DISPATCH", "opencv.simd"} <= {d["key"] for d in found["differences"]}


def test_opencv_compiles_against_a_real_cuda_toolkit(matrix, docker):
    opencv = "{version: 4.10.0, flags: {WITH_IPP: OFF, CPU_DISPATCH: ''}}"
    image = built_image(
        matrix,
        f"{{model: 'builtin:stem', cuda: {{version: 12.4, from: conda-forge}}, opencv: {opencv}}}",
    )
    said = docker.containers.run(
        image,
        ["python", "-c", "import cv2; print(cv2.getBuildInformation())"],
        remove=True,
        network_mode="none",
    )
    assert b"YES (ver 12.4" in said and b"YES (ver 9." in said


@pytest.mark.skipif(bool(LOCAL_MACHINE.gpus), reason="this machine has a GPU")
def test_the_gpu_wheel_may_not_fall_back_to_the_cpu(matrix):
    built_image(
        matrix,
        "{model: 'builtin:stem', launcher: venv, onnxruntime: {version: 1.21.0, variant: gpu}}",
    )
    python = (
        next(
            cache_folder("venvs").glob("*/env/lib/*/site-packages/onnxruntime_gpu-1.21.0*")
        ).parents[3]
        / "bin/python"
    )
    summary = matrix.run(
        f"{{model: 'builtin:stem', launcher: host, interpreter: {python}, device: cuda}}", code=3
    )
    assert (
        "would have run on CPUExecutionProvider instead: NVIDIA's driver"
        in summary["environments"][0]["error"]
    )
    assert summary["measurements"] == []
