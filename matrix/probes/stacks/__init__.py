"""Samples Python stacks in extra launches after the verdict, to name the functions with the gap."""

import math
from dataclasses import dataclass

from matrix.compare.functions.analysis import StackAnalysis
from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.program_verdict import has_only_whole_runs
from matrix.compare.request_parts import is_mostly_inference
from matrix.compare.series import ResultSeries
from matrix.compare.summary import Comparison
from matrix.compare.verdict import pair_launches
from matrix.errors import EnvironmentFailure
from matrix.metrics import METRICS
from matrix.probes.base import ComparedPair, JudgedGroup, Probe
from matrix.probes.request_parts import RequestPartsProbe
from matrix.probes.stacks.threads import divide_elapsed_time
from matrix.protocol import StackSamples
from matrix.results.samples import ProgramPhase
from matrix.results.stacks import StackProfile
from matrix.work.recorder import WorkerRecorder

# runner/tracer.py explains this variable.
_TRACER = {"MATRIX_TRACER": "supervisor"}
_MIN_SAMPLES, _ATTEMPTS = 3, 3
_NO_SAMPLER = "py-spy is not installed, or matrix does not run on Linux"
_NO_TIME = "too little time was left. Measure with a larger --budget"
_THROTTLED = "a CPU limit that only one side has pauses all functions alike"
_IN_INFERENCE = "most of the gap is inside the inferences"
_MOSTLY_THROTTLED = 0.5
_TOO_SHORT = "too little Python code ran while it was sampled"


@dataclass(frozen=True)
class _GapToExplain:
    phase: ProgramPhase | None
    interval: ConfidenceInterval


def _gap_to_explain(pair: ComparedPair) -> _GapToExplain | None:
    judgement = pair.judgement
    is_possible = judgement.verdict != "same" and not judgement.emulators
    if not (is_possible and judgement.interval and METRICS[pair.metric].is_warm_time):
        return None
    gap = _GapToExplain(judgement.phase, judgement.interval)
    has_frames = not has_only_whole_runs(pair_launches(*pair.launches))
    if judgement.verdict == "inconclusive" and "steady" in judgement.phases and has_frames:
        gap = _GapToExplain("steady", judgement.phases["steady"])
    return gap if math.isfinite(gap.interval.half_width) else None


def _only_one_side_is_throttled(pair: ComparedPair) -> bool:
    """Returns whether the slower side is mostly throttled, and the faster side has no CPU limit."""
    old, new = (
        counters.throttled_periods if (counters := side.measurement.counters) else None
        for side in (pair.baseline, pair.candidate)
    )
    fast, slow = (new, old) if pair.judgement.verdict == "faster" else (old, new)
    return fast is None and (slow or 0) > _MOSTLY_THROTTLED


def _baseline_ms(
    comparison: Comparison, baseline: ResultSeries, phase: ProgramPhase | None
) -> float:
    """Returns the baseline's time that the functions divide."""
    timed = (gap.baseline_ms for gap in comparison.phases if gap.phase == phase != "steady")
    return next(timed, None) or baseline.measurement.value or baseline.measurement.mean_ms


class StackProbe(Probe):
    key = "stacks"

    def _profiles(self, series: ResultSeries) -> list[StackProfile]:
        """Returns all of an environment's records, including those of launches that failed."""
        return [record for launch in series.launches for record in self.read(launch, StackProfile)]

    def usable_profiles(
        self, series: ResultSeries, phase: ProgramPhase | None
    ) -> list[StackProfile]:
        profiles = self._profiles(series)
        return [p for p in profiles if p.phase == phase and p.samples >= _MIN_SAMPLES]

    def analysis(self, pair: ComparedPair) -> StackAnalysis | None:
        """Returns the analysis of the stacks so far, or None if there is no gap to explain."""
        if not (gap := _gap_to_explain(pair)):
            return None
        baseline, candidate = (
            self.usable_profiles(side, gap.phase) for side in (pair.baseline, pair.candidate)
        )
        return StackAnalysis(baseline, candidate, pair.judgement.verdict, gap.interval)

    def sample_launch(
        self, group: JudgedGroup, recorder: WorkerRecorder, phase: ProgramPhase | None
    ) -> StackProfile:
        """Runs one launch of an environment under py-spy."""
        files = recorder.target.work_files
        assert files.stack_sampler
        try:
            work = group.fresh_work(recorder)
            arguments = {
                "sampler": work.path_of(files.stack_sampler),
                "scripts": list(map(work.path_of, files.scripts.values())),
            }
            samples: StackSamples = work.launch_under_probe(
                self.key, arguments, group.launch_plan(recorder, phase), _TRACER
            )
        except EnvironmentFailure as failure:
            # The verdict stands, so this failure is not the environment's.
            return StackProfile(not_sampled=f"a sampled launch failed: {failure}".rstrip("."))
        seconds = max(0, samples["seconds"] - samples["waited_seconds"])
        profile = StackProfile.of(divide_elapsed_time(samples), phase, seconds)
        if samples["fault"] or profile.samples - profile.outside < _MIN_SAMPLES:
            return StackProfile(not_sampled=samples["fault"] or _TOO_SHORT)
        return profile

    def _sample_with_retries(
        self, group: JudgedGroup, recorder: WorkerRecorder, phase: ProgramPhase | None
    ) -> StackProfile:
        """On a busy machine, py-spy may get no CPU time during a short launch."""
        for _ in range(_ATTEMPTS):
            profile = self.sample_launch(group, recorder, phase)
            if profile.not_sampled != _TOO_SHORT:
                break
        return profile

    def record_after_verdict(self, group: JudgedGroup) -> None:
        pair, recorders = group.pair, group.recorders
        gap = _gap_to_explain(pair)
        has_python = all(recorder.target.settings.runs_user_python for recorder in recorders)
        if not (gap and has_python) or pair.judgement.not_slower:
            return
        if not all(recorder.target.work_files.stack_sampler for recorder in recorders):
            self.store(recorders[-1], StackProfile(not_sampled=_NO_SAMPLER))
            return
        if _only_one_side_is_throttled(pair):
            self.store(recorders[-1], StackProfile(not_sampled=_THROTTLED))
            return
        # Each sampled launch would start the server again, only to name the runtime's own call.
        if is_mostly_inference(RequestPartsProbe().part_gaps(pair) or []):
            self.store(recorders[-1], StackProfile(not_sampled=_IN_INFERENCE))
            return
        while (analysis := self.analysis(pair)) and analysis.needs_more_samples:
            if not group.can_afford(gap.phase, analysis.missing_launches):
                if analysis.missing_launches:
                    self.store(recorders[-1], StackProfile(not_sampled=_NO_TIME))
                return
            group.show_progress(f"sampling Python stacks, launch {analysis.launches + 1}")
            # The order is A B and then B A, so that a steady drift favours neither side.
            for recorder in recorders[:: -1 if analysis.launches % 2 else 1]:
                profile = self._sample_with_retries(group, recorder, gap.phase)
                self.store(recorder, profile)
                if profile.not_sampled:
                    return

    def add_to_comparison(self, comparison: Comparison, pair: ComparedPair) -> None:
        gap, analysis = _gap_to_explain(pair), self.analysis(pair)
        if not (gap and analysis):
            return
        if analysis.missing_launches:
            comparison.function_notes = [
                f"Python stacks were not sampled in {side.environment}: {profile.not_sampled}."
                for side in (pair.baseline, pair.candidate)
                for profile in self._profiles(side)[-1:]
                if profile.not_sampled
            ]
            return
        whole_ms = _baseline_ms(comparison, pair.baseline, gap.phase)
        comparison.functions = analysis.function_gaps(whole_ms)
        comparison.sampled = analysis.sampled_times(whole_ms, gap.phase)
        if analysis.has_gap and not analysis.slow_functions:
            comparison.function_notes = ["No Python function holds a significant part of the gap."]
