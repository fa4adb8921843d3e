"""How often the verdicts are right, on real timings.

Each condition is one long paired recording of five workers: the baseline, its twin, an identical
candidate, one with 21 layers for 20, and one that stalls. The whole recording gives the true
ratios. It is then cut into trials that share no launch, each judged by the real stopping
rule. Rates over trials drawn at random from the same launches follow, as a finer
but dependent estimate. --quiet and --loaded are the minutes of each recording.
"""

import contextlib
import math
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import models
from benchmarks.harness import RUNTIME, THREADS, options, rate, scratch
from matrix.compare.verdict import LOOKS, Judgement, Standard, judge, log_ratios
from matrix.machine.local import exclusive
from matrix.machine.lookup import default_launcher
from matrix.measure.group import Group
from matrix.measure.session import prepare, subjects_of
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.provision.build import provision
from matrix.results.samples import Launch
from matrix.spec.load import parse_spec

Turn = tuple[Launch, Launch, Launch]
RESAMPLED = 1000
BURSTS = """
import random, time
while True:
    time.sleep(random.expovariate(1 / 0.3))
    end = time.monotonic() + random.expovariate(1 / 0.1)
    while time.monotonic() < end: pass
"""


@contextlib.contextmanager
def bursty_load(processes: int) -> Iterator[None]:
    """Each is busy a quarter of the time, for about 0.1 s at once."""
    started = [subprocess.Popen([sys.executable, "-c", BURSTS]) for _ in range(processes)]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


def record(
    folder: Path, settings: dict[str, Any], names: list[str], seconds: float
) -> dict[str, list[Turn]]:
    usual = models.branching(folder / "usual.onnx")
    files = {
        "identical": usual,
        "5% more": models.branching(folder / "more.onnx", models.LAYERS + 1),
        "stalls": models.branching(folder / "stalls.onnx", stalls=True),
    }
    named = {"baseline": {"model": usual}, **{name: {"model": files[name]} for name in names}}
    shared = {key: str(value) for key, value in {"onnxruntime": RUNTIME, **settings}.items()}
    prepared = prepare(
        parse_spec({**shared, "environments": named}, folder / "spec", default_launcher), Progress()
    )
    run = prepared.open_run(folder / "run")
    with exclusive(Progress()):
        baseline, *others = subjects_of(prepared, provision(prepared.planned, Progress()), "usual")
        with contextlib.closing(
            Group(run, "usual", baseline, others, random.Random(0), True)
        ) as group:
            group.open()
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                group.begin()
                group.time()
    old, twin = (run.launches.of("usual", "baseline", control) for control in (False, True))
    return {
        name: list(zip(old, run.launches.of("usual", name), twin, strict=True)) for name in names
    }


def trial(turns: list[Turn]) -> Judgement | None:
    """None if the launches run out first."""
    for look in (look for look in LOOKS if look <= len(turns)):
        found = judge(
            METRICS["latency"], Standard(0.03), *map(list, zip(*turns[:look], strict=True))
        )
        if found.verdict != "inconclusive" or look == LOOKS[-1]:
            return found
    return None


def disjoint_trials(turns: list[Turn]) -> Iterator[Judgement]:
    while found := trial(turns):
        yield found
        turns = turns[found.launches :]


def _share(hits: list[bool]) -> str:
    return f"{sum(hits) / len(hits):.1%}" if hits else "no trial"


def report(name: str, turns: list[Turn]) -> None:
    typical, _ = log_ratios(METRICS["latency"], [turn[:2] for turn in turns])
    truth = 0 if name == "identical" else statistics.fmean(typical)
    if name == "stalls":
        old, new = (METRICS["latency"].mean([turn[side] for turn in turns]) or 1 for side in (0, 1))
        truth = math.log(new / old)
    chance = random.Random(0)
    drawn = [trial(chance.sample(turns, min(len(turns), LOOKS[-1]))) for _ in range(RESAMPLED)]
    print(f"  {name}: true ratio {math.exp(truth):.3f} over {len(turns)} launches")
    for kind, found in (
        ("disjoint", list(disjoint_trials(turns))),
        ("resampled", list(filter(None, drawn))),
    ):
        checks = {
            verdict: [j.verdict == verdict for j in found]
            for verdict in ("slower", "faster", "same")
        }
        if name != "stalls":
            checks["holds the truth"] = [
                abs(j.interval.centre - truth) <= j.interval.reach for j in found if j.interval
            ]
        shown = rate if kind == "disjoint" else _share
        launches = statistics.median([j.launches for j in found] or [0])
        rates = ", ".join(f"{check} {shown(hits)}" for check, hits in checks.items())
        print(f"    {kind}: {rates}; median launches {launches}", flush=True)


def main() -> None:
    asked = options(__doc__, quiet=24.0, loaded=12.0)
    for processes, names in (
        (0, ["identical", "5% more", "stalls"]),
        (2, ["identical", "5% more"]),
    ):
        for title, settings in THREADS.items():
            with scratch() as folder, bursty_load(processes):
                minutes = asked.loaded if processes else asked.quiet
                recorded = record(folder, settings, names, minutes * 60)
            print(f"{title}{', beside a bursty load' if processes else ''}")
            for name, turns in recorded.items():
                report(name, turns)


if __name__ == "__main__":
    main()
