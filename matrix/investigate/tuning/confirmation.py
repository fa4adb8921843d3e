"""Measures the changes that a search chose, on a patched copy and in launches that are all new."""

import contextlib
import math
import statistics
from collections.abc import Sequence

from matrix.compare.program_verdict import LARGE_GAP, phase_value
from matrix.compare.series import ResultSeries
from matrix.compare.verdict import Judgement
from matrix.investigate.experimenter import ExperimentResult, OutOfBudget
from matrix.investigate.findings.tuning import (
    PATCH_FILE,
    SideEffect,
    TriedChange,
    TunedChange,
    TuningOutcome,
    TuningResult,
)
from matrix.investigate.patches.changes import CannotPatch
from matrix.investigate.tuning.candidate import Combination, merge_remedies
from matrix.investigate.tuning.patching import PatchPlan, PatchPlanner
from matrix.investigate.tuning.search import SearchOutcome
from matrix.investigate.tuning.trials import MeasuredTrials
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.results.samples import ProgramPhase

TUNED_NAME = "tuned"


def outcome_of(judgement: Judgement | None) -> TuningOutcome:
    """Returns what a confirmation's verdict means. Only the verdict `faster` is a gain."""
    if judgement and judgement.verdict == "faster":
        return "gain"
    if judgement and judgement.verdict == "same":
        return "nothing"
    interval = judgement.interval if judgement else None
    may_gain = not interval or interval.half_width - interval.centre > LARGE_GAP
    return "noisy" if may_gain else "nothing"


def _figure(series: ResultSeries, phase: ProgramPhase | None) -> float | None:
    metric = METRICS[series.run.manifest.metric]
    if not phase:
        return metric.typical_value(series.launches)
    values = [value for value in map(phase_value(phase, metric), series.launches) if value]
    is_complete = len(values) == len(series.launches)
    return statistics.geometric_mean(values) if is_complete else None


def _side_effects(sides: list[ResultSeries]) -> list[SideEffect]:
    figures = [side.measurement for side in sides]
    is_time = METRICS[sides[0].run.manifest.metric].is_warm_time
    pairs: dict[str, Sequence[float | None]] = {
        "median": [side.median_ms for side in figures],
        "p99": [side.p99_ms for side in figures],
        "max": [None if all(f.p99_ms for f in figures) else side.max_ms for side in figures],
        "cpu": [side.cpu_ms for side in figures],
        "memory": [side.peak_memory_mb for side in figures],
        "startup": [_figure(s, "startup") or s.measurement.load_ms for s in sides],
        "whole": [_figure(side, "whole") if is_time else None for side in sides],
    }
    return [
        SideEffect.model_validate({"name": name, "before": before, "after": after})
        for name, (before, after) in pairs.items()
        if before and after
    ]


class Confirmation:
    """Turns the outcome of a search into a result, and recommends only what it has confirmed."""

    def __init__(self, trials: MeasuredTrials, result: TuningResult, progress: Progress) -> None:
        self._trials = trials
        self._result = result
        self._progress = progress
        # The latest comparison of the patched copy with the deployment.
        self.experiment: ExperimentResult | None = None

    def _measure_patched_copy(
        self, chosen: Combination, name: str, may_edit_calls: bool
    ) -> tuple[PatchPlan, ExperimentResult]:
        trials, target = self._trials, self._trials.target
        remedy = merge_remedies(map(trials.remedy, chosen))
        with contextlib.ExitStack() as stack:
            try:
                plan = PatchPlanner(target, trials.observation(())).plan(remedy, may_edit_calls)
                patched = stack.enter_context(plan.environment(target, name, trials.folder))
            except CannotPatch as error:
                plan = PatchPlan(None, remedy, notes=(f"No patch was written: {error}",))
                patched = stack.enter_context(plan.environment(target, name, trials.folder))
            self.experiment = trials.confirm(patched, chosen)
        return plan, self.experiment

    def _reason_to_reject(
        self, experiment: ExperimentResult, name: str, chosen: Combination
    ) -> str | None:
        if failure := experiment.failure(self._trials.target.name):
            return f"{self._trials.target.name} failed: {failure}"
        if name not in experiment.series:
            return f"The patched copy failed: {experiment.failure(name) or 'it did not finish.'}"
        agreement = experiment.agreement(name)
        self._result.outputs = agreement.outputs
        if agreement.outputs == "differ":
            return f"The outputs differ: {agreement.detail}."
        if missing := self._trials.missing_changes(experiment.series[name], chosen):
            return f"The patched copy did not read back {missing[0].label}."
        return None

    def _add_patch(self, plan: PatchPlan) -> None:
        result, file = self._result, self._trials.folder / PATCH_FILE
        result.by_hand, result.notes = list(plan.manual_steps(self._trials.target)), [*plan.notes]
        if (patch := plan.patch) and patch.diffs:
            patch.write(file)
            result.patch, result.apply_with = str(file), patch.apply_command(file)
            result.diff, result.patch_is_private = patch.shown, patch.holds_credentials

    def _add_gain(self, experiment: ExperimentResult, name: str, search: SearchOutcome) -> None:
        result, trials, judgement = self._result, self._trials, experiment.judgement(name)
        assert judgement and judgement.interval
        interval = judgement.interval
        result.speedup = 1 / interval.ratio
        result.low, result.high = 1 / interval.high, 1 / interval.low
        sides = [experiment.series[side] for side in (trials.target.name, name)]
        result.phase, result.side_effects = trials.phase, _side_effects(sides)
        # The paired ratio cancels the machine's drift, which two separate figures would include.
        result.before = _figure(sides[0], trials.phase)
        result.after = result.before and result.before * interval.ratio
        own = {change: math.exp(gain) for change, gain in search.own_gains.items()}
        for change in search.chosen:
            variables = {f"env.{k}": v for k, v in trials.remedy(change).variables.items()}
            result.changes.append(
                TunedChange(
                    kind=change.kind,
                    settings=change.settings | variables,
                    text=change.text,
                    speedup=own.get(change) if search.chosen[1:] else result.speedup,
                )
            )
        result.changes.sort(key=lambda change: -(change.speedup or 0))

    def _confirm(self, search: SearchOutcome) -> None:
        result, chosen = self._result, search.chosen
        labels = " and ".join(change.label for change in chosen)
        self._progress.note(f"Confirming {labels} in new launches")
        name = TUNED_NAME if self._trials.target.name != TUNED_NAME else f"{TUNED_NAME} again"
        # An edit of the user's own calls is the smaller patch. If that edit does not work, the
        # patch holds the start-up code that the search has used.
        for may_edit_calls in (True, False):
            plan, experiment = self._measure_patched_copy(chosen, name, may_edit_calls)
            reason = self._reason_to_reject(experiment, name, chosen)
            if not (reason and plan.edits_calls):
                break
        if reason:
            result.outcome, result.reason = "rejected", reason
            return
        judgement = experiment.judgement(name)
        result.outcome = outcome_of(judgement)
        if result.outcome == "gain":
            self._add_gain(experiment, name, search)
            self._add_patch(plan)
        else:
            result.reason = f"The search chose {labels}, but new launches did not confirm a gain."
            if judgement and judgement.withheld:
                # `tune` has no --resume, so only the first sentence applies.
                result.reason += f" {judgement.withheld.partition('. ')[0].rstrip('.')}."

    def conclude(self, search: SearchOutcome) -> None:
        """Fills in the result."""
        result, reasons = self._result, self._trials.reasons
        result.outcome = "nothing"
        if search.is_noisy or search.ran_out:
            result.outcome = "out_of_budget" if search.ran_out else "noisy"
        try:
            if search.chosen:
                self._confirm(search)
        except OutOfBudget:
            result.outcome = "out_of_budget"
        if result.changes and search.ran_out:
            result.notes.append(
                "The budget ended before every change was tried. To look for more, make these "
                "changes and tune again."
            )
        result.tried = [
            TriedChange(
                kind=change.kind,
                label=change.label,
                speedup=None if change in reasons else math.exp(search.estimates[change]),
                reason=reasons.get(change),
            )
            for change in {**search.estimates, **reasons}
            if not (result.changes and change in search.chosen)
        ]
