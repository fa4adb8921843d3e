"""Work that is the user's own program. Needs no NumPy, so it runs on the carried Python too."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Sequence

from . import processes, system
from .channel import Refusal
from .protocol import (
    BlockSize,
    BlockTimes,
    CommandJob,
    Described,
    LaneTimes,
    LayerTimes,
    Loaded,
    Profile,
)
from .timing import clock

_LAYER = re.compile(r"(?m)^\s*(\d+\.?\d*(?:e-?\d+)?) ?:(\S+)\s*$")
_NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}
_KEPT_OUTPUT = 2**20


class CommandWork:
    def __init__(self, command: CommandJob) -> None:
        self._command = command
        self._variables = {**os.environ, **self._command["variables"]}
        if folder := self._command["program_folder"]:
            self._variables["PATH"] = folder + os.pathsep + os.environ.get("PATH", "")
        self._peak: int | None = None
        self._cpu_ns = 0
        self._layer_runs: list[tuple[float, dict[str, float]]] = []

    def _execute(self, command: str | Sequence[str], what: str) -> tuple[int, str]:
        """Wall time and the end of the output, which goes to a file so that no reader is timed."""
        with tempfile.TemporaryFile(dir=".") as output:
            start = clock()
            try:
                process = subprocess.Popen(
                    command,
                    shell=isinstance(command, str),
                    env=self._variables,
                    stdout=output,
                    stderr=output,
                )
            except OSError as error:
                raise Refusal(f"the {what} cannot start: {error}.") from error
            code = self._wait(process)
            wall = clock() - start
            output.seek(max(0, os.fstat(output.fileno()).st_size - _KEPT_OUTPUT))
            text = output.read().decode(errors="replace")
        if code:
            print(text, flush=True)
            last = text.strip().rpartition("\n")[2][:300]
            raise Refusal(f"the {what} {processes.describe_exit(code)}: {last or 'no output'}")
        return wall, text

    def _wait(self, process: subprocess.Popen[bytes]) -> int:
        if sys.platform == "win32":
            return process.wait()
        _, status, usage = os.wait4(process.pid, 0)
        self._cpu_ns += int((usage.ru_utime + usage.ru_stime) * 1e9)
        # A child's peak starts from its parent's, so only a higher one is its own.
        peak = system.peak_bytes(usage)
        self._peak = peak if peak > 1.1 * (system.resident_bytes()[1] or 0) else None
        killed = os.WIFSIGNALED(status)
        process.returncode = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
        return process.returncode

    def _run(self) -> tuple[int, str]:
        wall, text = self._execute(self._command["run"], "command")
        pattern, unit = self._command["time"], self._command["unit"]
        if not pattern:
            return wall, text
        try:
            number = float(re.findall(pattern, text, re.MULTILINE)[-1])
        except (IndexError, ValueError):
            number = 0
        if not 0 < number < float("inf"):
            print(text, flush=True)
            raise Refusal(f"the command printed no positive number that matches '{pattern}'.")
        return max(1, round(1e9 / number if unit == "fps" else number * _NANOSECONDS[unit])), text

    def _prepare(self) -> None:
        """Copies the files and builds, once: the scratch folder outlasts the launches."""
        done = Path(".prepared")
        if done.exists():
            return
        for source in map(Path, self._command["files"]):
            if source.is_dir():
                shutil.copytree(source, source.name, dirs_exist_ok=True)
            else:
                shutil.copy(source, source.name)
        if self._command["build"]:
            self._execute(self._command["build"], "build step")
        done.touch()

    def load(self) -> Loaded:
        self._prepare()
        start = clock()
        first, text = self._run()
        self._has_layers = bool(_LAYER.search(text))
        cycle_ms = (clock() - start) / 1e6
        return {"first_pass_ms": [first / 1e6], "cycle_ms": cycle_ms, "peak": self._peak}

    def block(self, size: BlockSize, stream: int | None) -> BlockTimes:
        times: list[int] = []
        self._cpu_ns = 0
        began = clock()
        while clock() - began < size["seconds"] * 1e9 or len(times) < size["least"]:
            times.append(self._run()[0])
        lane: LaneTimes = {"times_ns": times, "wall_ns": sum(times)}
        return {"lanes": [lane], "cpu_ns": self._cpu_ns or None, "peak": self._peak}

    def describe(self) -> Described:
        return {"facts": {}}

    def start_profiling(self) -> bool:
        return self._has_layers

    def layer_block(self, seconds: float, settle: bool) -> None:
        time_ns, text = self._run()
        found = {name: float(ms) for ms, name in _LAYER.findall(text)}
        self._layer_runs.append((time_ns / 1e6, found))

    def layers(self) -> Profile:
        runs = [found for _, found in self._layer_runs]
        names = [name for name in runs[0] if all(name in run for run in runs)]
        layers: list[LayerTimes] = [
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
