"""Counts how often the verdicts are right, on real timings.

Each trial is an independent run under the real schedule, with fresh workers and no layer profiling.
--cases gives the number of trials of each case. --ms is the time of one inference, and --noise is
none, bursts or flicker.

With --log, new trials are added to that file, and the trials already in the file count too. A
series can therefore be resumed, or shared by processes that each have a core and a MATRIX_LOCK.
"""

import contextlib
import json
import random
import shutil
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import models
from benchmarks.harness import RUNTIME, noise, options, rate, scratch
from matrix.launch.supervisor_pool import SupervisorPool
from matrix.measure.options import MeasureOptions
from matrix.measure.session import build_and_measure, prepare
from matrix.progress import Progress
from matrix.spec.load import parse_spec
from matrix.summarize.run_summary import summarize

GATE = "gate"
# The number of layers in each case's candidate. One layer more than the baseline's 20 adds 5%,
# which is twice the gate's tolerance.
LAYERS = {"identical": 20, "more": 21, "stalls": 20, GATE: 21}
GATE_TOLERANCE = "2.5%"


def trial(folder: Path, case: str, threads: int, supervisors: SupervisorPool) -> dict[str, Any]:
    spec = {
        "onnxruntime": RUNTIME,
        **({"threads": str(threads)} if threads else {}),
        **({"tolerance": GATE_TOLERANCE} if case == GATE else {}),
        "environments": {"a": {"model": "identical.onnx"}, "b": {"model": f"{case}.onnx"}},
    }
    prepared = prepare(parse_spec(spec, folder / "spec", lambda: "venv"), Progress())
    run = prepared.open_run(folder / "run")
    run.manifest.not_slower = case == GATE
    effort = MeasureOptions(seed=random.getrandbits(32), layers=False)
    build_and_measure(prepared, run, Progress(), effort, supervisors)
    if run.manifest.interrupted:
        raise KeyboardInterrupt
    [found] = summarize(run).comparisons
    shutil.rmtree(run.folder)
    kept = found.model_dump(include={"verdict", "not_slower", "ratio", "low", "high", "launches"})
    return {"case": case, "seconds": run.manifest.seconds, **kept}


def trials_in(log: Path, case: str) -> list[dict[str, Any]]:
    return [t for t in map(json.loads, log.read_text().splitlines()) if t["case"] == case]


def report(case: str, trials: list[dict[str, Any]]) -> None:
    verdicts = [item["verdict"] for item in trials]
    ratio = statistics.median(item["ratio"] for item in trials)
    truth = 1 if case == "identical" else ratio
    print(f"{case}: median ratio {ratio:.3f}, {dict(Counter(verdicts))}")
    print(f"  called different: {rate([v in ('slower', 'faster') for v in verdicts])}")
    print(f"  called the same: {rate([v == 'same' for v in verdicts])}")
    if case == GATE:
        print(f"  passed: {rate([bool(item['not_slower']) for item in trials])}")
    elif case != "stalls":
        print(f"  holds the truth: {rate([t['low'] <= truth <= t['high'] for t in trials])}")
    launches = dict(sorted(Counter(item["launches"] for item in trials).items()))
    print(f"  launches {launches}, median {statistics.median(t['seconds'] for t in trials):.1f} s")


def main() -> None:
    asked = options(
        __doc__,
        cases="identical=300,more=60,stalls=60,gate=100",
        ms=10.0,
        threads=1,
        noise="none",
        log="",
    )
    wanted = {case: int(n) for case, n in (part.split("=") for part in asked.cases.split(","))}
    with scratch() as folder, contextlib.closing(SupervisorPool(max_idle=3)) as supervisors:
        log = Path(asked.log or folder / "log")
        log.touch()
        for case, count in LAYERS.items():
            models.branching(folder / f"{case}.onnx", count, case == "stalls", asked.ms / 1e3)
        with noise(asked.noise):
            for case, count in wanted.items():
                while len(trials_in(log, case)) < count:
                    found = trial(folder, case, asked.threads, supervisors)
                    with log.open("a") as file:
                        print(json.dumps(found), file=file)
                report(case, trials_in(log, case))


if __name__ == "__main__":
    main()
