"""Starts the container of the load generator, beside the container of a server.

The generator shares only the server's network. The generator has no limits, and always runs on the
same Python, so the server's settings and image do not change the generator's cost.
"""

from collections.abc import Sequence

import docker

from matrix.machine.daemon import DockerDaemon, run_labels


def create_generator_container(
    daemon: DockerDaemon,
    server_container: str,
    image: str,
    command: Sequence[str],
    mounts: list[object],
) -> str:
    """Creates the container, and returns its id. The server's container must be running."""
    host_config = daemon.api.create_host_config(
        auto_remove=True,
        network_mode=f"container:{server_container}",
        mounts=mounts,
        cap_drop=["ALL"],
        log_config=docker.types.LogConfig(type="none"),
    )
    created = daemon.api.create_container(
        image,
        list(command),
        entrypoint=[""],
        # The daemon closes an attached stdin when matrix exits, and the generator then exits too.
        stdin_open=True,
        healthcheck={"test": ["NONE"]},
        labels=run_labels(daemon),
        host_config=host_config,
        use_config_proxy=False,
    )
    return str(created["Id"])
