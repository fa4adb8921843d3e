"""Measures the CPU time and the memory of one `matrix` command."""

import contextlib
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

_EVERY_SECONDS = 0.05


@dataclass(frozen=True)
class Footprint:
    code: int
    printed: str
    # The next two fields cover only the matrix process.
    cpu_seconds: float
    peak_mb: float
    # The largest peak of any descendant, which is a supervisor or a worker.
    peak_below_mb: float


def _peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int((status.partition("VmHWM:")[2] or "0").split()[0]) * 1024 / 1e6


def footprint(folder: Path, *arguments: str) -> Footprint:
    """Runs the command and polls its processes, on Linux only.

    The kernel records each peak, so polling can miss only the last moment of a process.
    """
    cpu = own = below = 0.0
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-m", "matrix", *arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(OSError, psutil.Error):
                cpu, own = sum(watched.cpu_times()[:2]), max(own, _peak_mb(process.pid))
                below = max([below, *(_peak_mb(p.pid) for p in watched.children(recursive=True))])
            time.sleep(_EVERY_SECONDS)
        output.seek(0)
        return Footprint(process.returncode, output.read(), cpu, own, below)
