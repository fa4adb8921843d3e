"""Compares the time to a verdict with an earlier release of matrix. The releases take turns.

--python names a Python in which the earlier release is installed. Without --python, --commit is
installed from this checkout. Each time is from start to exit, with the images cached. --only
selects cases by a word.
"""

import statistics
import subprocess
import sys
import venv
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from benchmarks import models
from benchmarks.harness import RUNTIME, Ran, matrix, noise, options, scratch

ALEXNET = Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx"
CAUSE = "options.graph_optimization_level"
HARMLESS = {
    "shm": "256m",
    "memory": "4g",
    "env": {
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONUNBUFFERED": 1,
        "PYTHONHASHSEED": 7,
        "OMP_NUM_THREADS": 1,
        "OPENBLAS_NUM_THREADS": 1,
        "MKL_NUM_THREADS": 1,
        "CUDA_VISIBLE_DEVICES": 0,
    },
}


@dataclass(frozen=True)
class Case:
    title: str
    a: dict[str, Any]
    b: dict[str, Any]
    command: tuple[str, ...] = ("run",)
    noise: str = "none"
    # The checkout is run a second time with these flags.
    flags: tuple[str, ...] = ()


def cases(folder: Path) -> list[Case]:
    def chain(count: int, seconds: float = models.INFERENCE_SECONDS) -> dict[str, Any]:
        return {"model": models.chain(folder / f"{count}-{seconds}.onnx", count, seconds=seconds)}

    usual, more, slow = chain(20), chain(21), chain(20, 0.06)
    return [
        Case("large: 27 layers for 20, 60 ms", slow, chain(27, 0.06)),
        Case("small: 21 layers for 20, 10 ms", usual, more),
        Case("flicker: 21 layers for 20, 10 ms", usual, more, noise="flicker"),
        Case(
            "loading: light AlexNet, onnxruntime 1.20.1 against 1.21.0",
            {"model": str(ALEXNET), "onnxruntime": "1.20.1"},
            {"model": str(ALEXNET), "onnxruntime": "1.21.0"},
        ),
        Case("gate: identical, 10 ms", usual, usual, flags=("--not-slower",)),
        Case(
            "explain: one cause among eleven, 60 ms",
            slow,
            {**slow, **HARMLESS, CAUSE: "basic"},
            ("explain", "a", "b"),
        ),
    ]


def installed(folder: Path, commit: str) -> str:
    venv.create(folder / "release", with_pip=True)
    python = str(folder / "release/bin/python")
    source = f"git+{Path.cwd().as_uri()}@{commit}"
    subprocess.run([python, "-m", "pip", "install", "-q", source], check=True)
    return python


def answer(ran: Ran) -> str:
    if "causes" in ran.result:
        causes = [name for cause in ran.result["causes"] for name in cause["settings"]]
        cleared = sum(len(group["settings"]) for group in ran.result["cleared"])
        return f"{ran.result['gap']['ratio']:.1f}× from {causes}, {cleared} cleared"
    [found] = ran.result["comparisons"]
    return "not slower" if found.get("not_slower") else str(found["verdict"])


def compare(folder: Path, case: Case, release: str, repeats: int) -> None:
    spec = {"onnxruntime": RUNTIME, "threads": 1, "environments": {"a": case.a, "b": case.b}}
    sides: dict[str, tuple[str, tuple[str, ...]]]
    sides = {"release": (release, ()), "checkout": (sys.executable, ())}
    sides |= {" ".join(case.flags): (sys.executable, case.flags)} if case.flags else {}
    runs: dict[str, list[Ran]] = {name: [] for name in sides}
    for python in (release, sys.executable):
        matrix(folder, "build", spec, python=python)
    with noise(case.noise):
        for number in range(repeats):
            for name in sorted(sides, reverse=bool(number % 2)):
                (python, flags), (command, *names) = sides[name], case.command
                runs[name].append(matrix(folder, command, spec, *names, *flags, python=python))
    print(case.title)
    medians = {name: statistics.median(r.seconds for r in own) for name, own in runs.items()}
    for name, own in runs.items():
        print(
            f"  {name}: {medians[name]:.1f} s, {medians[name] / medians['release']:.2f} "
            f"{sorted(round(r.seconds, 1) for r in own)} {dict(Counter(map(answer, own)))}",
            flush=True,
        )


def main() -> None:
    asked = options(__doc__, repeats=7, commit="34955db", python="", only="")
    with scratch() as folder:
        release = asked.python or installed(folder, asked.commit)
        for case in cases(folder):
            if case.title.startswith(tuple(asked.only.split(","))):
                compare(folder, case, release, asked.repeats)


if __name__ == "__main__":
    main()
