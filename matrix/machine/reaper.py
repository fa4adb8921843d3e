"""Removes the containers and volumes that a killed run leaves behind.

A container that was never started cannot remove itself, so this module runs as a separate process,
the reaper. The reaper waits until its standard input closes, which happens when matrix is killed.
"""

import atexit
import contextlib
import os
import subprocess
import sys
import time
import uuid

OWNER_LABEL = "io.repro-matrix.owner"
# Clean up twice, because a request sent just before the kill may still create a container.
_CLEANUP_DELAY_SECONDS = (1, 10)


def start_reaper(daemon_variables: dict[str, str]) -> dict[str, str]:
    """Starts the reaper, and returns the label that marks a container or volume for removal."""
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
