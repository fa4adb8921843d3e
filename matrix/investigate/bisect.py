"""Implements `matrix bisect`, which finds the first release that changed the speed or outputs."""

import math
from pathlib import Path

from matrix.compare.differences import differing_facts
from matrix.compare.inconclusive_advice import advice_for_inconclusive
from matrix.compare.series import thresholds_for
from matrix.investigate.cause_search import TargetGap
from matrix.investigate.divergence import find_divergence
from matrix.investigate.experimenter import (
    Experimenter,
    ExperimentResult,
    OutOfBudget,
    choose_workload,
)
from matrix.investigate.findings.base import measured_ratio
from matrix.investigate.findings.bisection import Bisection, BisectionStep
from matrix.investigate.releases import PackageReleases
from matrix.measure.server_commands import with_server_commands
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.spec.load import Spec


class _Bisector:
    def __init__(
        self,
        experimenter: Experimenter,
        releases: PackageReleases,
        result: Bisection,
        launches: int,
        progress: Progress,
    ) -> None:
        self._experimenter = experimenter
        self._releases = releases
        self._result = result
        self._launches = launches
        self._progress = progress

    def _try_release(self, good: str, middle: str, bad: str) -> BisectionStep:
        experiment = self._experimenter.screen(
            list(map(self._releases.environment_at, (middle, good, bad))), self._launches
        )
        before, after = map(self._releases.environment_name, (good, bad))
        if experiment and self._result.change == "outputs":
            if (differ := experiment.outputs_differ(before)) is not None:
                return BisectionStep(version=middle, result="bad" if differ else "good")
        elif experiment and None not in (
            logs := (experiment.estimate(before), experiment.estimate(after))
        ):
            sign = 1 if self._result.change == "slower" else -1
            # The change is in the half with the larger step. A small step in the other half is
            # ignored.
            is_bad = -sign * (logs[0] or 0) > sign * (logs[1] or 0)
            return BisectionStep(version=middle, result="bad" if is_bad else "good")
        reason = (
            experiment.failure(self._releases.environment_name(middle))
            if experiment
            else "the release conflicts with the spec"
        )
        return BisectionStep(version=middle, result="skipped", reason=reason)

    def narrow(self) -> tuple[str, str]:
        """Halves the range until it returns a good release and the next bad release."""
        versions = list(self._releases.in_range)
        while len(versions) > 2:
            middle = len(versions) // 2
            step = self._try_release(versions[0], versions[middle], versions[-1])
            self._result.probes.append(step)
            self._progress.note(f"{step.version}: {step.result}")
            sides = {"good": versions[middle:], "bad": versions[: middle + 1]}
            versions = sides.get(step.result, versions[:middle] + versions[middle + 1 :])
        return versions[0], versions[1]

    def _shows_change(self, experiment: ExperimentResult, name: str) -> bool | None:
        if self._result.change == "outputs":
            return experiment.outputs_differ(name)
        judgement = experiment.judgement(name)
        if not judgement or judgement.verdict == "inconclusive":
            return None
        return judgement.verdict == self._result.change

    def confirm(self, good: str, bad: str) -> None:
        """Measures the final step and the newest release, and records the outcome."""
        result, releases = self._result, self._releases
        result.newest = releases.all[-1]
        environments = list(map(releases.environment_at, dict.fromkeys((good, bad, result.newest))))
        experiment = (
            self._experimenter.screen(environments, 1)
            if result.change == "outputs"
            else self._experimenter.confirm(environments)
        )
        if not experiment:
            return
        result.step = measured_ratio(experiment.judgement(releases.environment_name(bad)))
        if not self._shows_change(experiment, releases.environment_name(bad)):
            result.reason = (
                f"the search ended between {good} and {bad}, but that step alone is not a "
                "confirmed change. The change may be spread over several releases"
            )
            return
        result.last_good, result.first_bad = good, bad
        result.skipped_between = releases.in_range[
            releases.in_range.index(good) + 1 : releases.in_range.index(bad)
        ]
        old, new = (
            experiment.series[releases.environment_name(version)].fingerprint
            for version in (good, bad)
        )
        keys = {"python.version", *(f"packages.{name}" for name in new.loaded)} - {
            f"packages.{releases.distribution}"
        }
        result.also_changed = [d for d in differing_facts(old.facts, new.facts) if d.key in keys]
        if result.newest != good:
            result.newest_shows_it = self._shows_change(
                experiment, releases.environment_name(result.newest)
            )
            result.newest_gap = measured_ratio(
                experiment.judgement(releases.environment_name(result.newest))
            )
        if result.change == "outputs":
            result.first_divergence, result.no_divergence = find_divergence(
                self._experimenter, (environments[0], environments[1]), self._progress
            )


def _bisect(
    experimenter: Experimenter, releases: PackageReleases, outputs: bool, progress: Progress
) -> Bisection:
    good, bad = releases.in_range[0], releases.in_range[-1]
    steps = math.ceil(math.log2(len(releases.in_range) - 1))
    progress.note(
        f"{len(releases.in_range)} releases from {good} to {bad}: about {steps} to build and try."
    )
    initial = experimenter.measure_gap(
        releases.environment_at(good), releases.environment_at(bad), only_outputs=outputs
    )
    gap = initial.judgement(releases.environment_name(bad))
    assert gap
    result = Bisection(
        **experimenter.common_fields(),
        package=releases.package,
        good=good,
        bad=bad,
        gap=measured_ratio(gap),
    )
    launches = 1
    if (gap.verdict == "slower" or gap.verdict == "faster") and not outputs:
        result.change = gap.verdict
        launches = TargetGap.from_judgement(gap, initial.run.manifest.tolerance).launches
    elif initial.outputs_differ(releases.environment_name(bad)):
        result.change = "outputs"
        experimenter.follow_outputs()
    else:
        result.reason = "the good and the bad release show no change"
        if outputs:
            result.reason += " in their outputs"
        elif gap.verdict == "inconclusive":
            _, advice = advice_for_inconclusive(
                gap, METRICS[result.metric], thresholds_for(initial.run)
            )
            result.reason = f"the good and the bad release show no confirmed change. {advice[:-1]}"
        return result
    bisector = _Bisector(experimenter, releases, result, launches, progress)
    try:
        bisector.confirm(*bisector.narrow())
    except OutOfBudget:
        result.reason = "the budget ran out. Raise --budget"
    except KeyboardInterrupt:
        result.interrupted, result.reason = True, "the search was interrupted. Add --resume"
        if result.first_bad and result.change == "outputs":
            result.no_divergence = result.reason
    return result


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
    with Experimenter(spec, workload_name, "bisect", out, progress, resume) as experimenter:
        return experimenter.store_result(_bisect(experimenter, releases, outputs, progress))
