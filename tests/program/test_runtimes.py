"""The models of each runtime are found, with their options, outputs and layers."""

import subprocess
import sys

import pytest

from tests.applications import convolutions

IMAGE = "import os, numpy as np\nimage = np.ones((1, 8, 32, 32), 'f')\n"
OPENCV = """
from cv2.dnn import readNet
import cv2
net = readNet("rec.onnx")
net.enableWinograd(bool(os.environ.get("OTHER")))
assert type(net) is cv2.dnn.Net
while True:
    net.setInput(image)
    net.forward()
"""
OPENVINO = """
import openvino as ov
core = ov.Core()
hint = "THROUGHPUT" if os.environ.get("OTHER") else "LATENCY"
model = core.compile_model(core.read_model("rec.onnx"), "CPU", {"PERFORMANCE_HINT": hint, "INFERENCE_PRECISION_HINT": "f32"})
while True:
    model([image])
"""
ONNXRUNTIME = """
from onnxruntime import InferenceSession, SessionOptions
options = SessionOptions()
options.add_session_config_entry("session.intra_op.allow_spinning", os.environ.get("OTHER", "0"))
session = InferenceSession("rec.onnx", sess_options=options, providers=["CPUExecutionProvider"])
while True:
    session.run(["y"], input_feed={"x": image})
"""


@pytest.mark.parametrize(
    ("script", "place", "option"),
    [
        (ONNXRUNTIME, ("host", ""), "session.intra_op.allow_spinning"),
        (OPENCV, ("host", ""), "enableWinograd"),
        (OPENVINO, ("venv", "engine: openvino\n"), "provider.performance_hint"),
        pytest.param(OPENCV, ("venv", "opencv: 4.7.0\n"), "enableWinograd", marks=pytest.mark.slow),
    ],
    ids=["onnxruntime", "opencv", "openvino", "old opencv"],
)
def test_a_runtimes_model_is_found(program, script, place, option):
    pair = "environments: {a: {}, b: {env: {OTHER: 1}}}"
    _, summary = program(IMAGE + script, place[1] + pair, launcher=place[0])
    assert [item.error for item in summary.environments] == [None, None]
    [found] = summary.comparisons
    assert [(m.name, m.calls) for m in summary.measurements[0].models] == [("rec.onnx", 1)]
    assert f"program.rec.onnx.{option}" in {item.key for item in found.differences}
    assert found.outputs == "match"
    assert {f"rec.onnx: conv{n}" for n in range(6)} == {
        n for own in found.layers for n in own.nodes
    }


def test_a_task_that_opencv_runs_itself_is_timed_whole(program):
    script = "import cv2, numpy as np, onnx\nfrom matrix.workload.model import load_model\ntask = cv2.dnn.Model(str(load_model('builtin:stem').files.path))\ntask.setInputSize(227, 227)\nwhile True: task.predict(np.zeros((227, 227, 3), 'B'))"
    _, summary = program(script)
    assert [(m.name, m.calls) for m in summary.measurements[0].models] == [("Model", 1)]


def test_bound_inferences_are_timed_without_layers(program):
    script = (
        IMAGE
        + "import onnxruntime as ort\nsession = ort.InferenceSession('rec.onnx')\nbound = session.io_binding()\nbound.bind_cpu_input('x', image); bound.bind_output('y')\nwhile True: session.run_with_iobinding(bound)"
    )
    [item] = program(script)[1].measurements
    assert item.models[0].ms > item.between_models_ms and item.operators is None


def test_a_replay_has_the_options_as_opened_and_leaves_the_programs_alone(tmp_path):
    convolutions(tmp_path / "rec.onnx", 2)
    code = """
import onnxruntime as ort
from matrix.runner.probes.counters import CounterReader
from matrix.runner.program import frames, models, hooks
found = models.ModelRecorder(frames.FrameRecorder(CounterReader(None, True), print))
hooks.install(found)
options = ort.SessionOptions()
options.optimized_model_filepath, options.intra_op_num_threads = "optimized.onnx", 1
ort.InferenceSession("rec.onnx", options)
options.intra_op_num_threads = 2
names = ("enable_profiling", "optimized_model_filepath", "profile_file_prefix", "intra_op_num_threads")
before = [getattr(options, name) for name in names]
replay = found.by_name["rec.onnx"].profiled()
assert replay._session.get_session_options().intra_op_num_threads == 1
replay.profiled_runs()
assert [getattr(options, name) for name in names] == before
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
