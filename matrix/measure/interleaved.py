"""Runs the launches of work that is timed in blocks, where the environments take turns."""

import random
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from matrix.compare.series import thresholds_for
from matrix.compare.verdict import (
    INTERIM_ANALYSES,
    MIN_LAUNCHES_FOR_SAME,
    pair_launches,
    round_log_ratios,
)
from matrix.errors import EnvironmentFailure
from matrix.launch.connection import LaunchTarget
from matrix.measure import block_sizes, rounds, slow_loads
from matrix.measure.forecast import DurationForecast, LaunchCost
from matrix.measure.group import EnvironmentGroup
from matrix.measure.options import MeasureOptions, budget_clock, excluded_from_budget
from matrix.measure.round_planner import RoundPlanner
from matrix.metrics import METRICS
from matrix.probes.base import SUSPECTED_GAP, ProbeStage, StoreBlock
from matrix.progress import Progress
from matrix.protocol import BlockReply, BlockSize
from matrix.results.run_folder import RunFolder
from matrix.work.recorder import WorkerRecorder

_SLOW_LOAD_SECONDS = 5
# Another worker and its layer pass (the profiled inferences that time each layer) need this
# multiple of the largest worker's memory so far.
_MEMORY_HEADROOM = 2.0
_UNEQUAL_SHAPES_MESSAGE = (
    "this environment and {} ran out of new input shapes at different points, so no "
    "inference can be paired. Give both environments the same range of sizes."
)


class InterleavedGroup(EnvironmentGroup):
    """A group whose workers are alive together, and run one block each in every round.

    Probes use the public attributes and methods. `ProbedGroup` in matrix/probes/base.py describes
    them.
    """

    def __init__(
        self,
        run: RunFolder,
        workload: str,
        baseline: LaunchTarget | None,
        candidates: list[LaunchTarget],
        rng: random.Random,
        options: MeasureOptions,
        forecast: DurationForecast,
        progress: Progress,
    ) -> None:
        super().__init__(run, workload, baseline, candidates, rng, options.control)
        self._baseline = baseline
        self._options = options
        self._forecast = forecast
        self._progress = progress
        self._metric = run.manifest.metric
        self._log_tolerance = thresholds_for(run).log_tolerance
        self.planner = RoundPlanner(self, options, self._block_seconds)
        # The names of the old and the new environment of each upgrade between two candidates.
        self.upgrades: list[tuple[str, str]] = []
        self._first_load_ms: list[float] = []
        # For each block so far, how much slower the first inference was, as a log ratio.
        self._first_inference_slowdowns: dict[WorkerRecorder, list[float]] = defaultdict(list)
        self.launch_number = self.launches_begun = 0
        self.round_count = rounds.DEFAULT_ROUNDS
        self.skips_warm_up = self.has_ended = False
        self._deadline = 0.0
        # The time that probes have spent loading the work again in this launch.
        self._reloading_seconds = 0.0

    def run_launch_round(self, number: int, deadline: float, groups: float) -> None:
        """Runs one launch in every environment.

        `deadline` is when this group's share of the budget ends. `groups` is the number of such
        groups in the run, and is used to forecast the total time.
        """
        clock, planner = self._options.clock, self.planner
        self.launch_number, self._deadline, self._reloading_seconds = number, deadline, 0
        seconds_left, began = self._seconds_left, clock()
        for recorder in self._recorders:
            recorder.work.reads_models_back = self._options.reads_models_back
        self._start_workers(seconds_left, groups)
        started, time_budget = clock(), planner.time_budget(number, seconds_left)
        expected = planner.round_seconds(self._recorders)
        count = self._time_rounds(
            lambda: planner.round_count(self._recorders, self.rounds_estimates(), time_budget)
        )
        timed = clock()
        self._run_probes(ProbeStage.BEFORE_DESCRIPTION)
        for recorder in self._recorders:
            recorder.work.inspects_models = self._options.inspects_models and not recorder.control
        self.each(WorkerRecorder.request_description)
        self.each(WorkerRecorder.record_description)
        self._run_probes(ProbeStage.AFTER_DESCRIPTION)
        self.each(WorkerRecorder.mark_complete)
        self._run_probes(ProbeStage.AFTER_COMPLETION)
        finished, earlier_reloading, last_stage = (
            clock(),
            self._reloading_seconds,
            planner.cost.layers,
        )
        if self._run_probes(ProbeStage.LAST):
            last_stage = clock() - finished - (self._reloading_seconds - earlier_reloading)
        if number == 1 and not self._needs_control():
            self.remove_control()
        cost = LaunchCost(
            starting=started - began + self._reloading_seconds,
            rounds=timed - started,
            layers=last_stage,
            other=finished - timed - earlier_reloading,
        )
        if number == 1:
            # Only the first launch takes a fingerprint (the environment's versions, settings and
            # outputs), and it usually has a server's only sustained run.
            cost = replace(cost, other=cost.other / INTERIM_ANALYSES[0])
        planner.update_from_launch(
            cost, cost.rounds / max(count, 1) / expected, self.rounds_estimates()
        )
        if number == 1 and self._recorders:
            # --not-slower seldom repeats the layer pass, which is the last stage.
            layers = cost.layers / (INTERIM_ANALYSES[0] if self.run.manifest.not_slower else 1)
            self._forecast.announce(replace(cost, layers=layers), groups)

    def _needs_control(self) -> bool:
        """Returns whether the control is still useful after the first launch.

        The control is a second copy of the baseline, which shows the noise.
        """
        # The control has checked that the outputs repeat. The --not-slower option only checks for a
        # slowdown, so it needs the control again only if a slowdown is likely.
        if self.run.manifest.not_slower and not self.slowdown_is_likely():
            return False
        is_costly = self.loads_slowly or self._starts_in_parallel
        return not (is_costly and slow_loads.gaps_are_large(self.rounds_estimates()))

    def _run_probes(self, stage: ProbeStage) -> bool:
        """Runs the probes that are due at this stage, and returns whether any probe ran."""
        has_run = False
        for probe in self.probes:
            if probe.stage is stage and probe.is_due(self):
                probe.record(self)
                has_run = True
        return has_run

    def show_progress(self, activity: str) -> None:
        number = self.launch_number
        analysis = next(analysis for analysis in INTERIM_ANALYSES if analysis >= number)
        self._progress.status(
            f"Measuring {self.workload}: launch {number} of {analysis}, {activity}"
        )

    @property
    def explains_gaps(self) -> bool:
        return self._options.layers

    @property
    def checks_sustained_load(self) -> bool:
        return self._options.checks_sustained_load

    @property
    def _seconds_left(self) -> float:
        return self._deadline - budget_clock(self.run, self._options)

    def can_afford_last_stage(self) -> bool:
        return self.planner.can_afford_layers(self.launch_number, self._seconds_left)

    def reload_each(self, action: Callable[[WorkerRecorder], None]) -> None:
        began = self._options.clock()
        with excluded_from_budget(self.run, self._options):
            (self._all_at_once if self._loads_together else self.each)(action)
        self._reloading_seconds += self._options.clock() - began

    def _start_workers(self, seconds_left: float, groups: float) -> None:
        clock, is_first = self._options.clock, self.launch_number == 1
        began, loaded = clock(), list[WorkerRecorder]()

        def on_load(recorder: WorkerRecorder) -> None:
            loaded.append(recorder)
            self.show_progress(f"{len(loaded)} of {len(self._recorders)} loaded")
            if is_first and len(loaded) == 1 and clock() - began > _SLOW_LOAD_SECONDS:
                self.planner.estimate_first_launch(
                    loaded, (clock() - began) * len(self._recorders), seconds_left
                )
                self._forecast.announce(self.planner.cost, groups)

        self.show_progress("starting workers")
        with excluded_from_budget(self.run, self._options):
            self._spawn_and_load(on_load)
        if is_first and self._recorders:
            self.planner.estimate_first_launch(self.recorders, clock() - began, seconds_left)
            self._forecast.announce(self.planner.cost, groups)

    def _shared_core(self) -> int | None:
        """Returns the one core that all workers use in this launch, or None for no pinning."""
        if not all(block_sizes.may_share_core(target.settings) for target in self.targets):
            return None
        allowed = [set(recorder.status["cores"] or ()) for recorder in self._recorders]
        cores = sorted(set.intersection(*allowed)) if allowed else []
        return int(cores[self.launches_begun % len(cores)]) if cores else None

    def _load_while_memory_lasts(self, load: Callable[[WorkerRecorder], None]) -> None:
        """Loads the workers one by one, and drops those for which too little memory is left."""
        needed_bytes: dict[Literal["free", "gpu_free"], int] = {"free": 0, "gpu_free": 0}

        def admit(recorder: WorkerRecorder) -> None:
            status = recorder.status = recorder.work.status()
            is_short = any(
                (status[kind] or needed * _MEMORY_HEADROOM) < needed * _MEMORY_HEADROOM
                for kind, needed in needed_bytes.items()
            )
            if is_short and recorder.control:
                self._drop(
                    recorder,
                    "There was too little memory for a control, so the noise was not checked.",
                )
            elif is_short and self._recorders.index(recorder) > 1:
                self.deferred.append(recorder.target)
                self._drop(recorder)
            else:
                load(recorder)
                needed_bytes["free"] = max(needed_bytes["free"], recorder.start.peak or 0)
                if status["gpu_free"]:
                    taken = status["gpu_free"] - (recorder.work.status()["gpu_free"] or 0)
                    needed_bytes["gpu_free"] = max(needed_bytes["gpu_free"], taken)

        self.each(admit)

    @property
    def _starts_in_parallel(self) -> bool:
        return all(recorder.work.starts_in_parallel for recorder in self._recorders)

    def _can_start_together(self, loaded: list[WorkerRecorder]) -> bool:
        """Returns whether all servers may start at once, given the memory of those in `loaded`."""
        is_timed = METRICS[self._metric].is_startup_metric
        peaks = [recorder.start.peak for recorder in loaded] or [self._options.known_peak]
        return (
            self._starts_in_parallel
            and not is_timed
            and slow_loads.have_memory_to_start_together(self._recorders, peaks)
        )

    def _load_first_launch(self, load: Callable[[WorkerRecorder], None]) -> None:
        """Loads one worker, which shows how much memory a worker needs, and then the others."""
        loaded: list[WorkerRecorder] = []
        if self._starts_in_parallel and self._recorders and not self._can_start_together([]):
            self._call_or_remove(first := self._recorders[0], load)
            loaded += [first] if first in self._recorders else []
        if not self._can_start_together(loaded):
            self._load_while_memory_lasts(lambda other: None if other in loaded else load(other))
            return
        self._all_at_once(lambda other: None if other in loaded else other.work.preload())
        self.each(lambda other: None if other in loaded else load(other))

    @property
    def loads_slowly(self) -> bool:
        return slow_loads.is_slow_to_load(self._first_load_ms)

    @property
    def _loads_together(self) -> bool:
        return self.loads_slowly and slow_loads.can_load_together(self._recorders)

    def _spawn_and_load(self, on_load: Callable[[WorkerRecorder], None]) -> None:
        """Starts a fresh worker in each environment, and calls `on_load` after each load."""
        self.each(lambda recorder: recorder.work.compile())
        if self._starts_in_parallel and METRICS[self._metric].is_startup_metric:
            self.replace_used_containers()
        elif self._starts_in_parallel:
            self._all_at_once(lambda recorder: recorder.work.discard_earlier_launch())
        # `layout` shifts a worker's memory allocations, so that each launch has other addresses.
        core, layout, round_id = self._shared_core(), self._rng.getrandbits(16), uuid.uuid4().hex
        # The interpreters start in parallel, but a timed load runs alone.
        self.each(lambda recorder: recorder.work.spawn(core, layout), shuffled=True)
        self.each(lambda recorder: recorder.work.await_spawn())

        def load(recorder: WorkerRecorder) -> None:
            recorder.load_and_record(round_id)
            on_load(recorder)

        if self.launches_begun:
            needs_times = slow_loads.needs_load_times(self._first_load_ms, METRICS[self._metric])
            if self._can_start_together(self._recorders) or (
                self._loads_together and not needs_times
            ):
                self._all_at_once(lambda recorder: recorder.work.preload())
            self.each(load, shuffled=True)
        else:
            self._load_first_launch(load)
            self._first_load_ms = [
                recorder.start.load_ms or 0 for recorder in self._recorders if not recorder.control
            ]
        self.launches_begun += 1
        self.has_ended = False
        self._decide_on_warm_up()

    def _decide_on_warm_up(self) -> None:
        workers = [
            (recorder.target.settings, recorder.start, self._first_inference_slowdowns[recorder])
            for recorder in self._recorders
        ]
        self.skips_warm_up = block_sizes.can_skip_warm_up(workers, self._log_tolerance)

    def block_size(self, recorder: WorkerRecorder) -> BlockSize:
        settings, start = recorder.target.settings, recorder.start
        size = block_sizes.block_size(
            self._metric, settings, start, self.round_count, self._rng, self.skips_warm_up
        )
        if self.run.manifest.not_slower and self.launches_begun <= INTERIM_ANALYSES[0]:
            # --not-slower can pass at the first interim analysis, with fewer launches than a
            # verdict of same needs. Longer blocks give as many chances to see a stall, which is a
            # rare and very slow inference. `least` is the minimum number of inferences in a block.
            size["least"] += MIN_LAUNCHES_FOR_SAME // INTERIM_ANALYSES[0] - 1
        return size

    def _block_seconds(self, recorder: WorkerRecorder) -> float:
        return block_sizes.expected_block_seconds(self.block_size(recorder), recorder.start)

    def _candidate_estimates(self) -> dict[WorkerRecorder, rounds.RoundsEstimate] | None:
        """Returns an estimate for each candidate, or None if blocks are not paired."""
        metric = METRICS[self._metric]
        recorders = [recorder for recorder in self._recorders if not recorder.control]
        if (
            not metric.block_value
            or len(recorders) < 2
            or recorders[0].target is not self._baseline
        ):
            return None
        estimates = {}
        for recorder in recorders[1:]:
            if recorder.target.machine_identity != recorders[0].target.machine_identity:
                return None
            if estimate := self._estimate_for_pair(recorders[0], recorder):
                estimates[recorder] = estimate
        return estimates

    def _estimate_for_pair(
        self, old: WorkerRecorder, new: WorkerRecorder
    ) -> rounds.RoundsEstimate | None:
        sides = (
            self.run.launches.completed(self.workload, recorder.target.name)
            for recorder in (old, new)
        )
        pairs = pair_launches(*sides) or [(old.launch, new.launch)]
        history = list(filter(None, (round_log_ratios(METRICS[self._metric], *p) for p in pairs)))
        return rounds.estimate_rounds(history, self._log_tolerance) if history else None

    def rounds_estimates(self) -> list[rounds.RoundsEstimate] | None:
        """Returns an estimate for each candidate and upgrade. None if blocks are not paired.

        The estimates come from earlier launches when there are any, so that a lucky result in the
        current launch cannot end that launch early.
        """
        estimates = self._candidate_estimates()
        if estimates is None:
            return None
        by_name = {
            recorder.target.name: recorder for recorder in self._recorders if not recorder.control
        }
        present = [pair for pair in self.upgrades if by_name.keys() >= set(pair)]
        upgrade_estimates = (
            self._estimate_for_pair(by_name[old], by_name[new]) for old, new in present
        )
        return [*estimates.values(), *filter(None, upgrade_estimates)]

    def candidate_gaps(self) -> dict[WorkerRecorder, float]:
        return {
            recorder: estimate.gap_in_tolerances
            for recorder, estimate in (self._candidate_estimates() or {}).items()
        }

    def estimated_gaps(self) -> list[float] | None:
        estimates = self.rounds_estimates()
        return None if estimates is None else [estimate.gap_in_tolerances for estimate in estimates]

    def slowdown_is_likely(self) -> bool:
        gaps = self.estimated_gaps()
        return gaps is None or any(gap > SUSPECTED_GAP for gap in gaps)

    def _time_streams_alone(self, recorder: WorkerRecorder) -> None:
        """Times one stream of each distinct model while the other streams are idle."""
        if recorder.target.settings.is_concurrent and not recorder.control:
            models = recorder.stream_models
            for stream in sorted({models.index(model) for model in models}):
                size = self.block_size(recorder)
                recorder.record_block(size, recorder.work.time_block(size, stream), stream)

    def _store_timed_block(
        self, recorder: WorkerRecorder, size: BlockSize, replies: list[BlockReply]
    ) -> None:
        recorder.record_block(size, replies)
        if (
            slowdown := block_sizes.first_inference_slowdown(
                recorder.launch.blocks[-1], recorder.start
            )
        ) is not None:
            self._first_inference_slowdowns[recorder].append(slowdown)

    def time_round(self, store: StoreBlock, trims_heap: bool = False) -> None:
        def size_of(recorder: WorkerRecorder) -> BlockSize:
            # `returning` makes the worker give free heap pages back to the kernel.
            return {**self.block_size(recorder), "returning": trims_heap}

        def time_block(recorder: WorkerRecorder) -> None:
            size = size_of(recorder)
            store(recorder, size, recorder.work.time_block(size))

        # `in_step` work has inferences that differ, so all environments must run the same ones.
        if any(recorder.start.in_step for recorder in self._recorders):
            self._time_equal_counts_round(
                {recorder: size_of(recorder) for recorder in self._recorders}, store
            )
        else:
            self.each(time_block, shuffled=True)

    def equalize_inference_counts(self, sizes: dict[WorkerRecorder, BlockSize]) -> None:
        stepping = [
            (size, recorder.start) for recorder, size in sizes.items() if recorder.start.in_step
        ]
        for size, _ in stepping:
            size["counts"] = block_sizes.equal_inference_counts(stepping)

    def _time_equal_counts_round(
        self, sizes: dict[WorkerRecorder, BlockSize], store: StoreBlock
    ) -> None:
        """Times a round in which all environments run the same inferences.

        If the work runs out of inferences during the round, the round counts only when all
        environments reached the same point.
        """
        stepping = [recorder for recorder in sizes if recorder.start.in_step]
        self.equalize_inference_counts(sizes)
        replies: dict[WorkerRecorder, list[BlockReply]] = {}
        self.each(
            lambda recorder: replies.update({recorder: recorder.work.time_block(sizes[recorder])}),
            shuffled=True,
        )
        reached = {
            recorder: replies[recorder][0].get("reached")
            for recorder in stepping
            if recorder in self._recorders
        }
        self.has_ended = any(replies[recorder][0].get("ended") for recorder in reached)
        if len(set(reached.values())) > 1 or None in reached.values():
            first = next(iter(reached))
            if first.launch.blocks:
                return
            for recorder in (
                recorder
                for recorder in reached
                if reached[recorder] != reached[first] or not reached[recorder]
            ):
                self._handle_failure(
                    recorder, EnvironmentFailure(_UNEQUAL_SHAPES_MESSAGE.format(first.target.name))
                )
        self.each(lambda recorder: store(recorder, sizes[recorder], replies[recorder]))

    def _time_rounds(self, planned_rounds: Callable[[], int]) -> int:
        """Times the rounds and returns their number. The plan is updated every few rounds."""
        done, self.round_count = 0, planned_rounds()
        while done < self.round_count and self._recorders and not self.has_ended:
            self.show_progress(f"round {done + 1}")
            self.time_round(self._store_timed_block)
            done += 1
            if done % rounds.MIN_ROUNDS == 0:
                self._decide_on_warm_up()
                self.round_count = planned_rounds()
            if done == 1 or done >= self.round_count:
                self.each(self._time_streams_alone)
        return done
