"""repro.py runs what was measured."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from matrix.investigate.script import render_script
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.provision.plan import plan
from matrix.spec.environment import make_environment
from matrix.workload.builtin import GraphBuilder

# Takes the runtime's place, and prints every call.
RECORDER = """
import runpy, sys, time
from unittest import mock
runtime = sys.modules[sys.argv.pop(1)] = mock.MagicMock(__version__="0")
runtime.get_available_providers.return_value = ["CUDAExecutionProvider", "TensorrtExecutionProvider"]
runtime.InferenceSession().get_providers = lambda: [runtime.InferenceSession.call_args.args[2][0][0]]
time.perf_counter = iter(range(999)).__next__
runpy.run_path("repro.py")
print(runtime.mock_calls[:40])
"""


@pytest.fixture
def script(tmp_path):
    graph = GraphBuilder()
    graph.node("Relu", graph.conv("images", (3, 4), 3))
    onnx.save(graph.model("m", [1, 3, 8, 8], [1, 4, 8, 8]), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", images=np.ones((1, 3, 8, 8), np.float32))

    def script(*sides, python=sys.executable, before=("repro.py",)):
        usual = {"launcher": "host", "model": "model.onnx"}
        pair = [make_environment("e", {**usual, **leaves}, tmp_path) for leaves in sides * 2][:2]
        text = render_script(pair, [], outputs=True)
        (tmp_path / "repro.py").write_text(text.replace("perf_counter() + 2", "perf_counter()"))
        return [
            subprocess.check_output([python, *before, role], cwd=tmp_path, text=True)
            for role in ("baseline", "candidate")[: len(sides)]
        ]

    return script


def test_every_engines_part_runs_and_computes_the_same(script, tmp_path):
    options = {
        "graph_optimization_level": "off",
        "enable_mem_pattern": "off",
        "session.disable_prepacking": "on",
        "execution_mode": "parallel",
    }
    plain = {"threads": "1", "env.A": "it's", **{f"options.{k}": v for k, v in options.items()}}
    opencv = {"engine": "opencv", "threads": "1", "options.winograd": "off"}
    said = [*script(plain, {"options.io_binding": "on"}), *script(opencv)]
    openvino = {
        "engine": "openvino",
        "precision": "fp32",
        "threads": "1",
        "options.graph_optimization_level": "basic",
        "options.performance_hint": "latency",
    }
    [planned] = plan(
        [
            make_environment(
                "e", {"launcher": "venv", "engine": "openvino", "model": "model.onnx"}, tmp_path
            )
        ]
    )
    said += script(openvino, python=provision([planned], Progress())["e"].python[0])
    assert [text.split()[0] for text in said] == ["onnxruntime"] * 2 + ["opencv", "openvino"]
    means = [float(text.split("mean ")[1].split(",")[0]) for text in said]
    assert means == pytest.approx([means[0]] * 4, rel=1e-4) and means[0] > 0


@pytest.mark.parametrize(
    ("module", "leaves", "calls"),
    [
        ("cv2", {"engine": "opencv", "options.engine": "ort"}, ["mock.dnn.ENGINE_ORT"]),
        ("cv2", {"engine": "opencv", "device": "cuda:1"}, ["cuda.setDevice(1)", "DNN_TARGET_CUDA"]),
        ("onnxruntime", {"device": "cuda:1"}, ["('CUDAExecutionProvider', {'device_id': '1'})"]),
        (
            "onnxruntime",
            {"device": "tensorrt", "options.trt_fp16_enable": "on"},
            ["{'trt_fp16_enable': 'True'}), ('CUDAExecutionProvider'"],
        ),
    ],
)
def test_what_cannot_run_here_is_asked_for(script, module, leaves, calls):
    [said] = script(leaves, before=("-c", RECORDER, module))
    assert [call for call in calls if call not in said] == []
