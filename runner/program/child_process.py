"""Starts a program as a child of the worker, and reports how the program ended."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import threading

from .. import processes
from ..channel import RunnerError
from ..timing import clock
from .printed_output import OutputFollower

_MAX_MESSAGE_LENGTH = 300


def _start_error(command: list[str], variables: dict[str, str], error: OSError) -> RunnerError:
    name = command[0]
    if isinstance(error, PermissionError):
        cause = f"{name} is not executable. Run `chmod +x {name}`, or name its interpreter first"
    elif not isinstance(error, FileNotFoundError):
        cause = f"{name}: {error.strerror}. A script needs a first line such as `#!/bin/sh`"
    elif shutil.which(name, path=variables.get("PATH")):
        cause = (
            f"the interpreter or the loader that {name} needs is missing here. Check its first "
            "line, which must not end in CRLF"
        )
    elif os.path.isfile(name):
        cause = f"{name} is not on PATH. Write ./{name}"
    else:
        cause = f"this environment has no {name}. Install it there, or check the name"
    return RunnerError(f"the program cannot start: {cause}.")


class ChildProgram:
    """A running program. Its end is timed by a thread, so that polling does not blur the time."""

    def __init__(self, command: list[str], variables: dict[str, str], stdin: str | None) -> None:
        pipe = subprocess.PIPE
        with open(stdin or os.devnull, "rb") as source:
            self.began_ns = clock()
            try:
                self._process = subprocess.Popen(
                    command, env=variables, stdin=source, stdout=pipe, stderr=pipe
                )
            except OSError as error:
                raise _start_error(command, variables, error) from error
        self.ended_ns: int | None = None
        self._has_ended = threading.Event()
        threading.Thread(target=self._wait_for_end, daemon=True).start()
        assert self._process.stdout and self._process.stderr
        self.output = OutputFollower(self._process.stdout)
        self._errors = OutputFollower(self._process.stderr)

    def _wait_for_end(self) -> None:
        self._process.wait()
        self.ended_ns = clock()
        self._has_ended.set()

    def wait(self, seconds: float) -> int | None:
        """Waits at most `seconds`, and returns the time at which the program ended, or None."""
        self._has_ended.wait(seconds)
        return self.ended_ns

    def raise_if_failed(self, reminder: str) -> None:
        """`reminder` is a sentence about what the sandbox may have blocked."""
        if not (code := self._process.returncode):
            return
        line = self._errors.last_line() or self.output.last_line() or "no output"
        advice = f"Check its arguments; the log has its output.{reminder}"
        if "No module named" in line:
            advice = "Install that package in this environment, or list it under `packages`."
        raise RunnerError(
            f"the program {processes.describe_exit(code)}: "
            f"{line[:_MAX_MESSAGE_LENGTH].rstrip('.')}. {advice}"
        )


def peak_of_ended_children() -> int:
    """Returns the peak memory of the largest child that has ended, or 0 if it is unknown."""
    with contextlib.suppress(ImportError):
        import resource

        from .. import system

        if sys.platform != "win32":
            peak = system.peak_bytes(resource.getrusage(resource.RUSAGE_CHILDREN))
            # A child's peak starts at its parent's peak, so only a higher peak is the child's.
            return peak if peak > 1.1 * (system.resident_bytes()[1] or 0) else 0
    return 0
