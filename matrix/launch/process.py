"""A supervisor that is a process on this machine: the `venv` and `host` launchers."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matrix.errors import EnvironmentFailure
from matrix.launch.archive import runner_archive
from matrix.launch.link import LOG_TAIL
from matrix.launch.site import Target
from matrix.machine.parcel import Parcel

_LEAVING_SECONDS = 5


class Process:
    """A command whose standard input and output carry the messages."""

    def __init__(self, command: list[str], variables: dict[str, str]) -> None:
        self._errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        try:
            # A session of its own, so that Ctrl-C reaches us first and it outlives a kill -9 long
            # enough to end its frozen workers.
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
        self._errors.seek(max(0, os.fstat(self._errors.fileno()).st_size - LOG_TAIL))
        return self._errors.read().decode(errors="replace")

    def _wait(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(_LEAVING_SECONDS)
        return None

    def ending(self) -> str:
        code = self._wait()
        if code is not None and code < 0:
            return f"its Python was killed by signal {-code}."
        return f"its Python stopped{'' if code is None else f' with code {code}'}."

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._input.close()
        if self._wait() is None:
            self._process.kill()
            self._process.wait()
        self._errors.close()


class LocalProcess(Process):
    def __init__(self, target: Target) -> None:
        python = target.provisioned.python
        variables = dict(os.environ)
        if target.environment.settings.launcher == "venv":
            for name in ("PYTHONPATH", "PYTHONHOME"):
                variables.pop(name, None)
        self.program_folder = str(Path(python[-1]).parent) if os.path.isabs(python[-1]) else None
        runner = str(runner_archive().path)
        super().__init__([*python, runner, "supervisor", "process"], variables)

    def path_of(self, parcel: Parcel) -> str:
        return str(parcel.path)
