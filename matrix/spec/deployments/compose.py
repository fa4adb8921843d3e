"""Reads a service of a Compose file.

Docker Compose itself expands the variables, merges the files and validates the result.
"""

import copy
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix import secrets
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.spec.container_settings import GPUS_FROM_IMAGE
from matrix.spec.deployments.base import Deployment, require_one_line
from matrix.spec.deployments.compose_command import compose_config
from matrix.spec.deployments.compose_dependencies import (
    DEPENDENCY_KEYS,
    START_KEYS,
    key_name,
    public_names,
    services_needed_by,
    start_settings,
)
from matrix.spec.deployments.compose_files import DEFAULT_FILE_NAMES, find_compose_files
from matrix.spec.deployments.compose_locations import add_source_locations
from matrix.spec.deployments.gpus import GpuDeviceRequest, add_gpus, is_cdi_name
from matrix.spec.document import read_limited
from matrix.spec.values import existing_path

# The Compose key for each setting whose name differs.
COMPOSE_KEYS = {
    "env": "environment",
    "memory": "mem_limit",
    "shm": "shm_size",
    "workdir": "working_dir",
    "mounts": "volumes",
    "seccomp": "security_opt",
    "dockerfile": "build",
    "gpu_driver": "driver",
    "gpu_capabilities": "capabilities",
}
# These keys have no effect on what runs in the container.
_IRRELEVANT_KEYS = ("container_name", "labels", "networks", "profiles", "pull_policy", "restart")
Json = dict[str, Any]


@dataclass(frozen=True)
class _ComposeProject:
    """A project as Compose prints it, and the files that it was read from."""

    services: Json
    volumes: Json
    files: list[Path]
    folder: Path
    has_counts: bool


def split_service(reference: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.{2,}):(\w[\w.-]*)", reference)
    return (match[1], match[2]) if match else (reference, None)


def _resolve_files(names: list[str], folder: Path) -> tuple[list[Path], Path | None]:
    """Returns the project's files, if known, and the folder in which Compose should search."""
    try:
        paths = [Path(os.path.normpath(existing_path(name, folder))) for name in names]
    except ValueError as error:
        raise MatrixError(str(error)) from error
    first = paths[0]
    if len(paths) == 1 and first.is_dir():
        if (project_files := find_compose_files(first)) == []:
            raise MatrixError(f"{first} holds no compose file. Name the file.")
        return project_files or [], first
    if len(paths) == 1 and first.name in DEFAULT_FILE_NAMES:
        # A default file name means the whole project, with its override files, unless `docker
        # compose up` would use other files in that folder.
        project_files = find_compose_files(first.parent)
        if project_files is None or first in project_files:
            return project_files or [], first.parent
    file_groups = (
        (find_compose_files(path) if path.is_dir() else None) or [path] for path in paths
    )
    return [file for files in file_groups for file in files], None


def _select_service(services: Json, requested: str | None, title: str) -> str:
    built = [name for name, service in services.items() if "build" in service]
    if not services:
        raise MatrixError(f"{title} has no service. Check the path.")
    if requested and requested not in services:
        raise MatrixError(
            f"{title} has no service '{requested}'. {suggest_or_list_choices(requested, services)}"
        )
    if not requested and len(services) > 1 and len(built) != 1:
        raise MatrixError(
            f"{title} has the services {', '.join(services)}. Name one service, as in "
            f"{title}:{next(iter(built or services))}."
        )
    return requested or next(iter(built or services))


def _read_image(deployment: Deployment, service: Json) -> None:
    image, build = service.pop("image", None), service.pop("build", None)
    if not build or "dockerfile_inline" in build or not Path(build["context"]).is_absolute():
        if not image:
            raise MatrixError(
                "the service's Dockerfile is inline or remote. Build the image, and give the "
                "service an `image`."
            )
        deployment.set("image", image)
        deployment.left_out += ["build"] if build else []
        return
    context = Path(build.pop("context"))
    deployment.set("dockerfile", deployment.path(context / build.pop("dockerfile", "Dockerfile")))
    deployment.set("dockerfile.context", deployment.path(context))
    deployment.set("dockerfile.target", build.pop("target", None))
    for name, value in build.pop("args", {}).items():
        secrets.register_variable_secrets(name, value or "")
        deployment.set(f"dockerfile.args.{name}", value)
    deployment.left_out += [
        f"build.{key}" for key in build if key not in ("network", "labels", "tags")
    ]


def _gpu_request(device: Json, has_counts: bool) -> GpuDeviceRequest:
    """Converts a device request from Compose's output.

    Compose omits a count of 0, and older releases also omit a count that was never given.
    `has_counts` says whether the user's files have any count, which tells the two cases apart.
    """
    return GpuDeviceRequest(
        device.get("count", 0 if has_counts else None),
        device.get("device_ids") or (),
        device.get("driver", ""),
        device.get("capabilities") or (),
        bool(device.get("options")),
    )


def _read_resources(deployment: Deployment, service: Json, has_counts: bool) -> None:
    deploy = service.pop("deploy", {})
    resources = deploy.pop("resources", {})
    limits, reserved = resources.get("limits", {}), resources.get("reservations", {})
    deployment.set_cpu_quota(
        service.pop("cpu_quota", None), service.pop("cpu_period", None), "cpu_quota"
    )
    deployment.set("cpus", service.pop("cpus", None), "cpus")
    deployment.set("cpus", limits.pop("cpus", None), "deploy.resources.limits.cpus")
    deployment.set("cpuset", service.pop("cpuset", None))
    deployment.set_size("memory", service.pop("mem_limit", None))
    deployment.set_size("memory", limits.pop("memory", None), "deploy.resources.limits.memory")
    deployment.set_size("shm", service.pop("shm_size", None))
    for name, limit in service.pop("ulimits", {}).items():
        bounds = limit if isinstance(limit, dict) else {"soft": limit, "hard": limit}
        deployment.set_ulimit(name, bounds.get("soft", 0), bounds.get("hard", 0))
    requests = [
        _gpu_request(request, has_counts)
        for request in (*reserved.pop("devices", ()), *service.pop("gpus", ()))
    ]
    for device in service.pop("devices", ()):
        # Older releases of Compose print a device in the short form, as one string.
        source = device if isinstance(device, str) else device["source"]
        if is_cdi_name(source):
            requests.append(GpuDeviceRequest(ids=[source], driver="cdi"))
        elif isinstance(device, str):
            deployment.add_device(*device.split(":")[:3])
        else:
            deployment.add_device(source, device.get("target", ""), device.get("permissions", ""))
    has_runtime = service.get("runtime") == "nvidia" and service.pop("runtime")
    deployment.original_keys |= {"gpus": "runtime"} if has_runtime and not requests else {}
    add_gpus(deployment, requests, GPUS_FROM_IMAGE if has_runtime else None)
    deployment.left_out += [f"deploy.{key}" for key, value in deploy.items() if value]
    deployment.left_out += [f"deploy.resources.limits.{key}" for key in limits]
    deployment.left_out += [f"deploy.resources.reservations.{key}" for key in reserved]


def _read_mounts(deployment: Deployment, service: Json, volumes: Json) -> None:
    for mount in service.pop("volumes", ()):
        source = mount.get("source", "")
        if mount["type"] == "volume" and source:
            source = volumes.get(source, {}).get("name", source)
        subpath = (mount.get("volume") or {}).get("subpath", "")
        deployment.add_mount(
            mount["type"], source, mount["target"], mount.get("read_only", False), subpath
        )
    for folder in service.pop("tmpfs", ()):
        deployment.add_tmpfs(folder)


def _read_service(
    deployment: Deployment, project: _ComposeProject, used_keys: tuple[str, ...]
) -> None:
    """Fills in the deployment from its service. Other code reads the keys in `used_keys`."""
    written = copy.deepcopy(project.services[deployment.name])
    service = {key: content for key, content in written.items() if content is not None}
    _read_image(deployment, service)
    for variable, content in service.pop("environment", {}).items():
        if content is None:
            deployment.unset_variable(variable)
        else:
            deployment.set_variable(variable, content)
    _read_resources(deployment, service, project.has_counts)
    deployment.set("user", service.pop("user", None))
    deployment.set("workdir", service.pop("working_dir", None))
    _read_mounts(deployment, service, project.volumes)
    for option in service.pop("security_opt", ()):
        deployment.add_security_option(option, project.folder)
    for port in service.get("ports", ()):
        deployment.add_port(port.get("published"), port.get("target"))
    deployment.set_entrypoint_and_command(
        service.pop("entrypoint", None), service.pop("command", None)
    )
    deployment.left_out += [
        key for key in service if key not in (*_IRRELEVANT_KEYS, *used_keys) and key[:2] != "x-"
    ]
    if project.files:
        add_source_locations(deployment, project.files)


def _add_dependencies(deployment: Deployment, project: _ComposeProject, needed: list[str]) -> None:
    readable = {}
    for name in needed:
        service = Deployment(name, f"the service {name}", deployment.folder, dict(COMPOSE_KEYS))
        try:
            _read_service(service, project, (*DEPENDENCY_KEYS, *START_KEYS))
            readable[name] = service
        except MatrixError as error:
            # The work may not need this service, and a bare model never does.
            deployment.left_out.append(f"the service {name} ({str(error).rstrip('.')})")
    for name, service in readable.items():
        start = start_settings(project.services, name, [deployment.name, *readable])
        deployment.add_dependency(key_name(name), service, start)


def read_compose(value: Any, folder: Path) -> Deployment:
    references = value if isinstance(value, list) and value else [value]
    files_and_services = [
        split_service(require_one_line(reference, "compose.yaml:web")) for reference in references
    ]
    files, search_folder = _resolve_files([file for file, _ in files_and_services], folder)
    texts = [read_limited(file) for file in files]
    has_counts = any(re.search(rb"\bcount['\"]?\s*:", text) for text in texts)
    result = compose_config(() if search_folder else tuple(files), search_folder, "--format=json")
    # The output is itself a Compose file, so every dollar sign is doubled.
    project = json.loads(result.stdout.replace("$$", "$"))
    unset = re.findall(r'The \\?"(\w+)\\?" variable is not set', result.stderr)
    services = project.get("services") or {}
    title = files[0].name if files else "the compose project"
    name = _select_service(
        services, next(filter(None, (content for _, content in files_and_services)), None), title
    )
    project_folder = files[0].parent if files else search_folder or folder
    volumes = project.get("volumes", {})
    parsed = _ComposeProject(services, volumes, files, project_folder, has_counts)
    needed = services_needed_by(services, name)
    secrets.register_public_names(public_names(services, needed))
    deployment = Deployment(name, title, folder, dict(COMPOSE_KEYS))
    _read_service(deployment, parsed, DEPENDENCY_KEYS)
    _add_dependencies(deployment, parsed, needed)
    deployment.left_out += [f"${variable}, which is not set" for variable in unset]
    deployment.left_out += ["the other services"] if len(services) > 1 + len(needed) else []
    return deployment
