"""Times programs. One launch at a time runs freely, and the sides alternate their order."""

import functools
import math
import random
import uuid
from collections.abc import Callable

from matrix.compare.paused_refinement import can_be_paused
from matrix.compare.program_verdict import FIRST_ANALYSIS_LAUNCHES
from matrix.compare.series import ResultSeries, judge_series, thresholds_for
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, pair_launches
from matrix.errors import MatrixError
from matrix.launch.connection import LaunchTarget
from matrix.launch.job import frame_window
from matrix.measure import block_sizes, frame_windows
from matrix.measure.forecast import loading_seconds
from matrix.measure.group import EnvironmentGroup
from matrix.measure.options import MeasureOptions
from matrix.metrics import METRICS
from matrix.probes.base import Probe
from matrix.probes.layers import expected_layer_pass_seconds
from matrix.progress import Progress
from matrix.protocol import FrameWindow
from matrix.results.run_folder import RunFolder
from matrix.work.recorder import WorkerRecorder

# The parts of the budget that a pilot turn may take, and one that has seen some side end.
_PILOT_SHARE, _LONG_PILOT_SHARE = 1 / 4, 1 / 3
_LONGEST_STARTUP = 600
# The part that layers and samples may take.
_BREAKDOWN_SHARE = 1 / 5
# Turns vary, and the last one must still fit.
_SLACK = 1.1
_MODEL_ROUNDS = 16
# A paused launch runs this long at a time, so that cold caches hardly count.
_SLICE_MS = 80
# Free runs settle a larger gap, as a logarithm, as soon as paused launches would.
_CLEAR_GAP = 0.25


def _wants_sharpening(found: Judgement) -> bool:
    is_small = found.interval and abs(found.interval.centre) < _CLEAR_GAP
    return bool(is_small) and found.phase != "startup" and not found.needs_free_runs


def _probe_in_extra_launch(probes: list[Probe], turn: str, member: WorkerRecorder) -> None:
    """Runs the probes in a short launch, and adds their records to the earlier launch `turn`."""
    ran = member.work.start_free_run(frame_window()) if member.work.runs_freely else None
    if ran and not ran["ended"]:
        member.turn = turn
        for probe in probes:
            probe.record_after_free_run(member)
    member.work.stop()


class FreeRunScheduler:
    def __init__(
        self,
        run: RunFolder,
        group: EnvironmentGroup,
        effort: MeasureOptions,
        progress: Progress,
        seconds: float,
        limit: float,
    ) -> None:
        """`seconds` is this group's part of the budget, and `limit` the most that it may take."""
        self._run = run
        self._group = group
        self._effort = effort
        self._progress = progress
        self._budget = seconds
        self._began = effort.clock()
        self._limit = self._began + limit
        self._turns = 0
        self._turn_seconds = 0.0
        self._breakdown_seconds = 0.0
        self._window = effort.frames
        self._pilot_seconds = 0.0
        self._lead: str | None = None
        self._continue_earlier_launches()

    def _series(self, member: WorkerRecorder) -> ResultSeries:
        return ResultSeries(self._run, self._group.workload, member.subject.name)

    def _continue_earlier_launches(self) -> None:
        programs = [member for member in self._group.members if member.work.runs_freely]
        for launch in (launch for member in programs for launch in self._series(member).launches):
            if not launch.start.free:
                raise MatrixError(
                    f"{self._run.folder} paused the program between frames, and this release lets "
                    "it run freely. The two cannot be combined. Run without --resume."
                )
            free = launch.start.free
            self._window, self._lead = free.window if free.ended else free.frames, free.lead
            self._turn_seconds = len(programs) * launch.elapsed_ms / 1e3

    @property
    def _is_reversed(self) -> bool:
        """A B, then B A: a machine that drifts steadily favours neither."""
        return (self._turns + self._effort.seed) % 2 == 1

    @property
    def _launches(self) -> int:
        return min(
            len(own.launches + own.paused_launches)
            for own in map(self._series, self._group.members)
        )

    def _judgements(self) -> list[Judgement]:
        first, *others = map(self._series, self._group.members)
        metric, standard = self._run.manifest.metric, thresholds_for(self._run)
        return [judge_series(first, other, metric, standard) for other in others]

    def _gap_looms(self) -> bool:
        standard = thresholds_for(self._run)
        return any(
            not found.interval
            or (found.phase == "steady" and standard.point_verdict(found.interval) != "same")
            for found in self._judgements()
        )

    def _can_spare(self, seconds: float) -> bool:
        fits = self._breakdown_seconds + seconds <= self._budget * _BREAKDOWN_SHARE
        return fits and self._effort.clock() + seconds <= self._limit

    def _break_down(self, member: WorkerRecorder, samples: bool) -> None:
        """Runs the probes while the worker still has the program's models and inputs."""
        seconds = expected_layer_pass_seconds(member.start, 0, True) + loading_seconds(member.start)
        if not self._can_spare(seconds * len(self._group.members)):
            return
        began = self._effort.clock()
        can_watch = samples and not member.launch.has_ended
        for probe in self._group.probes:
            if can_watch or not probe.needs_running_work:
                probe.record_after_free_run(member)
        self._breakdown_seconds += self._effort.clock() - began

    def _launch_in_blocks(self, member: WorkerRecorder, turn: str) -> None:
        """Times a model or a command that is compared with a program, and so takes no turns."""
        work, settings, chance = member.work, member.subject.settings, random.Random(turn)
        work.compile()
        work.spawn(None, 0)
        work.await_spawn()
        member.load_and_record(turn)
        metric, start = self._run.manifest.metric, member.start
        for _ in range(_MODEL_ROUNDS):
            size = block_sizes.block_size(metric, settings, start, _MODEL_ROUNDS, chance)
            size["counts"] = (
                block_sizes.equal_inference_counts([(size, start)]) if start.in_step else None
            )
            if (replies := work.time_block(size))[0]["lanes"]:
                member.record_block(size, replies)

    def _launch(self, member: WorkerRecorder, turn: str, asked: FrameWindow) -> None:
        if member.work.runs_freely:
            member.start_free_run(turn, asked)
            assert member.start.free
            self._lead = self._lead or member.start.free.lead
        else:
            self._launch_in_blocks(member, turn)
        member.request_description()
        member.record_description()
        if asked["keeps_calls"] and (self._window or member.launch.has_ended):
            self._break_down(member, samples=len(self._group.members) > 1)
        member.work.stop()

    def _take_turn(
        self,
        title: str,
        frames: int,
        limits: Callable[[list[WorkerRecorder]], tuple[float, float | None]],
    ) -> None:
        """`limits` gives a launch's time in all and after start-up, from those that came before."""
        group, turn, began = self._group, uuid.uuid4().hex, self._effort.clock()
        count = min(len(self._series(member).launches) for member in group.members)
        layers = self._effort.layers and not group.has_one_survivor
        layers = layers and (not count or (count < INTERIM_ANALYSES[0] and self._gap_looms()))
        group.replace_used_containers()
        done: list[WorkerRecorder] = []
        breakdown = self._breakdown_seconds

        def launch(member: WorkerRecorder) -> None:
            self._progress.status(f"Measuring {group.workload}: {title}, {member.subject.name}")
            seconds, steady = limits(done)
            asked = frame_window(frames, seconds, self._lead, layers, steady_seconds=steady)
            self._launch(member, turn, asked)
            done.append(member)

        group.each_in_order(launch, self._is_reversed)
        self._turns += 1
        self._turn_seconds = self._effort.clock() - began - self._breakdown_seconds + breakdown

    def _pilot(self, is_long: bool = False) -> None:
        """Lets every side run for long, to learn whether it ends and when a gap arises."""
        began, sides = self._effort.clock(), len(self._group.members)

        def steady_seconds(done: list[WorkerRecorder]) -> float:
            usual = self._budget * _PILOT_SHARE / sides
            if not (is_long or any(member.launch.has_ended for member in done)):
                return usual
            left = began + self._budget * _LONG_PILOT_SHARE - self._effort.clock()
            return max(usual, left / (1 if is_long else sides - len(done) or 1))

        def limits(done: list[WorkerRecorder]) -> tuple[float, float]:
            # A long start-up must not leave the pilot without frames to learn from.
            share = (self._limit - self._effort.clock()) / (sides - len(done) or 1)
            steady = steady_seconds(done)
            return min(share, steady + _LONGEST_STARTUP), steady

        self._take_turn("pilot launch", frame_windows.WHOLE_RUN, limits)
        self._pilot_seconds = self._turn_seconds

    def _mark(self, counts: bool) -> None:
        for member in self._group.members:
            member.mark_complete(is_pilot=not counts)

    def _choose_window(self) -> None:
        self._pilot()
        endings = [member.launch.has_ended for member in self._group.members]
        had_less_time = any(endings) and not endings[-1 if self._effort.seed % 2 else 0]
        if had_less_time and self._fits(self._budget * _LONG_PILOT_SHARE * 2):
            self._mark(counts=False)
            self._pilot(is_long=True)
        pilots = [member.launch for member in self._group.members]
        if not pilots:
            return
        self._window = frame_windows.window_after_pilot(pilots, self._turn_seconds, self._budget)
        if self._window != frame_windows.WHOLE_RUN:
            self._window = max(self._window, METRICS[self._run.manifest.metric].samples + 1)
            unused = sum(sum(launch.frame_times_ns[self._window - 1 :]) for launch in pilots)
            self._turn_seconds -= unused / 1e9
        is_last = self._effort.clock() + self._turn_seconds * _SLACK > self._limit
        self._mark(counts=self._window == frame_windows.WHOLE_RUN or is_last)

    def _can_sharpen(self, count: int) -> bool:
        """Whether the next turn may be paused, which has all sides alive at once."""
        members, metric = self._group.members, METRICS[self._run.manifest.metric]
        if count < FIRST_ANALYSIS_LAUNCHES or len(members) < 2 or self._effort.screening:
            return False
        sandboxed = [
            m.subject.settings.program_or_command if m.work.runs_freely else None for m in members
        ]
        is_confined = all(own and not (own.allow_writes or own.allow_network) for own in sandboxed)
        if not (metric.is_warm_time and is_confined) or any(
            member.subject.settings.uses_gpu for member in members
        ):
            return False
        first, *others = (self._series(member).launches for member in members)
        starts = (launch.start.free for side in (first, *others) for launch in side)
        if any(free and free.gpu is not None for free in starts):
            return False
        peaks = sum(METRICS["memory"].mean(side) or 0 for side in (first, *others)) * 2**20
        return (
            all(2 * peaks < (member.status["free"] or 0) for member in members)
            and all(
                can_be_paused(pair_launches(first, own), thresholds_for(self._run))
                for own in others
            )
            and all(map(_wants_sharpening, self._judgements()))
        )

    def _take_paused_turn(self, title: str, frames: int, seconds: float) -> None:
        """Each side starts up alone and freely. Then they take turns every few frames."""
        group, turn, began = self._group, uuid.uuid4().hex, self._effort.clock()
        shortest_ms = min(self._series(own).launches[-1].start.cycle_ms for own in group.members)
        every = math.ceil(_SLICE_MS / max(shortest_ms, 1e-3))
        asked = frame_window(frames, seconds / len(group.members), self._lead, pauses_every=every)
        self._progress.status(f"Measuring {group.workload}: {title}, taking turns")
        group.replace_used_containers()
        reverse = self._is_reversed
        group.each_in_order(lambda member: member.start_free_run(turn, asked), reverse)
        while any(member.is_paused for member in group.members):
            group.each_in_order(lambda member: member.continue_free_run(turn, asked), reverse)
            reverse = not reverse
        group.each_in_order(lambda member: member.work.stop())
        self._turns += 1
        self._turn_seconds = self._effort.clock() - began

    def _timed_turn(self, count: int) -> bool:
        """Returns whether every side got to the end of the window."""
        assert self._window
        end = min(self._limit, max(self._began + self._budget, self._effort.clock()) + self._grace)
        title = f"launch {self._launches + 1}"
        if self._can_sharpen(count):
            self._take_paused_turn(title, self._window, end - self._effort.clock())
        else:
            self._take_turn(title, self._window, lambda _: (end - self._effort.clock(), None))
        launches = [m.launch for m in self._group.members if m.start.free]
        is_whole = all(own.has_ended or own.frames >= self._window for own in launches)
        if is_whole or not count:
            self._mark(counts=True)
        return is_whole

    @property
    def _grace(self) -> float:
        """How far one turn may run past a budget that the user did not set."""
        return max(self._budget, 3 * self._turn_seconds)

    def _fits(self, seconds: float) -> bool:
        return self._effort.clock() + seconds <= min(self._limit, self._began + self._budget)

    def _checks_a_doubt(self, count: int) -> bool:
        """A second pilot, in the other order, tells a late gap from a machine that drifted."""
        has_one = all(
            len(self._series(member).pilot_launches) == 1 for member in self._group.members
        )
        is_due = count >= FIRST_ANALYSIS_LAUNCHES and self._turns % 2 == 1 and self._pilot_seconds
        doubted = (
            is_due
            and has_one
            and any(own.program_obstacle == "beyond" for own in self._judgements())
        )
        return bool(doubted) and self._fits(self._pilot_seconds)

    def _sample_apart(self) -> None:
        """A program that has ended cannot be sampled, so short extra launches are."""
        members = self._group.members
        has_gap = any(
            found.verdict in ("slower", "faster") and found.phase == "steady"
            for found in self._judgements()
        )
        launches = self._series(members[0]).launches[:FIRST_ANALYSIS_LAUNCHES]
        watching = (probe for probe in self._group.probes if probe.needs_running_work)
        probes = [probe for probe in watching if not any(map(probe.has_recorded, launches))]
        if not (has_gap and probes):
            return
        starts = sum(member.launch.elapsed_ms - member.launch.steady_ms for member in members)
        frames = sum(member.start.cycle_ms for member in members)
        timed = sum(member.launch.elapsed_ms for member in members)
        seconds = self._turn_seconds + (starts + 2 * frames - timed) / 1e3
        for launch in launches if self._can_spare(len(launches) * seconds) else ():
            self._progress.status(f"Measuring {self._group.workload}: sampling its code")
            self._group.replace_used_containers()
            self._group.each_in_order(
                functools.partial(_probe_in_extra_launch, probes, launch.turn)
            )

    def measure(self, undecided: Callable[[], list[LaunchTarget]]) -> None:
        """Takes turns until `undecided` is empty or the budget is spent."""
        group = self._group
        if not self._window and undecided():
            self._choose_window()
        while waiting := undecided():
            for subject in group.targets[1:]:
                if subject not in waiting:
                    group.remove(subject)
            count = min(len(self._series(member).launches) for member in group.members)
            needed = self._turn_seconds * _SLACK
            # Only a budget that the user has set cuts off the first look.
            is_owed = (
                self._launches < INTERIM_ANALYSES[0]
                and self._effort.clock() + needed <= self._limit
            )
            if count and not (is_owed or self._fits(needed)):
                break
            if self._checks_a_doubt(count):
                usual = self._turn_seconds
                self._pilot()
                self._mark(counts=False)
                self._turn_seconds = usual
            elif not self._timed_turn(count):
                break
        if self._effort.layers and self._turns and len(group.members) > 1:
            self._sample_apart()
