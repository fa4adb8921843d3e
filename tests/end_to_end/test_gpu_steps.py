"""The checks that come before a build, against a real daemon. The driver is simulated."""

import os
import shutil

import pytest

from matrix.doctor import gpu_trial
from matrix.errors import EnvironmentFailure
from matrix.launch.launchers import gpu_passthrough
from matrix.machine.gpu import JETSON
from matrix.machine.lookup import LOCAL_MACHINE
from matrix.progress import Progress
from matrix.provision.plan import resolve_environments
from matrix.spec.environment import make_environment
from tests.simulated_gpu import machine

pytestmark = pytest.mark.skipif(bool(LOCAL_MACHINE.gpus), reason="this machine has a GPU")


@pytest.fixture(autouse=True)
def compiler(needs):
    needs(shutil.which("cc"), "a C compiler")


@pytest.fixture
def base_with_its_own_libcuda(docker, base, tmp_path):
    machine.compile_driver(tmp_path)
    (tmp_path / "Dockerfile").write_text(
        f"FROM {base}\nCOPY libcuda.so.1 /usr/lib/\nENV SIMULATED_INIT_ERROR=804"
    )
    yield docker.images.build(path=str(tmp_path), tag="matrix-test-libcuda", rm=True)[0].tags[0]
    docker.images.remove("matrix-test-libcuda", force=True)


def test_the_driver_is_tried_on_the_real_base(base_with_its_own_libcuda, monkeypatch, tmp_path):
    # This daemon has no toolkit to hand a request to.
    monkeypatch.setattr(
        gpu_passthrough, "make_gpu_passthrough", lambda *_: gpu_passthrough.GpuPassthrough()
    )
    leaves = {"launcher": "docker", "model": "builtin:stem", "device": "cuda"}
    broken, working = resolve_environments(
        [
            make_environment("e", {**leaves, "base": base_with_its_own_libcuda, **own}, tmp_path)
            for own in ({}, {"env.SIMULATED_INIT_ERROR": "0"})
        ]
    )
    gpu_passthrough.require_driver(working, Progress())
    with pytest.raises(EnvironmentFailure, match=r"nothing was built.*newer than the driver.*804"):
        gpu_passthrough.require_driver(broken, Progress())


def test_a_jetson_is_asked_for_through_the_nvidia_runtime(docker, base, monkeypatch):
    monkeypatch.setitem(vars(LOCAL_MACHINE), "gpus", (JETSON,))
    assert gpu_passthrough.make_gpu_passthrough(LOCAL_MACHINE, "all").requests == []
    with pytest.raises(EnvironmentFailure, match=r"(?i)runtime.*nvidia"):
        gpu_passthrough.run_with_gpus(LOCAL_MACHINE, "all", base, ["true"])


@pytest.mark.parametrize(
    ("variables", "steps", "fix"),
    [
        ({"SIMULATED_CARDS": "[]"}, ["driver"], "install NVIDIA's driver"),
        ({"SIMULATED_INIT_ERROR": "803"}, ["driver"], "install NVIDIA's driver"),
        ({}, ["driver", "toolkit"], "nvidia-ctk"),
    ],
)
def test_doctor_stops_at_the_step_that_fails(matrix, docker, tmp_path, variables, steps, fix):
    env = {**machine.with_gpu(tmp_path), **variables}
    found = matrix.json("doctor", "--gpu", env=env, code=3)["findings"]
    assert [item["check"] for item in found] == steps
    assert [item["check"] for item in found if item["fix"]] == steps[-1:]
    assert fix in found[-1]["fix"]


@pytest.mark.slow
@pytest.mark.parametrize(("has_libcuda", "last"), [(False, "libraries"), (True, "provider")])
def test_doctor_goes_on_to_the_real_libraries(
    docker, needs, monkeypatch, tmp_path, has_libcuda, last
):
    """On the stand-in for CUDA 11.8, with the steps before them taken as passed."""
    needs(os.environ.get("MATRIX_TEST_DRIVER"), 'eval "$(.ci/cuda-images)"')
    shutil.copytree(os.environ["MATRIX_TEST_DRIVER"], tmp_path / "driver")
    (tmp_path / "Dockerfile").write_text(
        "FROM nvidia/cuda:11.8.0-cudnn8-runtime-ubuntu22.04\n"
        + "COPY driver /usr/lib/" * has_libcuda
    )
    tag = f"matrix-test-cudnn8:{last}"
    docker.images.build(path=str(tmp_path), tag=tag, rm=True)
    leaves = {"cuda.version": "11.8", "cuda.runtime": tag}
    monkeypatch.setattr(gpu_trial, "_FLAT_SETTINGS", {**gpu_trial._FLAT_SETTINGS, **leaves})
    monkeypatch.setattr(
        gpu_passthrough, "make_gpu_passthrough", lambda *_: gpu_passthrough.GpuPassthrough()
    )
    for step in ("_check_driver", "_check_toolkit", "_check_passthrough"):
        monkeypatch.setattr(gpu_trial.GpuTrial, step, lambda _: "")
    failed = gpu_trial.GpuTrial(Progress()).run_checks()[-1]
    assert failed.check == last and failed.fix
    assert ("the driver finds no GPU" if has_libcuda else "libcuda.so") in failed.found
