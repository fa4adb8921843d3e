import os
import subprocess
from pathlib import Path

import pytest

from tests.end_to_end import servers

QUICKSTART = (Path(__file__).parents[2] / "examples/quickstart.yaml").read_text()


@pytest.fixture(scope="module")
def podman(needs, docker, base):
    needs(servers.as_root_with("podman"), "root and Podman 5.4 or later")
    with servers.folder_outside_tmp() as folder:
        env, address = servers.podman_variables(folder), f"unix://{folder}/podman.sock"
        image = b"".join(docker.images.get(base).save(named=True))
        subprocess.run(["podman", "load"], input=image, env={**os.environ, **env}, check=True)
        service = ["podman", "system", "service", "--time=0", address]
        with servers.serving(service, folder / "log", (folder / "podman.sock").exists, env):
            yield address
        subprocess.run(["umount", folder / "root/overlay"], check=False)


@pytest.mark.slow
def test_the_quickstart_runs_on_podman(matrix, podman):
    [found] = matrix.run(f"{QUICKSTART}machine: {podman}")["comparisons"]
    assert (found["verdict"], found["layers"][0]["name"]) == ("slower", "norm1")


def test_a_cdi_device_arrives_in_the_container(matrix, podman, base):
    summary = matrix.run(
        f"""
image: {base}
interpreter: python3
command: test -c /dev/stand-in0
metric: first
environments:
  with: {{gpus: vendor.example/gpu=all}}
  without: {{}}
""",
        env={"DOCKER_HOST": podman},
        code=3,
    )
    assert [item["status"] for item in summary["environments"]] == ["ok", "failed"]
