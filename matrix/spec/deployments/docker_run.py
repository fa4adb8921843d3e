"""Reads the settings of a `docker run` line that was pasted from a script or a shell."""

import csv
import os
import re
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.spec.container_settings import GPUS_FROM_IMAGE, VISIBLE_DEVICES
from matrix.spec.deployments.base import Deployment, SourceLocation, require_one_line
from matrix.spec.deployments.gpus import GpuDeviceRequest, add_gpus, is_cdi_name
from matrix.spec.deployments.run_command import DockerRunCommand, find_docker_run
from matrix.spec.deployments.run_flags import (
    IRRELEVANT_FLAGS,
    SWITCHES,
    UNSUPPORTED_FLAGS,
    includes_image,
    is_true,
    split_flags,
)
from matrix.spec.deployments.shell_words import UNKNOWN
from matrix.spec.document import decode_text, read_limited
from matrix.spec.values import resolve_path

# The `docker run` flag for each setting.
FLAGS = {
    "env": "-e",
    "cpus": "--cpus",
    "cpuset": "--cpuset-cpus",
    "memory": "--memory",
    "shm": "--shm-size",
    "ulimits": "--ulimit",
    "gpus": "--gpus",
    "gpu_driver": "--gpus driver",
    "gpu_capabilities": "--gpus capabilities",
    "devices": "--device",
    "user": "--user",
    "workdir": "--workdir",
    "mounts": "-v",
    "seccomp": "--security-opt",
    "entrypoint": "--entrypoint",
}
# If one of these flags is given twice, only the last value counts.
_SINGLE_VALUE_FLAGS = (
    *("cpus", "cpu-quota", "cpu-period", "cpuset-cpus", "memory", "shm-size", "user", "workdir"),
    *("runtime", "entrypoint"),
)
_NO_SHELL = "holds a command or an expansion, and matrix runs no shell. Write the value itself."


def _parse_fields(flag: str, value: str) -> list[tuple[str, str | None]]:
    try:
        pairs = [field.partition("=") for field in next(csv.reader([value], strict=True), [])]
    except csv.Error as error:
        raise MatrixError(
            f"{flag} has a stray quote or line break. Remove that character."
        ) from error
    return [(name.lower(), text if sign else None) for name, sign, text in pairs]


def _parse_cpus(value: str) -> str | None:
    """Normalises the value of --cpus. Other text is returned for the setting to refuse later."""
    is_number = re.fullmatch(r"\d{1,9}/[1-9]\d{0,8}|(\d{1,9}\.?\d*|\.\d+)([eE]-?\d)?", value)
    if not is_number:
        return value
    return f"{float(Fraction(value)):.9g}" if Fraction(value) else None


def _parse_integer(flag: str, value: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,18}", value):
        raise MatrixError(f"{flag} needs a whole number, and has '{value[:40]}'.")
    return int(value)


class _DockerRunReader:
    def __init__(self, command: DockerRunCommand, folder: Path) -> None:
        self._command = command
        self._deployment = Deployment("", "the docker run line", folder, dict(FLAGS))
        self._requests: list[GpuDeviceRequest] = []
        self._repeatable_flags: dict[str, Callable[[str], None]] = {
            "env": self._read_variable,
            "env-file": self._read_env_file,
            "ulimit": self._read_ulimit,
            "gpus": self._read_gpus,
            "device": self._read_device,
            "volume": self._read_volume,
            "mount": self._read_mount,
            "tmpfs": self._deployment.add_tmpfs,
            "security-opt": lambda value: self._deployment.add_security_option(
                value, command.folder
            ),
        }

    def _read_variable(self, entry: str, file: Path | None = None, line: int = 0) -> None:
        name, has_value, raw_text = entry.partition("=")
        value = raw_text if has_value else self._command.variables.get(name)
        if value is not None and UNKNOWN in value:
            raise MatrixError(f"the variable {name} {_NO_SHELL}")
        if value is None and name in os.environ:
            self._deployment.left_out.append(f"${name}, which the line does not pass to docker")
        if value is not None:
            self._deployment.set_variable(name, value)
            self._deployment.locations.setdefault(f"env.{name}", []).insert(
                0, SourceLocation(file, line or None)
            )
        elif not file:
            self._deployment.unset_variable(name)

    def _read_env_file(self, name: str) -> None:
        """Reads an --env-file. Docker takes each value literally, including any quotes."""
        path = resolve_path(name, self._command.folder)
        for number, raw_text in enumerate(
            decode_text(read_limited(path), path).split("\n"), start=1
        ):
            line = raw_text.lstrip().removesuffix("\r")
            if line and not line.startswith("#"):
                self._read_variable(line, path, number)

    def _read_ulimit(self, value: str) -> None:
        name, _, limits = value.partition("=")
        if not limits:
            raise MatrixError("--ulimit needs a name and a limit, as in memlock=-1.")
        self._deployment.set_ulimit(name, limits.partition(":")[0], limits.rpartition(":")[2])

    def _read_gpus(self, value: str) -> None:
        fields = _parse_fields("--gpus", value)
        options = dict(("count", name) if text is None else (name, text) for name, text in fields)
        valid_keys = ("count", "device", "driver", "capabilities", "options")
        for name in options.keys() - valid_keys:
            raise MatrixError(
                f"--gpus has no key '{name[:40]}'. {suggest_or_list_choices(name, valid_keys)}"
            )
        count = options.get("count", "0" if "device" in options else "1")
        if not (fields and re.fullmatch(r"all|-?\d{1,9}", count)) or len(options) < len(fields):
            raise MatrixError(
                f"Docker refuses --gpus {value[:80]}. Give all, one count, or device=ID. A list "
                """needs both quotes, as in --gpus '"device=0,1"'."""
            )
        ids, capabilities = (
            options[name].split(",") if name in options else []
            for name in ("device", "capabilities")
        )
        number = -1 if count == "all" else int(count)
        driver = options.get("driver", "")
        self._requests.append(
            GpuDeviceRequest(number, ids, driver, capabilities, "options" in options)
        )

    def _read_device(self, value: str) -> None:
        if is_cdi_name(value):
            self._requests.append(GpuDeviceRequest(ids=[value], driver="cdi"))
        else:
            self._deployment.add_device(*value.split(":")[:3])

    def _add_bind_mount(self, source: str, target: str, is_read_only: bool) -> None:
        if (drive := re.match(r"([A-Za-z]):[/\\]", source)) and os.name != "nt":
            # WSL mounts the Windows drives under /mnt.
            raw_text, source = source, f"/mnt/{drive[1].lower()}/{source[3:]}"
            if not resolve_path(source, self._command.folder).exists():
                raise MatrixError(
                    f"{raw_text} is a path on Windows, and this machine does not have that path. "
                    "Give the folder's path on this machine."
                )
        self._deployment.add_mount(
            "bind", str(resolve_path(source, self._command.folder)), target, is_read_only
        )

    def _read_volume(self, value: str) -> None:
        parts = re.fullmatch(r"(?:((?:[A-Za-z]:(?=[/\\]))?[^:]+):)?(/[^:]*)(?::(.*))?", value)
        if not parts:
            raise MatrixError(f"-v {value} is not SOURCE:/TARGET. Correct the flag.")
        source, is_read_only = parts[1] or "", "ro" in (parts[3] or "").split(",")
        if re.fullmatch(r"(\w[\w.-]*)?", source):
            self._deployment.add_mount("volume", source, parts[2], is_read_only)
        else:
            self._add_bind_mount(source, parts[2], is_read_only)

    def _read_mount(self, value: str) -> None:
        options = {name: text or "" for name, text in _parse_fields("--mount", value.strip())}
        kind, source = (
            options.get("type", "volume").lower(),
            options.get("source") or options.get("src", ""),
        )
        target = options.get("target") or options.get("dst") or options.get("destination", "")
        if not target.startswith("/") or (kind == "bind" and not source):
            raise MatrixError(
                f"--mount {value} lacks source=PATH or target=/PATH. Correct the flag."
            )
        is_read_only = is_true(options.get("readonly", options.get("ro", "0")))
        if kind == "bind":
            self._add_bind_mount(source, target, is_read_only)
        else:
            subpath = options.get("volume-subpath") or options.get("subpath", "")
            self._deployment.add_mount(kind, source, target, is_read_only, subpath)
        unsupported = re.compile(r"tmpfs-.*|volume-(driver|opt)")
        self._deployment.left_out += [
            f"{name} of {target}" for name in options if unsupported.fullmatch(name)
        ]

    def _read_flag(self, name: str, value: str) -> None:
        if UNKNOWN in name or (
            UNKNOWN in value and name in (*self._repeatable_flags, *_SINGLE_VALUE_FLAGS)
        ):
            variable = re.match(r"\w+(?==)", value) if name == "env" else None
            flag = "a flag" if UNKNOWN in name else f"-e {variable[0]}" if variable else f"--{name}"
            raise MatrixError(f"{flag} {_NO_SHELL}")
        if name in self._repeatable_flags:
            self._repeatable_flags[name](value)
        elif name in SWITCHES or UNSUPPORTED_FLAGS.fullmatch(name):
            has_no_effect = name in IRRELEVANT_FLAGS or (name in SWITCHES and not is_true(value))
            self._deployment.left_out += [] if has_no_effect else [f"--{name}"]
        elif name not in (*IRRELEVANT_FLAGS, *_SINGLE_VALUE_FLAGS):
            hint = suggest_or_list_choices(
                f"--{name}",
                [f"--{valid}" for valid in (*self._repeatable_flags, *_SINGLE_VALUE_FLAGS)],
            )
            raise MatrixError(f"docker run has no flag '{name[:40]}'. {hint}")

    def _read_limits(self, last_values: dict[str, str]) -> None:
        deployment = self._deployment
        quota, period = (
            _parse_integer(f"--{name}", last_values.get(name, "0"))
            for name in ("cpu-quota", "cpu-period")
        )
        cpus = _parse_cpus(last_values.get("cpus", "0"))
        if cpus and (quota > 0 or period > 0):
            raise MatrixError("Docker refuses --cpus beside --cpu-quota or --cpu-period. Keep one.")
        deployment.set("cpus", cpus)
        deployment.set_cpu_quota(quota, period, "--cpu-quota")
        deployment.set("cpuset", last_values.get("cpuset-cpus"))
        deployment.set_size("memory", last_values.get("memory"))
        deployment.set_size("shm", last_values.get("shm-size"))
        deployment.set("user", last_values.get("user"))
        deployment.set("workdir", last_values.get("workdir"))

    def _read_runtime(self, runtime: str) -> None:
        runtime_default = GPUS_FROM_IMAGE if runtime == "nvidia" else None
        if self._command.program == "nvidia-docker":
            runtime_default, selected_gpus = "all", self._command.variables.get("NV_GPU")
            if selected_gpus and f"env.{VISIBLE_DEVICES}" not in self._deployment.flat_settings:
                self._read_variable(f"{VISIBLE_DEVICES}={selected_gpus.replace(' ', ',')}")
        self._deployment.left_out += [] if runtime in ("", "runc", "nvidia") else ["--runtime"]
        add_gpus(self._deployment, self._requests, runtime_default)

    def _read_image(self, image: str) -> None:
        if UNKNOWN in image:
            raise MatrixError(f"the image, or a word before it, {_NO_SHELL}")
        if image.startswith("<"):
            raise MatrixError(f"{image[:40]} is a placeholder. Write the image's name there.")
        if not re.fullmatch(r"(?!docker$)([\w.:-]+/)?[a-z\d][\w./:@-]*(?<![:@/])", image, re.ASCII):
            raise MatrixError(
                "the line names no image. Write the line as in 'docker run --cpus 2 my-app'."
            )
        self._deployment.name = image.rpartition("/")[2].partition("@")[0]
        self._deployment.set("image", image)

    def read(self) -> Deployment:
        flags, words = split_flags(self._command.words)
        # A variable from -e overrides a variable from --env-file, whichever comes first.
        for name, value in sorted(flags, key=lambda flag: flag[0] != "env-file"):
            self._read_flag(name, value)
        self._read_image(words[0] if words else "")
        for mapping in (value for name, value in flags if name == "publish" and ":" in value):
            self._deployment.add_port(*mapping.split(":")[-2:])
        last_values = dict(flags)
        self._read_limits(last_values)
        self._read_runtime(last_values.get("runtime", ""))
        self._deployment.set_entrypoint_and_command(
            [last_values["entrypoint"]] if "entrypoint" in last_values else None, words[1:]
        )
        return self._deployment


def read_docker_run(value: Any, folder: Path) -> Deployment:
    command = find_docker_run(
        require_one_line(value, "'docker run --cpus 2 my-app'"), folder, includes_image
    )
    unset = [f"${name}" for name in dict.fromkeys(command.unset)]
    try:
        deployment = _DockerRunReader(command, folder).read()
    except MatrixError as error:
        if not unset:
            raise
        raise MatrixError(f"{error} The line reads {', '.join(unset)}, not set here.") from error
    deployment.left_out[:0] = [*command.left_out, *(f"{name}, which is not set" for name in unset)]
    return deployment
