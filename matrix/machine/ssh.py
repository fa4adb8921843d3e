"""A Linux machine that is reached through the user's own `ssh` and its configuration."""

import atexit
import contextlib
import functools
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import PurePath, PurePosixPath
from typing import IO

from matrix.errors import EnvironmentFailure
from matrix.machine import remote_lock
from matrix.machine.base import BOOT_ID, Invocation, Machine, Words
from matrix.machine.daemon import Daemon
from matrix.machine.file_set import COMPLETE, FileSet, packed
from matrix.progress import Progress

_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=4")
SSH_FAILED = 255
_PROBE = f"""
echo "@identity $(cat {BOOT_ID})"
echo "@cache ${{MATRIX_CACHE:-${{XDG_CACHE_HOME:-$HOME/.cache}}/repro-matrix}}"
echo "@home $HOME"; echo "@python $(command -v python3)"; echo "@uv $(command -v uv)"
host=${{DOCKER_HOST:-$(docker context inspect -f '{{{{.Endpoints.docker.Host}}}}' 2>/dev/null)}}
for s in "${{host#unix://}}" /var/run/docker.sock "$XDG_RUNTIME_DIR/podman/podman.sock" \\
  /run/podman/podman.sock; do [ -S "$s" ] && echo "@socket $s" && break; done; true
"""


def _line(command: Words) -> str:
    return shlex.join(map(str, command))


class SshMachine(Machine):
    def __init__(self, address: str) -> None:
        """`address` is what `ssh` takes, or ssh://[USER@]HOST[:PORT][/DAEMON_SOCKET]."""
        url = urllib.parse.urlsplit(address)
        is_url = url.scheme == "ssh"
        self.name = self._destination = f"ssh://{url.netloc}" if is_url else address
        self._socket = url.path.rstrip("/") if is_url else ""
        self._placed: set[str] = set()
        self._placing = threading.Lock()
        self.daemon = Daemon(self._tunnel)

    def _ssh(self, script: str, *options: str) -> list[str]:
        settings = [word for option in _OPTIONS for word in ("-o", option)]
        # Whatever the login shell is, it only has to start sh.
        return [
            "ssh",
            "-T",
            *settings,
            *options,
            "--",
            self._destination,
            _line(["sh", "-c", script]),
        ]

    def _run(self, script: str, stdin: IO[bytes] | None = None) -> subprocess.CompletedProcess[str]:
        try:
            done = subprocess.run(
                self._ssh(script),
                stdin=stdin or subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise EnvironmentFailure(
                f"ssh cannot start: {error.strerror}. Install OpenSSH."
            ) from error
        if done.returncode == SSH_FAILED:
            reason = done.stderr.strip().rpartition("\n")[2].rstrip(".")
            raise EnvironmentFailure(
                f"{self.name} cannot be reached: {reason}. "
                f"`ssh {self.name} true` must work without a prompt.",
                done.stderr,
            )
        return done

    def _do(self, what: str, script: str, stdin: IO[bytes] | None = None) -> None:
        done = self._run(script, stdin)
        if done.returncode:
            last = done.stderr.strip().rpartition("\n")[2]
            raise EnvironmentFailure(
                f"{self.name} could not {what}: {last}", done.stdout + done.stderr
            )

    @functools.cached_property
    def _probed(self) -> dict[str, str] | EnvironmentFailure:
        try:
            lines = self._run(_PROBE).stdout.splitlines()
        except EnvironmentFailure as failure:
            return failure
        return {key[1:]: value for key, _, value in (line.partition(" ") for line in lines)}

    @property
    def answers(self) -> bool:
        return not isinstance(self._probed, EnvironmentFailure)

    def _fact(self, name: str, lacking: str = "") -> str:
        if isinstance(self._probed, EnvironmentFailure):
            raise self._probed
        if lacking and not self._probed.get(name):
            raise EnvironmentFailure(f"{self.name} {lacking}")
        return self._probed.get(name, "")

    @property
    def identity(self) -> str:
        return self._fact("identity", "is not Linux. Use `matrix capture` there instead.")

    @property
    def python(self) -> str:
        return self._fact("python", "has no python3. Install it, or name one with `interpreter`.")

    @functools.cached_property
    def _installed_uv(self) -> str:
        tools = self.cache("venvs") / "tools"
        make = _line([self.python, "-m", "venv", "--clear", tools])
        install = _line([tools / "bin/pip", "install", "--quiet", "uv"])
        self._do(
            "install uv", f"{_line(['test', '-x', tools / 'bin/uv'])} || ({make} && {install})"
        )
        return str(tools / "bin/uv")

    @property
    def uv(self) -> str:
        with self._placing:
            return self._fact("uv") or self._installed_uv

    def cache(self, part: str) -> PurePath:
        return PurePosixPath(self._fact("cache"), part)

    def _expanded(self, command: Words) -> str:
        return _line(
            [self._fact("home") + w[1:] if w.startswith("~/") else w for w in map(str, command)]
        )

    def invocation(self, command: Words, variables: dict[str, str]) -> Invocation:
        # On standard input, since a command line would show credentials to everyone there.
        exports = "".join(
            f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()
        )
        return Invocation(
            self._ssh("sh -s"), input=f"{exports}exec {self._expanded(command)} </dev/null\n"
        )

    def conversation(
        self, command: Words, without: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        unset = "".join(f"unset {name}; " for name in without)
        return self._ssh(f"{unset}exec {self._expanded(command)}"), dict(os.environ)

    def place(self, file_set: FileSet) -> str:
        folder = self.cache("files") / file_set.digest
        with self._placing:
            if file_set.digest not in self._placed and not self.exist(folder / COMPLETE):
                with packed(file_set) as archive:
                    target = _line([folder])
                    unpack = f"mkdir -p {target} && tar -xmf - -C {target}"
                    self._do(f"store {file_set.path.name}", unpack, archive)
            self._placed.add(file_set.digest)
        return str(folder / file_set.path.name)

    def exist(self, *paths: PurePath) -> bool:
        return not self._run(_line(["ls", "-dL", *(path.as_posix() for path in paths)])).returncode

    def remove(self, folder: PurePath) -> None:
        self._do(f"remove {folder}", _line(["rm", "-rf", folder]))

    def make_empty(self, folder: PurePath) -> None:
        self._do(
            f"make {folder}", f"{_line(['rm', '-rf', folder])} && {_line(['mkdir', '-p', folder])}"
        )

    def touch(self, path: PurePath) -> None:
        self._do(f"write {path}", _line(["touch", path]))

    def _stay(self, script: str, *options: str) -> "subprocess.Popen[bytes]":
        """It ends when its input does, so it cannot outlive us. Ctrl-C does not reach it."""
        pipe = subprocess.PIPE
        command = self._ssh(script, *options)
        return subprocess.Popen(
            command,
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _tunnel(self) -> dict[str, str]:
        there = self._socket or self._fact(
            "socket",
            "has no daemon. Start Docker or Podman's socket, or use launcher: venv.",
        )
        if hasattr(socket, "AF_UNIX"):
            folder = tempfile.mkdtemp(prefix="matrix-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            here, scheme = f"{folder}/daemon.sock", "unix"
        else:
            with socket.create_server(("127.0.0.1", 0)) as free:
                here, scheme = f"127.0.0.1:{free.getsockname()[1]}", "tcp"
        options = ("-S", "none", "-o", "ExitOnForwardFailure=yes", "-L", f"{here}:{there}")
        self._forwarder = self._stay("echo @ready; cat", *options)
        if not any(b"@ready" in line for line in self._forwarder.stdout or ()):
            raise EnvironmentFailure(f"ssh could not forward the daemon's socket from {self.name}.")
        return {
            "DOCKER_HOST": f"{scheme}://{here}",
            "DOCKER_CONTEXT": "",
            "DOCKER_TLS_VERIFY": "",
            "DOCKER_CERT_PATH": "",
        }

    @contextlib.contextmanager
    def exclusive(self, progress: Progress) -> Iterator[None]:
        with self._stay(remote_lock.SCRIPT) as holder, contextlib.ExitStack() as leaving:
            assert holder.stdin and holder.stdout
            leaving.callback(holder.terminate)
            leaving.callback(
                remote_lock.hold(self.name, holder.stdout, holder.stdin.write, progress).set
            )
            yield
