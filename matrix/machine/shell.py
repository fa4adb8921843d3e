"""Implements the common part of Linux machines that are reached through a shell: SSH and WSL.

Such a machine does not use the local disk, so every file that it needs is uploaded.
"""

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

# Keep this equal to the version in pyproject.toml.
MIN_UV_VERSION = "0.10"
_PROBE_SCRIPT = f"""
echo "@identity $(cat {BOOT_ID_PATH})"
echo "@cache ${{MATRIX_CACHE:-${{XDG_CACHE_HOME:-$HOME/.cache}}/repro-matrix}}"
echo "@home $HOME"; echo "@python $(command -v python3)"
echo "@uv $(command -v uv)"; echo "@uv_version $(uv --version 2>/dev/null)"
"""


def _command_line(command: CommandWords) -> str:
    return shlex.join(map(str, command))


def sh_command(script: str) -> list[str]:
    """Returns a command that runs `script` in sh.

    The script is escaped so that tcsh, fish or a Windows command line passes it on unchanged.
    """
    escaped = re.sub(
        rb"[^ -~]|[!'\"\\]", lambda match: b"\\0%03o" % match[0][0], os.fsencode(script)
    ).decode()
    return ["sh", "-c", 'eval "$(printf %b "$0")"', escaped]


class ShellMachine(Machine):
    """A Linux machine on which every operation runs as a sh script."""

    # A subclass can add script lines that print "@NAME VALUE". `_fact` returns the values.
    probe = ""

    def __init__(self) -> None:
        self._uploaded: set[str] = set()
        self._write_lock = threading.Lock()

    @abc.abstractmethod
    def _launch_command(self, script: str) -> list[str]:
        """Returns the local command that makes sh run the script on the machine."""

    @abc.abstractmethod
    def _explain_unreachable(
        self, outcome: OSError | subprocess.CompletedProcess[bytes]
    ) -> str | None:
        """Returns why the machine could not be reached, with the fix, or None if it was reached."""

    def _run(
        self, script: str, stdin: IO[bytes] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            result = subprocess.run(
                self._launch_command(script),
                stdin=stdin or subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise EnvironmentFailure(self._explain_unreachable(error) or str(error)) from error
        if cause := self._explain_unreachable(result):
            raise EnvironmentFailure(cause, result.stderr.decode(errors="replace"))
        return result

    def _run_checked(self, action: str, script: str, stdin: IO[bytes] | None = None) -> None:
        result = self._run(script, stdin)
        if result.returncode:
            log = (result.stdout + result.stderr).decode(errors="replace")
            last_line = log.strip().rpartition("\n")[2]
            raise EnvironmentFailure(f"{self.name} could not {action}: {last_line}", log)

    @functools.cached_property
    def _facts(self) -> dict[str, str] | EnvironmentFailure:
        try:
            lines = (
                self._run(_PROBE_SCRIPT + self.probe).stdout.decode(errors="replace").splitlines()
            )
        except EnvironmentFailure as failure:
            return failure
        return {key[1:]: value for key, _, value in (line.partition(" ") for line in lines)}

    @property
    def connection_error(self) -> str | None:
        """The reason why the machine cannot be reached, or None if the connection works."""
        return str(self._facts) if isinstance(self._facts, EnvironmentFailure) else None

    def _fact(self, name: str, error_if_missing: str = "") -> str:
        """Returns a value that the probe script printed.

        The value is required if an error is given.
        """
        if isinstance(self._facts, EnvironmentFailure):
            raise self._facts
        if error_if_missing and not self._facts.get(name):
            raise EnvironmentFailure(f"{self.name} {error_if_missing}")
        return self._facts.get(name, "")

    @property
    def identity(self) -> str:
        return self._fact("identity", "is not Linux. Use `matrix capture` there instead.")

    @property
    def python(self) -> str:
        return self._fact(
            "python",
            "has no python3. Install Python, or set `interpreter` to the path of a Python.",
        )

    @functools.cached_property
    def _installed_uv(self) -> str:
        tools = self.cache_folder("venvs") / f"uv-from-{MIN_UV_VERSION}"
        make = _command_line([self.python, "-m", "venv", "--clear", tools])
        install = _command_line([tools / "bin/pip", "install", "--quiet", f"uv>={MIN_UV_VERSION}"])
        self._run_checked(
            "install uv, which needs Python's venv module (apt install python3-venv)",
            f"{_command_line(['test', '-x', tools / 'bin/uv'])} || ({make} && {install})",
        )
        return str(tools / "bin/uv")

    @property
    def uv(self) -> str:
        match = re.match(r"uv (\d+(\.\d+)*)", self._fact("uv_version"))
        if match and version(match[1]) >= version(MIN_UV_VERSION):
            return self._fact("uv")
        with self._write_lock:
            return self._installed_uv

    def cache_folder(self, part: str) -> PurePath:
        return PurePosixPath(self._fact("cache"), part)

    def _expand_home(self, command: CommandWords) -> str:
        return _command_line(
            [self._fact("home") + w[1:] if w.startswith("~/") else w for w in map(str, command)]
        )

    def invocation(self, command: CommandWords, variables: dict[str, str]) -> Invocation:
        # The script goes to standard input, because other users can see a command line and the
        # variables may hold credentials.
        exports = "".join(
            f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()
        )
        script = f"{exports}exec {self._expand_home(command)} </dev/null\n"
        return Invocation(self._launch_command("sh -s"), input=script.encode())

    def interactive_command(
        self, command: CommandWords, without: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        unset = "".join(f"unset {name}; " for name in without)
        return self._launch_command(f"{unset}exec {self._expand_home(command)}"), dict(os.environ)

    def upload(self, file_set: FileSet) -> str:
        folder = self.cache_folder("files") / file_set.digest
        with self._write_lock:
            if file_set.digest not in self._uploaded and not self.paths_exist(
                folder / COMPLETE_MARKER
            ):
                with pack_as_tar(file_set) as archive:
                    target = _command_line([folder])
                    unpack = f"mkdir -p {target} && tar -xmf - -C {target}"
                    self._run_checked(f"store {file_set.path.name}", unpack, archive)
            self._uploaded.add(file_set.digest)
        return str(folder / file_set.path.name)

    def paths_exist(self, *paths: PurePath) -> bool:
        return not self._run(
            _command_line(["ls", "-dL", *(path.as_posix() for path in paths)])
        ).returncode

    def remove(self, folder: PurePath) -> None:
        self._run_checked(f"remove {folder}", _command_line(["rm", "-rf", folder]))

    def make_empty(self, folder: PurePath) -> None:
        self._run_checked(
            f"make {folder}",
            f"{_command_line(['rm', '-rf', folder])} && {_command_line(['mkdir', '-p', folder])}",
        )
