"""What one `matrix` command costs in CPU time and memory."""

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
    # Of matrix's own process.
    cpu_seconds: float
    peak_mb: float
    # The largest peak of any process under it: a supervisor or a worker.
    peak_below_mb: float


def _peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int((status.partition("VmHWM:")[2] or "0").split()[0]) * 1024 / 1e6


def footprint(folder: Path, *arguments: str) -> Footprint:
    """Linux only. The kernel keeps each peak, so only a process's last moment can be missed."""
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
