"""matrix on a real GPU, with no Docker and no network. Each test adds its figures first."""

import contextlib
import statistics
import subprocess
import sys
import time
from pathlib import Path

import onnx
import psutil
import pytest

from matrix.workload.builtin import GraphBuilder
from tests.end_to_end.servers import wait_for

pytestmark = pytest.mark.gpu
HOST = "launcher: host\ndevice: cuda\n"
RATIO = ("verdict", "ratio", "low", "high", "launches")


def by_events(model):
    script = Path(__file__).with_name("cuda_events.py")
    return float(subprocess.check_output([sys.executable, script, model], text=True).split()[-1])


def devices_of(run, workload):
    layers = run.launches.completed(workload, "default")[0].profile.layers
    return {layer.name: layer.provider for layer in layers}


def test_identical_environments_are_not_told_apart(onnxruntime_gpu, matrix, figures):
    summary = matrix.run(
        f"{HOST}model: builtin:detector\nbudget: 15s\nmatrix: {{env.COPY: [1, 2]}}"
    )
    [found] = summary["comparisons"]
    figures["identical"] = {key: found[key] for key in (*RATIO, "outputs")}
    figures["under load"] = under_load = summary["measurements"][0]["gpu"]
    assert found["verdict"] in ("same", "inconclusive")
    assert under_load["clock_mhz"] > 0


def test_one_layer_more_against_cuda_events(onnxruntime_gpu, matrix, chain, figures):
    short, long = chain(20), chain(21)
    summary = matrix.run(f"{HOST}budget: 20s\nmatrix: {{model: [{short.name}, {long.name}]}}")
    [found], latency = summary["comparisons"], summary["measurements"][0]["median_ms"]
    products = [
        i["baseline_ms"] for i in found["layers"] if i["op"] == "MatMul" and i["baseline_ms"]
    ]
    events = by_events(short)
    layer, layer_by_events = statistics.median(products), (events - by_events(chain(10))) / 10
    figures["21 layers against 20"] = {key: found[key] for key in RATIO}
    figures["latency ms"] = {"matrix": latency, "CUDA events": events}
    figures["layer ms"] = {"matrix": layer, "CUDA events": layer_by_events}
    assert found["verdict"] == "slower" and found["ratio"] < 1.08
    assert latency == pytest.approx(events, rel=0.15)
    assert layer == pytest.approx(layer_by_events, rel=0.2)


def test_a_layer_that_cuda_lacks_is_labelled_with_its_copies(
    onnxruntime_gpu, one_launch, tmp_path, figures
):
    graph = GraphBuilder()
    determinants = graph.node("Det", graph.node("Relu", "images", name="before"), name="det")
    graph.node("Relu", determinants, name="after")
    onnx.save(graph.model("det", [4096, 4, 4], [4096]), tmp_path / "det.onnx")
    figures["fallback"] = devices = devices_of(one_launch(f"{HOST}model: det.onnx")[0], "det")
    assert (devices["before"], devices["det"]) == ("CUDA", "CPU")
    assert {"copy to device (inputs)", "copy from device (between layers)"} < devices.keys()


def test_slices_that_opencv_leaves_on_the_cpu_are_labelled(has, one_launch, figures):
    has("import cv2; assert cv2.cuda.getCudaEnabledDeviceCount()", "OpenCV with CUDA")
    has("import cv2; assert cv2.__version__ < '5.1'", "OpenCV with its classic engine")
    run, _ = one_launch(f"{HOST}engine: opencv\nmodel: builtin:detector")
    figures["OpenCV's devices"] = devices = devices_of(run, "detector")
    assert set(devices.values()) == {"CPU", "CUDA", "copy"}


def test_tf32_is_named(onnxruntime_gpu, card, one_launch, figures):
    if int(card["architecture"].split(".")[0]) < 8:
        pytest.skip("this GPU has no TF32")
    spec = "model: builtin:detector\noutput_tolerance: 0.02%\nenvironments: {exact: {options.use_tf32: 0}, tf32: {}, cpu: {device: cpu}}"
    tf32, cpu = one_launch(HOST + spec, layers=False)[1].comparisons
    figures["TF32"] = {"on": tf32.agreement.model_dump(), "off": cpu.agreement.model_dump()}
    assert tf32.outputs == "differ" and "TF32" in tf32.agreement.detail
    assert cpu.agreement.relative_error < tf32.agreement.relative_error / 10


def test_bound_tensors_and_graphs_compute_the_same(onnxruntime_gpu, one_launch, chain, figures):
    spec = f"model: {chain(4).name}\nenvironments: {{plain: {{}}, bound: {{options.io_binding: on}}, graph: {{options.enable_cuda_graph: 1}}}}"
    summary = one_launch(HOST + spec)[1]
    figures["binding ms"] = times = {i.environment: i.median_ms for i in summary.measurements}
    assert [found.outputs for found in summary.comparisons] == ["match"] * 2
    # A run that returned before the device had finished would take next to nothing.
    assert min(times.values()) > 0.7 * times["plain"]


def test_gpu_memory_shows_a_tensor_of_one_gibibyte(onnxruntime_gpu, one_launch, chain, figures):
    spec = f"metric: gpu_memory\noptions.arena_extend_strategy: kSameAsRequested\nmatrix: {{model: [{chain(2).name}, {chain(2, 1024).name}]}}"
    small, large = (item.value for item in one_launch(HOST + spec, layers=False)[1].measurements)
    figures["GPU MiB"] = {"without": small, "with 1,024 more": large}
    assert 900 < large - small < 2300


def test_nothing_stays_on_the_device_after_kill_9(onnxruntime_gpu, card, matrix, figures):
    def used_mb():
        query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", "-i", card["uuid"]]
        return int(subprocess.check_output(["nvidia-smi", *query]))

    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    before = used_mb()
    matrix.write("spec.yaml", f"{HOST}model: builtin:detector\nmatrix: {{env.COPY: [1, 2]}}")
    with matrix.start("run", "spec.yaml") as run:
        wait_for(
            lambda: any(
                b'"block"' in path.read_bytes() for path in matrix.folder.rglob("samples.jsonl")
            )
        )
        during, family, killed = (
            used_mb(),
            psutil.Process(run.pid).children(True),
            time.monotonic(),
        )
        run.kill()
    wait_for(lambda: not any(map(is_running, family)) and used_mb() < before + 64, 60)
    figures["kill -9"] = {"MiB": [before, during, used_mb()], "seconds": time.monotonic() - killed}
    assert during > before + 100


def test_a_program_reaches_the_gpu_from_the_sandbox(onnxruntime_gpu, matrix, chain, figures):
    matrix.write(
        "app.py",
        f"import numpy, onnxruntime\nopen('wrote', 'w')\n"
        f"session = onnxruntime.InferenceSession('{chain(2)}', providers=['CUDAExecutionProvider'])\n"
        "for _ in range(20): session.run(None, {'images': numpy.ones((1, 2048), 'f')})",
    )
    [measured] = matrix.run("launcher: host\nprogram: python app.py")["measurements"]
    figures["in the sandbox"] = measured["provider"]
    assert measured["provider"].startswith("CUDA") and not (matrix.folder / "wrote").exists()
