"""Daemons that an ordinary user runs. See .ci/systems/rootless."""

import contextlib
import os
import shutil
import signal

import pytest

from matrix.docker_api import address
from matrix.machine.daemon import DockerDaemon
from tests.end_to_end import servers
from tests.systems import daemon_smoke, daemons

pytestmark = pytest.mark.slow
ROOTLESS_SCRIPT = "/usr/share/docker.io/contrib/dockerd-rootless.sh"


@contextlib.contextmanager
def rootless_docker(folder, mirror):
    command = [ROOTLESS_SCRIPT, f"--registry-mirror=http://{mirror}"]
    command += ["--bridge=none", "--iptables=false", "--ip6tables=false"]
    prefix = [*daemons.as_an_ordinary_user(folder), *daemons.without_a_way_out()]
    log = folder / "log"
    with servers.serving([*prefix, *command], log, lambda: "API listen on" in log.read_text()):
        yield folder / "run/docker.sock"


@contextlib.contextmanager
def rootless_podman(folder, mirror):
    prefix = daemons.as_an_ordinary_user(folder)
    settings = folder / "home/.config/containers"
    settings.mkdir(parents=True)
    (settings / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    (settings / "containers.conf").write_text(
        '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        f'[network]\nnetwork_config_dir = "{settings}/networks"\n'
    )
    (settings / "registries.conf").write_text(
        f'unqualified-search-registries = ["docker.io"]\n'
        f'[[registry]]\nprefix = "docker.io"\nlocation = "{mirror}"\ninsecure = true\n'
    )
    for path in (settings.parent, settings):
        shutil.chown(path, folder.stat().st_uid)
    socket = folder / "run/podman/podman.sock"
    service = ["env", "-C", folder, "podman", "system", "service", "--time=0"]
    try:
        with servers.serving([*prefix, *service], folder / "log", socket.exists):
            yield socket
    finally:
        # It leaves a process to hold its user namespace.
        for pause in folder.glob("run/libpod/tmp/pause.pid"):
            os.kill(int(pause.read_text()), signal.SIGKILL)


@pytest.fixture(params=["docker", "podman"])
def socket(request, needs, mirror, base_image):
    programs = ("rootlesskit", "newuidmap", "slirp4netns", "podman", ROOTLESS_SCRIPT)
    needs(servers.as_root_with(*programs), "what .ci/systems/rootless installs")
    start = {"docker": rootless_docker, "podman": rootless_podman}[request.param]
    with servers.folder_outside_tmp() as folder, start(folder, mirror) as socket:
        if request.param == "docker":
            # Its network has no way to the mirror, which is on loopback.
            api = daemons.daemon_at(daemons.variables_for(f"unix://{socket}")).api
            list(api.load_image(base_image.save()))
            api.tag(base_image.id, *daemons.DEFAULT_BASE.split(":"))
        yield socket


def test_everything(matrix, socket, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(matrix.folder))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(socket).partition("/run/")[0] + "/run")
    monkeypatch.setattr(address, "_DEFAULT_SOCKET", str(matrix.folder / "none.sock"))
    found = DockerDaemon()
    assert found.variables["DOCKER_HOST"] == f"unix://{socket}" and found.is_rootless

    variables = daemons.variables_for(f"unix://{socket}")
    daemon_smoke.everything(matrix, variables, reaches_loopback=found.is_podman)
    daemon_smoke.a_limit_holds_or_is_refused(matrix, variables)
