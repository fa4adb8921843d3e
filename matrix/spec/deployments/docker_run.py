"""A `docker run` line, as it is pasted from a script or a shell."""

import csv
import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from matrix.errors import MatrixError, nearest
from matrix.spec.deployments.base import Deployment, Place, one_line
from matrix.spec.document import decoded, read_limited
from matrix.spec.values import locate

START = re.compile(r"\s*(\$\s+)?(sudo\s+)?(docker|podman)\s+(container\s+)?(run|create)\s")
FLAGS = {
    "env": "-e",
    "cpus": "--cpus",
    "cpuset": "--cpuset-cpus",
    "memory": "--memory",
    "shm": "--shm-size",
    "ulimits": "--ulimit",
    "gpus": "--gpus",
    "devices": "--device",
    "user": "--user",
    "workdir": "--workdir",
    "mounts": "-v",
    "seccomp": "--security-opt",
    "entrypoint": "--entrypoint",
}
_SHORT = {
    "a": "attach",
    "c": "cpu-shares",
    "d": "detach",
    "e": "env",
    "h": "hostname",
    "i": "interactive",
    "l": "label",
    "m": "memory",
    "p": "publish",
    "P": "publish-all",
    "q": "quiet",
    "t": "tty",
    "u": "user",
    "v": "volume",
    "w": "workdir",
}
_SWITCHES = (
    *("detach", "disable-content-trust", "init", "interactive", "no-healthcheck", "privileged"),
    *("oom-kill-disable", "publish-all", "quiet", "read-only", "rm", "sig-proxy", "tty"),
    *("use-api-socket", "replace"),
)
# These bear on nothing that runs in the container.
_BESIDE_THE_POINT = (
    *("attach", "cidfile", "detach", "detach-keys", "interactive", "label", "label-file", "name"),
    *("pull", "quiet", "replace", "restart", "rm", "sig-proxy", "tty", "no-healthcheck"),
)
_LEFT_OUT = re.compile(
    r"add-host|annotation|(blkio|cap|device|dns|health|log|stop|cpu-rt)-.*|cgroup-parent|cgroupns"
    r"|cpu-shares|cpuset-mems|dns|domainname|expose|group-add|hostname|ip6?|ipc|isolation"
    r"|kernel-memory|link(-local-ip)?|mac-address|memory-(reservation|swap|swappiness)"
    r"|net(work)?(-alias)?|oom-score-adj|pid|pids-limit|platform|publish|storage-opt|sysctl|userns"
    r"|uts|volume-driver|volumes-from"
)
_QUOTED = r'"(?:\\.|[^"\\])*"' + "|'[^']*'"
# Stands for one that the shell would leave alone.
_DOLLAR = "\ue000"


def _words(line: str, found: Deployment) -> list[str]:
    """As a shell would split it. Only the commands that such lines usually hold are expanded."""
    known = {**os.environ, "PWD": str(found.folder)}
    if hasattr(os, "getuid"):
        known |= {"UID": str(os.getuid()), "GID": str(os.getgid())}

    def value(named: re.Match[str]) -> str:
        name = named[1] or named[3]
        if name not in known and named[2] is None:
            found.left_out.append(f"${name}, which is not set")
        return known.get(name) or named[2] or ""

    line = re.sub(r"[\\`^][ \t]*\r?\n|\\ (?=\s*-|\s)", " ", line)
    line = re.sub(
        _QUOTED,
        lambda quoted: quoted[0].replace("$" if quoted[0][0] == "'" else "\\$", _DOLLAR),
        line,
    )
    for usual, name in (
        (r"\$\(pwd\)|`pwd`|%cd%", "PWD"),
        (r"\$\(id -u\)", "UID"),
        (r"\$\(id -g\)", "GID"),
    ):
        line = re.sub(usual, f"${{{name}}}", line)
    if "$(" in line:
        raise MatrixError("no shell runs it, so $(...) cannot be expanded. Write the value out.")
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise MatrixError("it has a quote that is never closed.") from error
    variable = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
    return [variable.sub(value, word).replace(_DOLLAR, "$") for word in words]


def _flags(words: list[str]) -> Iterator[tuple[str, str]]:
    """Takes them off the front of the words. Each has its long name."""
    while words and words[0].startswith("-"):
        word = words.pop(0)
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
        else:
            name, value = _SHORT.get(word[1:2], word[:2]), word[2:].removeprefix("=")
            if name in _SWITCHES and value and word[2] != "=":
                words.insert(0, f"-{value}")
            has_value = value
        if name not in _SWITCHES and not has_value:
            if not words:
                raise MatrixError(f"--{name} has no value. Give it one, and then the image.")
            value = words.pop(0)
        yield name, value


def _variable(found: Deployment, entry: str, file: Path | None = None, line: int = 0) -> None:
    name, has_value, value = entry.partition("=")
    if has_value or name in os.environ:
        found.variable(name, value if has_value else os.environ[name])
        found.places.setdefault(f"env.{name}", []).insert(0, Place(file, line or None))


def _env_file(found: Deployment, name: str) -> None:
    """Docker takes each value as it stands, quotes and all."""
    path = locate(name, found.folder)
    for number, written in enumerate(decoded(read_limited(path), path).split("\n"), start=1):
        line = written.lstrip().removesuffix("\r")
        if line and not line.startswith("#"):
            _variable(found, line, path, number)


def _volume(found: Deployment, value: str) -> None:
    parts = re.fullmatch(r"(?:((?:[A-Za-z]:(?=[/\\]))?[^:]+):)?(/[^:]*)(?::(.*))?", value)
    if not parts:
        raise MatrixError(f"-v {value} is not SOURCE:/TARGET. Check it.")
    source, is_read_only = parts[1] or "", "ro" in (parts[3] or "").split(",")
    if re.fullmatch(r"(\w[\w.-]*)?", source):
        found.mount("volume", source, parts[2], is_read_only)
    else:
        found.mount("bind", str(locate(source, found.folder)), parts[2], is_read_only)


def _fields(value: str) -> dict[str, str]:
    pairs = (field.partition("=") for field in next(csv.reader([value]), []))
    return {name: text for name, _, text in pairs}


def _mount(found: Deployment, value: str) -> None:
    own = _fields(value)
    kind, source = own.get("type", "volume"), own.get("source") or own.get("src", "")
    target = own.get("target") or own.get("dst") or own.get("destination", "")
    is_read_only = own.get("readonly", own.get("ro", "0")) not in ("0", "false")
    source = str(locate(source, found.folder)) if kind == "bind" else source
    found.mount(kind, source, target, is_read_only)


def _gpus(found: Deployment, value: str) -> None:
    own = _fields(value)
    count = own.get("count") or next((name for name in own if name.isdecimal()), "")
    ids = own["device"].split(",") if "device" in own else None
    found.gpus(int(count) if count.isdecimal() else None, ids)


def _ulimit(found: Deployment, value: str) -> None:
    name, _, limits = value.partition("=")
    found.ulimit(name, limits.partition(":")[0], limits.rpartition(":")[2])


def _runtime(found: Deployment, value: str) -> None:
    if value == "nvidia":
        found.set("gpus", found.leaves.get("gpus", "all"))
    else:
        found.left_out.append("--runtime")


_READERS: dict[str, Callable[[Deployment, str], None]] = {
    "env": _variable,
    "env-file": _env_file,
    "cpus": lambda found, value: found.set("cpus", value.strip("0.") and value),
    "cpuset-cpus": lambda found, value: found.set("cpuset", value),
    "memory": lambda found, value: found.size("memory", value),
    "shm-size": lambda found, value: found.size("shm", value),
    "ulimit": _ulimit,
    "gpus": _gpus,
    "runtime": _runtime,
    "device": lambda found, value: found.device(*[*value.split(":"), value][:2]),
    "user": lambda found, value: found.set("user", value),
    "workdir": lambda found, value: found.set("workdir", value),
    "volume": _volume,
    "mount": _mount,
    "tmpfs": lambda found, value: found.mount("tmpfs", "", value.partition(":")[0], False),
    "security-opt": lambda found, value: found.security(value, found.folder),
}
_READ_LAST = ("cpu-quota", "cpu-period", "entrypoint")


def read_docker_run(value: Any, folder: Path) -> Deployment:
    line = one_line(value, "'docker run --cpus 2 my-app'")
    found = Deployment("", "the docker run line", folder, dict(FLAGS))
    start = START.match(f"{line} ")
    words = _words(line[start.end() :] if start else line, found)
    # A variable of the line beats one of a file, wherever it stands.
    flags = sorted(_flags(words), key=lambda flag: flag[0] != "env-file")
    for name, text in flags:
        if name in _READERS:
            _READERS[name](found, text)
        elif name in _SWITCHES or _LEFT_OUT.fullmatch(name):
            found.left_out += [] if name in _BESIDE_THE_POINT else [f"--{name}"]
        elif name not in (*_BESIDE_THE_POINT, *_READ_LAST):
            hint = nearest(f"--{name}", [f"--{known}" for known in _READERS])
            raise MatrixError(f"docker run has no flag '{name[:40]}'. {hint}")
    if not words or not re.fullmatch(r"(?!docker$)[a-z\d][\w./:@-]*", words[0]):
        raise MatrixError("it names no image. Write it as in 'docker run --cpus 2 my-app'.")
    last = dict(flags)
    quota, period = (last.get(name, "") for name in _READ_LAST[:2])
    found.quota(
        int(quota) if quota.isdecimal() else 0,
        int(period) if period.isdecimal() else 0,
        "--cpu-quota",
    )
    found.name = words[0].rpartition("/")[2].partition("@")[0]
    found.set("image", words[0])
    found.starts([last["entrypoint"]] if "entrypoint" in last else None, words[1:])
    return found
