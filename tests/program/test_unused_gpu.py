"""A GPU that is present and unused is reported with its cause. With no GPU, nothing is said."""

import json
import sys

import pytest

from matrix.compare.fallbacks import fallback_warnings_for
from matrix.compare.unused_gpu import find_unused_gpu
from matrix.machine.gpu import Gpu
from matrix.machine.lookup import LOCAL_MACHINE
from matrix.results.manifest import EnvironmentFingerprint
from tests.simulated_gpu.machine import TWO_CARDS, with_nvidia_smi

BOTH_WHEELS = {"packages.onnxruntime": "1.20", "packages.onnxruntime-gpu": "1.20"}
FELL_BACK = {"program.m.fallback": "asked for CUDA and ran on the CPU: libcudnn.so.9 is missing. Install it."}  # fmt: skip
PROGRAM = """
import numpy as np, onnxruntime as ort
session = ort.InferenceSession("rec.onnx", providers=["CUDAExecutionProvider"])
while True:
    session.run(None, {"x": np.ones((1, 8, 32, 32), "f")})
"""
# This onnxruntime has the CUDA provider, which fails to load as it does in the real wheel.
BROKEN_PROVIDER = """
import sys
get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
class InferenceSession:
    def __init__(self, *arguments, **keywords):
        print("Failed to load library libonnxruntime_providers_cuda.so with error: libcudnn.so.9: cannot open shared object file", file=sys.stderr)
    get_providers = lambda self: ["CPUExecutionProvider"]
"""


def fingerprint(support, facts, **fields):
    facts = {"program.m.provider": "CPU", "program.m.cuda_support": support, **facts}
    fields = {"machine_gpus": ["T4"], "can_reach_gpu": True, **fields}
    return EnvironmentFingerprint(workload="app", environment="a", facts=facts, **fields)


def add_gpu_wheel(folder):
    record = folder / "onnxruntime_gpu-1.20.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.20.0\n")


@pytest.mark.parametrize(
    ("support", "facts", "can_reach", "kinds", "words"),
    [
        ("onnxruntime: not built", BOTH_WHEELS | FELL_BACK, True, ["hidden_by_cpu_wheel"], "pip uninstall -y onnxruntime onnxruntime-gpu"),
        ("onnxruntime: built", FELL_BACK, True, ["failed_to_start"], "(T4): libcudnn.so.9 is missing. Install it."),
        ("onnxruntime: built", FELL_BACK, False, ["no_access"], "--gpus all"),
        ("onnxruntime: built", {}, True, ["not_requested"], "CUDAExecutionProvider"),
        ("opencv: not built", {}, True, ["cpu_build"], "OpenCV is built without CUDA"),
        ("torch: not built", {}, False, ["no_access", "cpu_build"], "given no GPU, and this PyTorch"),
        ("torch: its CUDA 13.0 cannot start", {}, True, ["failed_to_start"], "CUDA 13.0 cannot start"),
        ("torch: its CUDA 13.0 cannot start", {"env.CUDA_VISIBLE_DEVICES": ""}, True, ["hidden_by_variable"], "Unset"),
        ("torch: built", {"program.other.provider": "CUDA"}, True, [], None),
    ],
)  # fmt: skip
def test_each_cause_gets_one_warning(support, facts, can_reach, kinds, words):
    side = fingerprint(support, facts, can_reach_gpu=can_reach)
    assert [o.kind for unused in find_unused_gpu(side) for o in unused.obstacles] == kinds
    warnings = fallback_warnings_for([(side, [])])
    assert [words in warning for warning in warnings] == [True] * bool(kinds)
    assert find_unused_gpu(side.model_copy(update={"machine_gpus": []})) == []


def test_a_model_that_the_spec_puts_on_the_cpu_gets_no_warning():
    facts = {"runtime": "onnxruntime 1.20", "provider": "CPUExecutionProvider"}
    side = EnvironmentFingerprint(workload="m", environment="a", facts=facts, machine_gpus=["T4"])
    assert "device: cuda" in find_unused_gpu(side)[0].event
    assert fallback_warnings_for([(side, [])]) == []


def test_a_run_reports_the_hidden_wheel(matrix, program, monkeypatch):
    monkeypatch.setitem(vars(LOCAL_MACHINE), "gpus", (Gpu("Simulated A"),))
    add_gpu_wheel(matrix.folder)
    [warning] = program(PROGRAM, layers=False)[1].warnings
    assert (
        "asked for CUDA and ran on the CPU although the machine has a GPU (Simulated A)" in warning
    )
    assert "hides onnxruntime-gpu" in warning


@pytest.mark.slow
@pytest.mark.parametrize("is_broken", [False, True])
def test_doctor_checks_a_python(matrix, monkeypatch, is_broken):
    def findings():
        output = matrix("doctor", sys.executable, "--json").stdout
        return {item["check"]: item["found"] for item in json.loads(output)["findings"]}

    add_gpu_wheel(matrix.folder)
    if is_broken:
        matrix.write("onnxruntime.py", BROKEN_PROVIDER)
    monkeypatch.setenv("PYTHONPATH", str(matrix.folder))
    for name, value in with_nvidia_smi(matrix.folder, []).items():
        monkeypatch.setenv(name, value)
    assert "onnxruntime" not in findings()
    monkeypatch.setenv("SIMULATED_CARDS", json.dumps(TWO_CARDS))
    found = findings()
    assert ("libcudnn.so.9 cannot be loaded" if is_broken else "hides") in found["onnxruntime"]
    assert "built without CUDA" in found["opencv"]


def test_doctor_refuses_what_is_not_a_python(matrix):
    assert "nothing-here is not a Python" in matrix("doctor", "nothing-here", code=2).stderr
