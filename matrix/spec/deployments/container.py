"""A container that exists. It is only inspected: never entered, stopped or changed."""

import os
from pathlib import Path
from typing import Any

from matrix.docker_api.address import default_variables
from matrix.docker_api.faults import DaemonFault
from matrix.errors import MatrixError, nearest
from matrix.spec.deployments.base import Deployment, one_line
from matrix.spec.deployments.docker_run import FLAGS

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


def _inspect(name: str) -> tuple[Json, Json]:
    """The container and its image."""
    import docker

    from matrix.docker_api.client import open_client

    try:
        api = open_client({**os.environ, **default_variables()})[0].api
        try:
            container = api.inspect_container(name)
        except docker.errors.NotFound as error:
            names = [own["Names"][0].lstrip("/") for own in api.containers(all=True)]
            hint = nearest(name, names) if names else "`docker ps` lists them."
            raise MatrixError(f"there is no container '{name}'. {hint}") from error
        return container, api.inspect_image(container["Image"])
    except (DaemonFault, docker.errors.DockerException, OSError) as error:
        raise MatrixError(f"Docker could not inspect '{name}': {error}") from error


def _limits(found: Deployment, config: Json) -> None:
    found.quota(config.get("CpuQuota"), config.get("CpuPeriod"), "--cpu-quota")
    found.set("cpus", config.get("NanoCpus") and f"{config['NanoCpus'] / 1e9:g}")
    found.set("cpuset", config.get("CpusetCpus"))
    found.size("memory", config.get("Memory"))
    found.size("shm", None if config.get("ShmSize") == _USUAL_SHM else config.get("ShmSize"))
    for limit in config.get("Ulimits") or ():
        found.ulimit(limit["Name"].lower().removeprefix("rlimit_"), limit["Soft"], limit["Hard"])
    found.set("gpus", config.get("Runtime") == "nvidia" and "all")
    for request in config.get("DeviceRequests") or ():
        found.gpus(request.get("Count"), request.get("DeviceIDs"))
    for device in config.get("Devices") or ():
        found.device(device["PathOnHost"], device["PathInContainer"])
    for option in config.get("SecurityOpt") or ():
        found.security(option, found.folder)
    found.left_out += [flag for key, flag in _LEFT_OUT.items() if config.get(key)]
    found.left_out += [
        f"--{k.lower()}" for k in ("Ipc", "Pid") if config.get(f"{k}Mode") == _NOT_ISOLATED
    ]


def read_container(value: Any, folder: Path) -> Deployment:
    name = one_line(value, "my-app")
    container, image = _inspect(name)
    own, inherited = container["Config"], image.get("Config") or {}
    found = Deployment(name, f"the command that creates {name}", folder, dict(FLAGS))
    # Its tag may have moved on since it was created.
    is_current = {own["Image"], f"{own['Image']}:latest"} & set(image.get("RepoTags") or ())
    found.set("image", own["Image"] if is_current else container["Image"])
    for entry in own.get("Env") or ():
        if entry not in (inherited.get("Env") or ()) and "=" in entry:
            found.variable(*entry.split("=", 1))
    _limits(found, container["HostConfig"])
    for key, leaf in (("User", "user"), ("WorkingDir", "workdir")):
        found.set(leaf, own.get(key) != inherited.get(key) and own.get(key))
    for mount in container.get("Mounts") or ():
        source = mount.get("Name") or mount.get("Source", "")
        found.mount(mount["Type"], source, mount["Destination"], not mount.get("RW", True))
    for target in container["HostConfig"].get("Tmpfs") or ():
        found.mount("tmpfs", "", target, is_read_only=False)
    is_replaced = own.get("Entrypoint") != inherited.get("Entrypoint")
    found.starts((own.get("Entrypoint") or ()) if is_replaced else None, own.get("Cmd"))
    found.left_out.append("the files that it has written since it started")
    return found
