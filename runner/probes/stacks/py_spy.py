"""Runs py-spy on a process tree, and reads its recording."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from typing import Iterator

from ...protocol import ThreadStacks

# py-spy waits a random time between samples, so the samples cannot lock onto a loop.
_SAMPLES_PER_SECOND = 500
_PATIENCE_SECONDS = 20
_READY = b"Sampling process"
# py-spy puts a frame for the process and for each of its ancestors at the root of a stack.
_PROCESS_FRAME = re.compile(r"process (\d+):")
_MAX_MESSAGE_LENGTH = 200
_NO_PYTHON = "py-spy found no Python process that it can read"


def _start_fault(error: OSError) -> str:
    if error.errno == errno.ENOEXEC:
        return "the installed py-spy is for another processor than this environment's"
    return f"py-spy cannot be started in this environment ({error.strerror})"


def _attach_fault(output: str) -> str:
    if re.search("permission denied|not permitted", output, re.IGNORECASE):
        return "this system does not let py-spy read another process (kernel.yama.ptrace_scope)"
    if "No python processes found" in output:
        return _NO_PYTHON
    message = " ".join(output.split())[:_MAX_MESSAGE_LENGTH]
    return f"py-spy failed ({message or 'it gave no reason'})"


class PySpy:
    """One recording of process `pid` and its descendants. Entering the context attaches py-spy."""

    def __init__(self, executable: str, pid: int) -> None:
        self._executable, self._pid = executable, pid
        self._process: subprocess.Popen[bytes] | None = None
        self._folder = tempfile.TemporaryDirectory(dir=os.environ.get("MATRIX_SCRATCH") or None)
        self._file = os.path.join(self._folder.name, "stacks.json")
        self.seconds = self._missed_seconds = 0.0
        # The reason why there is no recording.
        self.fault: str | None = None

    def __enter__(self) -> PySpy:
        self._attach()
        return self

    @property
    def may_record(self) -> bool:
        """py-spy cannot read the worker on matrix's portable Python, but may read its children."""
        return self.fault in (None, _NO_PYTHON)

    def _end_process(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()

    def _attach(self) -> None:
        self._end_process()
        # With --idle, sleeps and waits are sampled too. With --nonblocking, py-spy only reads
        # memory: stopping the process for each sample would slow some functions more than others.
        options = ["--subprocesses", "--idle", "--nonblocking", "--full-filenames"]
        output = ["--format", "speedscope", "--output", self._file]
        target = ["--rate", str(_SAMPLES_PER_SECOND), "--pid", str(self._pid)]
        try:
            self._process = process = subprocess.Popen(
                [self._executable, "record", *options, *output, *target],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={},
            )
        except OSError as error:
            self.fault = _start_fault(error)
            return
        assert process.stdout
        timeout = threading.Timer(_PATIENCE_SECONDS, process.kill)
        timeout.start()
        printed = b""
        while _READY not in printed and (line := process.stdout.readline()):
            printed += line
        timeout.cancel()
        self.fault = None if _READY in printed else _attach_fault(printed.decode(errors="replace"))

    @contextlib.contextmanager
    def until_exit(self) -> Iterator[None]:
        """Ends the recording with the `with` block, and until then waits for a Python process."""
        began, done = time.monotonic(), threading.Event()

        def attach_late() -> None:
            while self.fault == _NO_PYTHON and not done.is_set():
                self._attach()
                self._missed_seconds = time.monotonic() - began

        thread = threading.Thread(target=attach_late, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.seconds = time.monotonic() - began
            done.set()
            thread.join()
            if self._process and not self.fault:
                self._process.send_signal(signal.SIGINT)

    def read(self) -> tuple[list[tuple[str, str, int]], list[ThreadStacks]]:
        """Returns the name, file and line of each frame, and the stacks of each thread."""
        if self.fault or not self._process:
            return [], []
        printed = b""
        try:
            printed, _ = self._process.communicate(timeout=_PATIENCE_SECONDS)
            with open(self._file, "rb") as file:
                recording = json.load(file)
        except (subprocess.TimeoutExpired, OSError, ValueError):
            self.fault = _attach_fault(printed.decode(errors="replace"))
            return [], []
        frames = [
            (frame["name"], frame["file"] or "", frame["line"] or 0)
            for frame in recording["shared"]["frames"]
        ]
        pids = {
            index: int(match[1])
            for index, (name, file_name, _) in enumerate(frames)
            if not file_name and (match := _PROCESS_FRAME.match(name))
        }
        threads: list[ThreadStacks] = [
            {
                "processes": [pids[index] for index in profile["samples"][0] if index in pids],
                "stacks": [
                    ([index for index in stack if index not in pids], count)
                    for stack, count in Counter(map(tuple, profile["samples"])).items()
                ],
            }
            for profile in recording["profiles"]
            if profile["samples"]
        ]
        if 0 < self._missed_seconds < self.seconds:
            # A thread without stacks stands for the worker, whose samples count the elapsed time.
            most = max((len(profile["samples"]) for profile in recording["profiles"]), default=0)
            elapsed = round(most * self.seconds / (self.seconds - self._missed_seconds))
            threads.append({"processes": [self._pid], "stacks": [([], elapsed)]})
        # The name of a process's frame is its command line, which may hold credentials.
        return [("", "", 0) if i in pids else frame for i, frame in enumerate(frames)], threads

    def __exit__(self, *_: object) -> None:
        self._end_process()
        self._folder.cleanup()
