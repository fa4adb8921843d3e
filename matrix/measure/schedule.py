"""Decides which environments are measured together, and applies the stopping rule to them.

The stopping rule sets the number of launches. docs/method.md gives the reasons.
"""

import contextlib
import math
import random

from matrix.compare.program_verdict import FIRST_ANALYSIS_LAUNCHES, rules_out_large_gain
from matrix.compare.series import ResultSeries, judge_series, thresholds_for
from matrix.compare.upgrade_comparisons import judge_upgrade, upgrade_pairs
from matrix.compare.upgrades import runtime_only_settings
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, pair_launches
from matrix.launch.connection import LaunchTarget
from matrix.measure.extra_launches import ExtraLaunchGroup
from matrix.measure.forecast import DurationForecast
from matrix.measure.free_runs import FreeRunScheduler
from matrix.measure.group import EnvironmentGroup, has_one_survivor
from matrix.measure.interleaved import InterleavedGroup
from matrix.measure.options import MeasureOptions, budget_clock, excluded_from_budget
from matrix.metrics import METRICS
from matrix.probes import new_probes
from matrix.progress import Progress
from matrix.results.run_folder import RunFolder
from matrix.work import WorkOpener, work_kind

DEFAULT_SECONDS_PER_ENVIRONMENT = 30
MAX_GROUP_SIZE = 8


class Scheduler:
    """Measures the environments of a run in groups, within the time budget."""

    def __init__(
        self, run: RunFolder, options: MeasureOptions, progress: Progress, open_work: WorkOpener
    ) -> None:
        self._open_work = open_work
        self._run = run
        self._options = options
        self._progress = progress
        self._metric = METRICS[run.manifest.metric]
        self._rng = random.Random(options.seed)
        # `_deadline` ends the measuring budget, on the budget's clock. `_limit` ends the optional
        # limit on all elapsed time.
        self._deadline = self._limit = 0.0
        # Whether `_limit` also ends the launches of work that is timed in blocks.
        self._is_strict = False
        self._waiting_count = 0
        self._has_measured = False
        self._upgrades: list[tuple[str, str]] = []

    def _budget_clock(self) -> float:
        return budget_clock(self._run, self._options)

    def measure(self, workloads: dict[str, list[LaunchTarget]]) -> bool:
        """Launches the targets until every comparison is decided or the budget is spent.

        Returns False if earlier launches had already decided every comparison.
        """
        began = self._options.clock()
        self._waiting_count = sum(
            target.name != self._run.manifest.baseline
            for targets in workloads.values()
            for target in targets
        )
        budget = self._options.budget or DEFAULT_SECONDS_PER_ENVIRONMENT * sum(
            map(len, workloads.values())
        )
        self._deadline = self._budget_clock() + budget
        self._limit = began + (self._options.limit or math.inf)
        # The short experiments of an investigation time no layers, and print no forecast.
        listener = self._progress if self._options.layers else Progress()
        self._is_strict = bool(self._options.limit) and any(
            work_kind(target.settings).start_uses_budget
            for targets in workloads.values()
            for target in targets
        )
        self._forecast = DurationForecast(
            budget, self._metric.is_startup_metric, listener, self._is_strict
        )
        try:
            for workload, targets in workloads.items():
                self._measure_workload(workload, targets)
            for workload, targets in workloads.items() if self._options.layers else ():
                self._probe_after_verdicts(workload, targets)
            return self._has_measured or not any(workloads.values())
        finally:
            self._run.manifest.seconds += self._options.clock() - began

    def _series(self, workload: str, name: str) -> ResultSeries:
        return ResultSeries(self._run, workload, name)

    def _launch_count(
        self, workload: str, target: LaunchTarget, baseline: LaunchTarget | None
    ) -> int:
        """Returns the number of launches. On the baseline's machine, only paired launches count."""
        launches = self._series(workload, target.name).launches
        if baseline and baseline.machine_identity == target.machine_identity:
            return len(pair_launches(self._series(workload, baseline.name).launches, launches))
        return len(launches)

    def _judge(self, workload: str, target: LaunchTarget, baseline: LaunchTarget) -> Judgement:
        pair = self._series(workload, baseline.name), self._series(workload, target.name)
        return judge_series(*pair, self._run.manifest.metric, thresholds_for(self._run))

    def _is_analysed(self, target: LaunchTarget, count: int) -> bool:
        """Returns whether an interim analysis follows this number of launches."""
        if work_kind(target.settings).runs_freely:
            return count >= FIRST_ANALYSIS_LAUNCHES
        if self._options.confirms_gain:
            return count >= INTERIM_ANALYSES[0]
        return count in INTERIM_ANALYSES

    def _is_done(self, workload: str, target: LaunchTarget, baseline: LaunchTarget | None) -> bool:
        """Returns whether the stopping rule allows the target to stop."""
        count = self._launch_count(workload, target, baseline)
        # In a paused launch, programs take turns every few frames (iterations of their loops). Such
        # launches add to the total.
        paused = len(self._series(workload, target.name).paused_launches)
        if count + paused >= self._options.max_launches:
            return True
        if not baseline or target is baseline:
            return count >= (1 if has_one_survivor(self._run, workload) else INTERIM_ANALYSES[0])
        if not self._is_analysed(target, count):
            return False
        judgement = self._judge(workload, target, baseline)
        if self._options.confirms_gain and rules_out_large_gain(
            judgement, thresholds_for(self._run)
        ):
            return True
        # Unpaired launches get a fixed allowance for drift, which more launches cannot narrow.
        is_limited_by_drift = not judgement.paired and count >= INTERIM_ANALYSES[1]
        cannot_be_decided = (
            not judgement.interval
            or is_limited_by_drift
            or bool(judgement.emulators)
            or judgement.is_final
        )
        # `heap_decides` means that the verdict differs with and without heap trimming. More
        # launches cannot change that.
        is_decided = (
            judgement.verdict != "inconclusive" or judgement.not_slower or judgement.heap_decides
        )
        is_small = (
            count + paused >= INTERIM_ANALYSES[0]
            and judgement.largest_log_gap <= self._options.small_enough_gap
        )
        is_done = is_decided or cannot_be_decided or is_small
        return is_done and not self._has_open_upgrade(workload, target)

    def _find_upgrades(self, workload: str, targets: list[LaunchTarget]) -> list[tuple[str, str]]:
        all_series = [self._series(workload, target.name) for target in targets]
        pairs = (
            upgrade_pairs(all_series, self._run.manifest.baseline) if self._options.upgrades else []
        )
        return [(old.environment, new.environment) for old, new in pairs]

    def _has_open_upgrade(self, workload: str, target: LaunchTarget) -> bool:
        """Returns whether the target is in an upgrade comparison that needs more launches."""
        for names in (pair for pair in self._upgrades if target.name in pair):
            old, new = (self._series(workload, name) for name in names)
            has_failed = any(workload in self._run.environment(name).failures for name in names)
            # If one side missed a launch, the two are in different groups and cannot take turns.
            shared = len(pair_launches(old.launches, new.launches))
            if not has_failed and shared == len(old.launches) == len(new.launches):
                judgement = judge_upgrade(old, new, thresholds_for(self._run))
                if judgement.not_slower is None and not (
                    judgement.heap_decides or judgement.emulators
                ):
                    return True
        return False

    def _next_group(self, waiting: list[LaunchTarget]) -> list[LaunchTarget]:
        """Picks the next group of environments to measure together.

        Environments that differ only in what they install stay together, so that both sides of an
        upgrade are in one group.
        """
        if len(waiting) <= MAX_GROUP_SIZE or not self._options.upgrades:
            return waiting[:MAX_GROUP_SIZE]
        by_settings: dict[object, list[LaunchTarget]] = {}
        for target in waiting:
            settings = self._run.environment(target.name).settings
            by_settings.setdefault(runtime_only_settings(settings), []).append(target)
        first, *others = by_settings.values()
        chosen = first[:MAX_GROUP_SIZE]
        for targets in others:
            chosen += targets if len(chosen) + len(targets) <= MAX_GROUP_SIZE else []
        return chosen

    def _measure_workload(self, workload: str, targets: list[LaunchTarget]) -> None:
        baseline = next(
            (target for target in targets if target.name == self._run.manifest.baseline), None
        )
        others = [target for target in targets if target is not baseline]
        self._upgrades = self._find_upgrades(workload, targets)
        waiting = [target for target in others if not self._is_done(workload, target, baseline)]
        self._waiting_count -= len(others) - len(waiting)
        while waiting:
            chosen = self._next_group(waiting)
            waiting = [target for target in waiting if target not in chosen]
            deferred = self._measure_together(workload, baseline, chosen)
            if baseline and workload in self._run.environment(baseline.name).failures:
                baseline = None
            waiting = deferred + waiting
            self._waiting_count -= len(chosen) - len(deferred)
        # Launch the baseline alone if no candidate worked, so that it still gets a fingerprint.
        is_compared = baseline and any(
            self._launch_count(workload, target, baseline) for target in others
        )
        if baseline and not is_compared and not self._is_done(workload, baseline, baseline):
            self._measure_together(workload, baseline, [])

    def _probe_after_verdicts(self, workload: str, targets: list[LaunchTarget]) -> None:
        """Gives the probes extra launches of the baseline and of each candidate."""
        measured = {
            target.name: target
            for target in targets
            if self._series(workload, target.name).launches
            and workload not in self._run.environment(target.name).failures
        }
        if not (baseline := measured.pop(self._run.manifest.baseline, None)):
            return
        for candidate in measured.values():
            is_open = self._judge(workload, candidate, baseline).verdict == "inconclusive"
            if is_open and not self._options.probes_inconclusive:
                continue
            group = ExtraLaunchGroup(
                self._run,
                workload,
                (baseline, candidate),
                self._options,
                self._open_work,
                self._limit,
                lambda activity: self._progress.status(f"Measuring {workload}: {activity}"),
            )
            with contextlib.closing(group):
                for probe in new_probes():
                    probe.record_after_verdict(group)

    def _measure_together(
        self, workload: str, baseline: LaunchTarget | None, candidates: list[LaunchTarget]
    ) -> list[LaunchTarget]:
        """Measures one group, and returns the candidates that did not fit in memory."""
        self._has_measured = True
        run, options, rng = self._run, self._options, self._rng
        if any(
            work_kind(target.settings).runs_freely for target in (baseline, *candidates) if target
        ):
            # A program's launches are long, and a control (a second copy of the baseline, which
            # shows the noise) would use a third of the time.
            group = EnvironmentGroup(run, workload, baseline, candidates, rng, control=False)
        else:
            group = InterleavedGroup(
                run, workload, baseline, candidates, rng, options, self._forecast, self._progress
            )
        with contextlib.closing(group):
            self._progress.status(f"Starting the environments for {workload}")
            chosen = candidates or group.targets
            if isinstance(group, InterleavedGroup):
                with excluded_from_budget(run, options):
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
            live_baseline = baseline if baseline in group.targets else None
            self._upgrades = self._find_upgrades(workload, group.targets)
            present = (target for target in chosen if target in group.targets)
            return [
                target for target in present if not self._is_done(workload, target, live_baseline)
            ]

        share = min(1, len(chosen) / max(1, self._waiting_count))
        seconds = max(0, self._deadline - self._budget_clock()) * share
        limit = self._limit - self._options.clock()
        FreeRunScheduler(
            self._run, group, self._options, self._progress, seconds, limit * share
        ).measure(undecided)

    def _measure_group(
        self,
        workload: str,
        group: InterleavedGroup,
        chosen: list[LaunchTarget],
        baseline: LaunchTarget | None,
    ) -> None:
        began, wall_began = self._budget_clock(), self._options.clock()
        while True:
            baseline = baseline if baseline in group.targets else None
            present = [target for target in chosen if target in group.targets]
            # The version behind `latest` or in an image is known only after the first launch.
            self._upgrades = group.upgrades = self._find_upgrades(workload, group.targets)
            undecided = [
                target for target in present if not self._is_done(workload, target, baseline)
            ]
            share = min(1, (len(chosen) - len(group.deferred)) / max(1, self._waiting_count)) or 1
            deadline = began + (self._deadline - began) * share
            if self._budget_clock() + group.planner.shortest_seconds > deadline:
                undecided = [
                    target
                    for target in undecided
                    if self._launch_count(workload, target, baseline) < INTERIM_ANALYSES[0]
                ]
            if not undecided:
                return
            for target in present:
                if target not in undecided:
                    group.remove(target)
            number = min(self._launch_count(workload, target, baseline) for target in undecided) + 1
            if self._is_strict:
                left = wall_began + (self._limit - wall_began) * share - self._options.clock()
                starting = group.planner.uncounted_seconds
                if group.launches_begun and starting + group.planner.shortest_seconds > left:
                    return
                # The rounds get the time that the starts up to the next interim analysis leave.
                starts = next(n for n in INTERIM_ANALYSES if n >= number) - number + 1
                deadline = min(deadline, self._budget_clock() + max(0, left - starts * starting))
            group.run_launch_round(number, deadline, groups=1 / share)
