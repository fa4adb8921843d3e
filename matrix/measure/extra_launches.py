"""Gives probes their own launches of two environments, after the verdict on the two is final."""

import math
import random
from collections.abc import Callable

from matrix.compare.phases import gap_pattern
from matrix.compare.series import ResultSeries
from matrix.compare.verdict import pair_launches
from matrix.interrupts import raise_if_stop_requested
from matrix.launch.connection import LaunchTarget
from matrix.measure import block_sizes
from matrix.measure.forecast import loading_seconds
from matrix.measure.options import MeasureOptions
from matrix.probes.base import ComparedPair
from matrix.results.run_folder import RunFolder
from matrix.results.samples import ProgramPhase, RecordedLaunch
from matrix.work import WorkOpener
from matrix.work.base import ProbedLaunch, Work
from matrix.work.recorder import WorkerRecorder

# The slower side runs for about this long in each launch, after its start-up.
_STEADY_SECONDS = 1.5
_MIN_FRAMES = 4
# The launches of one pair may take this long in all: those that a probe needs for any result, and
# those that improve the result.
_REQUIRED_SECONDS, _OPTIONAL_SECONDS = 180, 60


class ExtraLaunchGroup:
    """A baseline and a candidate that have a verdict. `JudgedGroup` describes the methods.

    An environment is started only when a probe asks for a launch.
    """

    def __init__(
        self,
        run: RunFolder,
        workload: str,
        targets: tuple[LaunchTarget, LaunchTarget],
        options: MeasureOptions,
        open_work: WorkOpener,
        limit: float,
        show_progress: Callable[[str], None],
    ) -> None:
        """`limit` is the time on the options' clock by which every launch must have ended."""
        self._options, self._open_work, self._limit = options, open_work, limit
        self.show_progress = show_progress
        self._began = options.clock()
        self._works: dict[WorkerRecorder, Work] = {}
        self._launches = 0
        self.pair = ComparedPair.judged(*(ResultSeries(run, workload, t.name) for t in targets))
        self.recorders = [WorkerRecorder(run, workload, target) for target in targets]
        # The last timed launch of each side. The new records are stored as parts of these.
        self._timed: dict[WorkerRecorder, RecordedLaunch] = {}
        for recorder, side in zip(self.recorders, self.pair.launches, strict=True):
            self._timed[recorder], recorder.round_id = side[-1], side[-1].turn

    def fresh_work(self, recorder: WorkerRecorder) -> Work:
        raise_if_stop_requested()
        self._launches += 1
        if recorder not in self._works:
            self._works[recorder] = self._open_work(recorder.target)
            self._works[recorder].status()
        self._works[recorder].replace_used_container()
        return self._works[recorder]

    def _frames(self, phase: ProgramPhase | None) -> int:
        """Returns the frames of a program's launch, which are the same on both sides."""
        timed = list(self._timed.values())
        window = min((launch.start.free.window for launch in timed if launch.start.free), default=1)
        pairs, judgement = pair_launches(*self.pair.launches), self.pair.judgement
        # A shorter launch could miss a gap that is in only some of the frames.
        if phase != "steady" or (
            judgement.verdict != "inconclusive" and gap_pattern(judgement, pairs)
        ):
            return window
        slowest_ms = max(1e-3, *(launch.start.cycle_ms for launch in timed))
        return min(window, max(_MIN_FRAMES, math.ceil(_STEADY_SECONDS * 1e3 / slowest_ms)))

    def _seconds(self, recorder: WorkerRecorder, phase: ProgramPhase | None) -> float:
        """Returns the expected duration of one launch."""
        launch = self._timed[recorder]
        if not launch.start.free:
            # A launch that started in parallel with others has no load time.
            side = self.pair.launches[self.recorders.index(recorder)]
            return max(loading_seconds(each.start) for each in side) + _STEADY_SECONDS
        part = 0 if phase == "startup" else min(1, self._frames(phase) / launch.frames)
        return (launch.elapsed_ms - launch.steady_ms * (1 - part)) / 1e3

    def launch_plan(self, recorder: WorkerRecorder, phase: ProgramPhase | None) -> ProbedLaunch:
        start, settings = self._timed[recorder].start, recorder.target.settings
        size = block_sizes.block_size(self.pair.metric, settings, start, 1, random.Random(0))
        size["seconds"] = max(size["seconds"], _STEADY_SECONDS)
        # The duration becomes a time limit, which must not cut a short launch on a busy machine.
        seconds = max(_STEADY_SECONDS, self._seconds(recorder, phase))
        return ProbedLaunch(phase, self._frames(phase), seconds, start.free, size)

    def can_afford(self, phase: ProgramPhase | None, required_rounds: int) -> bool:
        now = self._options.clock()
        round_seconds = sum(self._seconds(recorder, phase) for recorder in self.recorders)
        if self._launches:
            # The timed launches do not show the time to start a worker and to run the probe.
            measured = (now - self._began) * len(self.recorders) / self._launches
            round_seconds = max(round_seconds, measured)
        end = now + max(1, required_rounds) * round_seconds
        optional = min(_OPTIONAL_SECONDS, self._options.budget or math.inf)
        allowed = _REQUIRED_SECONDS if required_rounds else optional
        return end <= min(self._limit, self._began + allowed)

    def close(self) -> None:
        while self._works:
            self._works.popitem()[1].close()
