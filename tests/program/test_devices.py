"""A program that asks the real CPU wheels for a GPU is reported as running on the CPU."""

import sys

import onnx
import pytest

from matrix.report.terminal import render_text
from matrix.report.view import Report
from matrix.workload.builtin import GraphBuilder
from tests.applications import write_application

IMAGE = "import os, numpy as np\nimage = np.ones((1, 8, 32, 32), 'f')\n"
OPENCV = """
import cv2
from cv2 import dnn
net = dnn.readNetFromONNX("rec.onnx", *([dnn.ENGINE_CLASSIC] if "CLASSIC" in os.environ else []))
if os.environ["DEVICE"] == "cuda":
    net.setPreferableBackend(dnn.DNN_BACKEND_CUDA)
net.setPreferableTarget(getattr(dnn, "DNN_TARGET_" + os.environ["DEVICE"].upper()))
while True:
    net.setInput(image)
    net.forward()
"""
TASKS = """
import cv2
from cv2 import dnn
net = dnn.readNet("flat.onnx")
if os.environ["ASKS"] == "net":
    net.setPreferableBackend(dnn.DNN_BACKEND_CUDA)
    net.setPreferableTarget(dnn.DNN_TARGET_CUDA)
task = dnn.ClassificationModel(net)
del net
if os.environ["ASKS"] == "task":
    task.setPreferableBackend(dnn.DNN_BACKEND_CUDA)
    task.setPreferableTarget(dnn.DNN_TARGET_CUDA)
if os.environ["ASKS"] == "create":
    task = cv2.FaceRecognizerSF.create("flat.onnx", "", dnn.DNN_BACKEND_CUDA, dnn.DNN_TARGET_CUDA)
    while True:
        task.feature(np.zeros((112, 112, 3), "B"))
task.setInputSize(112, 112)
while True:
    task.classify(np.zeros((112, 112, 3), "B"))
"""
ONNXRUNTIME = """
import time, onnxruntime as ort
providers = [name + "ExecutionProvider" for name in os.environ["PROVIDERS"].split("-")]
sessions = [ort.InferenceSession(name, providers=providers) for name in ("det.onnx", "rec.onnx")]
for _ in range(5):
    for session in sessions:
        session.run(None, {"x": image})
    time.sleep(0.03 if "CUDA" in providers[0] else 0.01)
"""
# OpenVINO's CPU plugin under a second name stands in for another device.
OPENVINO = """
import glob, openvino as ov
core, device = ov.Core(), os.environ["DEVICE"]
[plugin] = glob.glob(ov.__path__[0] + "/libs/*intel_cpu_plugin*")
core.register_plugin(plugin, "OTHER_CPU")
model = core.read_model("rec.onnx")
for node in model.get_ops() if "SPLIT" in os.environ else ():
    is_early = node.get_friendly_name() in os.environ["SPLIT"].split()
    node.get_rt_info()["affinity"] = "OTHER_CPU" if is_early else "CPU"
try:
    compiled = core.compile_model(model, device)
except RuntimeError:
    compiled = core.compile_model(model, "CPU")
while True:
    compiled([image])
"""


def labels(run, environment):
    profile = run.launches.completed(run.manifest.workloads[0], environment)[0].profile
    return {layer.name: layer.provider for layer in profile.layers}


@pytest.mark.parametrize(
    ("launcher", "release"),
    [
        ("host", ""),
        *(
            pytest.param("venv", f"opencv: {release}\n", marks=pytest.mark.slow)
            for release in ("4.7.0", "4.13.0", "5.0.0", "5.0.0\nenv.CLASSIC: 1")
        ),
    ],
)
def test_opencv_without_the_device(program, launcher, release):
    sides = "environments: {a: {env.DEVICE: cpu}, b: {env.DEVICE: cuda}, c: {env.DEVICE: opencl}}"
    hidden = "\nenv.OPENCV_OPENCL_DEVICE: disabled"
    run, summary = program(IMAGE + OPENCV, release + sides + hidden, launcher=launcher)
    if "4.13" in release or "CLASSIC" in release:
        # These releases raise an error for CUDA, also in a plain script.
        assert "validateBackendAndTarget" in summary.environments[1].error
        assert [item.provider for item in summary.measurements] == ["opencv/cpu"] * 2
        return
    assert [item.error for item in summary.environments] == [None] * 3
    assert [item.provider for item in summary.measurements] == ["opencv/cpu"] * 3
    assert {label for name in "abc" for label in labels(run, name).values()} == {"CPU"}
    cuda, opencl = summary.warnings
    assert cuda.startswith("In b, rec.onnx asked for CUDA and ran on the CPU: OpenCV")
    assert "built without CUDA" in cuda and "In c, rec.onnx asked for OPENCL" in opencl
    assert "Warning  In b, rec.onnx asked for CUDA" in render_text(Report(summary))
    [log] = run.folder.glob("environments/b-*/run.log")
    assert "INFO" not in log.read_text()


def test_opencvs_tasks_however_they_are_given_a_device(matrix, program):
    graph = GraphBuilder()
    graph.node("Flatten", graph.node("Relu", "images"))
    onnx.save(graph.model("m", [1, 3, 112, 112], [1, 37632]), matrix.folder / "flat.onnx")
    sides = "matrix: {env.ASKS: [nothing, net, task, create]}"
    _, summary = program(IMAGE + TASKS, sides, layers=False)
    assert [item.provider for item in summary.measurements] == ["opencv/cpu"] * 4
    assert [warning.partition(" and ran on the CPU")[0] for warning in summary.warnings] == [
        "In env.ASKS=net and env.ASKS=task, ClassificationModel asked for CUDA",
        "In env.ASKS=create, FaceRecognizerSF asked for CUDA",
    ]


def test_why_warns_of_the_side_that_asked_onnxruntime_for_cuda(matrix):
    write_application(matrix.folder, IMAGE + ONNXRUNTIME)
    here = ("--set", f"interpreter={sys.executable}", "--set", "launcher=host", "--budget", "1s")
    sides = ("PROVIDERS=CPU-CUDA", "PROVIDERS=CUDA-CPU")
    said = matrix("why", *sides, *here, "--", "python", "app.py", code=(0, 4)).stdout
    said = " ".join(said.split())
    assert said.count("Warning") == said.count("asked for") == 1
    assert "=CUDA-CPU, det.onnx and rec.onnx asked for CUDA and ran on the CPU" in said
    assert "Install onnxruntime-gpu" in said


def test_openvino_names_the_device_of_each_part(program):
    run, summary = program(
        IMAGE + OPENVINO,
        """engine: openvino
environments:
  split: {env: {DEVICE: "HETERO:OTHER_CPU,CPU", SPLIT: x w0 conv0 w1 conv1}}
  unused: {env: {DEVICE: "HETERO:OTHER_CPU,CPU", SPLIT: nothing}}
  caught: {env.DEVICE: GPU.7}
""",
        launcher="venv",
    )
    assert [item.provider for item in summary.measurements] == ["OTHER_CPU, CPU", "CPU", "CPU"]
    devices = labels(run, "split")
    assert [devices[f"rec.onnx: conv{n}"] for n in range(4)] == ["OTHER_CPU"] * 2 + ["CPU"] * 2
    unused, caught = summary.warnings
    assert "In unused, rec.onnx asked for OTHER_CPU and ran on the CPU" in unused
    assert "asked for GPU.7 and ran on the CPU: OpenVINO finds no device 'GPU.7'" in caught
