"""Each way in which a daemon cannot be used is told from the others, and from there being none."""

import contextlib
import json
import os
import shutil
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from matrix.docker_api import address, client
from matrix.machine import cache_and_lock
from matrix.machine.daemon import DockerDaemon
from matrix.progress import Progress
from tests.end_to_end import servers
from tests.systems.daemons import certificates, daemon_at, variables_for

LINUX = json.dumps({"ApiVersion": "1.44", "Os": "linux", "Arch": "amd64"})


@contextlib.contextmanager
def answering(body, status=200, after=0.0):
    """For the daemons that cannot be had on Linux, or not on demand."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(after)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield variables_for(f"tcp://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.mark.parametrize(
    ("body", "status", "cause", "fix"),
    [
        (LINUX.replace("linux", "windows"), 200, "Windows containers", "Switch to Linux"),
        ('{"message": "Docker Desktop is manually paused."}', 503, "manually paused", "restart"),
        ("<html>Welcome</html>", 200, "is not Docker", "address"),
    ],
)
def test_an_answer_that_is_of_no_use(body, status, cause, fix):
    with answering(body, status) as variables:
        daemon = daemon_at(variables)
        assert (
            daemon.exists
            and cause in daemon.connection_error.cause
            and fix in daemon.connection_error.fix
        )


def test_a_daemon_that_hangs(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_REQUEST_TIMEOUT", 0.05)
    with answering(LINUX, after=1) as variables:
        daemon = daemon_at(variables)
        assert daemon.exists and "no answer in 0.05 s" in daemon.connection_error.cause


@pytest.mark.slow
def test_a_daemon_that_takes_ten_seconds_to_wake():
    with answering(LINUX, after=10) as variables:
        assert daemon_at(variables).is_reachable


def test_tls_to_a_plain_port(tmp_path, needs):
    needs(servers.as_root_with("openssl"), "openssl")
    keys = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(certificates(tmp_path / "keys"))}
    with answering(LINUX) as variables:
        assert "does not use TLS" in daemon_at({**variables, **keys}).connection_error.cause


def test_loopback_is_not_asked_of_the_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{servers.free_port()}")
    monkeypatch.setenv("no_proxy", "elsewhere")
    with answering(LINUX) as variables:
        assert daemon_at(variables).is_reachable


def test_only_a_local_socket_can_be_absent():
    with servers.folder_outside_tmp() as folder, socket.socket(socket.AF_UNIX) as stale:
        stale.bind(f"{folder}/stale")
        for name in ("stale", "missing"):
            assert not daemon_at(variables_for(f"unix://{folder}/{name}")).exists
    named = daemon_at(variables_for(f"tcp://127.0.0.1:{servers.free_port()}"))
    assert named.exists and "nothing is listening" in named.connection_error.cause


def test_a_socket_of_another_user():
    with servers.folder_outside_tmp() as folder, socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind(f"{folder}/docker.sock")
        theirs.listen()
        os.chmod(folder / "docker.sock", 0)
        daemon, user = daemon_at(variables_for(f"unix://{folder}/docker.sock")), os.geteuid()
        # Whatever is imported late is imported now, while it can be read.
        assert daemon_at(variables_for(f"unix://{folder}/missing")).connection_error
        os.seteuid(user or 65534)
        try:
            fault = daemon.connection_error
        finally:
            os.seteuid(user)
    assert daemon.exists and "permission denied" in fault.cause and "docker group" in fault.fix


@pytest.fixture
def unconfigured(tmp_path, monkeypatch):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "own"))
    monkeypatch.setattr(address, "_DEFAULT_SOCKET", str(tmp_path / "usual.sock"))
    monkeypatch.setattr(address, "_ROOTFUL_PODMAN", str(tmp_path / "podman.sock"))


def test_the_order_in_which_sockets_are_tried(unconfigured, tmp_path):
    (tmp_path / "own/podman").mkdir(parents=True)
    for name in ("podman.sock", "own/podman/podman.sock", "own/docker.sock", "usual.sock"):
        (tmp_path / name).touch()
        assert DockerDaemon().variables == {"DOCKER_HOST": f"unix://{tmp_path}/{name}"}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("127.0.0.1:2376", "tcp://127.0.0.1:2376"),
        ("localhost", "tcp://localhost:2375"),
        ("tcp://[::1]", "tcp://[::1]:2375"),
        (" tcp://localhost:1\r", "tcp://localhost:1"),
        ("/run/own.sock", "unix:///run/own.sock"),
        ("ssh://localhost", "ssh://localhost"),
    ],
)
def test_an_address_without_its_scheme_or_port(monkeypatch, typed, meant):
    monkeypatch.setenv("DOCKER_HOST", typed)
    assert DockerDaemon().variables == {"DOCKER_HOST": meant}


@pytest.mark.skipif(bool(shutil.which("wsl.exe")), reason="needs a system without WSL")
def test_a_plan_names_a_machine_that_is_not_there(matrix):
    spec = "{model: 'builtin:stem', launcher: host, environments: {a: , b: {machine: 'wsl://'}}}"
    here, there = matrix.json("plan", matrix.write("spec.yaml", spec))["environments"]
    assert not here["notes"] and "Run matrix on Windows" in there["notes"][0]


def test_a_context_that_is_gone(unconfigured, tmp_path):
    (tmp_path / "config.json").write_text('{"currentContext": "colima"}')
    daemon = DockerDaemon()
    assert daemon.exists and "'colima' does not exist" in daemon.connection_error.cause


def test_a_damaged_login(unconfigured, tmp_path):
    (tmp_path / "config.json").write_text('{"auths": {"registry.example": {"auth": "a"}}}')
    with answering(LINUX) as variables:
        assert "config.json" in daemon_at(variables).connection_error.cause


def test_a_faulty_daemon_fails_the_run_and_stops_no_plan(matrix):
    with answering(LINUX.replace("linux", "windows")) as variables:
        [failed] = matrix.run("command: 'true'", env=variables, code=3)["environments"]
        assert "Windows containers" in failed["error"] and "MATRIX_LAUNCHER=venv" in failed["error"]
        planned = matrix("plan", "spec.yaml", env=variables)
        assert "virtualenvs" not in planned.stderr and "Windows containers" in planned.stdout
        variables["MATRIX_CACHE"] = str(matrix.folder / "cache")
        [kept] = matrix.json("clean", env=variables, code=2)["kept"]
        assert "Windows containers" in kept


def test_one_path_on_two_disks_is_two_locks(tmp_path, monkeypatch):
    """As in two WSL2 distributions, which share a host name and a daemon."""
    monkeypatch.setenv("MATRIX_LOCK", str(tmp_path / "tmp/timing.lock"))
    first = cache_and_lock.lock_identity()
    with cache_and_lock.local_timing_lock(Progress()):
        assert cache_and_lock.lock_identity() == first
    (tmp_path / "tmp").rename(tmp_path / "hidden")
    assert cache_and_lock.lock_identity() != first


def test_wsl2_distributions_take_turns(tmp_path, monkeypatch):
    import filelock

    monkeypatch.delenv("MATRIX_LOCK", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(cache_and_lock, "_SHARED_IN_WSL", str(tmp_path))
    theirs = filelock.FileLock(tmp_path / "repro-matrix/timing.lock", blocking=False)
    with cache_and_lock.local_timing_lock(Progress()), pytest.raises(filelock.Timeout):
        theirs.acquire()
    with theirs:
        assert theirs.is_locked
