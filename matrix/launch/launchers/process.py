"""Runs a supervisor as a local or SSH process, for the `venv` and `host` launchers."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator

from matrix.errors import EnvironmentFailure
from matrix.launch.archive import runner_archive
from matrix.launch.connection import LaunchTarget
from matrix.launch.supervisor_client import MAX_LOG_LENGTH
from matrix.machine.file_set import FileSet
from matrix.machine.lookup import machine_of
from matrix.machine.ssh import SSH_FAILED, SshMachine

_EXIT_SECONDS = 5


class ProcessConnection:
    """Starts a supervisor process, and connects to its standard streams."""

    in_container = False
    was_cut_off = False

    def __init__(self, target: LaunchTarget, without: tuple[str, ...]) -> None:
        """`without` names the variables that the supervisor must not inherit."""
        settings, python = target.settings, target.build_result.python
        self._machine = machine_of(settings)
        self.program_folder = os.path.dirname(python[-1]) or None
        command, variables = self._machine.interactive_command(
            [*python, self.path_of(runner_archive()), "supervisor", "process"], without
        )
        self._errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        try:
            # In a separate session, the supervisor does not get Ctrl-C, and survives a kill -9 of
            # matrix long enough to end the paused workers.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=variables,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            self._errors.close()
            raise EnvironmentFailure(f"{command[0]} cannot start: {error.strerror}.") from error
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    def write(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def read(self) -> Iterator[bytes]:
        with self._output:
            while piece := os.read(self._output.fileno(), 2**20):
                yield piece

    def errors(self) -> str:
        self._errors.seek(max(0, os.fstat(self._errors.fileno()).st_size - MAX_LOG_LENGTH))
        return self._errors.read().decode(errors="replace")

    def _wait(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        return None

    def ending(self) -> str:
        code = self._wait()
        if code == SSH_FAILED and isinstance(self._machine, SshMachine):
            self.was_cut_off = True
            return f"the connection to {self._machine.name} was lost."
        if code is not None and code < 0:
            return f"the environment's Python was killed by signal {-code}."
        return f"the environment's Python stopped{'' if code is None else f' with code {code}'}."

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._input.close()
        if self._wait() is None:
            self._process.kill()
            self._process.wait()
        self._errors.close()

    def path_of(self, file_set: FileSet) -> str:
        return self._machine.upload(file_set)
