"""Times the reports of 50 environments and 2,000 layers: python -m benchmarks.large_report [DIR]"""

import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from matrix.cli.main import OBJECTS_BETWEEN_COLLECTIONS
from matrix.report.files import write_reports
from matrix.results.run_folder import RunFolder
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import grid, make_run, many_layers

Result = TypeVar("Result")


def timed(title: str, step: Callable[[], Result]) -> Result:
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    result = step()
    wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
    print(f"{title:<14} {wall:5.2f} s, CPU {cpu:.2f} s")
    return result


def main(folder: Path) -> None:
    if not folder.exists():
        make_run(folder, grid(10, 5), many_layers(2000))
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    run = timed("read", lambda: RunFolder.open(folder))
    summary = timed("compare", lambda: summarize(run))
    timed("write reports", lambda: write_reports(run, summary))
    command = [sys.executable, "-m", "matrix", "report", str(folder), "--format", "html"]
    timed("matrix report", lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))
    for name in ("report.html", "report.md", "summary.json"):
        print(f"{name:<14} {(folder / name).stat().st_size / 1e6:5.2f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(scratch, "run"))
