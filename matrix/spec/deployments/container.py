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

_USUAL_SHM = 2**26
_NOT_ISOLATED = "host"
_LEFT_OUT = {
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
            names = [own["Names"][0].lstrip("/") for own in api.containers(all=True)]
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


def _limits(found: Deployment, config: Json) -> None:
    found.set_cpu_quota(config.get("CpuQuota"), config.get("CpuPeriod"), "--cpu-quota")
    found.set("cpus", config.get("NanoCpus") and f"{config['NanoCpus'] / 1e9:g}")
    found.set("cpuset", config.get("CpusetCpus"))
    found.set_size("memory", config.get("Memory"))
    found.set_size("shm", None if config.get("ShmSize") == _USUAL_SHM else config.get("ShmSize"))
    for limit in config.get("Ulimits") or ():
        found.set_ulimit(
            limit["Name"].lower().removeprefix("rlimit_"), limit["Soft"], limit["Hard"]
        )
    for device in config.get("Devices") or ():
        found.add_device(
            device["PathOnHost"], device["PathInContainer"], device["CgroupPermissions"]
        )
    for option in config.get("SecurityOpt") or ():
        found.add_security_option(option, found.folder)
    found.left_out += [flag for key, flag in _LEFT_OUT.items() if config.get(key)]
    found.left_out += [
        f"--{k.lower()}" for k in ("Ipc", "Pid") if config.get(f"{k}Mode") == _NOT_ISOLATED
    ]


def _gpus(found: Deployment, container: Json, zero_is_none: bool) -> None:
    requests = [
        GpuDeviceRequest(
            own.get("Count") or (0 if zero_is_none else None),
            own.get("DeviceIDs") or (),
            own.get("Driver") or "",
            (own.get("Capabilities") or [()])[0],
            bool(own.get("Options")),
        )
        for own in container["HostConfig"].get("DeviceRequests") or ()
    ]
    # If NVIDIA's runtime is the daemon's default, containers without a GPU use that runtime too.
    has_runtime = container["HostConfig"].get("Runtime") == "nvidia"
    is_used = has_runtime and gpus_of_image(container["Config"].get("Env") or ())
    add_gpus(found, requests, GPUS_FROM_IMAGE if is_used else None)


def _mounts(found: Deployment, container: Json) -> None:
    subpaths = {
        posixpath.normpath(own["Target"]): (own.get("VolumeOptions") or {}).get("Subpath", "")
        for own in container["HostConfig"].get("Mounts") or ()
    }
    for mount in container.get("Mounts") or ():
        source, target = mount.get("Name") or mount.get("Source", ""), mount["Destination"]
        is_read_only = not mount.get("RW", True)
        found.add_mount(mount["Type"], source, target, is_read_only, subpaths.get(target, ""))
    for target, options in (container["HostConfig"].get("Tmpfs") or {}).items():
        found.add_tmpfs(f"{target}:{options}")


def read_container(value: Any, folder: Path) -> Deployment:
    name = require_one_line(value, "my-app")
    container, image, zero_is_none = _inspect(name)
    own, inherited = container["Config"], image.get("Config") or {}
    found = Deployment(name, f"the command that creates {name}", folder, dict(FLAGS))
    # The tag may point to another image than when the container was created.
    is_current = {own["Image"], f"{own['Image']}:latest"} & set(image.get("RepoTags") or ())
    found.set("image", own["Image"] if is_current else container["Image"])
    for entry in own.get("Env") or ():
        if "=" not in entry:
            found.unset_variable(entry)
        elif entry not in (inherited.get("Env") or ()):
            found.set_variable(*entry.split("=", 1))
    _limits(found, container["HostConfig"])
    _gpus(found, container, zero_is_none)
    for key, leaf in (("User", "user"), ("WorkingDir", "workdir")):
        found.set(leaf, own.get(key) != inherited.get(key) and own.get(key))
    _mounts(found, container)
    is_replaced = own.get("Entrypoint") != inherited.get("Entrypoint")
    found.set_entrypoint_and_command(
        (own.get("Entrypoint") or ()) if is_replaced else None, own.get("Cmd")
    )
    found.left_out.append("the files that the container has written since it started")
    return found
