"""matrix as a user who is not root. The tests need root to become one."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import uv

from matrix.errors import ExitCode
from tests.applications import OPEN, snapshot, write_application
from tests.conftest import Matrix, need

ROOT = Path(__file__).parents[2]
NOBODY = 65534
# The Python that runs the tests may lie in root's home.
SYSTEM_PYTHON = "/usr/bin/python3"
TINY = "model: builtin:focus\nthreads: 1\nbudget: 1s\n"


@pytest.fixture(scope="module")
def installed():
    """An installation of root's, which the user cannot write to."""
    need(os.name == "posix" and os.geteuid() == 0, "root")
    probe = [SYSTEM_PYTHON, "-c", "import tomllib"]
    need(shutil.which(SYSTEM_PYTHON) and not subprocess.call(probe), "a system Python 3.11+")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for arguments in (
            ("venv", "--python", SYSTEM_PYTHON, "env"),
            ("build", "--out-dir", ".", ROOT),
        ):
            subprocess.run([uv.find_uv_bin(), "-q", *arguments], cwd=folder, check=True)
        [wheel] = Path(folder).glob("*.whl")
        install = [uv.find_uv_bin(), "-q", "pip", "install", "--python", "env", wheel]
        subprocess.run(install, cwd=folder, check=True)
        yield Path(folder, "env/bin/matrix")


class AsNobody(Matrix):
    def __init__(self, home, command):
        super().__init__(home)
        self.command, self.groups = command, []

    def start(self, *arguments, env=None):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "UV_", "PYTHON"))}
        for name in ("MATRIX_CACHE", "MATRIX_LOCK", "DOCKER_CONFIG"):
            kept.pop(name, None)
        own = {"HOME": str(self.folder), "USER": "nobody", "PATH": "/usr/bin:/bin"}
        return subprocess.Popen(
            [self.command, *map(str, arguments)],
            cwd=self.folder,
            env={**kept, **own, **(env or {})},
            user=NOBODY,
            group=NOBODY,
            extra_groups=self.groups,
            # Nothing that it writes can be read by a container's user unless matrix sees to that.
            umask=0o077,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )


@pytest.fixture
def user(installed):
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        yield AsNobody(home, installed)


@pytest.fixture
def socket_group(docker):
    address = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    need(address.startswith("unix://"), "a local Docker daemon")
    return os.stat(address.removeprefix("unix://")).st_gid


def owners(folder):
    return {path.lstat().st_uid for path in folder.rglob("*")}


def test_it_measures_under_a_lock_that_root_made(user, installed):
    lock = {"MATRIX_LOCK": str(installed.parents[2] / "locks/timing.lock")}
    hold = "from matrix.machine import cache_and_lock\nwith cache_and_lock.local_timing_lock(None): pass"
    python = installed.with_name("python")
    subprocess.run([python, "-c", hold], env=os.environ | lock, umask=0o077, check=True)
    summary = user.run(TINY + "launcher: host", "--out", "run", env=lock)
    assert summary["measurements"][0]["mean_ms"] > 0
    assert owners(user.folder / "run") == {NOBODY}


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["venv", "docker"])
def test_it_builds_compares_and_bundles(user, request, launcher):
    if launcher == "docker":
        user.groups = [request.getfixturevalue("socket_group")]
    spec = f"{TINY}launcher: {launcher}\nmatrix: {{onnxruntime: [1.20.1, 1.21.0]}}"
    [compared] = user.run(spec, "--out", "run")["comparisons"]
    assert compared["outputs"] == "match" and compared["layers"]
    user("bundle", "run")
    assert owners(user.folder / "run") == {NOBODY}


@pytest.mark.slow
def test_it_samples_its_own_workers(user):
    user.write(
        "slow.py",
        "import os, zlib\ndata = os.urandom(1 << 20)\ndef each_inference(): zlib.compress(data)",
    )
    spec = "model: builtin:focus\nthreads: 1\nlauncher: host\ntolerance: 20%\n"
    [compared] = user.run(spec + "environments: {plain: {}, slow: {setup: slow.py}}")["comparisons"]
    assert compared["verdict"] == "slower"
    assert "libz" in json.dumps(compared["by_library"])


@pytest.mark.slow
def test_outside_the_docker_group_it_is_told_so(user, socket_group):
    summary = user.run(TINY + "launcher: docker", code=ExitCode.ENVIRONMENT_FAILED)
    assert "group" in summary["environments"][0]["error"]


def test_a_program_writes_to_a_throw_away_layer(user):
    """The way to one of its folders leads through root's, which overlayfs cannot copy for it."""
    with tempfile.TemporaryDirectory(dir="/var/lib") as above:
        os.chmod(above, 0o755)
        (data := Path(above, "data")).mkdir()
        (data / "log").write_text("mine")
        writes = f"open('{data}/log', 'a').write('x'); os.rename('rec.onnx', 'moved'); open('/tmp/{Path(above).name}', 'w')"
        write_application(user.folder, f"{OPEN}{writes}\nframe()")
        for path in (data, data / "log", *user.folder.iterdir()):
            os.chown(path, NOBODY, NOBODY)
        before = snapshot(data)
        summary = user.run("launcher: host\nprogram: python app.py")
        assert (
            summary["measurements"][0]["launches"] == 4 and not summary["environments"][0]["notes"]
        )
        assert snapshot(data) == before and (user.folder / "rec.onnx").exists()
        assert not [
            path for path in Path("/var/tmp").glob("matrix-layer-*") if path.owner() == "nobody"
        ]
