"""Writes the first screen of a run's report: the verdict, its details and the next steps."""

import math
import shlex
from collections.abc import Callable
from pathlib import Path

from matrix.compare.summary import Advice, Comparison, SideGap, Summary
from matrix.report import (
    axis_effects,
    changed_outputs,
    difference_text,
    gap_breakdown,
    overview,
    phases,
    server_load,
    verdicts,
    words,
)
from matrix.report.findings.base import ReportContext
from matrix.report.sections import (
    FirstScreen,
    ReportLine,
    ReportSection,
    SectionLabel,
    optional_section,
)
from matrix.report.upgrade import upgrade_sections

_SIMILAR_LOG_RATIO = 0.2
# Four times as many launches halve a confidence interval.
_BUDGET_FACTOR, _MIN_SECONDS = 4, 30
# Memory grows by whole pages, so a ratio below one page per inference only reflects rounding.
_PAGE_KIB = 4


def _notable_gaps(comparison: Comparison) -> list[SideGap]:
    """Returns the clear gaps in other metrics, except gaps that only repeat the main result."""

    def is_notable(gap: SideGap) -> bool:
        if gap.metric == "growth":
            return max(gap.baseline or 0, gap.candidate or 0) > _PAGE_KIB
        follows = gap.metric in ("cpu", "first") and gap.verdict == comparison.verdict
        return not (
            follows and abs(math.log(gap.ratio / (comparison.ratio or 1))) < _SIMILAR_LOG_RATIO
        )

    return list(filter(is_notable, comparison.other_gaps))


def other_metric_lines(comparison: Comparison) -> list[str]:
    return [words.other_metric_gap(gap, comparison.per) for gap in _notable_gaps(comparison)]


def _other_metrics_by_workload(ranked: list[Comparison]) -> list[str]:
    """Returns a line per environment, metric and direction, with the first workload's figures."""
    groups: dict[tuple[str, str, str], list[tuple[str, SideGap]]] = {}
    for comparison in ranked:
        for gap in _notable_gaps(comparison):
            key = comparison.candidate, gap.metric, gap.verdict
            groups.setdefault(key, []).append((comparison.workload, gap))
    return [
        f"{name} on {workload}: {words.other_metric_gap(gap, ranked[0].per)}"
        + (f"; also on {words.counted(len(others), 'more workload')}" if others else "")
        for (name, _, _), ((workload, gap), *others) in groups.items()
    ]


def _outputs(comparison: Comparison) -> list[str]:
    agreement = comparison.agreement if comparison.outputs == "differ" else None
    return [
        words.outputs_sentence(comparison, "The outputs"),
        *(
            changed_outputs.interpretation(agreement)
            if agreement
            else words.ignored_fields(comparison.agreement)
        ),
    ]


def comparison_sections(comparison: Comparison) -> list[ReportSection]:
    """Returns all the text sections about one comparison, for the report's details."""
    return [
        *optional_section(SectionLabel.CAUTION, verdicts.all_caveats(comparison)),
        *optional_section(SectionLabel.SCOPE, [verdicts.scope(comparison)]),
        *optional_section(SectionLabel.OUTPUTS, _outputs(comparison) if comparison.verdict else []),
        *phases.phase_sections(comparison),
        *optional_section(SectionLabel.WHERE, gap_breakdown.breakdown_lines(comparison)),
        *optional_section("Functions", comparison.function_notes),
        *optional_section(SectionLabel.HOW, words.mechanism_lines(comparison)),
        *optional_section("Metrics", other_metric_lines(comparison)),
        *optional_section(SectionLabel.HINT, words.hints(comparison)),
    ]


def _lines_of_other_comparisons(
    ranked: list[Comparison], lines_of: Callable[[Comparison], list[str]]
) -> list[str]:
    """Returns the lines that only the later comparisons have, with their candidates' names."""
    lead_lines = lines_of(ranked[0])
    others: dict[str, list[str]] = {}
    for comparison in ranked[1:]:
        for text in lines_of(comparison):
            others.setdefault(text, []).append(comparison.candidate)
    return [
        f"{words.abbreviated_list(candidates)}: {text}"
        for text, candidates in others.items()
        if text not in lead_lines
    ]


def _lossy_match_lines(summary: Summary, ranked: list[Comparison]) -> list[str]:
    """Returns the error and its limit for lower precisions, where `match` allows a large error."""
    lossy = {
        measurement.environment
        for measurement in summary.measurements
        if measurement.precision not in (None, "fp32")
    }
    return [
        f"The outputs of {comparison.candidate} match: "
        f"{words.error_and_limit(comparison.agreement)}."
        for comparison in ranked
        if comparison.outputs == "match" and comparison.candidate in lossy
        if comparison.agreement and comparison.agreement.allowed
    ]


def _tally(ranked: list[Comparison]) -> list[str]:
    counts = words.count_labels(map(words.verdict_label, ranked))
    return [f"Of {len(ranked)} comparisons: {counts}."] if len(ranked) > 1 else []


def _overlapping_gaps(ranked: list[Comparison]) -> list[str]:
    """Returns a sentence that names the gaps whose confidence intervals overlap the headline's."""
    lead, *others = ranked
    overlapping = [
        f"{comparison.candidate} ({words.brief_verdict(comparison)})"
        for comparison in others
        if (comparison.workload, comparison.verdict) == (lead.workload, lead.verdict)
        and words.has_gap(comparison)
        and words.intervals_overlap(comparison, lead)
    ]
    names = words.abbreviated_list(overlapping)
    sentence = f"This result cannot be ranked against {names}: the confidence intervals overlap."
    return [sentence] if overlapping else []


def longer_run_advice(summary: Summary, comparison: Comparison, command: str) -> list[ReportLine]:
    """Returns the step that gives an inconclusive comparison a verdict.

    A reader who does not have the run folder can take this step.
    """
    # `heap.decides` means that the verdict differs with and without heap trimming (giving freed
    # memory back to the kernel), so a longer run cannot help.
    if not comparison.to_settle or (comparison.heap and comparison.heap.decides):
        return []
    advice = comparison.advice or Advice()
    if not (advice.budget or advice.resume):
        return [ReportLine(comparison.to_settle)]
    budget = advice.budget or 10 * math.ceil(
        _BUDGET_FACTOR * max(summary.seconds, _MIN_SECONDS) / 10
    )
    code = f"{command} --budget {budget:.0f}s" if command else ""
    return [
        ReportLine(
            "To get a verdict, measure for longer on a quiet machine" + ".:"[bool(code)], code=code
        )
    ]


def author_advice(summary: Summary) -> list[ReportLine]:
    """Returns the steps that need the run folder, such as reading a log or resuming.

    Only the author of the run has that folder. A reader of a shared report does not.
    """
    # More launches cannot help a verdict that differs with and without heap trimming.
    undecided = [
        comparison
        for comparison in summary.comparisons
        if not (comparison.heap and comparison.heap.decides)
    ]
    to_settle = [
        f"For a verdict on {comparison.candidate}: {comparison.to_settle}"
        for comparison in words.most_urgent_first(undecided)
        if comparison.to_settle
    ]
    is_cut_off = summary.interrupted or any(
        environment.can_resume for environment in summary.environments
    )
    if any(comparison.emulated for comparison in undecided):
        # The warning at the top of the report already gives the reason.
        to_settle = ["Measure on the real system, with a Python or image built for its processor."]
    advice = ["Add --resume to continue."] if is_cut_off else to_settle[:1]
    logs = [
        ReportLine(
            f"The log of {environment.name}:", code=str(Path(summary.folder, environment.log))
        )
        for environment in summary.environments
        if environment.log
    ]
    return [*logs[:1], *map(ReportLine, advice)]


def _nothing_compared(summary: Summary) -> str:
    baseline = next(
        environment for environment in summary.environments if environment.name == summary.baseline
    )
    why = "the baseline did not run" if baseline.status != "ok" else "only one environment ran"
    return f"Nothing was compared: {why}."


def explains_timing(ranked: list[Comparison]) -> bool:
    """Returns whether to explain the timing. If outputs changed, only a slowdown is explained."""
    return ranked[0].verdict == "slower" or not changed_outputs.worst_first(ranked)


def _explain_steps(
    lead: Comparison, changed: list[Comparison], context: ReportContext
) -> list[ReportLine]:
    if not (spec := context.spec):
        return []
    workloads = {short: whole for whole, short in context.names.workloads.items()}

    def explain(pair: Comparison, *options: str) -> str:
        workload = ["--workload", workloads[pair.workload]] if len(workloads) > 1 else []
        return context.explain_command(spec, pair.baseline, pair.candidate, *workload, *options)

    steps = [
        ReportLine(
            "To find the setting that changes the responses:"
            if comparison.per == "request"
            else "To find where the outputs start to differ:",
            code=explain(comparison, "--outputs"),
        )
        for comparison in changed[:1]
    ]
    if lead.verdict == "slower" or (words.has_gap(lead) and not changed):
        what = "the cause of the slowdown" if changed else "the cause"
        steps.append(ReportLine(f"To find {what}:", code=explain(lead)))
    return steps


def sections(summary: Summary, context: ReportContext) -> FirstScreen:
    ranked = words.most_urgent_first(summary.comparisons)
    if not ranked:
        return FirstScreen([_nothing_compared(summary)], [], author_advice=author_advice(summary))
    lead = ranked[0]
    several = len({comparison.workload for comparison in ranked}) > 1
    changed, is_timing = changed_outputs.worst_first(ranked), explains_timing(ranked)
    headline, smaller_changes = changed_outputs.headline(ranked, several)
    figures = overview.baseline_and_candidate_figures(summary, lead)
    claim = verdicts.verdict_sentence(
        lead, summary.tolerance, several, figures, includes_location=is_timing
    )
    # The essential caveats of the leading comparison are already in the sentences.
    cautions = [*words.cautions(lead), *_lines_of_other_comparisons(ranked, verdicts.all_caveats)]
    smaller_changes += _lossy_match_lines(summary, ranked)
    smaller_changes += [] if changed else words.ignored_fields(lead.agreement)
    breakdown = gap_breakdown.breakdown_lines(lead) if is_timing else []
    if breakdown and changed and changed[0].candidate != lead.candidate:
        breakdown.insert(0, ReportLine(f"In {lead.candidate}:"))
    report_sections = [
        *(
            changed_outputs.output_sections(summary, changed[0], smaller_changes)
            if changed
            else optional_section(SectionLabel.OUTPUTS, smaller_changes)
        ),
        *upgrade_sections(summary),
        *axis_effects.axis_sections(summary, lead.workload),
        *phases.phase_sections(lead),
        *optional_section(SectionLabel.WHERE, breakdown),
        *optional_section(SectionLabel.HOW, words.mechanism_lines(lead) if is_timing else []),
        *server_load.load_sections(summary, lead),
        *optional_section("Functions", lead.function_notes if is_timing else []),
        *optional_section(SectionLabel.SCOPE, [verdicts.scope(lead)]),
        *optional_section(SectionLabel.CAUTION, cautions),
        *optional_section(SectionLabel.NEXT, _explain_steps(lead, changed, context)),
        *optional_section(
            "Metrics",
            _other_metrics_by_workload(ranked)
            if several
            else other_metric_lines(lead) + _lines_of_other_comparisons(ranked, other_metric_lines),
        ),
        *difference_text.difference_sections(lead if is_timing else changed[0]),
        *optional_section(SectionLabel.HINT, words.hints(lead) if is_timing else []),
    ]
    sentences = [
        *filter(None, [headline]),
        claim,
        *verdicts.inconclusive_range(lead),
        *verdicts.essential_caveats(lead),
        *_overlapping_gaps(ranked),
        *_tally(ranked),
    ]
    rerun = shlex.join(["matrix", "run", context.spec]) if context.spec else ""
    unsettled = [comparison for comparison in ranked if comparison.to_settle and not changed]
    steps = [
        line
        for comparison in unsettled[:1]
        for line in longer_run_advice(summary, comparison, rerun)
    ]
    return FirstScreen(
        sentences, report_sections, author_advice=author_advice(summary), next_steps=steps
    )
