"""The first screen of a run: changed outputs, the verdict, its axis, where and how, what to do."""

import math
import shlex
from collections.abc import Callable
from pathlib import Path

from matrix.compare.summary import Advice, Comparison, SideGap, Summary
from matrix.report import (
    by_axis,
    changed_outputs,
    differs,
    overview,
    phases,
    verdicts,
    where,
    words,
)
from matrix.report.findings.base import ReportContext
from matrix.report.pieces import Answer, Line, Point, Topic, point
from matrix.report.upgrade import upgrade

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


def also(found: Comparison) -> list[str]:
    return list(map(words.side_gap, _news(found)))


def _also_by_workload(ranked: list[Comparison]) -> list[str]:
    """A line for each environment, metric and direction, with the first workload's figures."""
    alike: dict[tuple[str, str, str], list[tuple[str, SideGap]]] = {}
    for item in ranked:
        for gap in _news(item):
            key = item.candidate, gap.metric, gap.verdict
            alike.setdefault(key, []).append((item.workload, gap))
    return [
        f"{name} on {workload}: {words.side_gap(gap)}"
        + (f"; on {len(others)} more too" if others else "")
        for (name, _, _), ((workload, gap), *others) in alike.items()
    ]


def _outputs(found: Comparison) -> list[str]:
    agreed = found.agreement if found.outputs == "differ" else None
    return [words.outputs(found, "They"), *(changed_outputs.meaning(agreed) if agreed else [])]


def details(found: Comparison) -> list[Point]:
    """All that the words can say about one comparison."""
    return [
        *point(Topic.CAUTION, verdicts.reservations(found)),
        *point(Topic.SCOPE, [verdicts.scope(found)]),
        *point(Topic.OUTPUTS, _outputs(found) if found.verdict else []),
        *phases.points(found),
        *point(Topic.WHERE, where.lines(found)),
        *point(Topic.HOW, words.how(found)),
        *point("Also", also(found)),
        *point(Topic.HINT, words.hints(found)),
    ]


def _of_others(ranked: list[Comparison], say: Callable[[Comparison], list[str]]) -> list[str]:
    """Returns the lines that only the later comparisons have, with their candidates' names."""
    own = say(ranked[0])
    others: dict[str, list[str]] = {}
    for item in ranked[1:]:
        for text in say(item):
            others.setdefault(text, []).append(item.candidate)
    return [f"{words.some(who)}: {text}" for text, who in others.items() if text not in own]


def _within_bound(summary: Summary, ranked: list[Comparison]) -> list[str]:
    """At a lower precision `match` has a wide bound, so the bound is given."""
    lossy = {i.environment for i in summary.measurements if i.precision not in (None, "fp32")}
    return [
        f"Those of {item.candidate} match: {words.bound(item.agreement)}."
        for item in ranked
        if item.outputs == "match" and item.candidate in lossy
        if item.agreement and item.agreement.allowed
    ]


def _tally(ranked: list[Comparison]) -> list[str]:
    said = words.tally(map(words.standing, ranked))
    return [f"Of {len(ranked)} comparisons: {said}."] if len(ranked) > 1 else []


def _alike(ranked: list[Comparison]) -> list[str]:
    """Names the gaps that the headline's cannot be ranked against."""
    lead, *others = ranked
    alike = [
        f"{item.candidate} ({words.brief_verdict(item)})"
        for item in others
        if (item.workload, item.verdict) == (lead.workload, lead.verdict)
        and words.has_gap(item)
        and words.overlap(item, lead)
    ]
    return [f"That cannot be told apart from {words.some(alike)}."] if alike else []


def longer_run(summary: Summary, found: Comparison, command: str) -> list[Line]:
    """Returns the step that settles an inconclusive comparison, for a reader with no run folder."""
    if not found.to_settle or (found.heap and found.heap.decides):
        return []
    advice = found.advice or Advice()
    if not (advice.budget or advice.resume):
        return [Line(found.to_settle)]
    budget = advice.budget or 10 * math.ceil(_LONGER * max(summary.seconds, _LEAST_SECONDS) / 10)
    code = f"{command} --budget {budget:.0f}s" if command else ""
    return [
        Line("To settle it, measure for longer on a quiet machine" + ".:"[bool(code)], code=code)
    ]


def author_advice(summary: Summary) -> list[Line]:
    undecided = [item for item in summary.comparisons if not (item.heap and item.heap.decides)]
    to_settle = [
        f"To settle {item.candidate}: {item.to_settle}"
        for item in words.ranked(undecided)
        if item.to_settle
    ]
    is_cut_off = summary.interrupted or any(item.can_resume for item in summary.environments)
    if any(item.emulated for item in undecided):
        # The warning at the top has said why.
        to_settle = ["Measure on the real system, with a Python or image built for its processor."]
    said = ["Add --resume to go on."] if is_cut_off else to_settle[:1]
    logs = [
        Line(f"The log of {item.name}:", code=str(Path(summary.folder, item.log)))
        for item in summary.environments
        if item.log
    ]
    return [*logs[:1], *map(Line, said)]


def _nothing_compared(summary: Summary) -> str:
    baseline = next(item for item in summary.environments if item.name == summary.baseline)
    why = "the baseline did not run" if baseline.status != "ok" else "only one environment ran"
    return f"Nothing was compared: {why}."


def explains_timing(ranked: list[Comparison]) -> bool:
    """Under a headline about changed outputs, only a slowdown is worth explaining."""
    return ranked[0].verdict == "slower" or not changed_outputs.worst_first(ranked)


def _next(lead: Comparison, changed: list[Comparison], context: ReportContext) -> list[Line]:
    if not (spec := context.spec):
        return []
    workloads = {short: whole for whole, short in context.names.workloads.items()}

    def explain(pair: Comparison, *options: str) -> str:
        workload = ["--workload", workloads[pair.workload]] if len(workloads) > 1 else []
        return context.explain_command(spec, pair.baseline, pair.candidate, *workload, *options)

    steps = [
        Line("To find where the outputs start to differ:", code=explain(item, "--outputs"))
        for item in changed[:1]
    ]
    if lead.verdict == "slower" or (words.has_gap(lead) and not changed):
        what = "the cause of the slowdown" if changed else "the cause"
        steps.append(Line(f"To find {what}:", code=explain(lead)))
    return steps


def sections(summary: Summary, context: ReportContext) -> Answer:
    ranked = words.ranked(summary.comparisons)
    if not ranked:
        return Answer([_nothing_compared(summary)], [], advice=author_advice(summary))
    lead = ranked[0]
    several = len({item.workload for item in ranked}) > 1
    changed, is_timing = changed_outputs.worst_first(ranked), explains_timing(ranked)
    headline, lesser = changed_outputs.headline(ranked, several)
    figures = overview.both_figures(summary, lead)
    claim = verdicts.claim(lead, summary.tolerance, several, figures, names_place=is_timing)
    # The doubts about the leading comparison are among the sentences already.
    cautions = [*words.cautions(lead), *_of_others(ranked, verdicts.reservations)]
    lesser += _within_bound(summary, ranked)
    breakdown = where.lines(lead) if is_timing else []
    if breakdown and changed and changed[0].candidate != lead.candidate:
        breakdown.insert(0, Line(f"In {lead.candidate}:"))
    points = [
        *(
            changed_outputs.points(summary, changed[0], lesser)
            if changed
            else point(Topic.OUTPUTS, lesser)
        ),
        *upgrade(summary),
        *by_axis.axis_point(summary, lead.workload),
        *phases.points(lead),
        *point(Topic.WHERE, breakdown),
        *point(Topic.HOW, words.how(lead) if is_timing else []),
        *point(Topic.SCOPE, [verdicts.scope(lead)]),
        *point(Topic.CAUTION, cautions),
        *point(Topic.NEXT, _next(lead, changed, context)),
        *point(
            "Also", _also_by_workload(ranked) if several else also(lead) + _of_others(ranked, also)
        ),
        *differs.point(lead if is_timing else changed[0]),
        *point(Topic.HINT, words.hints(lead) if is_timing else []),
    ]
    sentences = [
        *filter(None, [headline]),
        claim,
        *verdicts.open_range(lead),
        *verdicts.doubts(lead),
        *_alike(ranked),
        *_tally(ranked),
    ]
    rerun = shlex.join(["matrix", "run", context.spec]) if context.spec else ""
    unsettled = [item for item in ranked if item.to_settle and not changed]
    steps = [line for item in unsettled[:1] for line in longer_run(summary, item, rerun)]
    return Answer(sentences, points, advice=author_advice(summary), next_steps=steps)
