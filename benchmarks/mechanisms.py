"""Checks whether a run names the mechanism that was planted.

`planted` makes real slowdowns with a known mechanism. `other` makes gaps with another cause, and
`harmless` makes differences that cause no gap. `cost` times one run with and without counters and
sampling. --only takes a pattern of case names.
"""

import re
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import models
from benchmarks.harness import RUNTIME, matrix, options, rate, scratch

Settings = dict[str, Any]
ENGINES: dict[str, Settings] = {
    "onnxruntime": {"onnxruntime": RUNTIME},
    "opencv": {"opencv": "4.10.0"},
    "openvino": {"openvino": "2025.4", "precision": "fp32"},
}
SETUPS = {
    "busy.py": """\
import os, subprocess, sys
os.sched_setaffinity(0, [0])
subprocess.Popen([sys.executable, "-c", "while True: pass"])
""",
    "reads.py": """\
import os
source = os.open("/dev/urandom", os.O_RDONLY)
def each_inference():
    for _ in range(1500):
        os.read(source, 1024)
""",
    "blas.py": """\
import ctypes
blas, side = ctypes.CDLL("libblas.so.3"), 256
a, b, c = ((ctypes.c_float * side**2)(*[0.5] * side**2) for _ in range(3))
one, none = ctypes.c_float(1), ctypes.c_float(0)
def each_inference():
    blas.cblas_sgemm(101, 111, 111, side, side, side, one, a, side, b, side, none, c, side)
""",
}
SPINS = "options.session.intra_op.allow_spinning"
RETURNS = {"env.MALLOC_MMAP_THRESHOLD_": 16384}
NO_ARENA = {"options.enable_cpu_mem_arena": "off", "options.enable_mem_pattern": "off"}
NO_AVX = "AVX512_SKX,AVX512_COMMON,AVX_512F,AVX2,FMA3,FP16,AVX"


@dataclass(frozen=True)
class Case:
    # The kinds of mechanism that are correct for this case.
    kinds: str
    engine: str
    slow: Settings
    fast: Settings = field(default_factory=dict)
    both: Settings = field(default_factory=dict)
    needs_container: bool = False


PLANTED = {
    "returned buffers": Case("page_faults", "opencv", RETURNS),
    "no arena": Case("page_faults", "onnxruntime", RETURNS, both=NO_ARENA),
    "quota": Case("throttling", "onnxruntime", {"cpus": 0.5}, needs_container=True),
    "quota, two threads": Case(
        "throttling", "openvino", {"cpus": 0.8}, both={"threads": 2}, needs_container=True
    ),
    "two threads on a core": Case(
        "waiting", "onnxruntime", {"affinity": [0]}, both={"threads": 2, SPINS: 0}
    ),
    "busy neighbour": Case("waiting", "openvino", {"setup": "busy.py"}, both={"affinity": [0]}),
    "spinning on a core": Case(
        "spinning", "onnxruntime", {SPINS: 1}, {SPINS: 0}, {"threads": 4, "affinity": [0]}
    ),
    "spinning between frames": Case(
        "spinning",
        "onnxruntime",
        {SPINS: 1},
        {SPINS: 0},
        {"threads": 2, "pace": "30fps", "metric": "cpu", "budget": "5s"},
    ),
    "reads": Case("system_calls", "opencv", {"setup": "reads.py"}),
    "no AVX": Case("vector_width", "opencv", {"env.OPENCV_CPU_DISABLE": NO_AVX}),
    # Both kinds are correct: the runtime falls back to other kernels, with narrower vectors.
    "SSE kernels": Case("kernel vector_width", "openvino", {"env.ONEDNN_MAX_CPU_ISA": "SSE41"}),
    "LRN": Case(
        "library",
        "onnxruntime",
        {"onnxruntime": "1.21.0"},
        {"onnxruntime": "1.20.1"},
        {"model": "builtin:stem"},
    ),
    "filled buffers": Case(
        "library",
        "onnxruntime",
        {"env.MALLOC_PERTURB_": 1},
        both={**NO_ARENA, "model": "builtin:focus"},
    ),
    "reference BLAS": Case(
        "library vector_width",
        "onnxruntime",
        {"apt": ["libblas3"]},
        {"apt": ["libopenblas0-serial"]},
        {"setup": "blas.py"},
        needs_container=True,
    ),
}
_LAYERS = {"model": "longer.onnx"}, {"model": "chain.onnx"}
OTHER = {
    **{f"more layers, {engine}": Case("", engine, *_LAYERS) for engine in ENGINES},
    **{f"one thread for two, {e}": Case("", e, {"threads": 1}, {"threads": 2}) for e in ENGINES},
    "larger kernels": Case("", "onnxruntime", {"model": "wider.onnx"}, {"model": "chain.onnx"}),
    "SSBD": Case(
        "", "opencv", {"ssbd": "on"}, {"ssbd": "off"}, {"opencv": "4.6.0", "model": "builtin:focus"}
    ),
}
HARMLESS: list[Settings] = [
    {},
    {},
    {"env.TZ": "Asia/Tokyo"},
    {"env.LOG_LEVEL": "debug" * 200},
    {"env.PYTHONHASHSEED": 1},
    {"env.MALLOC_ARENA_MAX": 2},
    {"env.LANG": "C"},
]


def _comparisons(
    folder: Path, launcher: str, engine: str, both: Settings, sides: list[Settings], **how: str
) -> tuple[list[Any], float]:
    spec = {"model": "builtin:detector", "launcher": launcher, "threads": 1, "engine": engine}
    environments = {f"side{number}": side for number, side in enumerate(sides)}
    spec |= {**ENGINES[engine], **both, "environments": environments}
    ran = matrix(folder, "run", spec, **how)
    return ran.result["comparisons"], ran.seconds


def _trials(
    folder: Path, cases: dict[str, Case], launchers: list[str], only: str
) -> Iterator[bool]:
    controls_ssbd = "thread" in Path("/proc/self/status").read_text()
    for name, case in cases.items():
        for launcher in launchers[: 1 if case.needs_container else None]:
            if not re.search(only, name) or (case.needs_container and launcher != "docker"):
                continue
            if "ssbd" in case.slow and not controls_ssbd:
                print(f"{name}: this machine cannot switch it")
                continue
            [found], _ = _comparisons(
                folder, launcher, case.engine, case.both, [case.fast, case.slow]
            )
            named = found["mechanisms"]
            is_right = named[0]["kind"] in case.kinds.split() if named else not case.kinds
            print(
                f"{'right' if is_right else 'WRONG'}  {name}, {case.engine}, {launcher}: "
                f"{found['verdict']} {found['ratio']:.2f}× {[own['text'] for own in named]}",
                flush=True,
            )
            yield is_right


def _harmless(folder: Path, launchers: list[str], runs: int) -> Iterator[bool]:
    for number in range(runs):
        engine, launcher = list(ENGINES)[number % 3], launchers[number % len(launchers)]
        both = {"model": "short.onnx", "budget": "5s", "seed": number}
        found, _ = _comparisons(folder, launcher, engine, both, [{}, *HARMLESS])
        yield from (not comparison["mechanisms"] for comparison in found)


def _cost(folder: Path, launcher: str, without: str, repeats: int) -> None:
    """Times runs against `without`, a Python whose release of matrix names no mechanisms."""
    case = PLANTED["LRN"]
    seconds: dict[str, list[float]] = {without: [], sys.executable: []}
    for number in range(repeats):
        for python in sorted(seconds, reverse=bool(number % 2)):
            sides = [case.fast, case.slow]
            _, took = _comparisons(folder, launcher, case.engine, case.both, sides, python=python)
            seconds[python].append(took)
    before, after = map(statistics.median, seconds.values())
    print(f"cost: {before:.1f} s without, {after:.1f} s with, {after / before:.2f}×; {seconds}")


def main() -> None:
    asked = options(
        __doc__,
        parts="planted,other,harmless",
        launchers="docker,venv",
        only="",
        repeats=1,
        runs=15,
        without="",
    )
    launchers, parts = asked.launchers.split(","), asked.parts.split(",")
    with scratch() as folder:
        for name, text in SETUPS.items():
            (folder / name).write_text(text)
        models.chain(folder / "chain.onnx")
        models.chain(folder / "longer.onnx", count=30)
        models.chain(folder / "wider.onnx", wide=3)
        models.chain(folder / "short.onnx", seconds=0.002)
        for part, cases in (("planted", PLANTED), ("other", OTHER)):
            if part in parts:
                trials = (
                    _trials(folder, cases, launchers, asked.only) for _ in range(asked.repeats)
                )
                print(f"{part}, right: {rate([hit for own in trials for hit in own])}")
        if "harmless" in parts:
            print(f"harmless, no mechanism: {rate(list(_harmless(folder, launchers, asked.runs)))}")
        if "cost" in parts:
            _cost(folder, launchers[0], asked.without, asked.repeats)


if __name__ == "__main__":
    main()
