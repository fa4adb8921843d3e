"""The stopping rule: which environments are measured together, and for how many launches."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from matrix.compare.comparison import Series, judge_series
from matrix.compare.summarize import standard_of
from matrix.compare.verdict import LOOKS, pairs_of
from matrix.measure.blocks import ROUNDS
from matrix.measure.group import Group
from matrix.measure.subject import Subject
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.results.run import Run

SECONDS_EACH = 30
GROUP_SIZE = 8
_WORTH_ANNOUNCING = 20


@dataclass(frozen=True)
class Effort:
    # Seconds for the whole run, less starting and loading.
    # None is SECONDS_EACH for each environment and workload.
    budget: float | None = None
    seed: int = 0
    layers: bool = True
    control: bool = True
    most_launches: int = LOOKS[-1]
    most_rounds: int = ROUNDS
    clock: Callable[[], float] = time.monotonic


class Schedule:
    def __init__(self, run: Run, effort: Effort, progress: Progress) -> None:
        self._run = run
        self._effort = effort
        self._progress = progress
        self._chance = random.Random(effort.seed)
        self._deadline = 0.0
        self._waiting = 0
        self._has_measured = False

    def _counted_clock(self) -> float:
        return self._effort.clock() - self._run.manifest.starting_seconds

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        """A GPU's worker takes seconds to load, and would use up the budget without a timing."""
        began = self._effort.clock()
        try:
            yield
        finally:
            if not METRICS[self._run.manifest.metric].is_of_the_start:
                self._run.manifest.starting_seconds += self._effort.clock() - began

    def measure(self, workloads: dict[str, list[Subject]]) -> None:
        """Launches the subjects of each workload until they are settled or out of budget."""
        began = self._effort.clock()
        self._waiting = sum(
            subject.name != self._run.manifest.baseline
            for subjects in workloads.values()
            for subject in subjects
        )
        default = SECONDS_EACH * sum(map(len, workloads.values()))
        self._deadline = self._counted_clock() + (self._effort.budget or default)
        try:
            for workload, subjects in workloads.items():
                self._measure_workload(workload, subjects)
            if any(workloads.values()) and not self._has_measured:
                self._progress.note("Nothing is left to measure. These are the earlier launches.")
        finally:
            self._run.manifest.seconds += self._effort.clock() - began

    def _series(self, workload: str, name: str) -> Series:
        return Series(self._run, workload, name)

    def _launches(self, workload: str, subject: Subject, baseline: Subject | None) -> int:
        own = self._series(workload, subject.name).launches
        if baseline and baseline.machine == subject.machine:
            return len(pairs_of(self._series(workload, baseline.name).launches, own))
        return len(own)

    def _is_done(self, workload: str, subject: Subject, baseline: Subject | None) -> bool:
        count = self._launches(workload, subject, baseline)
        if not baseline or subject is baseline:
            return count >= min(LOOKS[0], self._effort.most_launches)
        if count not in LOOKS:
            return count >= self._effort.most_launches
        pair = self._series(workload, baseline.name), self._series(workload, subject.name)
        judged = judge_series(*pair, self._run.manifest.metric, standard_of(self._run))
        # More launches cannot narrow the allowance for drift.
        is_hopeless = not judged.interval or (not judged.paired and count >= LOOKS[1])
        is_settled = judged.verdict != "inconclusive" or is_hopeless
        return is_settled or count >= self._effort.most_launches

    def _measure_workload(self, workload: str, subjects: list[Subject]) -> None:
        baseline = next((s for s in subjects if s.name == self._run.manifest.baseline), None)
        others = [subject for subject in subjects if subject is not baseline]
        waiting = [subject for subject in others if not self._is_done(workload, subject, baseline)]
        self._waiting -= len(others) - len(waiting)
        while waiting:
            chosen, waiting = waiting[:GROUP_SIZE], waiting[GROUP_SIZE:]
            deferred = self._measure_together(workload, baseline, chosen)
            if baseline and workload in self._run.environment(baseline.name).failures:
                baseline = None
            waiting = deferred + waiting
            self._waiting -= len(chosen) - len(deferred)
        # With no other environment, or none that worked, it is still described.
        if baseline and not self._is_done(workload, baseline, baseline):
            self._measure_together(workload, baseline, [])

    def _measure_together(
        self, workload: str, baseline: Subject | None, candidates: list[Subject]
    ) -> list[Subject]:
        self._has_measured = True
        group = Group(self._run, workload, baseline, candidates, self._chance, self._effort.control)
        with contextlib.closing(group):
            self._progress.status(f"Starting the environments for {workload}")
            chosen = candidates or group.subjects
            with self._starting():
                group.open()
            self._measure_group(workload, group, chosen, baseline)
        return group.deferred

    def _measure_group(
        self, workload: str, group: Group, chosen: list[Subject], baseline: Subject | None
    ) -> None:
        clock = self._counted_clock
        began, launch_seconds = clock(), 0.0
        while True:
            baseline = baseline if baseline in group.subjects else None
            present = [subject for subject in chosen if subject in group.subjects]
            undecided = [s for s in present if not self._is_done(workload, s, baseline)]
            share = (len(chosen) - len(group.deferred)) / max(1, self._waiting)
            if clock() + launch_seconds > began + (self._deadline - began) * min(1, share):
                undecided = [
                    s for s in undecided if self._launches(workload, s, baseline) < LOOKS[0]
                ]
            if not undecided:
                return
            for subject in present:
                if subject not in undecided:
                    group.dismiss(subject)
            number = min(self._launches(workload, subject, baseline) for subject in undecided) + 1
            launch_began = clock()
            self._launch(group, f"Measuring {workload}: launch {number}", number)
            launch_seconds = clock() - launch_began

    def _launch(self, group: Group, title: str, number: int) -> None:
        self._progress.status(f"{title}, starting workers")
        began = self._effort.clock()
        with self._starting():
            timing = group.begin(self._effort.most_rounds)
        first_look = LOOKS[0] * (self._effort.clock() - began + timing)
        if number == 1 and self._effort.layers and first_look > _WORTH_ANNOUNCING:
            self._progress.note(
                f"The first {LOOKS[0]} launches will take about {first_look:.0f} s."
            )
        ahead = next(look for look in LOOKS if look >= number)
        self._progress.status(f"{title} of {ahead}, about {first_look / LOOKS[0]:.0f} s each")
        group.time()
        if self._effort.layers and number <= LOOKS[0]:
            self._progress.status(f"{title}, timing layers")
            with self._starting():
                group.start_profiling()
            group.time_layers()
