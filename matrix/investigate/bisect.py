"""Implements `matrix bisect`, which finds the release, commit or image that brought a change."""

import contextlib
import functools
import math
from dataclasses import replace
from pathlib import Path

from matrix.compare.differences import differing_facts
from matrix.compare.inconclusive_advice import advice_for_inconclusive
from matrix.compare.series import thresholds_for
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement
from matrix.errors import MatrixError, UnwritablePathError
from matrix.investigate.cause_search import TargetGap
from matrix.investigate.divergence import find_divergence
from matrix.investigate.experimenter import (
    Experimenter,
    ExperimentResult,
    OutOfBudget,
    choose_workload,
)
from matrix.investigate.findings.base import measured_ratio
from matrix.investigate.findings.bisection import Bisection, BisectionStep, StepResult
from matrix.investigate.history import History
from matrix.investigate.releases import PackageReleases
from matrix.investigate.version_search import VersionSearch
from matrix.investigate.version_trials import VersionTrials
from matrix.measure.server_commands import with_server_commands
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.spec.load import Spec
from matrix.summarize.comparison import build_comparison

# The first attempt to compare the ends gets this time, or this share of a larger budget.
_FIRST_SECONDS, _FIRST_SHARE = 40, 1 / 4
_MAX_CONFIRMATIONS = 5
_OUT_OF_BUDGET = "the budget ran out. Raise --budget"
# Confirming stops early once the step cannot be larger than this share of the gap.
_SMALL_SHARE = 1 / 4
# A step below this share of the gap leaves the rest to other versions, if it is significantly so.
_WHOLE_SHARE, _STANDARD_ERRORS = 3 / 4, 2.5


class _Bisector:
    def __init__(
        self,
        experimenter: Experimenter,
        history: History,
        result: Bisection,
        ends: ExperimentResult,
        progress: Progress,
    ) -> None:
        self._experimenter = experimenter
        self._history = history
        self._result = result
        self._progress = progress
        self._tolerance = ends.run.manifest.tolerance
        self._whole = ends.judgement(self._name(history.bad))
        assert self._whole
        is_timed = result.change != "outputs"
        self._gap = TargetGap.from_judgement(self._whole, self._tolerance) if is_timed else None
        self._search = VersionSearch(history.good, history.parents)
        self._trials = VersionTrials(experimenter, history, ends, self._gap)

    def _name(self, version: str) -> str:
        return self._history.environment_at(version).name

    def _record(self, step: BisectionStep) -> None:
        self._search.record(step.version, step.result)
        self._result.probes.append(step)
        self._progress.note(f"{self._history.label(step.version)}: {step.result}")

    def narrow(self) -> tuple[str, str]:
        """Halves the range until it returns a good version and the next bad version."""
        search = self._search
        while version := search.next_version():
            self._record(self._trials.try_version(version, search.good, search.bad))
        return search.last_good, search.bad

    def _shows_change(self, experiment: ExperimentResult, name: str) -> bool | None:
        if self._result.change == "outputs":
            return experiment.outputs_differ(name)
        judgement = experiment.judgement(name)
        if not judgement or judgement.verdict == "inconclusive":
            return None
        return judgement.verdict == self._result.change

    def _measure_step(self, good: str, bad: str) -> ExperimentResult | None:
        """Compares a version and the newest version with the last good one, on fresh launches."""
        history, experimenter = self._history, self._experimenter
        versions = dict.fromkeys((good, bad, history.newest or bad))
        environments = list(map(history.environment_at, versions))
        if not self._gap:
            return experimenter.screen(environments, 1)
        # The newest version needs a verdict even if it has no gap.
        enough = 0 if history.newest else abs(self._gap.size) * _SMALL_SHARE
        experiment, name = experimenter.confirm(environments, enough), environments[1].name
        is_open = experiment and self._shows_change(experiment, name) is None
        if experiment and is_open and (experiment.estimate(name) or 0) / self._gap.size > 0.5:
            # The step is probably real, and more launches cost less than stepping back.
            return experimenter.confirm(environments, enough)
        return experiment

    def _is_spread(self, step: Judgement) -> bool:
        """Returns whether a confirmed step is clearly smaller than the gap between the ends."""
        assert self._gap and self._whole
        own = TargetGap.from_judgement(step, self._tolerance)
        error = math.hypot(
            own.deviation / math.sqrt(step.launches),
            self._gap.deviation / math.sqrt(self._whole.launches),
        )
        rest = abs(self._gap.size) - abs(own.size)
        return own.size / self._gap.size < _WHOLE_SHARE and rest > _STANDARD_ERRORS * error

    def confirm(self, good: str, bad: str) -> bool:
        """Measures the final step, and records it. Returns whether the step has the change."""
        result, history = self._result, self._history
        self._progress.note(f"Confirming {history.label(bad)} against {history.label(good)}")
        try:
            experiment = self._measure_step(good, bad)
        except UnwritablePathError:
            raise
        except MatrixError:
            # The parent of a merged branch has not been tried, and may have no environment.
            return False
        step = experiment.judgement(self._name(bad)) if experiment else None
        result.step = measured_ratio(step) if experiment else None
        if not (experiment and self._shows_change(experiment, self._name(bad))):
            return False
        result.last_good, result.first_bad = good, bad
        result.skipped_between = self._search.suspects[:-1]
        is_whole_range = (good, bad) == (history.good, history.bad)
        result.is_spread = bool(self._gap and step and not is_whole_range and self._is_spread(step))
        old, new = (experiment.series[self._name(version)].fingerprint for version in (good, bad))
        keys = {"python.version", *(f"packages.{name}" for name in new.loaded)}
        keys.discard(f"packages.{history.distribution}")
        result.also_changed = [d for d in differing_facts(old.facts, new.facts) if d.key in keys]
        if history.newest and history.newest != good:
            result.newest_shows_it = self._shows_change(experiment, self._name(history.newest))
            result.newest_gap = measured_ratio(experiment.judgement(self._name(history.newest)))
        if result.change == "outputs":
            pair = history.environment_at(good), history.environment_at(bad)
            result.first_divergence, result.no_divergence = find_divergence(
                self._experimenter, pair, self._progress
            )
        return True

    def step_back(self, good: str, bad: str) -> bool:
        """Tries both sides of an unconfirmed step again. Returns whether the search can go on."""
        history, search = self._history, self._search
        # Noise mostly adds time, so the slower side's result is the more doubtful one.
        believed: list[tuple[str, StepResult]] = [(bad, "bad"), (good, "good")]
        for version, earlier in believed[:: -1 if self._result.change == "faster" else 1]:
            if version in (history.good, history.bad):
                continue
            step = self._trials.try_again(version)
            if step.result == earlier:
                continue
            if step.result == "bad" and version not in history.parents:
                self._result.probes.append(step)
                self._result.reason = (
                    f"{history.label(version)} already has the change, and is older than "
                    f"{history.label(history.good)}. Name an older {history.kind} as GOOD"
                )
                return False
            for doubtful in self._trials.distrust_lone_launches(earlier):
                search.results.pop(doubtful, None)
            self._record(step)
            return True
        return False

    def run(self) -> None:
        """Searches until a step is confirmed, or records why no step is."""
        result, history = self._result, self._history
        for attempts_left in reversed(range(_MAX_CONFIRMATIONS)):
            good, bad = self.narrow()
            if self.confirm(good, bad):
                return
            self._progress.note(
                f"The change from {history.label(good)} to {history.label(bad)} was not confirmed."
                + " Trying them again, so a result may change." * bool(attempts_left)
            )
            if not (attempts_left and self.step_back(good, bad)):
                break
        result.reason = result.reason or (
            f"the search ended between {history.label(good)} and {history.label(bad)}, but that "
            "step alone is not a confirmed change. The change may be spread over several "
            f"{history.kind}s"
        )


def _measure_ends(experimenter: Experimenter, history: History, outputs: bool) -> ExperimentResult:
    """Compares the good and the bad version, and leaves most of the time to the search."""
    good, bad = map(history.environment_at, (history.good, history.bad))
    seconds = max(_FIRST_SECONDS, (experimenter.budget or 0) * _FIRST_SHARE)
    # Without a verdict there is no search, and so no use for the slow functions.
    measure = functools.partial(experimenter.measure_gap, good, bad, probes_inconclusive=False)
    ends = measure(outputs, seconds if good.settings.program else None)
    gap = ends.judgement(bad.name)
    if good.settings.program and gap and gap.verdict == "inconclusive" and not outputs:
        with contextlib.suppress(OutOfBudget):
            return measure()
    return ends


def _bisect(
    experimenter: Experimenter, history: History, outputs: bool, progress: Progress
) -> Bisection:
    good, bad, kind = history.good, history.bad, history.kind
    progress.note(
        f"{len(history.parents) + 1} {kind}s from {history.label(good)} to {history.label(bad)}: "
        f"about {math.ceil(math.log2(len(history.parents)))} to build and try."
    )
    ends = _measure_ends(experimenter, history, outputs)
    before, after = (ends.series[history.environment_at(end).name] for end in (good, bad))
    gap = ends.judgement(after.environment)
    assert gap
    result = Bisection(
        **experimenter.common_fields(),
        kind=kind,
        package=history.package,
        good=good,
        bad=bad,
        gap=measured_ratio(gap),
    )
    if (gap.verdict == "slower" or gap.verdict == "faster") and not outputs:
        result.change = gap.verdict
    elif ends.outputs_differ(after.environment):
        result.change = "outputs"
        experimenter.follow_outputs()
    else:
        result.reason = f"the good and the bad {kind} show no change"
        if outputs:
            result.reason += " in their outputs"
        elif experimenter.budget and gap.launches < INTERIM_ANALYSES[0]:
            result.reason = _OUT_OF_BUDGET
        elif gap.verdict == "inconclusive":
            _, advice = advice_for_inconclusive(
                gap, METRICS[result.metric], thresholds_for(ends.run)
            )
            result.reason = f"the good and the bad {kind} show no confirmed change. {advice[:-1]}"
    try:
        if result.change:
            result.newest = history.newest
            _Bisector(experimenter, history, result, ends, progress).run()
    except OutOfBudget:
        result.reason = _OUT_OF_BUDGET
    except KeyboardInterrupt:
        result.interrupted, result.reason = True, "the search was interrupted. Add --resume"
        if result.first_bad and result.change == "outputs":
            result.no_divergence = result.reason
    tried = {good, bad, *(step.version for step in result.probes)}
    result.versions = [version for version in (good, *history.parents) if version in tried]
    if result.followed_speed:
        comparison = build_comparison(before, after, result.metric, thresholds_for(ends.run))
        result.functions = comparison.functions
    history.add_details(result)
    return result


def bisect_history(
    history: History,
    spec: Spec,
    outputs: bool,
    out: Path | None,
    progress: Progress,
    resume: bool = False,
) -> Bisection:
    """Bisects a history. `spec` gives the settings of the whole run, and its first workload."""
    ends = list(map(history.environment_at, (history.good, history.bad)))
    spec = replace(spec, environments=ends, baseline=ends[0].name)
    workload = next(iter(spec.workloads))
    with Experimenter(spec, workload, "bisect", out, progress, resume) as experimenter:
        return experimenter.store_result(_bisect(experimenter, history, outputs, progress))


def bisect_spec(
    spec: Spec,
    environment: str | None,
    package: str,
    ends: tuple[str, str],
    outputs: bool,
    workload: str | None,
    out: Path | None,
    progress: Progress,
    resume: bool = False,
) -> Bisection:
    """Bisects the releases between a good and a bad release, each installed in one environment."""
    workload_name = choose_workload(spec.workloads, workload)
    spec = with_server_commands(spec, progress)
    base = spec.environment_for_workload(
        spec.environment(environment or spec.baseline), workload_name
    )
    releases = PackageReleases(base, package, *ends)
    spec = replace(spec, workloads={workload_name: {}})
    return bisect_history(releases, spec, outputs, out, progress, resume)
