"""The stopping rule: which environments are measured together, and for how many launches."""

import contextlib
import math
import random

from matrix.compare.program_verdict import FIRST_ANALYSIS_LAUNCHES
from matrix.compare.series import ResultSeries, judge_series, thresholds_for
from matrix.compare.upgrade_comparisons import judge_upgrade, upgrade_pairs
from matrix.compare.upgrades import runtime_only_settings
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, pair_launches
from matrix.launch.connection import LaunchTarget
from matrix.measure.forecast import DurationForecast
from matrix.measure.free_runs import FreeRunScheduler
from matrix.measure.group import EnvironmentGroup, has_one_survivor
from matrix.measure.interleaved import InterleavedGroup
from matrix.measure.options import MeasureOptions, budget_clock, excluded_from_budget
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.results.run_folder import RunFolder
from matrix.work import WorkOpener, work_kind

DEFAULT_SECONDS_PER_ENVIRONMENT = 30
MAX_GROUP_SIZE = 8


class Scheduler:
    def __init__(
        self, run: RunFolder, effort: MeasureOptions, progress: Progress, open_work: WorkOpener
    ) -> None:
        self._open_work = open_work
        self._run = run
        self._effort = effort
        self._progress = progress
        self._metric = METRICS[run.manifest.metric]
        self._chance = random.Random(effort.seed)
        self._deadline = self._limit = 0.0
        self._waiting = 0
        self._has_measured = False
        self._upgrades: list[tuple[str, str]] = []

    def _counted_clock(self) -> float:
        return budget_clock(self._run, self._effort)

    def measure(self, workloads: dict[str, list[LaunchTarget]]) -> bool:
        """Launches the subjects until they are settled or out of budget. False if none was open."""
        began = self._effort.clock()
        self._waiting = sum(
            subject.name != self._run.manifest.baseline
            for subjects in workloads.values()
            for subject in subjects
        )
        budget = self._effort.budget or DEFAULT_SECONDS_PER_ENVIRONMENT * sum(
            map(len, workloads.values())
        )
        self._deadline = self._counted_clock() + budget
        self._limit = began + (self._effort.limit or math.inf)
        listener = self._progress if self._effort.layers else Progress()
        self._forecast = DurationForecast(budget, self._metric.is_startup_metric, listener)
        try:
            for workload, subjects in workloads.items():
                self._measure_workload(workload, subjects)
            return self._has_measured or not any(workloads.values())
        finally:
            self._run.manifest.seconds += self._effort.clock() - began

    def _series(self, workload: str, name: str) -> ResultSeries:
        return ResultSeries(self._run, workload, name)

    def _launches(self, workload: str, subject: LaunchTarget, baseline: LaunchTarget | None) -> int:
        own = self._series(workload, subject.name).launches
        if baseline and baseline.machine_identity == subject.machine_identity:
            return len(pair_launches(self._series(workload, baseline.name).launches, own))
        return len(own)

    def _judge(self, workload: str, subject: LaunchTarget, baseline: LaunchTarget) -> Judgement:
        pair = self._series(workload, baseline.name), self._series(workload, subject.name)
        return judge_series(*pair, self._run.manifest.metric, thresholds_for(self._run))

    def _is_done(self, workload: str, subject: LaunchTarget, baseline: LaunchTarget | None) -> bool:
        count = self._launches(workload, subject, baseline)
        paused = len(self._series(workload, subject.name).paused_launches)
        if count + paused >= self._effort.most_launches:
            return True
        if not baseline or subject is baseline:
            return count >= (1 if has_one_survivor(self._run, workload) else INTERIM_ANALYSES[0])
        runs_freely = work_kind(subject.settings).runs_freely
        if count not in INTERIM_ANALYSES and not (runs_freely and count >= FIRST_ANALYSIS_LAUNCHES):
            return False
        judged = self._judge(workload, subject, baseline)
        # More launches cannot narrow the allowance for drift.
        is_adrift = not judged.paired and count >= INTERIM_ANALYSES[1]
        is_hopeless = not judged.interval or is_adrift or bool(judged.emulators)
        is_settled = judged.verdict != "inconclusive" or judged.not_slower or judged.heap_decides
        is_small = (
            count + paused >= INTERIM_ANALYSES[0]
            and judged.largest_log_gap <= self._effort.small_enough_gap
        )
        is_done = is_settled or is_hopeless or is_small
        return is_done and not self._has_open_upgrade(workload, subject)

    def _find_upgrades(self, workload: str, subjects: list[LaunchTarget]) -> list[tuple[str, str]]:
        everyone = [self._series(workload, subject.name) for subject in subjects]
        pairs = (
            upgrade_pairs(everyone, self._run.manifest.baseline) if self._effort.upgrades else []
        )
        return [(old.environment, new.environment) for old, new in pairs]

    def _has_open_upgrade(self, workload: str, subject: LaunchTarget) -> bool:
        """Whether it and its partner in an upgrade need more launches together."""
        for names in (pair for pair in self._upgrades if subject.name in pair):
            old, new = (self._series(workload, name) for name in names)
            has_failed = any(workload in self._run.environment(name).failures for name in names)
            # A partner that missed a launch is in another group, and cannot take turns with it.
            shared = len(pair_launches(old.launches, new.launches))
            if not has_failed and shared == len(old.launches) == len(new.launches):
                judged = judge_upgrade(old, new, thresholds_for(self._run))
                if judged.not_slower is None and not (judged.heap_decides or judged.emulators):
                    return True
        return False

    def _next_group(self, waiting: list[LaunchTarget]) -> list[LaunchTarget]:
        """Keeps environments with equal run settings together, so that upgrades are paired."""
        if len(waiting) <= MAX_GROUP_SIZE or not self._effort.upgrades:
            return waiting[:MAX_GROUP_SIZE]
        alike: dict[object, list[LaunchTarget]] = {}
        for subject in waiting:
            settings = self._run.environment(subject.name).settings
            alike.setdefault(runtime_only_settings(settings), []).append(subject)
        first, *others = alike.values()
        chosen = first[:MAX_GROUP_SIZE]
        for subjects in others:
            chosen += subjects if len(chosen) + len(subjects) <= MAX_GROUP_SIZE else []
        return chosen

    def _measure_workload(self, workload: str, subjects: list[LaunchTarget]) -> None:
        baseline = next((s for s in subjects if s.name == self._run.manifest.baseline), None)
        others = [subject for subject in subjects if subject is not baseline]
        self._upgrades = self._find_upgrades(workload, subjects)
        waiting = [subject for subject in others if not self._is_done(workload, subject, baseline)]
        self._waiting -= len(others) - len(waiting)
        while waiting:
            chosen = self._next_group(waiting)
            waiting = [subject for subject in waiting if subject not in chosen]
            deferred = self._measure_together(workload, baseline, chosen)
            if baseline and workload in self._run.environment(baseline.name).failures:
                baseline = None
            waiting = deferred + waiting
            self._waiting -= len(chosen) - len(deferred)
        # With no other environment, or none that worked, it is still described.
        is_compared = baseline and any(self._launches(workload, own, baseline) for own in others)
        if baseline and not is_compared and not self._is_done(workload, baseline, baseline):
            self._measure_together(workload, baseline, [])

    def _measure_together(
        self, workload: str, baseline: LaunchTarget | None, candidates: list[LaunchTarget]
    ) -> list[LaunchTarget]:
        self._has_measured = True
        run, effort, chance = self._run, self._effort, self._chance
        if any(work_kind(own.settings).runs_freely for own in (baseline, *candidates) if own):
            # A program's launches are long, and a control would take a third of them.
            group = EnvironmentGroup(run, workload, baseline, candidates, chance, control=False)
        else:
            group = InterleavedGroup(
                run, workload, baseline, candidates, chance, effort, self._forecast, self._progress
            )
        with contextlib.closing(group):
            self._progress.status(f"Starting the environments for {workload}")
            chosen = candidates or group.targets
            if isinstance(group, InterleavedGroup):
                with excluded_from_budget(run, effort):
                    group.open(self._open_work)
                self._measure_group(workload, group, chosen, baseline)
            else:
                group.open(self._open_work)
                self._measure_programs(workload, group, chosen, baseline)
        return group.deferred

    def _measure_programs(
        self,
        workload: str,
        group: EnvironmentGroup,
        chosen: list[LaunchTarget],
        baseline: LaunchTarget | None,
    ) -> None:
        def undecided() -> list[LaunchTarget]:
            first = baseline if baseline in group.targets else None
            self._upgrades = self._find_upgrades(workload, group.targets)
            present = (subject for subject in chosen if subject in group.targets)
            return [subject for subject in present if not self._is_done(workload, subject, first)]

        share = min(1, len(chosen) / max(1, self._waiting))
        seconds = max(0, self._deadline - self._counted_clock()) * share
        limit = self._limit - self._effort.clock()
        FreeRunScheduler(
            self._run, group, self._effort, self._progress, seconds, limit * share
        ).measure(undecided)

    def _measure_group(
        self,
        workload: str,
        group: InterleavedGroup,
        chosen: list[LaunchTarget],
        baseline: LaunchTarget | None,
    ) -> None:
        began = self._counted_clock()
        while True:
            baseline = baseline if baseline in group.targets else None
            present = [subject for subject in chosen if subject in group.targets]
            # A worker's first launch tells which version `latest` or an image has.
            self._upgrades = group.upgrades = self._find_upgrades(workload, group.targets)
            undecided = [s for s in present if not self._is_done(workload, s, baseline)]
            share = min(1, (len(chosen) - len(group.deferred)) / max(1, self._waiting)) or 1
            deadline = began + (self._deadline - began) * share
            if self._counted_clock() + group.pacer.shortest_seconds > deadline:
                undecided = [
                    s
                    for s in undecided
                    if self._launches(workload, s, baseline) < INTERIM_ANALYSES[0]
                ]
            if not undecided:
                return
            for subject in present:
                if subject not in undecided:
                    group.remove(subject)
            number = min(self._launches(workload, subject, baseline) for subject in undecided) + 1
            group.run_launch_round(number, deadline, groups=1 / share)
