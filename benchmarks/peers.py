"""Time to a verdict, and the width of the interval, beside pyperf and hyperfine.

matrix runs two cached environments and is timed from start to exit. pyperf runs each side with its
defaults. Then both peers get the time that matrix took, and a 95% interval is drawn from their
process means. Needs `pip install pyperf` and hyperfine.
"""

import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import models
from benchmarks.harness import RUNTIME, THREADS, matrix, options, scratch
from matrix.compare.intervals import unpaired

SETUP = """import numpy, onnxruntime
options = onnxruntime.SessionOptions(); options.intra_op_num_threads = {threads}
session = onnxruntime.InferenceSession({model!r}, options)
feed = dict(images=numpy.random.rand(*session.get_inputs()[0].shape).astype('f'))"""
INFER = "session.run(None, feed)"
# Enough that start-up does not hide the gap from a tool that times whole processes.
HYPERFINE_INFERENCES = 100


def pyperf(folder: Path, setup: str, *arguments: str) -> list[float]:
    result = folder / "pyperf.json"
    result.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pyperf", "timeit", "--quiet", "-o", str(result), "-s", setup]
    subprocess.run([*command, *arguments, INFER], check=True, capture_output=True)
    runs = json.loads(result.read_text())["benchmarks"][0]["runs"]
    return [math.log(statistics.fmean(run["values"])) for run in runs if "values" in run]


def hyperfine(folder: Path, setup: str, seconds: float) -> list[float]:
    script, result = folder / "loop.py", folder / "hyperfine.json"
    script.write_text(f"{setup}\nfor _ in range({HYPERFINE_INFERENCES}): {INFER}")
    began = time.perf_counter()
    subprocess.run([sys.executable, script], check=True)
    runs = max(2, round(seconds / (time.perf_counter() - began)))
    command = [
        "hyperfine",
        "-N",
        f"--runs={runs}",
        f"--export-json={result}",
        f"{sys.executable} {script}",
    ]
    subprocess.run(command, check=True, capture_output=True)
    return [math.log(seconds) for seconds in json.loads(result.read_text())["results"][0]["times"]]


def _spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def compare(folder: Path, settings: dict[str, int], repeats: int) -> None:
    usual, more = (
        models.chain(folder / f"{n}.onnx", n) for n in (models.LAYERS, models.LAYERS + 1)
    )
    specs = [
        {
            "onnxruntime": RUNTIME,
            **settings,
            "environments": {"a": {"model": usual}, "b": {"model": model}},
        }
        for model in (more, usual)
    ]
    matrix(folder, "build", specs[0])
    slower, same = ([matrix(folder, "run", spec) for _ in range(repeats)] for spec in specs)
    for title, runs in (("21 layers for 20", slower), ("identical", same)):
        verdicts = [ran.result["comparisons"][0]["verdict"] for ran in runs]
        print(f"  matrix, {title}: {_spread([ran.seconds for ran in runs], '.1f')} s, {verdicts}")
    found = [ran.result["comparisons"][0] for ran in slower]
    widths = [math.log(comparison["high"] / comparison["low"]) / 2 for comparison in found]
    print(f"  matrix half-width: {_spread(widths, '.1%')}")
    setups = [
        SETUP.format(threads=settings.get("threads", 0), model=model) for model in (usual, more)
    ]
    began = time.perf_counter()
    whole = [pyperf(folder, setup) for setup in setups]
    default = time.perf_counter() - began
    interval = unpaired(whole[0], whole[1], 0.05)
    print(f"  pyperf's defaults: {default:.0f} s, ratio {interval.ratio:.3f} ±{interval.reach:.1%}")
    seconds = statistics.median(ran.seconds for ran in slower)
    # The defaults run 20 processes and one that calibrates.
    processes = str(max(2, round(21 * seconds / default) - 1))
    peers: dict[str, Callable[[str], list[float]]] = {
        "pyperf": lambda setup: pyperf(folder, setup, "-p", processes),
        "hyperfine": lambda setup: hyperfine(folder, setup, seconds / 2),
    }
    for name, peer in peers.items():
        widths = [unpaired(peer(setups[0]), peer(setups[1]), 0.05).reach for _ in range(repeats)]
        print(f"  {name} half-width in {seconds:.0f} s: {_spread(widths, '.1%')}", flush=True)


def main() -> None:
    asked = options(__doc__, repeats=5)
    for title, settings in THREADS.items():
        print(title)
        with scratch() as folder:
            compare(folder, settings, asked.repeats)


if __name__ == "__main__":
    main()
