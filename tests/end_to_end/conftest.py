"""Real runs of the real command. A test here asserts only a large, real effect."""

import io
import json
import os
import subprocess
import sys

import pytest

SSBD_PROBE = """
import ctypes, json, statistics, sys, time, cv2, numpy as np
cv2.setNumThreads(1)
net = cv2.dnn.readNetFromONNX(sys.argv[1])
net.setInput(np.zeros((1, 3, 640, 640), np.float32))
def timed(mode):
    if ctypes.CDLL(None).prctl(53, 0, mode, 0, 0):
        return 1
    start = time.thread_time(); net.forward(); return time.thread_time() - start
print(statistics.median(timed(4) / timed(2) for _ in range(30)))
"""


@pytest.fixture(params=["docker", "venv"])
def launcher(request):
    if request.param == "docker":
        request.getfixturevalue("docker")
    return request.param


@pytest.fixture(scope="session")
def base(docker):
    from matrix.catalogue import default_base_image

    if not docker.images.list(default_base_image()):
        docker.images.pull(default_base_image())
    return default_base_image()


@pytest.fixture(scope="session")
def bare_base(docker):
    """An image with no Python."""
    name = os.environ.get("MATRIX_TEST_BARE_BASE", "debian:bookworm-slim")
    if not docker.images.list(name):
        docker.images.pull(name)
    return name


@pytest.fixture(scope="session")
def build_by_hand(docker):
    made = []

    def build(tag, dockerfile):
        docker.images.build(
            fileobj=io.BytesIO(dockerfile.encode()), tag=tag, network_mode="host", rm=True
        )
        made.append(tag)
        return tag

    yield build
    for tag in set(made):
        docker.images.remove(tag, force=True)


@pytest.fixture(scope="session")
def runtime_image(docker, tmp_path_factory):
    """An image with the same onnxruntime and NumPy as this Python."""
    import numpy
    import onnxruntime

    spec = tmp_path_factory.mktemp("image") / "spec.yaml"
    spec.write_text(
        f"model: builtin:stem\nonnxruntime: {onnxruntime.__version__}\n"
        f"packages: [numpy=={numpy.__version__}]\npython: {sys.version_info[0]}.{sys.version_info[1]}"
    )
    built = subprocess.check_output([sys.executable, "-m", "matrix", "build", spec, "--json"])
    return json.loads(built)["environments"][0]["image"]


@pytest.fixture(scope="session")
def ssbd_slows_focus(tmp_path_factory):
    """The effect depends on the processor, so a plain paired timing looks for it first."""
    from matrix.progress import Progress
    from matrix.provision.build import provision
    from matrix.provision.plan import resolve_environments
    from matrix.spec.environment import make_environment
    from matrix.workload.model import load_model

    leaves = {"launcher": "venv", "opencv": "4.6.0", "model": "builtin:focus"}
    environment = make_environment("probe", leaves, tmp_path_factory.mktemp("probe"))
    python = provision(resolve_environments([environment]), Progress())["probe"].python
    model = load_model("builtin:focus").files.path
    ratio = float(subprocess.check_output([*python, "-c", SSBD_PROBE, model]))
    if ratio < 1.25:
        pytest.skip(f"SSBD slows the Focus block by only {ratio:.2f}x on this processor")


@pytest.fixture
def leftovers(docker):
    from matrix.machine.daemon import same_lock_filter

    return lambda: docker.api.containers(all=True, filters=same_lock_filter())
