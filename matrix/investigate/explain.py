"""Implements `matrix explain`, which finds the differences that cause a gap."""

import math
from dataclasses import dataclass
from pathlib import Path

from matrix.compare.mechanisms.known_causes import matching_settings
from matrix.compare.program_verdict import LARGE_GAP
from matrix.compare.series import thresholds_for
from matrix.compare.server_verdict import sustained_runs_agree
from matrix.compare.summary import Advice, Comparison
from matrix.compare.verdict import Judgement
from matrix.errors import MatrixError
from matrix.investigate.candidate_causes import PROGRAM_FILES, EnvironmentDifferences
from matrix.investigate.cause_finder import (
    CandidateOutcome,
    CauseConclusions,
    CauseFinder,
    Experiments,
    conclusions_for_only_difference,
)
from matrix.investigate.cause_search import CandidateNames
from matrix.investigate.divergence import find_divergence
from matrix.investigate.experimenter import Experimenter, ExperimentResult, choose_workload
from matrix.investigate.findings.base import measured_ratio
from matrix.investigate.findings.explanation import Explanation, TestedSettings, UntestedDifference
from matrix.investigate.fixes import fix_code_for, fix_for, security_warning_for
from matrix.investigate.mixed_environments import TimingExperiments
from matrix.investigate.output_experiments import OUTPUTS_CHANGED, OutputExperiments
from matrix.investigate.setting_origins import SettingOrigins
from matrix.investigate.submodel_runs import EnvironmentPair
from matrix.investigate.tuning.cpu_limit import measure_limit_fixes
from matrix.measure.schedule import DEFAULT_SECONDS_PER_ENVIRONMENT
from matrix.measure.server_commands import with_server_commands
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.spec.load import Spec
from matrix.summarize.comparison import build_comparison

_MAX_NAMES_IN_PLAN = 12
# The budget limits the whole search. If the first measurement alone fills the budget, a screening
# (a short trial), two confirmations and ruling out the rest each need about as much again.
_ADVISED_BUDGET_FACTOR = 6


@dataclass(frozen=True)
class ExplainOptions:
    """What `explain` investigates, and how thoroughly."""

    # Whether to explain changed outputs instead of speed. None means only if speed has no gap.
    outputs: bool | None = False
    # Likely causes are tried before the search, and the rest is ruled out only roughly.
    is_brief: bool = False


def _plan_text(
    differences: EnvironmentDifferences, initial: ExperimentResult, budget: float | None
) -> str:
    names = list(differences.candidates)
    steps = math.ceil(math.log2(len(names))) + 1
    listed = ", ".join(names[:_MAX_NAMES_IN_PLAN]) + (
        ", ..." if len(names) > _MAX_NAMES_IN_PLAN else ""
    )
    # A screening takes about a third of the first measurement. Ruling out the rest takes the
    # default time for one environment.
    seconds = initial.run.manifest.seconds * (steps / 3 + 2) + DEFAULT_SECONDS_PER_ENVIRONMENT
    builds = sum(candidate.needs_build for candidate in differences.candidates.values())
    return (
        f"The gap is real. Differences that can be tested: {listed}.\n"
        f"Plan: about {steps} short trial{'s' * (steps > 1)} and 3 confirmations for one cause, "
        f"roughly {seconds:.0f} s"
        + (
            f", plus builds for {builds} of the differences, which are tested last."
            if builds
            else "."
        )
        + (f" The budget is only {budget:g} s." if budget and budget < seconds else "")
    )


def _tested_settings(outcome: CandidateOutcome, names: list[str], outputs: bool) -> TestedSettings:
    if outputs:
        # Here the verdict only encodes whether the outputs differ, and the ratio has no meaning.
        tested = TestedSettings(settings=names, reason=outcome.reason)
        if outcome.added:
            tested.outputs = "match" if outcome.added.verdict == "same" else "differ"
        return tested
    return TestedSettings(
        settings=names,
        removed=measured_ratio(outcome.removed) if outcome.removed else None,
        reason=outcome.reason,
        **measured_ratio(outcome.added).model_dump(),
    )


def _advise(cause: TestedSettings, differences: EnvironmentDifferences, good: int) -> None:
    """Adds each setting's origin and fix to `cause`. `good` is the side whose values are wanted."""
    bad_side = differences.pair[not good]
    origins = SettingOrigins(bad_side)
    for name in cause.settings:
        candidate = differences.candidates[name]
        good_value, origin = (
            candidate.values[good],
            origins.origin(name, candidate.values[not good]),
        )
        file_fix = origins.fix(name, good_value)
        fix = file_fix or fix_for(name, good_value, differences.pair[good].settings)
        # A shell's `export` or `unset` does not change a variable that a file such as a compose
        # file sets, so the user must edit that file.
        is_by_hand = name == PROGRAM_FILES or (file_fix and name.startswith("env."))
        if name == PROGRAM_FILES:
            origin, fix = differences.program_files_advice(good)
        if name == "git":
            origin, fix = differences.commit_advice(good)
        # This cause is a whole image or installation, whose parts were not tested separately.
        if candidate.is_installation and any(side.is_prebuilt for side in differences.pair):
            origin = (
                f"the {'image' if bad_side.settings.uses_user_image else 'installation'} itself"
            )
            fix = (
                f"Change the untested differences to match {differences.pair[good].name}, one at "
                "a time."
            )
        cause.origins.append(origin)
        cause.fixes.append(fix)
        code = (
            None
            if candidate.is_installation or is_by_hand
            else fix_code_for(name, good_value, differences.pair[good])
        )
        cause.fix_code.append(code)
    cause.warning = security_warning_for(cause.settings)


def _add_conclusions(
    result: Explanation,
    conclusions: CauseConclusions,
    differences: EnvironmentDifferences,
    gap: Judgement,
) -> None:
    candidates = differences.candidates

    def in_order(outcome: CandidateOutcome) -> list[str]:
        return [name for name in candidates if name in outcome.names]

    def tested(outcome: CandidateOutcome, names: list[str]) -> TestedSettings:
        return _tested_settings(outcome, names, outputs=bool(result.agreement))

    for outcome in conclusions.causes:
        result.causes.append(cause := tested(outcome, in_order(outcome)))
        _advise(cause, differences, good=gap.verdict == "faster")
    result.unresolved = [tested(outcome, in_order(outcome)) for outcome in conclusions.unresolved]
    for unclear in result.unresolved:
        if unclear.settings == ["git"]:
            unclear.origins = [differences.commit_advice(good=gap.verdict == "faster")[0]]
    cause_names = [name for outcome in conclusions.causes for name in outcome.names]
    # In the result, `suspects` are the differences that no experiment tested.
    result.suspects = differences.untested_differences(
        any(candidates[name].is_installation for name in cause_names)
    )
    for outcome in conclusions.ruled_out:
        without_effect = {
            name: reason
            for name in in_order(outcome)
            if (reason := differences.reason_for_no_effect(candidates[name]))
        }
        result.suspects += [
            UntestedDifference(settings=[name], reason=reason)
            for name, reason in without_effect.items()
        ]
        if names := [name for name in in_order(outcome) if name not in without_effect]:
            result.cleared.append(tested(outcome, names))
    unexplained = None if result.agreement else conclusions.unexplained
    result.unexplained = unexplained.ratio if unexplained else None
    result.unexplained_low, result.unexplained_high = (
        (unexplained.low, unexplained.high) if unexplained else (None, None)
    )


def _first_suspects(
    differences: EnvironmentDifferences, explanation: Explanation, options: ExplainOptions
) -> list[str]:
    """Returns the names of the differences that the search tests first."""
    names = [
        name
        for name, candidate in differences.candidates.items()
        if not differences.reason_for_no_effect(candidate)
    ]
    for mechanism in explanation.mechanisms:
        if matching := matching_settings(mechanism, names):
            return matching
    return differences.likely if options.is_brief else []


def _rules_out_a_gap(comparison: Comparison) -> bool:
    largest = math.inf if comparison.largest_gap is None else math.log1p(comparison.largest_gap)
    return comparison.verdict == "same" or largest <= LARGE_GAP


def _add_limit_fixes(
    result: Explanation,
    experimenter: Experimenter,
    pair: EnvironmentPair,
    initial: ExperimentResult,
    progress: Progress,
) -> None:
    """Measures better fixes than removing a CPU limit, if such a limit is a cause."""
    sides = [(side, initial.series[side.name]) for side in pair]
    fast, slow = reversed(sides) if result.gap.verdict == "faster" else sides
    is_cause = any("cpus" in cause.settings for cause in result.causes) and slow[0].settings.cpus
    is_about_speed = result.followed_speed and METRICS[result.metric].is_warm_time
    if is_cause and is_about_speed and result.gap.ratio and not result.interrupted:
        log_gap = abs(math.log(result.gap.ratio))
        try:
            result.limit_fixes = measure_limit_fixes(experimenter, fast, slow, log_gap, progress)
        except KeyboardInterrupt:
            result.interrupted = True


def _announce_cause(names: CandidateNames, progress: Progress) -> None:
    progress.note(f"Confirmed as a cause: {', '.join(sorted(names))}")


def _search(
    experimenter: Experimenter,
    differences: EnvironmentDifferences,
    initial: ExperimentResult,
    gap: Judgement,
    result: Explanation,
    options: ExplainOptions,
    progress: Progress,
) -> CauseConclusions:
    """Tests the differences. Records an interruption and the first divergence in `result`."""
    pair = differences.pair
    manifest, launches = initial.run.manifest, (initial.series[side.name].launches for side in pair)
    # The experiments only mix the settings of two sides whose blocks have passed that check.
    experimenter.checks_sustained_load = not sustained_runs_agree(
        METRICS[manifest.metric], thresholds_for(initial.run), *launches
    )
    timing = TimingExperiments(experimenter, pair, differences, progress)
    experiments: Experiments = timing
    if result.agreement:
        experiments = OutputExperiments(experimenter, timing, progress)
    elif differences.candidates:
        progress.note(_plan_text(differences, initial, experimenter.budget))
    finder = CauseFinder(
        list(differences.candidates),
        differences.without_build,
        gap,
        manifest.tolerance,
        experiments,
        suspects=_first_suspects(differences, result, options),
        is_brief=options.is_brief,
        on_cause=lambda names: _announce_cause(names, progress),
    )
    try:
        result.interrupted = finder.run().interrupted
        if result.agreement and not result.interrupted:
            result.first_divergence, result.no_divergence = find_divergence(
                experimenter, pair, progress
            )
    except KeyboardInterrupt:
        result.interrupted = True
    return finder.conclusions


def _explain(
    experimenter: Experimenter, pair: EnvironmentPair, options: ExplainOptions, progress: Progress
) -> Explanation:
    if experimenter.measurement_count:
        progress.note(f"Resuming {experimenter.folder}. Finished experiments are kept.")
    else:
        progress.note(f"Measuring the gap between {pair[0].name} and {pair[1].name}")
    outputs = options.outputs
    initial = experimenter.measure_gap(*pair, only_outputs=bool(outputs))
    manifest, gap = initial.run.manifest, initial.judgement(pair[1].name)
    assert gap
    result = Explanation(
        **experimenter.common_fields(),
        baseline=pair[0].name,
        candidate=pair[1].name,
        gap=measured_ratio(gap),
    )
    has_gap = gap.verdict in ("slower", "faster")
    if outputs or (outputs is None and not has_gap and initial.outputs_differ(pair[1].name)):
        result.agreement = initial.agreement(pair[1].name)
        has_gap, gap = result.agreement.outputs == "differ", OUTPUTS_CHANGED
    before, after = (initial.series[side.name] for side in pair)
    differences = EnvironmentDifferences(pair, (before.fingerprint, after.fingerprint))
    if not result.agreement:
        comparison = build_comparison(before, after, manifest.metric, thresholds_for(initial.run))
        result.mechanisms = comparison.mechanisms
        # Both fields say how to get a verdict if the comparison is inconclusive.
        result.to_settle, result.advice = comparison.to_settle, comparison.advice
        if options.is_brief and not has_gap and _rules_out_a_gap(comparison):
            # The comparison itself already tested all the differences together.
            everything = CandidateOutcome(frozenset(differences.candidates), gap)
            _add_conclusions(result, CauseConclusions(ruled_out=[everything]), differences, gap)
    if not has_gap:
        return result
    if not result.agreement and gap.paired and (name := differences.only_difference):
        conclusions = conclusions_for_only_difference(name, gap)
        _announce_cause(frozenset([name]), progress)
    else:
        conclusions = _search(experimenter, differences, initial, gap, result, options, progress)
    _add_conclusions(result, conclusions, differences, gap)
    if options.is_brief:
        _add_limit_fixes(result, experimenter, pair, initial, progress)
    if result.unresolved and experimenter.budget:
        # The stored spec has the same budget, which would stop the next attempt at the same point.
        budget = _ADVISED_BUDGET_FACTOR * experimenter.budget
        result.advice = Advice(resume=conclusions.can_resume, budget=budget)
    return result


def explain_spec(
    spec: Spec,
    names: tuple[str, str],
    workload: str | None,
    out: Path | None,
    progress: Progress,
    resume: bool,
    options: ExplainOptions,
) -> Explanation:
    """Measures the gap between two of a spec's environments, and finds what causes it."""
    workload_name = choose_workload(spec.workloads, workload)
    spec = with_server_commands(spec, progress)
    old, new = (
        spec.environment_for_workload(spec.environment(name), workload_name) for name in names
    )
    if old.name == new.name:
        raise MatrixError(f"A and B are both '{old.name}'. `matrix plan` lists the environments.")
    with Experimenter(spec, workload_name, "explain", out, progress, resume) as experimenter:
        return experimenter.store_result(_explain(experimenter, (old, new), options, progress))
