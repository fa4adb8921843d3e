"""What the benchmarks share: a scratch folder, the real command, and binomial intervals."""

import argparse
import contextlib
import json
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

# The peers run in this Python, so the containers get the same release.
RUNTIME = metadata.version("onnxruntime")
THREADS = {"one thread": {"threads": 1}, "default threads": {}}


def options(description: str | None, **defaults: float) -> argparse.Namespace:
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


def matrix(folder: Path, command: str, spec: dict[str, Any]) -> Ran:
    (folder / "spec.yaml").write_text(json.dumps(spec))
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "matrix", command, "spec.yaml", "--json"],
        cwd=folder,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        sys.exit(f"matrix {command} failed: {done.stdout!r}")
    return Ran(json.loads(done.stdout), time.perf_counter() - began)


def rate(hits: list[bool]) -> str:
    if not hits:
        return "no trial"
    low, high = stats.binomtest(sum(hits), len(hits)).proportion_ci()
    return f"{sum(hits)} of {len(hits)} [{low:.0%}, {high:.0%}]"
