"""`matrix explain`: which of the differences between two environments make their gap."""

import math
from pathlib import Path

from matrix.compare.summarize import standard_of
from matrix.compare.verdict import Judgement, what_would_settle
from matrix.errors import MatrixError
from matrix.investigate.candidates import Differences
from matrix.investigate.experimenter import Experimenter, Trial, choose_workload
from matrix.investigate.findings import Explanation, Suspect, Tested, measured
from matrix.investigate.fixes import fix_for, warning_for
from matrix.investigate.hybrids import RealExperiments
from matrix.investigate.inquiry import Conclusions, Inquiry, Outcome
from matrix.measure.schedule import SECONDS_EACH
from matrix.progress import Progress
from matrix.spec.environment import Environment
from matrix.spec.load import Spec

_NAMED_IN_PLAN = 12


def _plan(differences: Differences, first: Trial, budget: float | None) -> str:
    names = list(differences.candidates)
    steps = math.ceil(math.log2(len(names))) + 1
    listed = ", ".join(names[:_NAMED_IN_PLAN]) + (", ..." if len(names) > _NAMED_IN_PLAN else "")
    # A screening costs about a third of the first measurement. Clearing the rest takes its budget.
    seconds = first.run.manifest.seconds * (steps / 3 + 2) + SECONDS_EACH
    builds = sum(candidate.needs_build for candidate in differences.candidates.values())
    return (
        f"The gap is real. {len(names)} differences can be tested: {listed}.\n"
        f"Plan: about {steps} screenings and 3 confirmations for one cause, roughly {seconds:.0f} s"
        + (f", plus builds for the {builds} that need one; those come last." if builds else ".")
        + (f" The budget is only {budget:g} s." if budget and budget < seconds else "")
    )


def _tested(outcome: Outcome, names: list[str]) -> Tested:
    return Tested(
        settings=names,
        removed=measured(outcome.removed) if outcome.removed else None,
        reason=outcome.reason,
        **measured(outcome.added).model_dump(),
    )


def _conclude(
    result: Explanation, found: Conclusions, differences: Differences, gap: Judgement
) -> None:
    candidates = differences.candidates

    def in_order(outcome: Outcome) -> list[str]:
        return [name for name in candidates if name in outcome.names]

    for outcome in found.causes:
        cause = _tested(outcome, in_order(outcome))
        faster = gap.verdict == "faster"
        cause.fixes = [
            fix_for(name, candidates[name].values[faster], differences.pair[faster].settings)
            for name in cause.settings
        ]
        cause.warning = warning_for(cause.settings)
        result.causes.append(cause)
    result.unresolved = [_tested(outcome, in_order(outcome)) for outcome in found.unresolved]
    blamed = [name for outcome in found.causes for name in outcome.names]
    result.suspects = differences.suspects(any(candidates[name].is_place for name in blamed))
    for outcome in found.cleared:
        idle = {
            name: why
            for name in in_order(outcome)
            if (why := differences.without_effect(candidates[name]))
        }
        result.suspects += [Suspect(settings=[name], reason=why) for name, why in idle.items()]
        if names := [name for name in in_order(outcome) if name not in idle]:
            result.cleared.append(_tested(outcome, names))
    left = found.unexplained
    result.unexplained = left.ratio if left else None
    result.unexplained_low, result.unexplained_high = (
        (left.low, left.high) if left else (None, None)
    )


def _explain(
    experimenter: Experimenter, pair: tuple[Environment, Environment], progress: Progress
) -> Explanation:
    if experimenter.count:
        progress.note(f"Going on with {experimenter.folder}. What is settled there is kept.")
    else:
        progress.note(f"Measuring the gap between {pair[0].name} and {pair[1].name}")
    first = experimenter.establish(*pair)
    manifest, gap = first.run.manifest, first.judgement(pair[1].name)
    assert gap
    result = Explanation(
        **experimenter.heading(), baseline=pair[0].name, candidate=pair[1].name, gap=measured(gap)
    )
    if gap.verdict == "inconclusive":
        result.to_settle = what_would_settle(gap, standard_of(first.run))
    if gap.verdict not in ("slower", "faster"):
        return result
    old, new = (first.series[side.name].description for side in pair)
    differences = Differences(pair, (old, new))
    if differences.candidates:
        progress.note(_plan(differences, first, experimenter.budget))
    experiments = RealExperiments(experimenter, pair, differences, progress)
    inquiry = Inquiry(
        list(differences.candidates), differences.free, gap, manifest.tolerance, experiments
    )
    try:
        inquiry.run()
    except KeyboardInterrupt:
        result.interrupted = True
    _conclude(result, inquiry.found, differences, gap)
    return result


def explain_spec(
    spec: Spec,
    names: tuple[str, str],
    workload: str | None,
    out: Path | None,
    progress: Progress,
    resume: bool = False,
) -> Explanation:
    """Measures the gap between two of a spec's environments, and finds what causes it."""
    chosen = choose_workload(spec.workloads, workload)
    old, new = (spec.working_on(spec.environment(name), chosen) for name in names)
    if old.name == new.name:
        raise MatrixError(f"A and B are both '{old.name}'. `matrix plan` lists the environments.")
    with Experimenter(spec, chosen, "explain", out, progress, resume) as experimenter:
        return experimenter.keep(_explain(experimenter, (old, new), progress))
