import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from matrix.errors import EnvironmentFailure
from matrix.launch.connection import LaunchTarget
from matrix.measure.session import prepare
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.spec.load import load_spec
from matrix.work import open_work
from runner.process_tree.linux import descendants

BLOCK = {"seconds": 0.01, "least": 1, "settle": 0, "pace": None, "returning": False}


@pytest.mark.slow
def test_a_real_graph_model_on_two_backends(real_tfjs_model, one_launch):
    run, summary = one_launch(
        f"model: {real_tfjs_model}\nengine: tfjs\nmatrix: {{device: [cpu, wasm]}}"
    )
    on_cpu, in_wasm = summary.measurements
    assert (on_cpu.provider, in_wasm.provider) == ("cpu", "wasm")
    assert on_cpu.mean_ms > 2 * in_wasm.mean_ms and in_wasm.stdev_ms > 0
    assert in_wasm.growth_bytes is None
    [compared] = summary.comparisons
    assert (compared.outputs, compared.agreement.top_1) == ("match", 1)
    assert compared.lined_up_share > 0.5
    profile = run.launches.completed("emotion", "device=cpu")[0].profile
    assert sum(layer.ms[0] for layer in profile.layers) <= profile.wall_ms[0]


@pytest.mark.slow
def test_software_rendering_is_reported(real_tfjs_model, small_model, one_launch):
    _, summary = one_launch(f"""
browser.arguments: [--use-angle=swiftshader, --use-webgpu-adapter=swiftshader]
environments:
  wasm: {{engine: onnxruntime-web, model: small.onnx}}
  webgpu: {{engine: onnxruntime-web, model: small.onnx, device: webgpu}}
  webgl: {{engine: tfjs, model: {real_tfjs_model}, device: webgl}}
""")
    assert [item.error for item in summary.environments] == [None] * 3
    assert [item.provider for item in summary.measurements[1:]] == [
        "webgpu (software)",
        "webgl (software)",
    ]
    for name, warning in zip(("webgpu", "webgl"), summary.warnings, strict=True):
        assert f"asked for {name} and ran on the CPU" in warning and "software" in warning
    assert summary.comparisons[0].outputs == "match"


@pytest.mark.slow
def test_in_a_container_with_the_version_as_an_axis(browser, docker, small_model, one_launch):
    _, summary = one_launch(
        "model: small.onnx\nlauncher: docker\nthreads: 2\nmatrix: {onnxruntime-web: [1.18.0, 1.22.0]}"
    )
    assert [item.error for item in summary.environments] == [None] * 2
    assert [item.runtime for item in summary.measurements] == [
        "onnxruntime-web 1.18.0",
        "onnxruntime-web 1.22.0",
    ]
    assert summary.comparisons[0].outputs == "match"


def test_a_missing_browser_fails_its_environment(browser, small_model, one_launch):
    _, summary = one_launch("model: small.onnx\nengine: onnxruntime-web\nbrowser: no-such-browser")
    assert "there is no no-such-browser here" in summary.environments[0].error


def test_a_release_that_npm_lacks(browser, matrix):
    matrix.write("spec.yaml", "model: builtin:stem\nlauncher: host\nonnxruntime-web: 0.0.99")
    said = matrix("run", "spec.yaml", code=2).stderr
    assert "spec.yaml:3: onnxruntime-web: npm cannot fetch onnxruntime-web@0.0.99" in said


def stat(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return ["Z"]


def soon(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.fixture
def started(browser, matrix, small_model):
    """A warm browser engine, its worker's id, and the ids of all the processes that it started."""
    path = matrix.write("spec.yaml", "model: small.onnx\nengine: onnxruntime-web")
    prepared = prepare(load_spec(path, lambda: "host"), Progress())
    built = provision(prepared.resolved, Progress())["default"]
    target = LaunchTarget(prepared.spec.environments[0], built, prepared.work["small", "default"])
    with contextlib.closing(open_work(target, 120)) as resident:
        resident.spawn(None)
        resident.await_spawn()
        worker = resident.load()[0]["pid"]
        yield resident, worker, descendants(worker)


def test_the_whole_browser_is_frozen_and_ends_even_if_its_supervisor_is_killed(started):
    resident, worker, family = started
    assert len(family) >= 4
    resident.time_block(BLOCK)
    assert soon(lambda: all(stat(pid)[0] in "TZ" for pid in descendants(worker)))
    reaper = int(stat(worker)[1])
    os.kill(int(stat(reaper)[1]), signal.SIGKILL)
    assert soon(lambda: all(stat(pid)[0] == "Z" for pid in family))


def test_a_crashed_page_is_a_failure_not_a_hang(started):
    resident, _, family = started
    for pid in family:
        with contextlib.suppress(OSError):
            if b"--type=renderer" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
    with pytest.raises(EnvironmentFailure, match="the page crashed"):
        resident.time_block(BLOCK)
    resident.close()
    assert soon(lambda: all(stat(pid)[0] == "Z" for pid in family))
