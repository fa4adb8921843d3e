"""Compares matrix with pyperf and hyperfine on time to a verdict and confidence interval width.

matrix runs two cached environments and is timed from start to exit. pyperf measures each
environment with its defaults. Then both tools get the time that matrix took, and a 95% confidence
interval is computed from their process means. hyperfine must be on PATH.
"""

import functools
import json
import math
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import models
from benchmarks.harness import RUNTIME, THREADS, matrix, options, scratch
from matrix.compare.intervals import t_quantile, welch_interval
from matrix.compare.verdict import ALPHA, Thresholds

SETUP = """import numpy, onnxruntime
options = onnxruntime.SessionOptions(); options.intra_op_num_threads = {threads}
session = onnxruntime.InferenceSession({model!r}, options)
feed = dict(images=numpy.random.rand(*session.get_inputs()[0].shape).astype('f'))"""
INFER = "session.run(None, feed)"
# Enough inferences that start-up does not hide the gap from a tool that times whole processes.
HYPERFINE_INFERENCES = 100


def pyperf(folder: Path, setup: str, processes: int = 20) -> list[float]:
    result = folder / "pyperf.json"
    result.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pyperf", "timeit", "--quiet", "-o", str(result), "-s", setup]
    subprocess.run([*command, f"--processes={processes}", INFER], check=True, capture_output=True)
    runs = json.loads(result.read_text())["benchmarks"][0]["runs"]
    return [math.log(statistics.fmean(run["values"])) for run in runs if "values" in run]


@functools.cache
def _process_seconds(script: Path, _: str) -> float:
    """Times one process, once for each set-up, so that no tool is charged for this time."""
    began = time.perf_counter()
    subprocess.run([sys.executable, script], check=True)
    return time.perf_counter() - began


def hyperfine(folder: Path, setup: str, seconds: float) -> list[float]:
    script, result = folder / "loop.py", folder / "hyperfine.json"
    script.write_text(f"{setup}\nfor _ in range({HYPERFINE_INFERENCES}): {INFER}")
    command = [
        "hyperfine",
        "-N",
        f"--runs={max(2, round(seconds / _process_seconds(script, setup)))}",
        f"--export-json={result}",
        f"{sys.executable} {script}",
    ]
    subprocess.run(command, check=True, capture_output=True)
    return [math.log(seconds) for seconds in json.loads(result.read_text())["results"][0]["times"]]


def _spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _half_width(comparison: dict[str, Any]) -> float:
    return math.log(comparison["high"] / comparison["low"]) / 2


def _at_peers_level(comparison: dict[str, Any]) -> float:
    """Returns the half-width of matrix's confidence interval at the other tools' level.

    matrix divides its 5% error rate among four interim analyses. The other tools use the whole 5%
    in one analysis.
    """
    degrees = comparison["launches"] - 1
    shared = t_quantile(degrees, Thresholds(0.03).alpha)
    return _half_width(comparison) * t_quantile(degrees, ALPHA) / shared


def time_matrix(folder: Path, spec: dict[str, Any], title: str, repeats: int) -> float:
    runs = [matrix(folder, "run", spec) for _ in range(repeats)]
    found = [ran.result["comparisons"][0] for ran in runs]
    verdicts = Counter(f"{item['verdict']} at {item['launches']} launches" for item in found)
    print(f"  {title}: matrix {_spread([ran.seconds for ran in runs], '.1f')} s, {dict(verdicts)}")
    print(f"    matrix half-width: {_spread(list(map(_half_width, found)), '.1%')}")
    print(f"    the same at one look: {_spread(list(map(_at_peers_level, found)), '.1%')}")
    return statistics.median(ran.seconds for ran in runs)


def compare(folder: Path, settings: dict[str, int], repeats: int) -> None:
    usual, more = (
        models.chain(folder / f"{n}.onnx", n) for n in (models.LAYERS, models.LAYERS + 1)
    )
    setups = {m: SETUP.format(threads=settings.get("threads", 0), model=m) for m in (usual, more)}
    began = time.perf_counter()
    whole = welch_interval(pyperf(folder, setups[usual]), pyperf(folder, setups[more]), ALPHA)
    default = time.perf_counter() - began
    print(f"  pyperf's defaults: {default:.0f} s, ratio {whole.ratio:.3f} ±{whole.half_width:.1%}")
    specs = [
        {
            "onnxruntime": RUNTIME,
            **settings,
            "environments": {"a": {"model": usual}, "b": {"model": model}},
        }
        for model in (usual, more)
    ]
    matrix(folder, "build", specs[0])
    time_matrix(folder, specs[0], "identical", repeats)
    seconds = time_matrix(folder, specs[1], "21 layers for 20", repeats)
    # By default, pyperf runs 20 processes and one more for calibration.
    processes = max(2, round(21 * seconds / default) - 1)
    peers: dict[str, Callable[[str], list[float]]] = {
        "pyperf": functools.partial(pyperf, folder, processes=processes),
        "hyperfine": functools.partial(hyperfine, folder, seconds=seconds / 2),
    }
    for name, peer in peers.items():
        began = time.perf_counter()
        found = [
            welch_interval(peer(setups[usual]), peer(setups[more]), ALPHA) for _ in range(repeats)
        ]
        print(
            f"    {name} half-width in {(time.perf_counter() - began) / repeats:.0f} s: "
            f"{_spread([item.half_width for item in found], '.1%')}, "
            f"ratio {_spread([item.ratio for item in found], '.2f')}, "
            f"finds a slowdown in {sum(item.low > 1 for item in found)} of {repeats}",
            flush=True,
        )


def main() -> None:
    asked = options(__doc__, repeats=9)
    for title, settings in THREADS.items():
        print(title)
        with scratch() as folder:
            compare(folder, settings, asked.repeats)


if __name__ == "__main__":
    main()
