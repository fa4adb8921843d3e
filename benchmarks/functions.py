"""Plants a function that adds 5% to real programs, and counts how often matrix ranks it first.

Identical sides should name no function. There are two kinds of trial, which are reported apart.

A whole trial is one `matrix run`, followed by two plain py-spy recordings with the same sampled
time. `--trials` sets their number for each program and each kind of pair.

A resampled trial draws launches without replacement from `--launches` real sampled launches of the
original program, and half as many of the planted one. It passes them to matrix's own analysis, with
a verdict from the durations of the drawn launches. These trials share their launches, so they are
not independent, and their rates have no confidence intervals.
"""

import itertools
import json
import math
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from benchmarks.applications import PROGRAMS, Application
from benchmarks.harness import matrix, options, rate, scratch
from matrix.compare.functions.analysis import MAX_SAMPLED_SECONDS, StackAnalysis
from matrix.compare.intervals import paired_interval
from matrix.compare.series import ResultSeries
from matrix.compare.verdict import INTERIM_ANALYSES, Thresholds
from matrix.measure.options import MeasureOptions
from matrix.measure.session import build_and_measure, prepare
from matrix.probes.base import JudgedGroup
from matrix.probes.stacks import StackProbe
from matrix.progress import Progress
from matrix.results.stacks import StackProfile
from matrix.spec.load import load_spec
from matrix.workload.stack_sampler import stack_sampler

PLANTED_SHARE = 0.05
_ENDLESS = "1000000"
_LAUNCH_SECONDS = 1.5
_THRESHOLDS = Thresholds(0.03)
# A reader of two plain recordings is assumed to blame a function whose share grew by this much.
_NOTICEABLE_SHARE = PLANTED_SHARE / 2
_PLANTED = """\
import os, time

STEPS = int(os.environ.get("PLANTED_STEPS", 0))

def planted(steps):
    total = 0
    for step in range(steps):
        total += step * step

if __name__ == "__main__":
    began = time.perf_counter()
    for _ in range(100):
        planted(20_000)
    print((time.perf_counter() - began) * 1e3 / 2_000_000)
"""


@dataclass
class Tally:
    """The first function that one method named in each trial, or None."""

    planted: list[str | None] = field(default_factory=list)
    identical: list[str | None] = field(default_factory=list)

    def describe(self, are_independent: bool) -> str:
        first = [name == "planted" for name in self.planted]
        false = [name is not None for name in self.identical]
        texts = [
            rate(hits) if are_independent else f"{sum(hits)} of {len(hits)}"
            for hits in (first, false)
        ]
        return "planted ranked first in {}; identical sides named a function in {}".format(*texts)


@dataclass(frozen=True)
class PlantedProgram:
    application: Application
    frame_ms: float
    # The number of loop steps that adds PLANTED_SHARE to a frame.
    steps: int

    def spec(self, steps: int) -> dict[str, Any]:
        return {
            "launcher": "host",
            "interpreter": str(self.application.installation / "bin/python"),
            "program": " ".join([*self.application.command, _ENDLESS]),
            "environments": {"original": {}, "other": {"env": {"PLANTED_STEPS": steps}}},
        }


def _last_number(application: Application, *command: str) -> float:
    printed = subprocess.check_output(
        command, cwd=application.folder, env=application.variables, stderr=subprocess.DEVNULL
    )
    return float(printed.split()[-1])


def _plant(application: Application) -> PlantedProgram:
    script, call = application.folder / "app.py", "    result = frame()\n"
    assert call in script.read_text()
    loop = (
        f"{call}    if checks.STEPS: checks.planted(checks.STEPS)\n"
        "    if len(times) == 2: print('running', flush=True)\n"
    )
    script.write_text("import checks\n" + script.read_text().replace(call, loop))
    (application.folder / "checks.py").write_text(_PLANTED)
    frame_ms = _last_number(application, *application.command, "40")
    step_ms = _last_number(application, "python", "checks.py")
    return PlantedProgram(application, frame_ms, round(PLANTED_SHARE * frame_ms / step_ms))


def _largest_increase(old: Counter[str], new: Counter[str], is_planted: bool) -> str | None:
    """Compares two recordings as a reader would, by each function's share of the samples."""
    increases = {name: new[name] / new.total() - old[name] / old.total() for name in new}
    name = max(increases, key=increases.__getitem__)
    return name if is_planted or increases[name] >= _NOTICEABLE_SHARE else None


def _record_plainly(application: Application, steps: int, seconds: float) -> Counter[str]:
    """Returns each function's own samples, from py-spy with its defaults after the start-up."""
    sampler, output = stack_sampler(), application.folder.parent / "plain.txt"
    assert sampler
    with subprocess.Popen(
        [*application.command, _ENDLESS],
        cwd=application.folder,
        env=application.variables | {"PLANTED_STEPS": str(steps)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as program:
        try:
            assert program.stdout and b"running\n" in iter(program.stdout.readline, b"")
            arguments = f"--format raw --duration {math.ceil(seconds)} --pid {program.pid}".split()
            subprocess.run(
                [sampler.path, "record", *arguments, "-o", output], check=True, capture_output=True
            )
        finally:
            program.kill()
    counts: Counter[str] = Counter()
    for line in output.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        counts[stack.rpartition(";")[2].partition(" (")[0]] += int(count)
    return counts


def whole_trials(program: PlantedProgram, trials: int, ours: Tally, plain: Tally) -> None:
    application = program.application
    for _, steps in itertools.product(range(trials), (program.steps, 0)):
        with scratch() as out:
            ran = matrix(application.folder, "run", program.spec(steps), "--out", str(out / "run"))
        [comparison] = ran.result["comparisons"]
        first = next((function["name"] for function in comparison["functions"]), None)
        seconds = (comparison["sampled"] or {"seconds": MAX_SAMPLED_SECONDS})["seconds"]
        old, new = (_record_plainly(application, side, seconds / 2) for side in (0, steps))
        (ours.planted if steps else ours.identical).append(first)
        (plain.planted if steps else plain.identical).append(_largest_increase(old, new, steps > 0))


def record_launches(program: PlantedProgram, count: int) -> list[list[StackProfile]]:
    """Returns `count` sampled launches of the original, and half as many of the planted program."""

    def record(probe: StackProbe, group: JudgedGroup) -> None:
        original, planted = group.recorders
        for recorder in [original, planted, original] * (count // 2):
            profile = probe.sample_launch(group, recorder, "steady")
            if profile.not_sampled:
                sys.exit(f"Stacks were not sampled: {profile.not_sampled}")
            probe.store(recorder, profile)

    spec = program.application.folder / "spec.yaml"
    spec.write_text(json.dumps(program.spec(program.steps)))
    frames = math.ceil(_LAUNCH_SECONDS * 1e3 / program.frame_ms)
    with scratch() as out, mock.patch.object(StackProbe, "record_after_verdict", record):
        prepared = prepare(load_spec(spec, lambda: "host"), Progress())
        run = prepared.open_run(out / "run")
        build_and_measure(prepared, run, Progress(), MeasureOptions(max_launches=1, frames=frames))
        if failures := [cause for e in run.manifest.environments for cause in e.failures.values()]:
            sys.exit(failures[0])
        sides = (ResultSeries(run, run.manifest.workloads[0], n) for n in ("original", "other"))
        return [StackProbe().usable_profiles(side, "steady") for side in sides]


def _own_samples(launches: Iterable[StackProfile]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for launch in launches:
        for stack, count in launch.stacks():
            counts[launch.frames[stack[-1]].name if stack else ""] += round(count)
    return counts


def _analyse(old: list[StackProfile], new: list[StackProfile]) -> StackAnalysis:
    """Takes launches for as long as matrix would sample, or until none are left."""
    ratios = [math.log(b.seconds / a.seconds) for a, b in zip(old, new, strict=True)]
    has_gap = _THRESHOLDS.significant_verdict(paired_interval(ratios, _THRESHOLDS.alarm_alpha))
    interval = paired_interval(ratios, _THRESHOLDS.alpha)
    for count in range(1, len(old) + 1):
        analysis = StackAnalysis(old[:count], new[:count], has_gap or "inconclusive", interval)
        if not analysis.needs_more_samples:
            break
    return analysis


def resampled_trials(
    original: list[StackProfile], planted: list[StackProfile], trials: int
) -> tuple[Tally, Tally]:
    chance, ours, plain = random.Random(0), Tally(), Tally()
    count = min(len(planted), INTERIM_ANALYSES[1])
    for _, is_planted in itertools.product(range(trials), (True, False)):
        drawn = chance.sample(original, 2 * count)
        analysis = _analyse(
            drawn[:count], chance.sample(planted, count) if is_planted else drawn[count:]
        )
        first = next((function.frame.name for function in analysis.slow_functions), None)
        sides = _own_samples(analysis.baseline), _own_samples(analysis.candidate)
        (ours.planted if is_planted else ours.identical).append(first)
        (plain.planted if is_planted else plain.identical).append(
            _largest_increase(*sides, is_planted)
        )
    return ours, plain


def main() -> None:
    given = options(__doc__, programs=",".join(PROGRAMS), trials=0, launches=12, resampled=100)
    if given.resampled and given.launches < 2 * INTERIM_ANALYSES[0]:
        sys.exit(f"--launches must be at least {2 * INTERIM_ANALYSES[0]}.")
    for name in given.programs.split(","):
        began = time.monotonic()
        with scratch() as folder:
            (folder / name).mkdir()
            program = _plant(PROGRAMS[name](folder / name))
            print(f"{name}: {program.frame_ms:.1f} ms per frame", flush=True)
            if given.resampled:
                original, planted = record_launches(program, given.launches)
                samples = _own_samples(planted)
                print(f"  the planted function has {samples['planted'] / samples.total():.1%}")
                ours, plain = resampled_trials(original, planted, given.resampled)
                print(f"  resampled, matrix: {ours.describe(False)}")
                print(f"  resampled, largest increase of a share: {plain.describe(False)}")
            if given.trials:
                whole_trials(program, given.trials, ours := Tally(), plain := Tally())
                print(f"  whole, matrix: {ours.describe(True)}")
                print(f"  whole, two plain recordings: {plain.describe(True)}")
        print(f"  took {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main()
