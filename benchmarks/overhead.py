"""Compares the latency that matrix reports with a bare loop in the same Python.

matrix and the loop take turns on one core, since the machine drifts by far more than the 1% that is
being tested.
"""

import contextlib
import math
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import models
from benchmarks.harness import options, scratch
from benchmarks.peers import INFER, SETUP
from matrix.compare.intervals import paired_interval
from matrix.launch.connection import LaunchTarget
from matrix.measure.block_sizes import block_size
from matrix.measure.rounds import DEFAULT_ROUNDS
from matrix.provision.builds.base import BuildResult
from matrix.results.samples import WorkerStart
from matrix.spec.environment import make_environment
from matrix.work import open_work
from matrix.work.base import Work
from matrix.workload.work_files import WorkFilesBuilder

LOOP = f"""
import sys, time
for line in sys.stdin:
    count = int(line)
    for _ in range(count): {INFER}
    start = time.perf_counter_ns()
    for _ in range(count): {INFER}
    print((time.perf_counter_ns() - start) / count, flush=True)
"""
LOOP_MS = 30


def launch(
    resident: Work, target: LaunchTarget, model: str, core: int
) -> list[tuple[float, float]]:
    """Returns the nanoseconds of the bare loop and of matrix, for each round."""
    resident.spawn(core)
    resident.await_spawn()
    start, chance, rounds = WorkerStart.model_validate(resident.load()[0]), random.Random(core), []
    script = (
        f"import os; os.sched_setaffinity(0, [{core}])\n"
        + SETUP.format(threads=1, model=model)
        + LOOP
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as bare:
        assert bare.stdout
        for _ in range(DEFAULT_ROUNDS):
            print(math.ceil(LOOP_MS / start.cycle_ms), file=bare.stdin, flush=True)
            theirs = float(bare.stdout.readline())
            request = block_size(
                "latency", target.environment.settings, start, DEFAULT_ROUNDS, chance
            )
            rounds.append(
                (theirs, statistics.fmean(resident.time_block(request)[0]["lanes"][0]["times_ns"]))
            )
    return rounds


def measure(model: str, launches: int) -> None:
    environment = make_environment(
        "e", {"launcher": "host", "model": model, "threads": "1"}, Path()
    )
    target = LaunchTarget(
        environment, BuildResult((sys.executable,)), WorkFilesBuilder(0).make(environment)
    )
    cores = sorted(os.sched_getaffinity(0))
    with contextlib.closing(open_work(target, 60)) as resident:
        done = [launch(resident, target, model, cores[n % len(cores)]) for n in range(launches)]
    ratio = paired_interval(
        [statistics.median(math.log(b / a) for a, b in rounds) for rounds in done], 0.05
    )
    bare = statistics.median(a for rounds in done for a, _ in rounds) / 1e3
    print(
        f"{Path(model).stem}: bare loop {bare:.1f} µs, matrix {ratio.ratio:.4f}× "
        f"[{ratio.low:.4f}, {ratio.high:.4f}], {bare * (ratio.ratio - 1):+.2f} µs"
    )


def main() -> None:
    asked = options(__doc__, launches=20)
    with scratch() as folder:
        for model in (models.chain(folder / "usual.onnx"), models.tiny(folder / "tiny.onnx")):
            measure(model, asked.launches)


if __name__ == "__main__":
    main()
