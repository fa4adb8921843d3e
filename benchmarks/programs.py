"""Compares the verdicts on programs of many structures with each program's own clock.

`shapes` runs matrix on every program, with plain runs before and after as the reference.
`identical` compares programs with themselves. `budget` gives a budget of 30 s to a program whose
frames take 3 s.
"""

import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import matrix, options, rate, scratch
from benchmarks.program_shapes import SHAPES, Shape
from matrix.compare.program_verdict import FIRST_ANALYSIS_LAUNCHES
from tests.applications import convolutions

_LONG_FRAMES = """\
import time, numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
while True:
    session.run(None, {"x": numpy.ones((1, 8, 64, 64), "f")})
    time.sleep(3)
"""


@dataclass(frozen=True)
class Stopwatch:
    """The log ratios of plain runs, per item by the program's clock and from start to exit."""

    loop: list[float]
    process: list[float]


def _plain(folder: Path, variables: dict[str, str]) -> tuple[float, float]:
    with scratch() as copy:
        for name in ("app.py", "model.onnx"):
            (copy / name).write_bytes((folder / name).read_bytes())
        began = time.perf_counter()
        said = subprocess.check_output(
            [sys.executable, "app.py"], cwd=copy, env={**os.environ, **variables}
        )
        seconds = time.perf_counter() - began
    own = json.loads(said.splitlines()[-1])
    return own["loop"] / own["frames"], seconds


def _time_plainly(folder: Path, shape: Shape, pairs: int, into: Stopwatch) -> None:
    for _ in range(pairs):
        order = [("fast", shape.fast), ("slow", shape.slow)][:: (-1) ** len(into.loop)]
        times = {name: _plain(folder, variables) for name, variables in order}
        for logs, old, new in zip(
            (into.loop, into.process), times["fast"], times["slow"], strict=True
        ):
            logs.append(math.log(new / old))


def _compare(folder: Path, sides: tuple[dict[str, str], ...], budget: str) -> tuple[Any, float]:
    spec = {
        "launcher": "host",
        "program": "python app.py",
        "budget": budget,
        "environments": {"fast": {"env": sides[0]}, "slow": {"env": sides[1]}},
    }
    ran = matrix(folder, "run", spec)
    return ran.result["comparisons"][0], ran.seconds


def _is_wrong(verdict: str, ratio: float) -> bool:
    right = "slower" if ratio > 1 else "faster"
    return abs(math.log(ratio)) > math.log(1.1) and verdict not in (right, "inconclusive")


def shapes(folder: Path, names: list[str], pairs: int, budget: str) -> None:
    wrong, held, decided = [], [], []
    for name in names:
        shape, watch = SHAPES[name], Stopwatch([], [])
        (folder / "app.py").write_text(shape.script)
        _time_plainly(folder, shape, pairs // 2, watch)
        found, seconds = _compare(folder, (shape.fast, shape.slow), budget)
        _time_plainly(folder, shape, pairs - pairs // 2, watch)
        loop, process = (math.exp(statistics.fmean(logs)) for logs in (watch.loop, watch.process))
        truth = loop if found["phase"] == "steady" else process
        wrong.append(any(_is_wrong(found["verdict"], ratio) for ratio in (loop, process)))
        held.append(bool(found["low"]) and found["low"] <= truth <= found["high"])
        if abs(math.log(truth)) > math.log(1.1):
            decided.append(found["verdict"] != "inconclusive")
        print(
            f"{name}: {found['verdict']} ({found['phase']}) {found['ratio']:.2f}× "
            f"[{found['low'] or 0:.2f}, {found['high'] or 0:.2f}], n={found['launches']} in "
            f"{seconds:.0f} s{', sharpened' * found['sharpened']}, "
            f"{(found['pattern'] or {}).get('kind', 'even')}; stopwatch: loop "
            f"{loop:.2f}×, process {process:.2f}×"
            f"{' WRONG' * wrong[-1]}{' MISSED' * (not held[-1])}",
            flush=True,
        )
    print(f"Same or the wrong sign where the stopwatch shows over 10%: {rate(wrong)}")
    print(f"The interval holds the stopwatch's ratio: {rate(held)}")
    print(f"A verdict where the stopwatch shows over 10%: {rate(decided)}")


def identical(folder: Path, names: list[str], trials: int, budget: str) -> None:
    alarms, launches = [], []
    for name in itertools.islice(itertools.cycle(names), trials):
        (folder / "app.py").write_text(SHAPES[name].script)
        sides = tuple({**SHAPES[name].fast, "SIDE": side} for side in "12")
        found, _ = _compare(folder, sides, budget)
        # A trial with too few launches for any verdict could not raise an alarm, so it is left out.
        if found["launches"] >= FIRST_ANALYSIS_LAUNCHES:
            alarms.append(found["verdict"] in ("slower", "faster"))
        launches.append(found["launches"])
        print(f"{name}: {found['verdict']} {found['ratio']:.2f}×, n={launches[-1]}", flush=True)
    print(f"False alarms: {rate(alarms)}, with a median of {statistics.median(launches)} launches")


def long_frames(folder: Path) -> None:
    (folder / "app.py").write_text(_LONG_FRAMES)
    here = ("--set", "launcher=host", "--set", f"interpreter={sys.executable}")
    command = ("why", "SIDE=1", "SIDE=2", *here, "--budget", "30s", "--", "python", "app.py")
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "matrix", *command], cwd=folder, stdin=subprocess.DEVNULL, check=True
    )
    print(f"Frames of 3 s with --budget 30s: {time.perf_counter() - began:.1f} s")


def main() -> None:
    asked = options(
        __doc__, parts="shapes,identical,budget", names="", pairs=6, trials=100, budget="30s"
    )
    names = asked.names.split(",") if asked.names else list(SHAPES)
    with scratch() as folder:
        convolutions(folder / "model.onnx", 10, ("batch", 8, 64, 64))
        if "shapes" in asked.parts:
            shapes(folder, names, asked.pairs, asked.budget)
        if "identical" in asked.parts:
            identical(folder, names, asked.trials, asked.budget)
        if "budget" in asked.parts:
            long_frames(folder)


if __name__ == "__main__":
    main()
