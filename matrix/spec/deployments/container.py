"""Reads the settings of an existing container.

The container is only inspected, and is never entered, stopped or changed.
"""

import os
import posixpath
from pathlib import Path
from typing import Any

from matrix.docker_api.address import default_daemon_variables
from matrix.docker_api.errors import DaemonError
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.spec.container_settings import GPUS_FROM_IMAGE, gpus_of_image
from matrix.spec.deployments.base import Deployment, require_one_line
from matrix.spec.deployments.docker_run import FLAGS
from matrix.spec.deployments.gpus import GpuDeviceRequest, add_gpus

_DEFAULT_SHM_BYTES = 2**26
_NOT_ISOLATED = "host"
_UNSUPPORTED_OPTIONS = {
    "Privileged": "--privileged",
    "CapAdd": "--cap-add",
    "PortBindings": "--publish",
    "CpuShares": "--cpu-shares",
    "CpusetMems": "--cpuset-mems",
    "PidsLimit": "--pids-limit",
    "MemoryReservation": "--memory-reservation",
    "Sysctls": "--sysctl",
    "GroupAdd": "--group-add",
    "ReadonlyRootfs": "--read-only",
    "Init": "--init",
}
Json = dict[str, Any]


def _inspect(name: str) -> tuple[Json, Json, bool]:
    """Returns the container, its image, and whether the daemon gives no GPU for a count of 0."""
    import docker
    from docker.utils import version_gte

    from matrix.docker_api.client import open_client

    try:
        api = open_client({**os.environ, **default_daemon_variables()})[0].api
        try:
            container = api.inspect_container(name)
        except docker.errors.NotFound as error:
            names = [entry["Names"][0].lstrip("/") for entry in api.containers(all=True)]
            hint = (
                suggest_or_list_choices(name, names)
                if names
                else "`docker ps` lists the containers."
            )
            raise MatrixError(f"there is no container '{name}'. {hint}") from error
        try:
            image = api.inspect_image(container["Image"])
        except docker.errors.NotFound as error:
            # The containerd image store can delete an image while its container still runs.
            raise MatrixError(
                f"the image of '{name}' is gone, as after a rebuild or `docker rmi`. Create the "
                "container again, or name its compose file or its `docker run` line."
            ) from error
        return container, image, version_gte(api.api_version, "1.47")
    except (DaemonError, docker.errors.DockerException, OSError) as error:
        raise MatrixError(f"Docker could not inspect '{name}': {error}") from error


def _read_limits(deployment: Deployment, config: Json) -> None:
    deployment.set_cpu_quota(config.get("CpuQuota"), config.get("CpuPeriod"), "--cpu-quota")
    deployment.set("cpus", config.get("NanoCpus") and f"{config['NanoCpus'] / 1e9:g}")
    deployment.set("cpuset", config.get("CpusetCpus"))
    deployment.set_size("memory", config.get("Memory"))
    deployment.set_size(
        "shm", None if config.get("ShmSize") == _DEFAULT_SHM_BYTES else config.get("ShmSize")
    )
    for limit in config.get("Ulimits") or ():
        deployment.set_ulimit(
            limit["Name"].lower().removeprefix("rlimit_"), limit["Soft"], limit["Hard"]
        )
    for device in config.get("Devices") or ():
        deployment.add_device(
            device["PathOnHost"], device["PathInContainer"], device["CgroupPermissions"]
        )
    for option in config.get("SecurityOpt") or ():
        deployment.add_security_option(option, deployment.folder)
    deployment.left_out += [flag for key, flag in _UNSUPPORTED_OPTIONS.items() if config.get(key)]
    deployment.left_out += [
        f"--{namespace.lower()}"
        for namespace in ("Ipc", "Pid")
        if config.get(f"{namespace}Mode") == _NOT_ISOLATED
    ]


def _read_gpus(deployment: Deployment, container: Json, zero_means_no_gpu: bool) -> None:
    requests = [
        GpuDeviceRequest(
            request.get("Count") or (0 if zero_means_no_gpu else None),
            request.get("DeviceIDs") or (),
            request.get("Driver") or "",
            (request.get("Capabilities") or [()])[0],
            bool(request.get("Options")),
        )
        for request in container["HostConfig"].get("DeviceRequests") or ()
    ]
    # If NVIDIA's runtime is the daemon's default, containers without a GPU use that runtime too.
    has_runtime = container["HostConfig"].get("Runtime") == "nvidia"
    is_used = has_runtime and gpus_of_image(container["Config"].get("Env") or ())
    add_gpus(deployment, requests, GPUS_FROM_IMAGE if is_used else None)


def _read_mounts(deployment: Deployment, container: Json) -> None:
    subpaths = {
        posixpath.normpath(mount["Target"]): (mount.get("VolumeOptions") or {}).get("Subpath", "")
        for mount in container["HostConfig"].get("Mounts") or ()
    }
    for mount in container.get("Mounts") or ():
        source, target = mount.get("Name") or mount.get("Source", ""), mount["Destination"]
        is_read_only = not mount.get("RW", True)
        deployment.add_mount(mount["Type"], source, target, is_read_only, subpaths.get(target, ""))
    for target, options in (container["HostConfig"].get("Tmpfs") or {}).items():
        deployment.add_tmpfs(f"{target}:{options}")


def read_container(value: Any, folder: Path) -> Deployment:
    name = require_one_line(value, "my-app")
    container, image, zero_means_no_gpu = _inspect(name)
    config, image_config = container["Config"], image.get("Config") or {}
    deployment = Deployment(name, f"the command that creates {name}", folder, dict(FLAGS))
    # The tag may point to another image than when the container was created.
    is_current = {config["Image"], f"{config['Image']}:latest"} & set(image.get("RepoTags") or ())
    deployment.set("image", config["Image"] if is_current else container["Image"])
    for entry in config.get("Env") or ():
        if "=" not in entry:
            deployment.unset_variable(entry)
        elif entry not in (image_config.get("Env") or ()):
            deployment.set_variable(*entry.split("=", 1))
    _read_limits(deployment, container["HostConfig"])
    _read_gpus(deployment, container, zero_means_no_gpu)
    for key, flat_key in (("User", "user"), ("WorkingDir", "workdir")):
        deployment.set(flat_key, config.get(key) != image_config.get(key) and config.get(key))
    _read_mounts(deployment, container)
    for target, bindings in (container["HostConfig"].get("PortBindings") or {}).items():
        for binding in bindings or ():
            deployment.add_port(binding.get("HostPort"), target)
    is_replaced = config.get("Entrypoint") != image_config.get("Entrypoint")
    deployment.set_entrypoint_and_command(
        (config.get("Entrypoint") or ()) if is_replaced else None, config.get("Cmd")
    )
    deployment.left_out.append("the files that the container has written since it started")
    return deployment
