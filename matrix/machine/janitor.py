"""Removes a killed run's containers and volumes. Those never started cannot remove themselves.

It is a process of its own, which does nothing until its input ends: that is when matrix has gone.
"""

import atexit
import contextlib
import os
import subprocess
import sys
import time
import uuid

OWNER_LABEL = "io.repro-matrix.owner"
# A request that was on its way at the kill may still create a container.
_CLEANUP_DELAY_SECONDS = (1, 10)


def start_reaper(daemon_variables: dict[str, str]) -> dict[str, str]:
    """Gives the label that puts a container in its care."""
    owner = uuid.uuid4().hex
    process = subprocess.Popen(
        [sys.executable, "-P", __file__, owner],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **daemon_variables},
        start_new_session=True,
    )
    atexit.register(_stop, process)
    return {OWNER_LABEL: owner}


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.communicate()


def _clean_up_after_parent(owner: str) -> None:
    sys.stdin.read()
    import docker

    from matrix.docker_api.client import open_client

    api = open_client(os.environ)[0].api
    for seconds in _CLEANUP_DELAY_SECONDS:
        time.sleep(seconds)
        for container in api.containers(all=True, filters={"label": f"{OWNER_LABEL}={owner}"}):
            with contextlib.suppress(docker.errors.APIError):
                api.remove_container(container["Id"], force=True, v=True)
        for volume in api.volumes({"label": f"{OWNER_LABEL}={owner}"})["Volumes"] or []:
            with contextlib.suppress(docker.errors.APIError):
                api.remove_volume(volume["Name"])


if __name__ == "__main__":
    _clean_up_after_parent(sys.argv[1])
