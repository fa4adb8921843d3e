"""The first screen of a run: changed outputs, the verdict, its axis, where and how, what to do."""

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

_ALIKE = 0.2
# Four times the launches halve an interval.
_LONGER, _LEAST_SECONDS = 4, 30
# Memory grows a page at a time, so up to a page an inference the ratio is one of roundings.
_PAGE_KIB = 4


def _news(found: Comparison) -> list[SideGap]:
    """The clear gaps in other metrics, less those that tell nothing new."""

    def is_news(gap: SideGap) -> bool:
        if gap.metric == "growth":
            return max(gap.baseline or 0, gap.candidate or 0) > _PAGE_KIB
        follows = gap.metric in ("cpu", "first") and gap.verdict == found.verdict
        return not (follows and abs(math.log(gap.ratio / (found.ratio or 1))) < _ALIKE)

    return list(filter(is_news, found.other_gaps))


def other_metric_lines(found: Comparison) -> list[str]:
    return list(map(words.other_metric_gap, _news(found)))


def _also_by_workload(ranked: list[Comparison]) -> list[str]:
    """A line for each environment, metric and direction, with the first workload's figures."""
    alike: dict[tuple[str, str, str], list[tuple[str, SideGap]]] = {}
    for item in ranked:
        for gap in _news(item):
            key = item.candidate, gap.metric, gap.verdict
            alike.setdefault(key, []).append((item.workload, gap))
    return [
        f"{name} on {workload}: {words.other_metric_gap(gap)}"
        + (f"; on {len(others)} more too" if others else "")
        for (name, _, _), ((workload, gap), *others) in alike.items()
    ]


def _outputs(found: Comparison) -> list[str]:
    agreed = found.agreement if found.outputs == "differ" else None
    return [
        words.outputs_sentence(found, "They"),
        *(changed_outputs.interpretation(agreed) if agreed else []),
    ]


def comparison_sections(found: Comparison) -> list[ReportSection]:
    """All that the words can say about one comparison."""
    return [
        *optional_section(SectionLabel.CAUTION, verdicts.all_caveats(found)),
        *optional_section(SectionLabel.SCOPE, [verdicts.scope(found)]),
        *optional_section(SectionLabel.OUTPUTS, _outputs(found) if found.verdict else []),
        *phases.phase_sections(found),
        *optional_section(SectionLabel.WHERE, gap_breakdown.breakdown_lines(found)),
        *optional_section(SectionLabel.HOW, words.mechanism_lines(found)),
        *optional_section("Also", other_metric_lines(found)),
        *optional_section(SectionLabel.HINT, words.hints(found)),
    ]


def _of_others(ranked: list[Comparison], say: Callable[[Comparison], list[str]]) -> list[str]:
    """Returns the lines that only the later comparisons have, with their candidates' names."""
    own = say(ranked[0])
    others: dict[str, list[str]] = {}
    for item in ranked[1:]:
        for text in say(item):
            others.setdefault(text, []).append(item.candidate)
    return [
        f"{words.abbreviated_list(who)}: {text}" for text, who in others.items() if text not in own
    ]


def _within_bound(summary: Summary, ranked: list[Comparison]) -> list[str]:
    """At a lower precision `match` has a wide bound, so the bound is given."""
    lossy = {i.environment for i in summary.measurements if i.precision not in (None, "fp32")}
    return [
        f"Those of {item.candidate} match: {words.error_and_limit(item.agreement)}."
        for item in ranked
        if item.outputs == "match" and item.candidate in lossy
        if item.agreement and item.agreement.allowed
    ]


def _tally(ranked: list[Comparison]) -> list[str]:
    said = words.count_labels(map(words.verdict_label, ranked))
    return [f"Of {len(ranked)} comparisons: {said}."] if len(ranked) > 1 else []


def _alike(ranked: list[Comparison]) -> list[str]:
    """Names the gaps that the headline's cannot be ranked against."""
    lead, *others = ranked
    alike = [
        f"{item.candidate} ({words.brief_verdict(item)})"
        for item in others
        if (item.workload, item.verdict) == (lead.workload, lead.verdict)
        and words.has_gap(item)
        and words.intervals_overlap(item, lead)
    ]
    return [f"That cannot be told apart from {words.abbreviated_list(alike)}."] if alike else []


def longer_run_advice(summary: Summary, found: Comparison, command: str) -> list[ReportLine]:
    """Returns the step that settles an inconclusive comparison, for a reader with no run folder."""
    if not found.to_settle or (found.heap and found.heap.decides):
        return []
    advice = found.advice or Advice()
    if not (advice.budget or advice.resume):
        return [ReportLine(found.to_settle)]
    budget = advice.budget or 10 * math.ceil(_LONGER * max(summary.seconds, _LEAST_SECONDS) / 10)
    code = f"{command} --budget {budget:.0f}s" if command else ""
    return [
        ReportLine(
            "To settle it, measure for longer on a quiet machine" + ".:"[bool(code)], code=code
        )
    ]


def author_advice(summary: Summary) -> list[ReportLine]:
    undecided = [item for item in summary.comparisons if not (item.heap and item.heap.decides)]
    to_settle = [
        f"To settle {item.candidate}: {item.to_settle}"
        for item in words.most_urgent_first(undecided)
        if item.to_settle
    ]
    is_cut_off = summary.interrupted or any(item.can_resume for item in summary.environments)
    if any(item.emulated for item in undecided):
        # The warning at the top has said why.
        to_settle = ["Measure on the real system, with a Python or image built for its processor."]
    said = ["Add --resume to go on."] if is_cut_off else to_settle[:1]
    logs = [
        ReportLine(f"The log of {item.name}:", code=str(Path(summary.folder, item.log)))
        for item in summary.environments
        if item.log
    ]
    return [*logs[:1], *map(ReportLine, said)]


def _nothing_compared(summary: Summary) -> str:
    baseline = next(item for item in summary.environments if item.name == summary.baseline)
    why = "the baseline did not run" if baseline.status != "ok" else "only one environment ran"
    return f"Nothing was compared: {why}."


def explains_timing(ranked: list[Comparison]) -> bool:
    """Under a headline about changed outputs, only a slowdown is worth explaining."""
    return ranked[0].verdict == "slower" or not changed_outputs.worst_first(ranked)


def _next(lead: Comparison, changed: list[Comparison], context: ReportContext) -> list[ReportLine]:
    if not (spec := context.spec):
        return []
    workloads = {short: whole for whole, short in context.names.workloads.items()}

    def explain(pair: Comparison, *options: str) -> str:
        workload = ["--workload", workloads[pair.workload]] if len(workloads) > 1 else []
        return context.explain_command(spec, pair.baseline, pair.candidate, *workload, *options)

    steps = [
        ReportLine("To find where the outputs start to differ:", code=explain(item, "--outputs"))
        for item in changed[:1]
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
    several = len({item.workload for item in ranked}) > 1
    changed, is_timing = changed_outputs.worst_first(ranked), explains_timing(ranked)
    headline, lesser = changed_outputs.headline(ranked, several)
    figures = overview.baseline_and_candidate_figures(summary, lead)
    claim = verdicts.verdict_sentence(
        lead, summary.tolerance, several, figures, names_place=is_timing
    )
    # The doubts about the leading comparison are among the sentences already.
    cautions = [*words.cautions(lead), *_of_others(ranked, verdicts.all_caveats)]
    lesser += _within_bound(summary, ranked)
    breakdown = gap_breakdown.breakdown_lines(lead) if is_timing else []
    if breakdown and changed and changed[0].candidate != lead.candidate:
        breakdown.insert(0, ReportLine(f"In {lead.candidate}:"))
    points = [
        *(
            changed_outputs.output_sections(summary, changed[0], lesser)
            if changed
            else optional_section(SectionLabel.OUTPUTS, lesser)
        ),
        *upgrade_sections(summary),
        *axis_effects.axis_sections(summary, lead.workload),
        *phases.phase_sections(lead),
        *optional_section(SectionLabel.WHERE, breakdown),
        *optional_section(SectionLabel.HOW, words.mechanism_lines(lead) if is_timing else []),
        *optional_section(SectionLabel.SCOPE, [verdicts.scope(lead)]),
        *optional_section(SectionLabel.CAUTION, cautions),
        *optional_section(SectionLabel.NEXT, _next(lead, changed, context)),
        *optional_section(
            "Also",
            _also_by_workload(ranked)
            if several
            else other_metric_lines(lead) + _of_others(ranked, other_metric_lines),
        ),
        *difference_text.difference_sections(lead if is_timing else changed[0]),
        *optional_section(SectionLabel.HINT, words.hints(lead) if is_timing else []),
    ]
    sentences = [
        *filter(None, [headline]),
        claim,
        *verdicts.inconclusive_range(lead),
        *verdicts.essential_caveats(lead),
        *_alike(ranked),
        *_tally(ranked),
    ]
    rerun = shlex.join(["matrix", "run", context.spec]) if context.spec else ""
    unsettled = [item for item in ranked if item.to_settle and not changed]
    steps = [line for item in unsettled[:1] for line in longer_run_advice(summary, item, rerun)]
    return FirstScreen(sentences, points, author_advice=author_advice(summary), next_steps=steps)
