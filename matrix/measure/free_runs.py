"""Times programs. A launch normally runs freely: alone, and without pauses.

Later launches may be paused and take turns, to narrow the confidence interval.
The environments reverse their order in every launch round. docs/programs.md gives the reasons.
"""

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
from matrix.measure import block_sizes, frame_leads, frame_windows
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

# The share of the budget for a pilot launch round, and the larger share once a program has ended.
_PILOT_SHARE, _LONG_PILOT_SHARE = 1 / 4, 1 / 3
_MAX_STARTUP_SECONDS = 600
# The share of the budget that probes may use.
_PROBE_SHARE = 1 / 5
# Launch rounds vary in length, and the last round must still fit.
TIME_MARGIN = 1.1
_MODEL_ROUNDS = 16
# A paused launch runs this long between pauses, so that cold caches hardly matter.
_SLICE_MS = 80
# Above this log ratio, free runs decide a gap as quickly as paused launches would.
_CLEAR_GAP = 0.25


def _benefits_from_pausing(judgement: Judgement) -> bool:
    is_small = judgement.interval and abs(judgement.interval.centre) < _CLEAR_GAP
    return bool(is_small) and judgement.phase != "startup" and not judgement.needs_free_runs


def _probe_in_extra_launch(probes: list[Probe], round_id: str, recorder: WorkerRecorder) -> None:
    """Runs the probes in a short launch, and adds their records to the earlier round `round_id`."""
    reply = recorder.work.start_free_run(frame_window()) if recorder.work.runs_freely else None
    if reply and not reply["ended"]:
        recorder.round_id = round_id
        for probe in probes:
            probe.record_after_free_run(recorder)
    recorder.work.stop()


class FreeRunScheduler:
    """Runs the launch rounds of one group that contains a program.

    A long pilot launch comes first and decides the window, which is the number of frames that each
    later launch runs.
    """

    def __init__(
        self,
        run: RunFolder,
        group: EnvironmentGroup,
        options: MeasureOptions,
        progress: Progress,
        seconds: float,
        limit: float,
    ) -> None:
        """`seconds` is this group's share of the budget, and `limit` is a hard limit in seconds."""
        self._run = run
        self._group = group
        self._options = options
        self._progress = progress
        self._budget = seconds
        self._began = options.clock()
        self._limit = self._began + limit
        self._launch_rounds = 0
        self._launch_round_seconds = 0.0
        self._probe_seconds = 0.0
        # The time that this launch round spent on untimed launches that later rounds do not need.
        self._one_time_seconds = 0.0
        self._window = options.frames
        self._pilot_seconds = 0.0
        # The `FrameLead` that divides a program's run into frames.
        self._lead = options.lead
        self._continue_earlier_launches()

    def _series(self, recorder: WorkerRecorder) -> ResultSeries:
        return ResultSeries(self._run, self._group.workload, recorder.target.name)

    def _continue_earlier_launches(self) -> None:
        programs = [recorder for recorder in self._group.recorders if recorder.work.runs_freely]
        for launch in (
            launch for recorder in programs for launch in self._series(recorder).launches
        ):
            if not launch.start.free:
                raise MatrixError(
                    f"{self._run.folder} comes from a release that paused the program between "
                    "frames, but this release lets the program run freely. The results "
                    "cannot be combined. Run without --resume."
                )
            program_run = launch.start.free
            self._window, self._lead = (
                program_run.window if program_run.ended else program_run.frames,
                program_run.lead,
            )
            self._launch_round_seconds = len(programs) * launch.elapsed_ms / 1e3

    @property
    def _is_reversed(self) -> bool:
        """The order is A B and then B A, so that a steady drift favours neither environment."""
        return (self._launch_rounds + self._options.seed) % 2 == 1

    @property
    def _is_in_worker(self) -> bool:
        """Whether the workers run the program themselves, so that they can be sampled."""
        programs = (
            recorder.work for recorder in self._group.recorders if recorder.work.runs_freely
        )
        return not any(work.ran_in_children for work in programs)

    @property
    def _launch_count(self) -> int:
        return min(
            len(series.launches + series.paused_launches)
            for series in map(self._series, self._group.recorders)
        )

    def _judgements(self) -> list[Judgement]:
        first, *others = map(self._series, self._group.recorders)
        metric, thresholds = self._run.manifest.metric, thresholds_for(self._run)
        return [judge_series(first, other, metric, thresholds) for other in others]

    def _gap_is_possible(self) -> bool:
        thresholds = thresholds_for(self._run)
        return any(
            not judgement.interval
            or (
                judgement.phase == "steady"
                and thresholds.point_verdict(judgement.interval) != "same"
            )
            for judgement in self._judgements()
        )

    def _can_afford_probes(self, seconds: float) -> bool:
        fits = self._probe_seconds + seconds <= self._budget * _PROBE_SHARE
        return fits and self._options.clock() + seconds <= self._limit

    def _run_probes(self, recorder: WorkerRecorder, may_sample: bool) -> None:
        """Runs the probes while the worker still has the program's models and inputs."""
        seconds = expected_layer_pass_seconds(recorder.start, 0, True) + loading_seconds(
            recorder.start
        )
        if not self._can_afford_probes(seconds * len(self._group.recorders)):
            return
        began = self._options.clock()
        can_sample = may_sample and not (recorder.launch.has_ended or recorder.work.ran_in_children)
        for probe in self._group.probes:
            if can_sample or not probe.needs_running_work:
                probe.record_after_free_run(recorder)
        self._probe_seconds += self._options.clock() - began

    def _launch_in_blocks(self, recorder: WorkerRecorder, round_id: str) -> None:
        """Times a model or a command that is compared with a program, and so cannot take turns."""
        work, settings, rng = recorder.work, recorder.target.settings, random.Random(round_id)
        work.compile()
        work.spawn(None, 0)
        work.await_spawn()
        recorder.load_and_record(round_id)
        metric, start = self._run.manifest.metric, recorder.start
        for _ in range(_MODEL_ROUNDS):
            size = block_sizes.block_size(metric, settings, start, _MODEL_ROUNDS, rng)
            # `in_step` means that the inferences differ from each other, so all environments must
            # run the same inferences. The blocks are then sized by a count and not by time.
            size["counts"] = (
                block_sizes.equal_inference_counts([(size, start)]) if start.in_step else None
            )
            # `lanes` has the times of each stream of inferences, and is empty if nothing was timed.
            if (replies := work.time_block(size))[0]["lanes"]:
                recorder.record_block(size, replies)

    def _launch(self, recorder: WorkerRecorder, round_id: str, window: FrameWindow) -> None:
        if recorder.work.runs_freely:
            began = self._options.clock()
            recorder.start_free_run(round_id, window)
            assert recorder.start.free
            if recorder.work.ran_in_children and recorder.start.free.lead != window["lead"]:
                # Earlier attempts have found out what marks the frames.
                spent = self._options.clock() - began
                self._one_time_seconds += max(0, spent - recorder.launch.elapsed_ms / 1e3)
            self._lead = self._lead or recorder.start.free.lead
        else:
            self._launch_in_blocks(recorder, round_id)
        began = self._options.clock()
        recorder.request_description()
        recorder.record_description()
        if recorder.work.ran_in_children:
            self._one_time_seconds += self._options.clock() - began
        # With `keeps_calls`, the worker has copied the first model calls, which the probes need.
        if window["keeps_calls"] and (self._window or recorder.launch.has_ended):
            self._run_probes(recorder, may_sample=len(self._group.recorders) > 1)
        recorder.work.stop()

    def _run_launch_round(
        self,
        title: str,
        frames: int,
        limits: Callable[[list[WorkerRecorder]], tuple[float, float | None]],
    ) -> None:
        """Runs one launch in every environment, one after another.

        `limits` gets the recorders that have already run in this round. It returns the next
        launch's time limits: in total, and after the start-up.
        """
        group, round_id, began = self._group, uuid.uuid4().hex, self._options.clock()
        count = min(len(self._series(recorder).launches) for recorder in group.recorders)
        # `has_one_survivor` means that all other environments have failed or were skipped.
        layers = self._options.layers and not group.has_one_survivor
        layers = layers and (not count or (count < INTERIM_ANALYSES[0] and self._gap_is_possible()))
        group.replace_used_containers()
        done: list[WorkerRecorder] = []
        earlier_probe_seconds, self._one_time_seconds = self._probe_seconds, 0.0

        def launch(recorder: WorkerRecorder) -> None:
            self._progress.status(f"Measuring {group.workload}: {title}, {recorder.target.name}")
            seconds, steady = limits(done)
            window = frame_window(frames, seconds, self._lead, layers, steady_seconds=steady)
            self._launch(recorder, round_id, window)
            done.append(recorder)

        group.each_in_order(launch, self._is_reversed)
        runs = [recorder.start.free for recorder in done if recorder.start.free]
        if lead := frame_leads.common_lead([run.lead for run in runs]):
            # These launches are never marked as complete, so they do not count.
            self._lead = lead
            self._run_launch_round(title, frames, limits)
            return
        self._lead = runs[0].lead if runs and not self._is_in_worker else self._lead
        self._launch_rounds += 1
        self._launch_round_seconds = (
            self._options.clock() - began - self._probe_seconds + earlier_probe_seconds
        ) - self._one_time_seconds

    def _run_pilot(self, is_long: bool = False) -> None:
        """Runs each program for a long time, to learn whether it ends and when a gap appears."""
        began, environment_count = self._options.clock(), len(self._group.recorders)

        def steady_seconds(done: list[WorkerRecorder]) -> float:
            usual = self._budget * _PILOT_SHARE / environment_count
            if not (is_long or any(recorder.launch.has_ended for recorder in done)):
                return usual
            left = began + self._budget * _LONG_PILOT_SHARE - self._options.clock()
            return max(usual, left / (1 if is_long else environment_count - len(done) or 1))

        def limits(done: list[WorkerRecorder]) -> tuple[float, float]:
            # The pilot must still get frames after a long start-up.
            share = (self._limit - self._options.clock()) / (environment_count - len(done) or 1)
            steady = steady_seconds(done)
            return min(share, steady + _MAX_STARTUP_SECONDS), steady

        self._run_launch_round("pilot launch", frame_windows.WHOLE_RUN, limits)
        self._pilot_seconds = self._launch_round_seconds

    def _mark_launches(self, counts: bool) -> None:
        """Marks the current launches as complete if `counts` is true, and otherwise as pilots."""
        for recorder in self._group.recorders:
            recorder.mark_complete(is_pilot=not counts)

    def _choose_window(self) -> None:
        self._run_pilot()
        endings = [recorder.launch.has_ended for recorder in self._group.recorders]
        # Once one program has ended, the pilot gives the later programs more time. The program that
        # ran first, which the seed decides, may have been stopped before it could end too.
        had_less_time = any(endings) and not endings[-1 if self._options.seed % 2 else 0]
        if had_less_time and self._fits(self._budget * _LONG_PILOT_SHARE * 2):
            self._mark_launches(counts=False)
            self._run_pilot(is_long=True)
        pilots = [recorder.launch for recorder in self._group.recorders]
        if not pilots:
            return
        self._window = frame_windows.window_after_pilot(
            pilots, self._launch_round_seconds, self._budget
        )
        if self._window != frame_windows.WHOLE_RUN:
            self._window = max(self._window, METRICS[self._run.manifest.metric].samples + 1)
            unused = sum(sum(launch.frame_times_ns[self._window - 1 :]) for launch in pilots)
            self._launch_round_seconds -= unused / 1e9
        is_last = self._options.clock() + self._launch_round_seconds * TIME_MARGIN > self._limit
        # A pilot whose time includes the sandbox's copying of files is not a fair timed launch.
        has_copies = any(recorder.work.included_file_copies for recorder in self._group.recorders)
        is_usable = self._window == frame_windows.WHOLE_RUN and not has_copies
        self._mark_launches(counts=is_usable or is_last)

    def _can_pause_next_round(self, count: int) -> bool:
        """Returns whether the next round may use pauses, which keeps all programs alive at once."""
        recorders, metric = self._group.recorders, METRICS[self._run.manifest.metric]
        if count < FIRST_ANALYSIS_LAUNCHES or len(recorders) < 2 or self._options.screening:
            return False
        sandboxed = [
            recorder.target.settings.user_work if recorder.work.runs_freely else None
            for recorder in recorders
        ]
        is_confined = all(
            config and not (config.allow_writes or config.allow_network) for config in sandboxed
        )
        if not (metric.is_warm_time and is_confined) or any(
            recorder.target.settings.uses_gpu for recorder in recorders
        ):
            return False
        first, *others = (self._series(recorder).launches for recorder in recorders)
        starts = (launch.start.free for launches in (first, *others) for launch in launches)
        if any(program_run and program_run.gpu is not None for program_run in starts):
            return False
        peaks = sum(METRICS["memory"].mean(launches) or 0 for launches in (first, *others)) * 2**20
        return (
            all(2 * peaks < (recorder.status["free"] or 0) for recorder in recorders)
            and all(
                can_be_paused(pair_launches(first, config), thresholds_for(self._run))
                for config in others
            )
            and all(map(_benefits_from_pausing, self._judgements()))
        )

    def _run_paused_launch_round(self, title: str, frames: int, seconds: float) -> None:
        """Starts each program alone. The programs then take turns every few frames."""
        group, round_id, began = self._group, uuid.uuid4().hex, self._options.clock()
        shortest_ms = min(
            self._series(recorder).launches[-1].start.cycle_ms for recorder in group.recorders
        )
        pause_frames = math.ceil(_SLICE_MS / max(shortest_ms, 1e-3))
        window = frame_window(
            frames, seconds / len(group.recorders), self._lead, pauses_every=pause_frames
        )
        self._progress.status(f"Measuring {group.workload}: {title}, taking turns")
        group.replace_used_containers()
        reverse = self._is_reversed
        group.each_in_order(lambda recorder: recorder.start_free_run(round_id, window), reverse)
        while any(recorder.is_paused for recorder in group.recorders):
            group.each_in_order(
                lambda recorder: recorder.continue_free_run(round_id, window), reverse
            )
            reverse = not reverse
        group.each_in_order(lambda recorder: recorder.work.stop())
        self._launch_rounds += 1
        self._launch_round_seconds = self._options.clock() - began

    def _run_timed_launch_round(self, count: int) -> bool:
        """Runs one launch round, and returns whether every program finished the window."""
        assert self._window
        end = min(
            self._limit,
            max(self._began + self._budget, self._options.clock()) + self._allowed_overrun,
        )
        title = f"launch {self._launch_count + 1}"
        if self._can_pause_next_round(count):
            self._run_paused_launch_round(title, self._window, end - self._options.clock())
        else:
            steady = self._options.steady_seconds
            self._run_launch_round(
                title, self._window, lambda _: (end - self._options.clock(), steady)
            )
        launches = [recorder.launch for recorder in self._group.recorders if recorder.start.free]
        is_complete = all(launch.has_ended or launch.frames >= self._window for launch in launches)
        if is_complete or not count:
            self._mark_launches(counts=True)
        return is_complete

    @property
    def _allowed_overrun(self) -> float:
        """The seconds by which one launch round may exceed the default budget."""
        return max(self._budget, 3 * self._launch_round_seconds)

    def _fits(self, seconds: float) -> bool:
        return self._options.clock() + seconds <= min(self._limit, self._began + self._budget)

    def _needs_second_pilot(self, count: int) -> bool:
        """Returns whether to run a second pilot, in the opposite order.

        The second pilot distinguishes a gap that appears late from a drift in the machine's speed.
        """
        has_one_pilot = all(
            len(self._series(recorder).pilot_launches) == 1 for recorder in self._group.recorders
        )
        is_due = (
            count >= FIRST_ANALYSIS_LAUNCHES
            and self._launch_rounds % 2 == 1
            and self._pilot_seconds
        )
        # "beyond" means that a longer launch shows a gap after the timed frames.
        has_late_gap = (
            is_due
            and has_one_pilot
            and any(judgement.program_obstacle == "beyond" for judgement in self._judgements())
        )
        return bool(has_late_gap) and self._fits(self._pilot_seconds)

    def _sample_in_extra_launches(self) -> None:
        """Samples native code in short extra launches, as a finished program cannot be sampled."""
        recorders = self._group.recorders
        has_gap = any(
            judgement.verdict in ("slower", "faster") and judgement.phase == "steady"
            for judgement in self._judgements()
        )
        launches = self._series(recorders[0]).launches[:FIRST_ANALYSIS_LAUNCHES]
        watching = (probe for probe in self._group.probes if probe.needs_running_work)
        probes = [probe for probe in watching if not any(map(probe.has_recorded, launches))]
        if not (has_gap and probes and self._is_in_worker):
            return
        starts = sum(
            recorder.launch.elapsed_ms - recorder.launch.steady_ms for recorder in recorders
        )
        frames = sum(recorder.start.cycle_ms for recorder in recorders)
        timed = sum(recorder.launch.elapsed_ms for recorder in recorders)
        seconds = self._launch_round_seconds + (starts + 2 * frames - timed) / 1e3
        for launch in launches if self._can_afford_probes(len(launches) * seconds) else ():
            self._progress.status(f"Measuring {self._group.workload}: sampling native code")
            self._group.replace_used_containers()
            self._group.each_in_order(
                functools.partial(_probe_in_extra_launch, probes, launch.turn)
            )

    def measure(self, undecided: Callable[[], list[LaunchTarget]]) -> None:
        """Runs launch rounds until `undecided` returns no targets or the budget is spent."""
        group = self._group
        if not self._window and undecided():
            self._choose_window()
        while waiting := undecided():
            for target in group.targets[1:]:
                if target not in waiting:
                    group.remove(target)
            count = min(len(self._series(recorder).launches) for recorder in group.recorders)
            needed = self._launch_round_seconds * TIME_MARGIN
            # Only a budget that the user has set can stop a run before the first interim analysis.
            is_required = (
                self._launch_count < INTERIM_ANALYSES[0]
                and self._options.clock() + needed <= self._limit
            )
            if count and not (is_required or self._fits(needed)):
                break
            if self._needs_second_pilot(count):
                usual = self._launch_round_seconds
                self._run_pilot()
                self._mark_launches(counts=False)
                self._launch_round_seconds = usual
            elif not self._run_timed_launch_round(count):
                break
        if self._options.layers and self._launch_rounds and len(group.recorders) > 1:
            self._sample_in_extra_launches()
