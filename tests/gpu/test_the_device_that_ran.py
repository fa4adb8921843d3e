"""What is said of a device is held against what the GPU did. tests/engines simulates the same."""

import os
import subprocess
import sys

import pytest

from matrix.workload.model import load_model

pytestmark = pytest.mark.gpu
PROGRAM = "launcher: host\nprogram: python app.py\n"
HIDDEN = "environments: {seen: {}, hidden: {env.CUDA_VISIBLE_DEVICES: ''}}"
ON_ONNXRUNTIME = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession({model!r}, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
while True:
    session.run(None, {{"images": numpy.ones((1, 2048), "f")}})
"""
ON_OPENCV = """
import cv2, numpy, time
cv2.setNumThreads(1)
def milliseconds(on_cuda):
    net = cv2.dnn.readNet({model!r})
    if on_cuda:
        net.setPreferableBackend(cv2.dnn.DNN_BACKEND_CUDA)
        net.setPreferableTarget(cv2.dnn.DNN_TARGET_CUDA)
    for _ in range(5):
        began = time.perf_counter()
        net.setInput(numpy.ones((1, 3, 227, 227), "f"))
        net.forward()
    return (time.perf_counter() - began) * 1e3
"""


def profile_of(run, environment):
    return run.launches.completed(run.manifest.workloads[0], environment)[0].profile


def test_a_program_on_the_host_has_its_layers_timed_on_the_device(
    onnxruntime_gpu, matrix, one_launch, chain, figures
):
    matrix.write("app.py", ON_ONNXRUNTIME.format(model=str(chain(8))))
    run, summary = one_launch(PROGRAM)
    [measured], profile = summary.measurements, profile_of(run, "default")
    in_products = sum(min(layer.ms) for layer in profile.layers if layer.op == "MatMul")
    figures["a program's ms"] = {"frame": measured.median_ms, "its products": in_products}
    # Their enqueueing alone would take a small part of the frame.
    assert profile.synchronous and in_products > 0.7 * measured.median_ms
    assert measured.gpu.clock_mhz > 0 and summary.warnings == []


def test_a_program_whose_gpu_is_hidden_is_warned_of(onnxruntime_gpu, matrix, one_launch, chain):
    matrix.write("app.py", ON_ONNXRUNTIME.format(model=str(chain(1))))
    _, summary = one_launch(PROGRAM + HIDDEN, layers=False, frames=3)
    [warning] = summary.warnings
    assert warning.startswith("In hidden,") and "asked for CUDA and ran on the CPU" in warning


def test_opencv_is_said_to_use_cuda_only_where_that_changes_its_speed(
    has, card, matrix, one_launch, figures
):
    """It holds for a CPU wheel too, and for 5.0, whose default engine ignores CUDA."""
    has("import cv2", "OpenCV")
    script = ON_OPENCV.format(model=str(load_model("builtin:stem").files.path))
    plain = script + "print(milliseconds(False) / milliseconds(True))"
    gain = float(subprocess.check_output([sys.executable, "-c", plain], text=True).split()[-1])
    matrix.write("app.py", script + "milliseconds(True)")
    _, summary = one_launch(PROGRAM, layers=False)
    provider = summary.measurements[0].provider
    figures["OpenCV asked for CUDA"] = {"provider": provider, "gain over its CPU": gain}
    assert (provider, len(summary.warnings)) == (
        ("cuda/cuda", 0) if gain > 2 else ("opencv/cpu", 1)
    )


def test_the_graph_engine_never_gives_a_cpu_time_for_a_gpu(has, card, one_launch):
    has("import cv2; assert cv2.__version__ >= '5.1'", "OpenCV 5.1 or later")
    spec = (
        "launcher: host\nengine: opencv\nmodel: builtin:detector\nmatrix: {device: [opencl, cuda]}"
    )
    run, summary = one_launch(spec)
    opencl, cuda = summary.environments
    assert opencl.status == "failed"
    if cuda.status == "ok":
        assert "CUDA" in {layer.provider for layer in profile_of(run, cuda.name).layers}
    else:
        assert "CUDA" in cuda.error


def test_cuda_is_found_in_nvidias_wheels(onnxruntime_gpu, has, one_launch, monkeypatch):
    has("import nvidia.cudnn, onnxruntime; onnxruntime.preload_dlls", "cuDNN from a wheel")
    paths = os.environ["LD_LIBRARY_PATH"].split(os.pathsep)
    others = [path for path in paths if "-packages/nvidia/" not in path]
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(others))
    _, summary = one_launch("launcher: host\ndevice: cuda\nmodel: builtin:stem", layers=False)
    assert summary.environments[0].error is None


def test_tensorrt_takes_each_of_its_switches(onnxruntime_gpu, has, one_launch):
    has("import ctypes; ctypes.CDLL('libnvinfer.so.10')", "TensorRT")
    options = "{trt_fp16_enable: on, trt_layer_norm_fp32_fallback: on, trt_force_timing_cache: off}"
    spec = f"launcher: host\ndevice: tensorrt\nmodel: builtin:stem\noptions: {options}"
    assert one_launch(spec, layers=False)[1].environments[0].error is None
