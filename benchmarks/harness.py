"""Provides the benchmarks with a scratch folder, the real command, and binomial intervals."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from scipy import stats

# pyperf and hyperfine use this Python, so the containers get the same onnxruntime release.
RUNTIME = metadata.version("onnxruntime")
THREADS = {"one thread": {"threads": 1}, "default threads": {}}


def options(description: str | None, **defaults: float | str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    for name, value in defaults.items():
        parser.add_argument(f"--{name}", type=type(value), default=value, help=f"default: {value}")
    return parser.parse_args()


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@dataclass(frozen=True)
class Ran:
    result: Any
    seconds: float


def matrix(
    folder: Path, command: str, spec: dict[str, Any], *more: str, python: str = sys.executable
) -> Ran:
    (folder / "spec.yaml").write_text(json.dumps(spec))
    began = time.perf_counter()
    done = subprocess.run(
        [python, "-m", "matrix", command, "spec.yaml", *more, "--json"],
        cwd=folder,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        sys.exit(f"matrix {command} failed: {done.stdout!r}")
    return Ran(json.loads(done.stdout), time.perf_counter() - began)


BURSTS = """
import os, random, sys, time
busy, idle = map(float, sys.argv[1:3])
if sys.argv[3:]: os.sched_setaffinity(0, [int(sys.argv[3])])
while True:
    time.sleep(random.expovariate(1 / idle))
    end = time.monotonic() + random.expovariate(1 / busy)
    while time.monotonic() < end: pass
"""


@contextlib.contextmanager
def _beside(processes: list[tuple[float, ...]]) -> Iterator[None]:
    started = [subprocess.Popen([sys.executable, "-c", BURSTS, *map(str, p)]) for p in processes]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


def noise(kind: str) -> contextlib.AbstractContextManager[None]:
    """Returns a context that adds background load.

    Each load of `bursts` lasts longer than a round. `flicker` often takes about a millisecond from
    every core.
    """
    kinds: dict[str, list[tuple[float, ...]]] = {
        "none": [],
        "bursts": [(0.1, 0.3)] * 2,
        "flicker": [(0.0007, 0.004, core) for core in os.sched_getaffinity(0)],
    }
    return _beside(kinds[kind])


def rate(hits: list[bool]) -> str:
    if not hits:
        return "no trial"
    low, high = stats.binomtest(sum(hits), len(hits)).proportion_ci()
    return f"{sum(hits)} of {len(hits)} [{low:.1%}, {high:.1%}]"
