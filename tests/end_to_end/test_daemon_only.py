"""A real daemon on a loopback port, with no shell beside it."""

import os
import subprocess

import pytest

from matrix.machine import remote_lock
from matrix.machine.lookup import machine_at
from matrix.progress import Progress
from tests.end_to_end import servers


@pytest.fixture(scope="module")
def address(needs, docker, base):
    needs(servers.as_root_with("dockerd"), "root and dockerd")
    url = f"tcp://127.0.0.1:{servers.free_port()}"
    with (
        servers.folder_outside_tmp() as folder,
        servers.dockerd(folder, options=[f"--host={url}", "--tls=false"]),
    ):
        image = b"".join(docker.images.get(base).save(named=True))
        subprocess.run(["docker", "--host", url, "load"], input=image, check=True)
        yield url


def test_a_daemon_is_reached_by_address_and_by_context(matrix, address, base):
    env = {"DOCKER_CONFIG": str(matrix.folder / "docker")}
    create = ["docker", "context", "create", "experimenter", "--docker", f"host={address}"]
    subprocess.run(create, env={**os.environ, **env}, check=True)
    summary = matrix.run(
        f"""
image: {base}
interpreter: python3
command: {{run: 'echo $MS', time: '(\\d+)'}}
environments:
  direct: {{machine: '{address}', env.MS: 10}}
  named: {{machine: experimenter, env.MS: 20}}
""",
        env=env,
    )
    [found] = summary["comparisons"]
    assert (found["verdict"], found["ratio"], found["paired"]) == ("slower", pytest.approx(2), True)


def test_it_holds_the_timing_lock_of_its_machine(address):
    def is_free():
        probe = ["flock", "--nonblock", f"{remote_lock.LOCK_FOLDER}/timing.lock", "true"]
        return subprocess.run(probe, check=False).returncode == 0

    with machine_at(address).timing_lock(Progress()):
        assert not is_free()
    servers.wait_for(is_free, 10)
