"""`clean` says only what it did, and leaves what is the user's."""

import io
import subprocess

import pytest

from matrix.machine.daemon import DOCKER_LABEL
from matrix.provision.building import cleanup
from tests.end_to_end import servers
from tests.systems import daemon_smoke, daemons


def test_a_read_only_cache_is_not_said_to_be_removed(matrix, needs):
    needs(servers.as_root_with("mount"), "root")
    kept = matrix.write("cache/files/model.onnx", "")
    cache = matrix.folder / "cache"
    env = daemons.variables_for(f"unix://{matrix.folder}/none.sock", MATRIX_CACHE=str(cache))
    subprocess.run(["mount", "--bind", "--read-only", cache, cache], check=True)
    try:
        said = matrix("clean", env=env, code=2).stdout
    finally:
        subprocess.run(["umount", cache], check=True)
    assert f"Kept folder {kept.parent}: Read-only file system" in said and "Removed" not in said
    assert kept.exists()


@pytest.fixture(scope="module")
def variables(mirror):
    with servers.folder_outside_tmp() as folder, daemons.behind_mirror(folder, mirror) as found:
        daemons.daemon_at(found).client.images.pull(daemons.DEFAULT_BASE)
        yield found


@pytest.mark.slow
def test_the_stages_of_the_users_own_build_stay(matrix, variables):
    client = daemons.daemon_at(variables).client
    theirs = io.BytesIO(daemon_smoke.STAGES.encode())
    client.images.build(fileobj=theirs, tag="theirs:1", network_mode="none", rm=True)
    before = {image.id for image in client.images.list(all=True)}
    daemon_smoke.own_dockerfile_gets_a_verdict(matrix, variables)
    matrix("clean", env=daemon_smoke.with_own_cache(matrix, variables))
    assert {image.id for image in client.images.list(all=True)} == before


@pytest.mark.slow
def test_another_locks_container_goes_only_when_it_is_old_and_still(variables, monkeypatch):
    daemon = daemons.daemon_at(variables)
    labels = {DOCKER_LABEL: "run", f"{DOCKER_LABEL}.lock": "another"}
    still, running = (
        daemon.client.containers.create(
            daemons.DEFAULT_BASE, ["sleep", "600"], labels=labels, network_mode="none"
        )
        for _ in range(2)
    )
    running.start()
    assert cleanup._removable_containers(daemon) == []
    monkeypatch.setattr(cleanup, "_ABANDONED_SECONDS", -60)
    assert [container["Id"] for container in cleanup._removable_containers(daemon)] == [still.id]
    for container in (still, running):
        container.remove(force=True)
