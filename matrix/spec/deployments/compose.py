"""A service of a Compose file. Docker Compose itself interpolates, merges and checks it."""

import functools
import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from matrix import secrets
from matrix.errors import MatrixError, nearest
from matrix.spec.deployments.base import Deployment, one_line
from matrix.spec.deployments.compose_places import add_places
from matrix.spec.document import read_limited
from matrix.spec.values import existing_path

USUAL_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_SECONDS = 60
TERMS = {
    "env": "environment",
    "memory": "mem_limit",
    "shm": "shm_size",
    "workdir": "working_dir",
    "mounts": "volumes",
    "seccomp": "security_opt",
    "dockerfile": "build",
}
# These bear on nothing that runs in the container.
_BESIDE_THE_POINT = ("container_name", "labels", "networks", "profiles", "pull_policy", "restart")
Json = dict[str, Any]


@functools.cache
def _compose_command() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            said = subprocess.run([*command, "version"], capture_output=True, check=False)
            if b"Docker Compose version" in said.stdout:
                return command
    raise MatrixError(
        "reading it needs Docker Compose 2 or later, and `docker compose version` fails here. "
        "Install the docker-compose-plugin package, or give a `docker run` line instead."
    )


def _without_values(complaint: str) -> str:
    """Compose quotes the line that it cannot read, which may hold a password."""
    text = " ".join(line for line in complaint.splitlines() if "level=warning" not in line)
    text = re.sub(r"(in variable name|unterminated quoted value|Invalid template:) .*", r"\1", text)
    text = re.sub(r"(You may need to escape any \$ with another \$\.).*", r"\1", text)
    return text.strip()[:500].rstrip(".:")


@functools.cache
def _resolved(files: tuple[Path, ...]) -> tuple[str, list[str]]:
    """The project as JSON, and the variables that it lacked."""
    named = [f"--file={file}" for file in files]
    command = [*_compose_command(), *named, "--profile=*", "config", "--format=json"]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise MatrixError(f"Docker Compose did not read {files[0]} in {_SECONDS} s.") from error
    if done.returncode:
        raise MatrixError(
            f"Docker Compose cannot read {files[0].name}: {_without_values(done.stderr)}. "
            "`docker compose config` shows the same."
        )
    unset = re.findall(r'The \\?"(\w+)\\?" variable is not set', done.stderr)
    # Its output is a Compose file again, in which a dollar sign is doubled.
    return done.stdout.replace("$$", "$"), list(dict.fromkeys(unset))


def usual_file(folder: Path) -> Path | None:
    return next((folder / name for name in USUAL_NAMES if (folder / name).is_file()), None)


def split_service(reference: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(.{2,}):(\w[\w.-]*)", reference)
    return (found[1], found[2]) if found else (reference, None)


def _files(names: list[str], folder: Path) -> tuple[Path, ...]:
    try:
        paths = [Path(existing_path(name, folder)) for name in names]
    except ValueError as error:
        raise MatrixError(str(error)) from error
    paths = [usual_file(path) or path for path in paths]
    for path in paths:
        read_limited(path)
    if len(paths) == 1 and paths[0].name in USUAL_NAMES:
        # As `docker compose up` would find it.
        overrides = (paths[0].with_suffix(f".override{end}") for end in (".yaml", ".yml"))
        paths += [path for path in overrides if path.is_file()][:1]
    return tuple(paths)


def _service(services: Json, wanted: str | None, file: Path) -> str:
    built = [name for name, service in services.items() if "build" in service]
    if not services:
        raise MatrixError(f"{file.name} has no service. Check the path.")
    if wanted and wanted not in services:
        raise MatrixError(f"{file.name} has no service '{wanted}'. {nearest(wanted, services)}")
    if not wanted and len(services) > 1 and len(built) != 1:
        raise MatrixError(
            f"{file.name} has the services {', '.join(services)}. Name one, as in "
            f"{file.name}:{next(iter(built or services))}."
        )
    return wanted or next(iter(built or services))


def _image(found: Deployment, service: Json) -> None:
    image, build = service.pop("image", None), service.pop("build", None)
    if not build or "dockerfile_inline" in build or not Path(build["context"]).is_absolute():
        if not image:
            raise MatrixError(
                "its Dockerfile is inline or remote. Build it, and give it an `image`."
            )
        found.set("image", image)
        found.left_out += ["build"] if build else []
        return
    context = Path(build.pop("context"))
    found.set("dockerfile", found.path(context / build.pop("dockerfile", "Dockerfile")))
    found.set("dockerfile.context", found.path(context))
    found.set("dockerfile.target", build.pop("target", None))
    for name, value in build.pop("args", {}).items():
        secrets.remember_variable(name, value or "")
        found.set(f"dockerfile.args.{name}", value)
    found.left_out += [f"build.{key}" for key in build if key not in ("network", "labels", "tags")]


def _resources(found: Deployment, service: Json) -> None:
    deploy = service.pop("deploy", {})
    resources = deploy.pop("resources", {})
    limits, reserved = resources.get("limits", {}), resources.get("reservations", {})
    found.quota(service.pop("cpu_quota", None), service.pop("cpu_period", None), "cpu_quota")
    found.set("cpus", service.pop("cpus", None), "cpus")
    found.set("cpus", limits.pop("cpus", None), "deploy.resources.limits.cpus")
    found.set("cpuset", service.pop("cpuset", None))
    found.size("memory", service.pop("mem_limit", None))
    found.size("memory", limits.pop("memory", None), "deploy.resources.limits.memory")
    found.size("shm", service.pop("shm_size", None))
    for name, limit in service.pop("ulimits", {}).items():
        both = limit if isinstance(limit, dict) else {"soft": limit, "hard": limit}
        found.ulimit(name, both.get("soft", 0), both.get("hard", 0))
    if service.get("runtime") == "nvidia":
        found.set("gpus", "all", "runtime")
        del service["runtime"]
    for request in (*service.pop("gpus", ()), *reserved.pop("devices", ())):
        found.gpus(request.get("count"), request.get("device_ids"))
    for device in service.pop("devices", ()):
        # Older releases leave it in the short form.
        paths = device.split(":") if isinstance(device, str) else list(device.values())
        found.device(paths[0], [*paths, paths[0]][1])
    found.left_out += [f"deploy.{key}" for key, value in deploy.items() if value]
    found.left_out += [f"deploy.resources.limits.{key}" for key in limits]
    found.left_out += [f"deploy.resources.reservations.{key}" for key in reserved]


def _mounts(found: Deployment, service: Json, volumes: Json) -> None:
    for mount in service.pop("volumes", ()):
        source = mount.get("source", "")
        if mount["type"] == "volume" and source:
            source = volumes.get(source, {}).get("name", source)
        found.mount(mount["type"], source, mount["target"], mount.get("read_only", False))
    for folder in service.pop("tmpfs", ()):
        found.mount("tmpfs", "", folder.partition(":")[0], is_read_only=False)


def read_compose(value: Any, folder: Path) -> Deployment:
    listed = value if isinstance(value, list) and value else [value]
    named = [split_service(one_line(item, "compose.yaml:web")) for item in listed]
    files = _files([file for file, _ in named], folder)
    text, unset = _resolved(files)
    project = json.loads(text)
    services = project.get("services") or {}
    name = _service(services, next(filter(None, (own for _, own in named)), None), files[0])
    service = {key: own for key, own in services[name].items() if own is not None}
    found = Deployment(name, files[0].name, folder, dict(TERMS))
    _image(found, service)
    for variable, own in service.pop("environment", {}).items():
        if own is not None:
            found.variable(variable, own)
    _resources(found, service)
    found.set("user", service.pop("user", None))
    found.set("workdir", service.pop("working_dir", None))
    _mounts(found, service, project.get("volumes", {}))
    for option in service.pop("security_opt", ()):
        found.security(option, files[0].parent)
    found.starts(service.pop("entrypoint", None), service.pop("command", None))
    found.left_out += [key for key in service if key not in _BESIDE_THE_POINT and key[:2] != "x-"]
    found.left_out += [f"${variable}, which is not set" for variable in unset]
    found.left_out += ["the other services"] if len(services) > 1 else []
    add_places(found, files)
    return found
