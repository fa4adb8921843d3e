"""Defines the form that every deployment is read into.

That form holds flat settings, and the name and location that each setting has in the user's own
files.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matrix import secrets
from matrix.errors import MatrixError
from matrix.spec.container_settings import (
    DEPENDS_ON,
    TMPFS,
    VOLUME,
    is_privileged,
    split_dependency_key,
)
from matrix.spec.document import LocatedString
from matrix.spec.values import PYTHON

_DEFAULT_CPU_PERIOD = 100_000
_MAX_PORTS_IN_RANGE = 32
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


@dataclass(frozen=True)
class SourceLocation:
    """The file and line where a setting is written. `line` is None if it is not certain."""

    # The file is None if the setting is on a command line.
    file: Path | None
    line: int | None = None


@dataclass
class Deployment:
    """The settings of a Compose service, a manifest, a `docker run` line or a container."""

    name: str
    # The name of the deployment in a sentence, such as "the docker run line".
    title: str
    # The spec's folder. Paths inside this folder stay relative.
    folder: Path
    # The deployment's own name for each setting, such as `mem_limit` for `memory`.
    original_keys: dict[str, str]
    # The locations where each key is written, starting with the location that takes effect. The
    # list is empty if the locations are not known.
    locations: dict[str, list[SourceLocation]] = field(default_factory=dict)
    flat_settings: dict[str, Any] = field(default_factory=lambda: {"launcher": "docker"})
    # Descriptions of the parts of the deployment that matrix does not reproduce.
    left_out: list[str] = field(default_factory=list)
    # The command that the deployment runs instead of the image's command.
    command: Sequence[str] = ()
    # Whether `command` starts with an entrypoint that replaces the image's entrypoint.
    replaces_entrypoint: bool = False
    # Each published port, with the container's port that it leads to.
    ports: list[tuple[int, int]] = field(default_factory=list)
    # The spec key that named the deployment, such as `compose`, and that key's value.
    format: str = ""
    reference: Any = None
    # The Compose files that were merged, in order.
    files: Sequence[Path] = ()
    # The place where a setting that the deployment lacks would be added.
    location: SourceLocation = field(default_factory=lambda: SourceLocation(None))
    # For each key, what else the user must know or do when changing the key.
    fix_remarks: dict[str, list[str]] = field(default_factory=dict)
    # The services that the deployment depends on, by their names in `depends_on`.
    dependencies: dict[str, "Deployment"] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        joined = ", ".join(dict.fromkeys(self.left_out))
        return [f"Measured without these parts of {self.title}: {joined}."] if joined else []

    def original_key(self, key: str) -> str:
        """Returns the deployment's own name for the setting of a key."""
        setting = key.partition(".")[0]
        return self.original_keys.get(key) or self.original_keys.get(setting, setting)

    def term_for(self, key: str) -> str:
        """Returns the words that name a key in a fix, such as `mem_limit` or `volumes /data`."""
        service, own_key = split_dependency_key(key)
        if service in self.dependencies:
            return f"{self.dependencies[service].term_for(own_key)} of the service {service}"
        setting, _, entry = key.partition(".")
        if entry and key in self.original_keys:
            return self.original_keys[key]
        return entry if setting == "env" else f"{self.original_key(key)} {entry}".strip()

    def can_express(self, key: str) -> bool:
        """Returns whether "Set KEY to VALUE" describes how to add a container setting."""
        # Docker writes seccomp inside a security option, and has no option for a file's content.
        return key.partition(".")[0] not in ("seccomp", "files")

    def written_value(self, key: str, value: str | None) -> str | None:
        """Returns a setting's value as the user's file must spell it. None removes the setting."""
        return value

    def add_dependency(self, name: str, service: "Deployment", start: dict[str, Any]) -> None:
        """Adds a service to `depends_on`. `start` holds the fields of its `DependencyStart`."""
        self.dependencies[name] = service
        measured_only = ("launcher", "interpreter", "entrypoint")
        own = {k: value for k, value in service.flat_settings.items() if k not in measured_only}
        for key, value in (own | start).items():
            self.flat_settings[f"{DEPENDS_ON}.{name}.{key}"] = value
            self.locations[f"{DEPENDS_ON}.{name}.{key}"] = service.locations.get(key, [])

    def path(self, path: str | Path) -> str:
        """Returns a path as a spec writes it: relative if it is inside the spec's folder."""
        absolute = Path(os.path.normpath(self.folder / path))
        is_within = absolute.is_relative_to(self.folder)
        return (
            f"./{absolute.relative_to(self.folder).as_posix()}".removesuffix("/.")
            if is_within
            else str(absolute)
        )

    def set(self, key: str, value: Any, term: str | None = None) -> None:
        """Sets a key, unless the value is None, zero or empty, which means Docker's default."""
        if value:
            self.flat_settings[key] = (
                list(map(str, value)) if isinstance(value, list) else str(value)
            )
            self.original_keys |= {key: term} if term else {}

    def set_size(self, key: str, size: int | str | None, term: str | None = None) -> None:
        """Sets a size. A number without a unit is in bytes."""
        if not re.fullmatch(r"\d{1,20}(\.\d+)?|0+\.?0* ?[a-zA-Z]+", str(size)):
            self.set(key, size, term)
        elif count := int(re.split(r"\D", str(size))[0]):
            power = next(power for power in (3, 2, 1, 0) if count % 1024**power == 0)
            self.set(key, f"{count // 1024**power}{'bkmg'[power]}", term)

    def set_cpu_quota(self, quota: int | None, period: int | None, term: str) -> None:
        if quota and quota > 0:
            self.set("cpus", f"{quota / (period or _DEFAULT_CPU_PERIOD):g}", term)
            if period not in (None, 0, _DEFAULT_CPU_PERIOD):
                self.left_out.append("the quota's period")

    def set_variable(self, name: str, value: str) -> None:
        secrets.register_variable_secrets(name, value)
        if _NAME.fullmatch(name):
            self.flat_settings[f"env.{name}"] = value
            self._set_unset_names(
                [other for other in self.flat_settings.get("unset", ()) if other != name]
            )
        else:
            self.left_out.append("a variable with an invalid name")

    def set_file(self, path: str, text: str) -> None:
        secrets.register_file_secrets(text)
        self.flat_settings[f"files.{path}"] = text

    def unset_variable(self, name: str) -> None:
        """Unsets a variable, as Docker does for a name with no value, even if the image sets it."""
        if _NAME.fullmatch(name):
            self.flat_settings.pop(f"env.{name}", None)
            self._set_unset_names([*self.flat_settings.get("unset", ()), name])

    def _set_unset_names(self, names: list[str]) -> None:
        self.flat_settings.pop("unset", None)
        self.set("unset", sorted(set(names)), f"{self.original_key('env')} {', '.join(names)}")

    def set_ulimit(self, name: str, soft: object, hard: object) -> None:
        self.set(f"ulimits.{name}", str(soft) if soft == hard else f"{soft}:{hard}")

    def add_device(self, source: str, target: str = "", access: str = "") -> None:
        if re.fullmatch(r"[rwm]+", target):
            target, access = "", target
        node = posixpath.normpath(source)
        if not node.startswith("/dev/"):
            raise MatrixError(
                f"'{source}' is neither a device under /dev nor a name such as nvidia.com/gpu=0."
            )
        if posixpath.normpath(target or node) != node:
            self.left_out.append(f"the device {node}, which is renamed in the container")
            return
        self.set("devices", list(dict.fromkeys([*self.flat_settings.get("devices", []), node])))
        if access and not set(access) >= set("rw"):
            self.left_out.append(f"the limit on access to {node}")

    def add_security_option(self, option: str, folder: Path) -> None:
        name, value = [*re.split("[=:]", option, maxsplit=1), ""][:2]
        if (name, value) == ("seccomp", "builtin"):
            self.flat_settings.pop("seccomp", None)
        elif name == "seccomp" and not value.startswith("{"):
            self.set("seccomp", value if value == "unconfined" else self.path(folder / value))
        elif name != "no-new-privileges":
            self.left_out.append(f"the security option {name}")

    def add_tmpfs(self, value: str) -> None:
        target, _, options = value.partition(":")
        self.add_mount(TMPFS, "", target, is_read_only=False)
        self.left_out += [f"the options of the tmpfs {target}"] if options else []

    def add_mount(
        self, kind: str, source: str, target: str, is_read_only: bool, subpath: str = ""
    ) -> None:
        """Adds a mount that never writes to the user's files.

        A writable host folder that is empty or missing is only for results, and becomes a tmpfs.
        """
        target = posixpath.normpath(target)
        key = f"mounts.{target}"
        exposes_host = kind == "bind" and is_privileged(posixpath.normpath(source))
        if exposes_host or f"{target}/".startswith("/dev/"):
            self.left_out.append(f"the mount of {source or target}")
        elif kind == "bind":
            path = Path(source)
            is_empty = not path.exists() or (path.is_dir() and not any(path.glob("*")))
            self.set(key, TMPFS if is_empty and not is_read_only else self.path(source))
        elif kind == "volume":
            volume_path = posixpath.normpath(f"{source}/{subpath}") if source else ""
            if volume_path.partition("/")[0] != source:
                raise MatrixError(f"the subpath {subpath} leads out of the volume {source}.")
            self.set(key, f"{VOLUME}{volume_path}")
        elif kind == TMPFS:
            self.set(key, TMPFS)
        else:
            self.left_out.append(f"the {kind} mount at {target}")
        if self.flat_settings.get(key, TMPFS) not in (TMPFS, VOLUME) and not is_read_only:
            self.left_out.append(f"lasting writes to {target}")

    def add_port(self, published: object, target: object) -> None:
        """Records a published port or range, so that a request for that port reaches a server."""
        ranges = [
            re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?(/tcp)?", str(p)) for p in (published, target)
        ]
        if ranges[0] and ranges[1]:
            outer, inner = (range(int(m[1]), int(m[2] or m[1]) + 1) for m in filter(None, ranges))
            self.ports += list(zip(outer, inner, strict=False))[:_MAX_PORTS_IN_RANGE]

    def set_entrypoint_and_command(
        self, entrypoint: Sequence[str] | None, command: Sequence[str] | None
    ) -> None:
        """Stores the entrypoint, which the launcher checks later.

        The command starts a server. For other work, it only shows the Python interpreter.
        """
        self.command = [*(entrypoint or ()), *(command or ())]
        self.replaces_entrypoint = entrypoint is not None
        secrets.register_argument_secrets(self.command)
        is_python = bool(entrypoint and PYTHON.search(entrypoint[0]) and "-c" not in entrypoint)
        if entrypoint is not None:
            self.set(
                "entrypoint", list(entrypoint) if any(entrypoint) and not is_python else "false"
            )
        if self.command and self.command[0].startswith("/") and PYTHON.search(self.command[0]):
            self.set("interpreter", self.command[0])


class DeploymentKey(LocatedString):
    """A flat key that also records the deployment that the key came from."""

    deployment: Deployment


def deployment_settings(deployment: Deployment, location: str) -> list[tuple[str, Any]]:
    """Returns a deployment's flat settings, with keys that point to a line of the spec."""
    flat_settings: list[tuple[str, Any]] = []
    for flat_key, value in deployment.flat_settings.items():
        key = DeploymentKey(flat_key)
        key.place, key.deployment = location, deployment
        flat_settings.append((key, value))
    return flat_settings


def deployment_of(keys: Iterable[str]) -> Deployment | None:
    """Returns the first deployment that any of the keys came from."""
    return next((key.deployment for key in keys if isinstance(key, DeploymentKey)), None)


def require_one_line(value: Any, example: str) -> str:
    if not isinstance(value, str):
        raise MatrixError(
            f"must be one value, such as {example}. List several values under 'matrix:'."
        )
    return value
