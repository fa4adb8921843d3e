"""A Linux machine of which we have only a shell: nothing of our disk is used there."""

import abc
import functools
import os
import re
import shlex
import subprocess
import threading
from collections.abc import Sequence
from pathlib import PurePath, PurePosixPath
from typing import IO

from matrix.catalogue import version
from matrix.errors import EnvironmentFailure
from matrix.machine.base import BOOT_ID_PATH, CommandWords, Invocation, Machine
from matrix.machine.file_set import COMPLETE_MARKER, FileSet, pack_as_tar

# As in pyproject.toml.
MIN_UV_VERSION = "0.10"
_PROBE = f"""
echo "@identity $(cat {BOOT_ID_PATH})"
echo "@cache ${{MATRIX_CACHE:-${{XDG_CACHE_HOME:-$HOME/.cache}}/repro-matrix}}"
echo "@home $HOME"; echo "@python $(command -v python3)"
echo "@uv $(command -v uv)"; echo "@uv_version $(uv --version 2>/dev/null)"
"""


def _line(command: CommandWords) -> str:
    return shlex.join(map(str, command))


def sh_command(script: str) -> list[str]:
    """Its words hold nothing that tcsh, fish or a Windows command line would change."""
    plain = re.sub(
        rb"[^ -~]|[!'\"\\]", lambda found: b"\\0%03o" % found[0][0], os.fsencode(script)
    ).decode()
    return ["sh", "-c", 'eval "$(printf %b "$0")"', plain]


class ShellMachine(Machine):
    # More lines that print "@NAME VALUE".
    probe = ""

    def __init__(self) -> None:
        self._placed: set[str] = set()
        self._placing = threading.Lock()

    @abc.abstractmethod
    def _starter(self, script: str) -> list[str]:
        """What to start here so that sh runs the script there."""

    @abc.abstractmethod
    def _unreached(self, why: OSError | subprocess.CompletedProcess[bytes]) -> str | None:
        """The cause and its fix, or None where only the script failed."""

    def _run(
        self, script: str, stdin: IO[bytes] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            done = subprocess.run(
                self._starter(script),
                stdin=stdin or subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise EnvironmentFailure(self._unreached(error) or str(error)) from error
        if cause := self._unreached(done):
            raise EnvironmentFailure(cause, done.stderr.decode(errors="replace"))
        return done

    def _do(self, what: str, script: str, stdin: IO[bytes] | None = None) -> None:
        done = self._run(script, stdin)
        if done.returncode:
            log = (done.stdout + done.stderr).decode(errors="replace")
            last = log.strip().rpartition("\n")[2]
            raise EnvironmentFailure(f"{self.name} could not {what}: {last}", log)

    @functools.cached_property
    def _probed(self) -> dict[str, str] | EnvironmentFailure:
        try:
            lines = self._run(_PROBE + self.probe).stdout.decode(errors="replace").splitlines()
        except EnvironmentFailure as failure:
            return failure
        return {key[1:]: value for key, _, value in (line.partition(" ") for line in lines)}

    @property
    def connection_error(self) -> str | None:
        """Why it cannot be reached."""
        return str(self._probed) if isinstance(self._probed, EnvironmentFailure) else None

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
        tools = self.cache_folder("venvs") / f"uv-from-{MIN_UV_VERSION}"
        make = _line([self.python, "-m", "venv", "--clear", tools])
        install = _line([tools / "bin/pip", "install", "--quiet", f"uv>={MIN_UV_VERSION}"])
        self._do(
            "install uv, for which its Python needs venv (apt install python3-venv)",
            f"{_line(['test', '-x', tools / 'bin/uv'])} || ({make} && {install})",
        )
        return str(tools / "bin/uv")

    @property
    def uv(self) -> str:
        found = re.match(r"uv (\d+(\.\d+)*)", self._fact("uv_version"))
        if found and version(found[1]) >= version(MIN_UV_VERSION):
            return self._fact("uv")
        with self._placing:
            return self._installed_uv

    def cache_folder(self, part: str) -> PurePath:
        return PurePosixPath(self._fact("cache"), part)

    def _expanded(self, command: CommandWords) -> str:
        return _line(
            [self._fact("home") + w[1:] if w.startswith("~/") else w for w in map(str, command)]
        )

    def invocation(self, command: CommandWords, variables: dict[str, str]) -> Invocation:
        # On standard input, since a command line would show credentials to everyone there.
        exports = "".join(
            f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()
        )
        script = f"{exports}exec {self._expanded(command)} </dev/null\n"
        return Invocation(self._starter("sh -s"), input=script.encode())

    def interactive_command(
        self, command: CommandWords, without: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        unset = "".join(f"unset {name}; " for name in without)
        return self._starter(f"{unset}exec {self._expanded(command)}"), dict(os.environ)

    def upload(self, file_set: FileSet) -> str:
        folder = self.cache_folder("files") / file_set.digest
        with self._placing:
            if file_set.digest not in self._placed and not self.paths_exist(
                folder / COMPLETE_MARKER
            ):
                with pack_as_tar(file_set) as archive:
                    target = _line([folder])
                    unpack = f"mkdir -p {target} && tar -xmf - -C {target}"
                    self._do(f"store {file_set.path.name}", unpack, archive)
            self._placed.add(file_set.digest)
        return str(folder / file_set.path.name)

    def paths_exist(self, *paths: PurePath) -> bool:
        return not self._run(_line(["ls", "-dL", *(path.as_posix() for path in paths)])).returncode

    def remove(self, folder: PurePath) -> None:
        self._do(f"remove {folder}", _line(["rm", "-rf", folder]))

    def make_empty(self, folder: PurePath) -> None:
        self._do(
            f"make {folder}", f"{_line(['rm', '-rf', folder])} && {_line(['mkdir', '-p', folder])}"
        )
