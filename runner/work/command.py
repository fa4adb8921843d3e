"""Times a command that the user gives.

The module needs no NumPy, so it also runs on the portable Python that matrix brings into an image
without Python.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Callable, Sequence

from .. import folders, processes, system
from ..channel import RunnerError, WorkerCrash
from ..process_tree import SYSTEM
from ..protocol import (
    BlockReply,
    BlockSize,
    CommandJob,
    DescriptionReply,
    LayerTimesReply,
    LoadReply,
    PrepareRequest,
    ProfileReply,
    StreamTimesReply,
)
from ..sandbox import Sandbox
from ..timing import clock
from .base import BlockRunner, LayerTimer, enter_sandbox

_LAYER_LINE = re.compile(r"(?m)^\s*(\d+\.?\d*(?:e-?\d+)?) ?:(\S+)\s*$")
_NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}
_MAX_OUTPUT_BYTES = 2**20
# `_WORK` is the command's working folder, and `_PREPARED` is a copy made after the build step. The
# file `_BUILT` shows that later launches can reuse the build.
_WORK, _PREPARED, _BUILT = "work", "prepared", "built"
_MISSING_FILE_ERROR = re.compile(r"can't open file|not found|No such file")
_MISSING_FILE_ADVICE = (
    " The command runs in a scratch folder: list your files under `command.files`."
)
# Memory is read every 0.1 seconds, or less often if reading would take over 1% of a core.
_MIN_INTERVAL_SECONDS, _INTERVAL_TO_COST_RATIO = 0.1, 100


def _copy(source: str, target: str) -> None:
    """Copies a file with its mode set at creation, since the Landlock sandbox ignores chmod."""
    os.close(os.open(target, os.O_CREAT | os.O_WRONLY, os.stat(source).st_mode | 0o200))
    shutil.copy2(source, target)


class _PeakMemoryMonitor:
    """Samples the total memory of a command's processes, and keeps the highest value."""

    def __init__(self) -> None:
        self.bytes = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        interval = _MIN_INTERVAL_SECONDS
        while not self._done.wait(interval):
            began = time.thread_time()
            self.bytes = max(self.bytes, SYSTEM.children_usage().resident)
            interval = max(
                _MIN_INTERVAL_SECONDS, _INTERVAL_TO_COST_RATIO * (time.thread_time() - began)
            )

    def stop(self) -> int:
        self._done.set()
        self._thread.join()
        return self.bytes


class _PrintedLayers:
    """Reads the layer times that a command prints."""

    def __init__(self, run: Callable[[], tuple[int, str]]) -> None:
        self._run = run
        self._layer_runs: list[tuple[float, dict[str, float]]] = []

    def block(self, seconds: float, settle: bool) -> None:
        try:
            time_ns, text = self._run()
        except RunnerError as error:
            raise WorkerCrash(str(error)) from error
        layer_ms = {name: float(ms) for ms, name in _LAYER_LINE.findall(text)}
        self._layer_runs.append((time_ns / 1e6, layer_ms))

    def layers(self) -> ProfileReply:
        runs = [layer_ms for _, layer_ms in self._layer_runs]
        names = [name for name in runs[0] if all(name in run for run in runs)]
        layers: list[LayerTimesReply] = [
            {
                "name": name,
                "op": "",
                "provider": "",
                "ms": [run[name] for run in runs],
                "covers": (),
                "stands_for": (),
                "kernel": "",
            }
            for name in names
        ]
        return {"layers": layers, "wall_ms": [wall for wall, _ in self._layer_runs]}


class CommandRunner(BlockRunner):
    """Runs the command in a child process. Each run counts as one inference."""

    runs_in_worker = False
    _sandbox: Sandbox

    def __init__(self, request: PrepareRequest, booted: float) -> None:
        self._command: CommandJob = request["job"]["details"]
        super().__init__(request, booted)
        self._variables = {**os.environ, **self._command["variables"]}
        if folder := self._command["program_folder"]:
            self._variables["PATH"] = folder + os.pathsep + os.environ.get("PATH", "")
        self._peak: int | None = None
        self._has_layers = False
        self._prepared_signature: set[object] | None = None

    def _enter_sandbox(self, request: PrepareRequest) -> Sandbox:
        # The result of the build step must outlast the launch.
        return enter_sandbox(request, folder=None, persistent_folders=[os.getcwd()])

    def _counters_match_timed_work(self) -> bool:
        # A time that the command prints excludes its start-up, which the counters would include.
        return super()._counters_match_timed_work() and not self._command["time"]

    def _execute(self, command: str | Sequence[str], step_name: str) -> tuple[int, str]:
        """Runs a command, and returns its wall time in nanoseconds and the end of its output.

        The output goes to a file, so that reading the output is not part of the time.
        """
        with tempfile.TemporaryFile(dir=".") as output:
            monitor, start = _PeakMemoryMonitor(), clock()
            try:
                process = subprocess.Popen(
                    command,
                    shell=isinstance(command, str),
                    env=self._variables,
                    cwd=_WORK,
                    stdout=output,
                    stderr=output,
                )
                code = self._wait(process)
                wall_ns = clock() - start
            except OSError as error:
                raise RunnerError(
                    f"the {step_name} cannot start: {error}.{_MISSING_FILE_ADVICE}"
                ) from error
            finally:
                tree_peak = monitor.stop()
            self._peak = max(self._peak or 0, tree_peak) or None
            output.seek(max(0, os.fstat(output.fileno()).st_size - _MAX_OUTPUT_BYTES))
            text = output.read().decode(errors="replace")
        if code:
            print(text, flush=True)
            last_line = text.strip().rpartition("\n")[2][:300].rstrip(".")
            advice = (
                _MISSING_FILE_ADVICE
                if _MISSING_FILE_ERROR.search(last_line)
                else self._sandbox.error_suffix
            )
            ending = processes.describe_exit(code)
            raise RunnerError(f"the {step_name} {ending}: {last_line or 'no output'}.{advice}")
        return wall_ns, text

    def _wait(self, process: subprocess.Popen[bytes]) -> int:
        if sys.platform == "win32":
            return process.wait()
        _, status, usage = os.wait4(process.pid, 0)
        # A child's peak starts at its parent's peak, so only a higher peak belongs to the child.
        peak = system.peak_bytes(usage)
        self._peak = peak if peak > 1.1 * (system.resident_bytes()[1] or 0) else None
        killed = os.WIFSIGNALED(status)
        process.returncode = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
        return process.returncode

    def _restore_folder(self) -> None:
        """Restores the working folder, so that every run starts from the files after the build."""
        if folders.folder_signature([_WORK]) != self._prepared_signature:
            folders.remove(_WORK)
            shutil.copytree(_PREPARED, _WORK, symlinks=True, copy_function=_copy)
            self._prepared_signature = folders.folder_signature([_WORK])

    def _run(self) -> tuple[int, str]:
        """Runs the command once, and returns the measured or printed nanoseconds and the output."""
        self._restore_folder()
        wall_ns, text = self._execute(self._command["run"], "command")
        self._has_layers = bool(_LAYER_LINE.search(text))
        pattern, unit = self._command["time"], self._command["unit"]
        if not pattern:
            return wall_ns, text
        try:
            number = float(re.findall(pattern, text, re.MULTILINE)[-1])
        except (IndexError, ValueError):
            number = 0
        if not 0 < number < float("inf"):
            print(text, flush=True)
            raise RunnerError(f"the command printed no positive number that matches '{pattern}'.")
        return max(1, round(1e9 / number if unit == "fps" else number * _NANOSECONDS[unit])), text

    def _prepare(self) -> None:
        """Copies the files and runs the build step, unless an earlier build can be reused."""
        if os.path.exists(_BUILT):
            self._restore_folder()
            return
        for folder in (_WORK, _PREPARED):
            folders.remove(folder)
        os.mkdir(_WORK)
        for source in map(Path, self._command["files"]):
            copy = shutil.copytree if source.is_dir() else shutil.copy
            copy(source, Path(_WORK, source.name))
        is_reusable = True
        if self._command["build"]:
            before = self._sandbox.state()
            self._execute(self._command["build"], "build step")
            # Writes outside the working folder are discarded with this launch, so a build that made
            # such writes must run again in the next launch.
            is_reusable = self._sandbox.state() == before
        shutil.copytree(_WORK, _PREPARED, symlinks=True)
        self._prepared_signature = folders.folder_signature([_WORK])
        if is_reusable:
            Path(_BUILT).touch()

    def _load(self) -> LoadReply:
        self._prepare()
        self._sandbox.seal()
        if self._command["runs_once"]:
            return {"first_pass_ms": [0], "cycle_ms": 0, "peak": None}
        before, start = self._sandbox.state(), clock()
        first_ns, _ = self._run()
        return {
            "first_pass_ms": [first_ns / 1e6],
            "cycle_ms": (clock() - start) / 1e6,
            "peak": self._peak,
            "changes_files": self._sandbox.state() != before,
        }

    def _time_block(self, size: BlockSize, stream: int | None) -> BlockReply:
        before, began = SYSTEM.children_usage(), clock()
        times = [self._run()[0]]
        while not self._command["runs_once"] and (
            clock() - began < size["seconds"] * 1e9 or len(times) < size["least"]
        ):
            times.append(self._run()[0])
        after = SYSTEM.children_usage()
        stream_times: StreamTimesReply = {"times_ns": times, "wall_ns": sum(times)}
        block: BlockReply = {"lanes": [stream_times], "cpu_ns": None, "peak": self._peak}
        block["cpu_ns"] = max(0, after.cpu_ns - before.cpu_ns) or None
        # A time that the command prints excludes its start-up, which has most of the page faults.
        if not self._command["time"] and after.page_faults > before.page_faults:
            block["page_faults"] = after.page_faults - before.page_faults
        return block

    def _describe_work(self) -> DescriptionReply:
        return {"facts": {}}

    def start_profiling(self) -> LayerTimer | None:
        return _PrintedLayers(self._run) if self._has_layers else None
