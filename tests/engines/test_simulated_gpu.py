"""Real workers and runtimes on a simulated driver. tests/gpu asks the same of a real one."""

import shutil
import subprocess
import sys

import pytest

from matrix.machine.lookup import LOCAL_MACHINE
from matrix.report.terminal import render_text
from matrix.report.view import Report
from tests.applications import write_application
from tests.simulated_gpu import machine

ON_GPU = f"model: builtin:stem\nlauncher: host\nthreads: 1\ndevice: cuda\nsetup: {machine.SETUP}\n"


@pytest.fixture(autouse=True)
def gpu(needs, tmp_path, monkeypatch):
    needs(shutil.which("cc") and sys.platform == "linux", "Linux and a C compiler")
    (tmp_path / "gpu").mkdir()
    for name, value in machine.with_gpu(tmp_path / "gpu").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MATRIX_CACHE", str(tmp_path / "cache"))
    # The machine lists its GPUs only once, and other tests must see the real list.
    vars(LOCAL_MACHINE).pop("gpus", None)
    yield tmp_path / "gpu"
    vars(LOCAL_MACHINE).pop("gpus", None)


def layers_of(run, environment="default", workload="stem"):
    return run.launches.completed(workload, environment)[0].profile.layers


def test_the_gpu_in_use_is_read_under_load(one_launch):
    run, summary = one_launch(
        ON_GPU
        + """metric: gpu_memory
environments:
  small:
  large: {env.MODEL_MIB: 900}
  searching: {env.WORKSPACE_MIB: 2000}
  by-number: {device: "cuda:1"}
  by-variable: {env.CUDA_VISIBLE_DEVICES: 1}
""",
        layers=False,
    )
    small, large, searching, *second = summary.measurements
    assert [item.value for item in (small, large, searching)] == pytest.approx([500, 900, 2500])
    assert (small.gpu.clock_mhz, small.gpu.throttled) == (1800, {"power cap": 1})
    assert [(item.gpu.clock_mhz, item.gpu.throttled) for item in second] == [(200, {})] * 2
    facts = [run.fingerprint("stem", item.environment).facts for item in summary.measurements]
    assert [own["gpu.name"][-1] for own in facts] == list("AAABB")
    assert {own["gpu.now.other_processes"] for own in facts} == {"blender"}
    assert "power cap 100%" in render_text(Report(summary))


def test_layers_have_their_device_and_copies_their_rows(one_launch):
    run, summary = one_launch(ON_GPU + "environments: {plain: {}, bound: {options.io_binding: on}}")
    plain, bound = ({i.name: i.provider for i in layers_of(run, n)} for n in ("plain", "bound"))
    assert plain["norm1"] == "CPU" and "CUDA" in plain.values()
    copies = ["copy to device (inputs)", "copy from device (outputs)"]
    assert [name for name in plain if name not in bound and "copy" in name] == copies
    assert set(copies) < {layer.name for layer in summary.comparisons[0].layers}


def test_opencv_is_believed_only_where_it_placed_the_layers(one_launch):
    run, summary = one_launch(
        ON_GPU.replace("stem", "detector")
        + """engine: opencv
environments:
  classic: {env.SIMULATED_OPENCV: classic}
  graph: {env.SIMULATED_OPENCV: graph}
  declining: {env.SIMULATED_OPENCV: declining}
  opencl: {env.SIMULATED_OPENCV: declining, device: opencl}
"""
    )
    for name in ("classic", "graph"):
        layers = layers_of(run, name, "detector")
        assert {layer.provider for layer in layers if layer.op.startswith("Slice")} == {"CPU"}
        assert {layer.provider for layer in layers if "Slice" not in layer.op} == {"CUDA", "copy"}
    declining, opencl = (item.error for item in summary.environments[2:])
    assert "asked for CUDA and ran on the CPU" in declining
    assert "asked for OPENCL and ran on the CPU" in opencl and "ignores the target" in opencl


def test_the_real_opencv_log_is_caught_and_other_output_passes(tmp_path, small_model):
    code = (
        "import cv2, os; from matrix.runner.engines.opencv_devices import capture_opencv_log\n"
        "with capture_opencv_log() as log: cv2.dnn.readNetFromONNX('small.onnx'); os.write(1, b'own\\n')\n"
        "print('DNN/ONNX' in log[0] + log[1])"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert said == "own\nTrue\n"


PROGRAM = """
import os, numpy as np, onnxruntime as ort
print("blocking:", os.environ.get("CUDA_LAUNCH_BLOCKING"))
provider = os.environ.get("PROVIDER", "CUDA") + "ExecutionProvider"
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
session = ort.InferenceSession("rec.onnx", options, [(provider, {"device_id": os.environ.get("CARD", "0")})])
while True:
    session.run(None, {"x": np.ones((1, 8, 32, 32), "f")})
"""
OPENCV_PROGRAM = """
import cv2, numpy as np
net = cv2.dnn.readNet("rec.onnx")
while True:
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_CUDA)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_CUDA)
    net.setInput(np.ones((1, 8, 32, 32), "f"))
    net.forward()
"""
# The simulated driver learns of a worker's memory from a file.
OF_A_PROGRAM = (
    f"launcher: host\nsetup: {machine.SETUP}\nprogram: {{run: python app.py, allow_writes: true}}\n"
)


def test_a_programs_own_provider_decides_how_its_layers_are_timed(matrix, one_launch):
    """None of these is given `gpus`, as a virtualenv beside a container is not."""
    write_application(matrix.folder, PROGRAM)
    sides = "environments: {cuda: {}, second: {env.CARD: 1}, cpu: {env.PROVIDER: CPU}}"
    run, summary = one_launch(OF_A_PROGRAM + sides)
    [workload], names = run.manifest.workloads, ("cuda", "second", "cpu")
    launches = [run.launches.completed(workload, name)[0] for name in names]
    assert [launch.profile.synchronous for launch in launches] == [True, True, False]
    logs = [
        (run.folder / "environments" / run.environment(name).folder / "run.log").read_text()
        for name in names
    ]
    assert ["blocking: 1" in log for log in logs] == [True, True, False]
    cards = [run.fingerprint(workload, name).facts.get("gpu.name") for name in names]
    assert cards == ["Simulated A", "Simulated B", None]
    # Only the first card was watched at first, so the second has no reading until its next launch.
    clocks = [launch.blocks[-1].gpu and launch.blocks[-1].gpu.clock_mhz for launch in launches]
    assert clocks == [1800, None, None]
    [warning] = summary.warnings
    assert warning.startswith("In cpu, rec.onnx ran on the CPU") and "never asks for" in warning


def test_a_provider_that_fails_or_takes_no_node_is_a_warning(matrix, one_launch):
    write_application(matrix.folder, PROGRAM)
    _, summary = one_launch(
        OF_A_PROGRAM
        + """environments:
  no-card: {env: {CUDA_FAILS: 1, SIMULATED_INIT_ERROR: 100}}
  later: {env.RUN_FAILS: 1}
  idle: {env.NOT_ON_CUDA: Conv}
"""
    )
    reasons = {
        "no-card": "the driver finds no GPU",
        "later": "the provider failed",
        "idle": "CUDA ran none of the layers",
    }
    for warning, (name, reason) in zip(summary.warnings, reasons.items(), strict=True):
        assert warning.startswith(f"In {name}, rec.onnx asked for CUDA and ran on the CPU")
        assert f": {reason}" in warning
    assert [item.provider for item in summary.measurements[:2]] == ["CPUExecutionProvider"] * 2


def test_a_program_on_opencvs_cuda_is_told_from_one_that_it_declines(matrix, one_launch):
    write_application(matrix.folder, OPENCV_PROGRAM)
    _, summary = one_launch(OF_A_PROGRAM + "matrix: {env.SIMULATED_OPENCV: [graph, declining]}")
    assert [item.provider for item in summary.measurements] == ["cuda/cuda", "opencv/cpu"]
    [found] = summary.comparisons
    labels = {(own.baseline_provider, own.candidate_provider) for own in found.layers if own.nodes}
    assert labels == {("CUDA", "CPU")}
    [warning] = summary.warnings
    assert "declining, rec.onnx asked for CUDA and ran on the CPU" in warning


def test_tf32_is_named_and_a_dropped_option_fails(one_launch):
    _, summary = one_launch(
        ON_GPU
        + "environments: {cpu: {device: cpu}, tf32: {}, exact: {options.use_tf32: off}, typo: {options.use_tf23: 0}}",
        layers=False,
    )
    tf32, exact = summary.comparisons
    assert (tf32.outputs, exact.outputs) == ("differ", "match")
    assert "TF32 rounding, which tf32 uses; options: {use_tf32: 0}" in tf32.agreement.detail
    assert "did not accept its options (use_tf23: 0)" in summary.environments[-1].error


def test_a_cuda_graph_is_bound_and_still_pays_for_its_copies(one_launch):
    run, summary = one_launch(
        ON_GPU
        + """options: {use_tf32: 0}
inputs: [random, zeros]
environments:
  plain:
  graph: {options.enable_cuda_graph: 1}
  resident: {options: {enable_cuda_graph: 1, io_binding: on}}
"""
    )
    assert summary.comparisons[0].outputs == "match"
    assert run.fingerprint("stem", "graph").facts["provider.tensors"] == "bound and copied"
    assert "The layers are timed without the CUDA graph." in summary.environments[1].notes
    assert "replays one input" in summary.environments[2].error


@pytest.mark.slow
def test_tensorrt_builds_once_for_all_launches_and_runs(one_launch, matrix, gpu):
    spec = ON_GPU.replace("device: cuda", "device: tensorrt") + "matrix: {env.A: [1, 2]}"
    first = one_launch(spec)[1]
    shutil.rmtree(matrix.folder / "run")
    again = one_launch(spec)[1]
    assert (gpu / "memory.builds").read_text() == "built\n"
    for measured in (*first.measurements, *again.measurements):
        assert measured.load_ms < 1500 < measured.tensorrt_build_ms
    assert "before the first launch" in first.environments[0].notes[0]
    assert "in an earlier run" in again.environments[0].notes[0]
    shares = {p.provider: p.node_share for p in first.measurements[0].operators.placements}
    assert 0 < shares["Tensorrt"] < 1 and shares["CPU"] > 0

    shutil.rmtree(matrix.folder / "run")
    switches = "\noptions: {trt_fp16_enable: on, trt_layer_norm_fp32_fallback: on}"
    assert one_launch(spec + switches, layers=False)[1].environments[0].error is None
    assert (gpu / "memory.builds").read_text() == "built\n" * 2


def test_a_model_that_cuda_took_whole_is_not_called_tensorrt(one_launch):
    spec = ON_GPU.replace("device: cuda", "device: tensorrt") + "env.TENSORRT_TAKES: nothing"
    summary = one_launch(spec, layers=False)[1]
    assert "TensorrtExecutionProvider took no node" in summary.environments[0].error
    assert summary.measurements == []


def test_exclusive_mode_is_given_as_the_reason(one_launch):
    summary = one_launch(ON_GPU + "env.SIMULATED_COMPUTE_MODE: 3\nmatrix: {env.A: [1, 2]}", False)[
        1
    ]
    assert summary.environments[0].status == "ok"
    assert "exclusive-process mode" in summary.environments[1].error
