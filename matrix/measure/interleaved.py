"""Runs the launches of work that is timed in blocks, in which the environments take turns."""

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
# Room for one more worker as large as the largest so far, and for its layer pass.
_HEADROOM = 2.0
_OUT_OF_STEP = (
    "it ran out of new shapes at another point than {}, so no inference can be paired. "
    "Give both the same range of sizes."
)


class InterleavedGroup(EnvironmentGroup):
    """A group whose workers are alive together, and run one block each in every round.

    matrix/probes/base.py describes the public attributes, since the probes use them.
    """

    def __init__(
        self,
        run: RunFolder,
        workload: str,
        baseline: LaunchTarget | None,
        candidates: list[LaunchTarget],
        chance: random.Random,
        effort: MeasureOptions,
        forecast: DurationForecast,
        progress: Progress,
    ) -> None:
        super().__init__(run, workload, baseline, candidates, chance, effort.control)
        self._baseline = baseline
        self._effort = effort
        self._forecast = forecast
        self._progress = progress
        self._metric = run.manifest.metric
        self._bound = thresholds_for(run).log_tolerance
        self.pacer = RoundPlanner(self, effort, self._block_seconds)
        # The old and the new side of each upgrade between two of the candidates.
        self.upgrades: list[tuple[str, str]] = []
        self._first_load_ms: list[float] = []
        # How much slower the first inference of each block has been, as a log ratio.
        self._coldness: dict[WorkerRecorder, list[float]] = defaultdict(list)
        self.launch_number = self.launches_begun = 0
        self.round_count = rounds.DEFAULT_ROUNDS
        self.counts_first = self.has_ended = False
        self._deadline = 0.0
        # The time that probes have spent loading the work again in this launch.
        self._reloading_seconds = 0.0

    def run_launch_round(self, number: int, deadline: float, groups: float) -> None:
        """Runs one launch round. `groups` like this one share the budget up to `deadline`."""
        clock, pacer = self._effort.clock, self.pacer
        self.launch_number, self._deadline, self._reloading_seconds = number, deadline, 0
        left, began = self._seconds_left, clock()
        self._start_workers(left, groups)
        started, allowance = clock(), pacer.time_budget(number, left)
        expected = pacer.round_seconds(self._members)
        count = self._time_rounds(
            lambda: pacer.round_count(self._members, self.rounds_estimates(), allowance)
        )
        timed = clock()
        self._run_probes(ProbeStage.BEFORE_DESCRIPTION)
        self.each(WorkerRecorder.request_description)
        self.each(WorkerRecorder.record_description)
        self._run_probes(ProbeStage.AFTER_DESCRIPTION)
        self.each(WorkerRecorder.mark_complete)
        self._run_probes(ProbeStage.AFTER_COMPLETION)
        finished, earlier_reloading, last_stage = (
            clock(),
            self._reloading_seconds,
            pacer.cost.layers,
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
        pacer.update_from_launch(
            cost, cost.rounds / max(count, 1) / expected, self.rounds_estimates()
        )
        if number == 1 and self._members:
            # Only the first launch is described, and a gate seldom times layers again.
            layers = cost.layers / (INTERIM_ANALYSES[0] if self.run.manifest.not_slower else 1)
            usual = replace(cost, layers=layers, other=cost.other / INTERIM_ANALYSES[0])
            self._forecast.announce(usual, groups)

    def _needs_control(self) -> bool:
        """Returns whether the control is still useful after the first launch."""
        # The control has shown that the outputs repeat. A gate that passes does not rest on it.
        if self.run.manifest.not_slower and not self.slowdown_is_likely():
            return False
        return not (self.loads_slowly and slow_loads.gaps_are_large(self.rounds_estimates()))

    def _run_probes(self, stage: ProbeStage) -> bool:
        """Returns whether any probe was due."""
        has_run = False
        for probe in self.probes:
            if probe.stage is stage and probe.is_due(self):
                probe.record(self)
                has_run = True
        return has_run

    def show_progress(self, doing: str) -> None:
        number = self.launch_number
        look = next(look for look in INTERIM_ANALYSES if look >= number)
        self._progress.status(f"Measuring {self.workload}: launch {number} of {look}, {doing}")

    @property
    def explains_gaps(self) -> bool:
        return self._effort.layers

    @property
    def _seconds_left(self) -> float:
        return self._deadline - budget_clock(self.run, self._effort)

    def can_afford_last_stage(self) -> bool:
        return self.pacer.can_afford_layers(self.launch_number, self._seconds_left)

    def reload_each(self, action: Callable[[WorkerRecorder], None]) -> None:
        began = self._effort.clock()
        with excluded_from_budget(self.run, self._effort):
            (self._all_at_once if self._loads_together else self.each)(action)
        self._reloading_seconds += self._effort.clock() - began

    def _start_workers(self, left: float, groups: float) -> None:
        clock, is_first = self._effort.clock, self.launch_number == 1
        began, loaded = clock(), list[WorkerRecorder]()

        def on_load(member: WorkerRecorder) -> None:
            loaded.append(member)
            self.show_progress(f"{len(loaded)} of {len(self._members)} loaded")
            if is_first and len(loaded) == 1 and clock() - began > _SLOW_LOAD_SECONDS:
                self.pacer.estimate_first_launch(
                    loaded, (clock() - began) * len(self._members), left
                )
                self._forecast.announce(self.pacer.cost, groups)

        self.show_progress("starting workers")
        with excluded_from_budget(self.run, self._effort):
            self._begin(on_load)
        if is_first and self._members:
            self.pacer.estimate_first_launch(self.members, clock() - began, left)
            self._forecast.announce(self.pacer.cost, groups)

    def _shared_core(self) -> int | None:
        if not all(block_sizes.may_share_core(subject.settings) for subject in self.targets):
            return None
        allowed = [set(member.status["cores"] or ()) for member in self._members]
        cores = sorted(set.intersection(*allowed)) if allowed else []
        return int(cores[self.launches_begun % len(cores)]) if cores else None

    def _begin_while_there_is_room(self, begin: Callable[[WorkerRecorder], None]) -> None:
        needs: dict[Literal["free", "gpu_free"], int] = {"free": 0, "gpu_free": 0}

        def admit(member: WorkerRecorder) -> None:
            before = member.status = member.work.status()
            short = any(
                (before[kind] or need * _HEADROOM) < need * _HEADROOM
                for kind, need in needs.items()
            )
            if short and member.control:
                self._drop(member, "Memory was too short for a control, so noise was not checked.")
            elif short and self._members.index(member) > 1:
                self.deferred.append(member.subject)
                self._drop(member)
            else:
                begin(member)
                needs["free"] = max(needs["free"], member.start.peak or 0)
                if before["gpu_free"]:
                    taken = before["gpu_free"] - (member.work.status()["gpu_free"] or 0)
                    needs["gpu_free"] = max(needs["gpu_free"], taken)

        self.each(admit)

    @property
    def loads_slowly(self) -> bool:
        return slow_loads.is_slow_to_load(self._first_load_ms)

    @property
    def _loads_together(self) -> bool:
        return self.loads_slowly and slow_loads.can_load_together(self._members)

    def _begin(self, on_load: Callable[[WorkerRecorder], None]) -> None:
        """Starts a fresh worker in each. `on_load` hears of each that has loaded."""
        self.each(lambda member: member.work.compile())
        core, layout, turn = self._shared_core(), self._chance.getrandbits(16), uuid.uuid4().hex
        # Pythons start side by side. A load that is timed runs alone.
        self.each(lambda member: member.work.spawn(core, layout), shuffled=True)
        self.each(lambda member: member.work.await_spawn())

        def begin(member: WorkerRecorder) -> None:
            member.load_and_record(turn)
            on_load(member)

        if self.launches_begun:
            needs_times = slow_loads.needs_load_times(self._first_load_ms, METRICS[self._metric])
            if self._loads_together and not needs_times:
                self._all_at_once(lambda member: member.work.preload())
            self.each(begin, shuffled=True)
        else:
            self._begin_while_there_is_room(begin)
            self._first_load_ms = [m.start.load_ms or 0 for m in self._members if not m.control]
        self.launches_begun += 1
        self.has_ended = False
        self._judge_coldness()

    def _judge_coldness(self) -> None:
        sides = [(m.subject.settings, m.start, self._coldness[m]) for m in self._members]
        self.counts_first = block_sizes.can_skip_warm_up(sides, self._bound)

    def block_size(self, member: WorkerRecorder) -> BlockSize:
        settings, start = member.subject.settings, member.start
        size = block_sizes.block_size(
            self._metric, settings, start, self.round_count, self._chance, self.counts_first
        )
        if self.run.manifest.not_slower and self.launches_begun <= INTERIM_ANALYSES[0]:
            # Its first look must meet as many stalls as the launches of a same do.
            size["least"] += MIN_LAUNCHES_FOR_SAME // INTERIM_ANALYSES[0] - 1
        return size

    def _block_seconds(self, member: WorkerRecorder) -> float:
        return block_sizes.expected_block_seconds(self.block_size(member), member.start)

    def _needs(self) -> dict[WorkerRecorder, rounds.RoundsEstimate] | None:
        metric = METRICS[self._metric]
        own = [member for member in self._members if not member.control]
        if not metric.block_value or len(own) < 2 or own[0].subject is not self._baseline:
            return None
        found = {}
        for member in own[1:]:
            if member.subject.machine_identity != own[0].subject.machine_identity:
                return None
            if need := self._need(own[0], member):
                found[member] = need
        return found

    def _need(self, old: WorkerRecorder, new: WorkerRecorder) -> rounds.RoundsEstimate | None:
        sides = (self.run.launches.completed(self.workload, m.subject.name) for m in (old, new))
        pairs = pair_launches(*sides) or [(old.launch, new.launch)]
        history = list(filter(None, (round_log_ratios(METRICS[self._metric], *p) for p in pairs)))
        return rounds.estimate_rounds(history, self._bound) if history else None

    def rounds_estimates(self) -> list[rounds.RoundsEstimate] | None:
        """Of each candidate and each upgrade. None where one is not paired by blocks.

        They come from the earlier launches if there are any, so that a launch cannot end on a
        lucky figure of its own.
        """
        found = self._needs()
        if found is None:
            return None
        named = {member.subject.name: member for member in self._members if not member.control}
        present = [pair for pair in self.upgrades if named.keys() >= set(pair)]
        of_upgrades = (self._need(named[old], named[new]) for old, new in present)
        return [*found.values(), *filter(None, of_upgrades)]

    def candidate_gaps(self) -> dict[WorkerRecorder, float]:
        return {member: need.gap_in_tolerances for member, need in (self._needs() or {}).items()}

    def estimated_gaps(self) -> list[float] | None:
        needs = self.rounds_estimates()
        return None if needs is None else [need.gap_in_tolerances for need in needs]

    def slowdown_is_likely(self) -> bool:
        gaps = self.estimated_gaps()
        return gaps is None or any(gap > SUSPECTED_GAP for gap in gaps)

    def _time_alone(self, member: WorkerRecorder) -> None:
        if member.subject.settings.is_concurrent and not member.control:
            models = member.stream_models
            for lane in sorted({models.index(model) for model in models}):
                size = self.block_size(member)
                member.record_block(size, member.work.time_block(size, lane), lane)

    def _store_timed_block(
        self, member: WorkerRecorder, size: BlockSize, replies: list[BlockReply]
    ) -> None:
        member.record_block(size, replies)
        if (
            cold := block_sizes.first_inference_slowdown(member.launch.blocks[-1], member.start)
        ) is not None:
            self._coldness[member].append(cold)

    def time_round(self, store: StoreBlock, returning: bool = False) -> None:
        def size_of(member: WorkerRecorder) -> BlockSize:
            return {**self.block_size(member), "returning": returning}

        def time_block(member: WorkerRecorder) -> None:
            size = size_of(member)
            store(member, size, member.work.time_block(size))

        if any(member.start.in_step for member in self._members):
            self._round_in_step({member: size_of(member) for member in self._members}, store)
        else:
            self.each(time_block, shuffled=True)

    def put_in_step(self, sizes: dict[WorkerRecorder, BlockSize]) -> None:
        stepping = [(size, member.start) for member, size in sizes.items() if member.start.in_step]
        for size, _ in stepping:
            size["counts"] = block_sizes.equal_inference_counts(stepping)

    def _round_in_step(self, sizes: dict[WorkerRecorder, BlockSize], store: StoreBlock) -> None:
        """A round that the end of the work cuts short counts only if all got equally far."""
        stepping = [member for member in sizes if member.start.in_step]
        self.put_in_step(sizes)
        taken: dict[WorkerRecorder, list[BlockReply]] = {}
        self.each(lambda m: taken.update({m: m.work.time_block(sizes[m])}), shuffled=True)
        reached = {m: taken[m][0].get("reached") for m in stepping if m in self._members}
        self.has_ended = any(taken[member][0].get("ended") for member in reached)
        if len(set(reached.values())) > 1 or None in reached.values():
            first = next(iter(reached))
            if first.launch.blocks:
                return
            for member in (m for m in reached if reached[m] != reached[first] or not reached[m]):
                self._failed(member, EnvironmentFailure(_OUT_OF_STEP.format(first.subject.name)))
        self.each(lambda member: store(member, sizes[member], taken[member]))

    def _time_rounds(self, wanted: Callable[[], int]) -> int:
        """Gives their number. `wanted` is asked again every few rounds."""
        done, self.round_count = 0, wanted()
        while done < self.round_count and self._members and not self.has_ended:
            self.show_progress(f"round {done + 1}")
            self.time_round(self._store_timed_block)
            done += 1
            if done % rounds.MIN_ROUNDS == 0:
                self._judge_coldness()
                self.round_count = wanted()
            if done == 1 or done >= self.round_count:
                self.each(self._time_alone)
        return done
