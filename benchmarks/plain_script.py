"""Compares matrix's verdicts with an independent timing script, on small models and real releases.

Each pair of releases is installed in two virtualenvs. The script starts three fresh processes in
each virtualenv, and the two virtualenvs take turns. --only names models, and --pairs names engines.
"""

import itertools
import math
import os
import statistics
import subprocess
import sys
import venv
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks import operators
from benchmarks.harness import matrix, options, scratch
from matrix.compare.intervals import ConfidenceInterval, paired_interval

PAIRS = {
    "opencv": ("opencv-python-headless", "4.7.0.72", "4.8.0.76"),
    "onnxruntime": ("onnxruntime", "1.18.1", "1.23.2"),
}
OPENINGS = {
    "opencv": """import cv2; cv2.setNumThreads(1); net = cv2.dnn.readNet(sys.argv[1])
def infer(): net.setInput(x); net.forward()""",
    "onnxruntime": """import onnxruntime as o; s = o.SessionOptions(); s.intra_op_num_threads = 1
session = o.InferenceSession(sys.argv[1], s)
def infer(): session.run(None, {"x": x})""",
}
SCRIPT = """import os, sys, time, numpy
os.sched_setaffinity(0, [int(sys.argv[2])])
x = numpy.random.rand(*map(int, sys.argv[3:])).astype("f")
{opening}
for _ in sys.stdin:
    infer(); count, began = 0, time.perf_counter()
    while time.perf_counter() - began < 0.01: infer(); count += 1
    print((time.perf_counter() - began) / count, flush=True)
"""
PROCESSES, TURNS, BOUND = 3, 16, math.log(1.03)


def python_with(folder: Path, package: str, version: str) -> str:
    python = folder / version / "bin/python"
    venv.create(folder / version)
    install = ["-m", "pip", "--python", python, "install", "-q", f"{package}=={version}", "numpy<2"]
    subprocess.run([sys.executable, *map(str, install)], check=True, capture_output=True)
    return str(python)


def plain_ratio(
    engine: str, pythons: list[str], model: Path, shape: tuple[int, ...]
) -> ConfidenceInterval:
    core = max(os.sched_getaffinity(0))
    script = ["-c", SCRIPT.format(opening=OPENINGS[engine]), *map(str, (model, core, *shape))]

    def turn(process: "subprocess.Popen[bytes]") -> float:
        assert process.stdin and process.stdout
        process.stdin.write(b"\n")
        return math.log(float(process.stdout.readline()))

    figures = []
    for _ in range(PROCESSES):
        with ExitStack() as stack:
            old, new = (
                stack.enter_context(
                    subprocess.Popen([p, *script], 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                )
                for p in pythons
            )
            figures.append(statistics.median(turn(new) - turn(old) for _ in range(TURNS)))
    return paired_interval(figures, 0.05)


def lean(interval: ConfidenceInterval) -> str:
    """Returns a verdict from the estimate alone, so that a noisy script can still disagree."""
    if abs(interval.centre) <= BOUND:
        return "same"
    return "slower" if interval.centre > 0 else "faster"


def main() -> None:
    asked = options(__doc__, only="", pairs=",".join(PAIRS), budget="6s")
    tally = Counter[tuple[str, str]]()
    with scratch() as folder:
        made = list(operators.saved(folder, list(filter(None, asked.only.split(",")))))
        pythons = {
            engine: [python_with(folder, PAIRS[engine][0], v) for v in PAIRS[engine][1:]]
            for engine in asked.pairs.split(",")
        }
        for engine, (model, shape) in itertools.product(pythons, made):
            spec = {"model": str(model), "engine": engine, "threads": 1, "launcher": "host"}
            spec |= {"budget": asked.budget, "matrix": {"interpreter": pythons[engine]}}
            plain = plain_ratio(engine, pythons[engine], model, shape)
            [found] = matrix(folder, "run", spec).result["comparisons"]
            heap = found["heap"]
            verdict = "depends" if heap and heap["decides"] else found["verdict"]
            tally[verdict, lean(plain)] += 1
            print(
                f"{engine} {model.stem}: {verdict} {found['ratio']:.3f}"
                + (f" (returned {heap['returned']['ratio']:.2f})" if heap else "")
                + f", script {plain.ratio:.3f} [{plain.low:.3f}, {plain.high:.3f}]",
                flush=True,
            )
    for (verdict, theirs), count in sorted(tally.items()):
        print(f"matrix {verdict}, script {theirs}: {count}")


if __name__ == "__main__":
    main()
