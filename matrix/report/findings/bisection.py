"""Writes the first screen of the report of `matrix bisect`."""

import shlex
from collections.abc import Iterator

from packaging.version import Version

from matrix.compare.summary import Comparison
from matrix.engines import PYTHON_ENGINES
from matrix.investigate.findings.bisection import Bisection
from matrix.report import changed_outputs, failures, gap_breakdown, verdicts, words
from matrix.report.findings.base import ReportContext
from matrix.report.findings.phrases import divergence, gap_words, ratio_words
from matrix.report.sections import (
    FirstScreen,
    ReportLine,
    ReportTable,
    SectionLabel,
    optional_section,
)
from matrix.requirements import format_requirement

_NEWEST_RELEASE_WORDS = {
    True: "still has the change",
    False: "no longer has the change",
    None: "gave no clear answer",
}


def _sentences(bisection: Bisection) -> Iterator[str]:
    is_timed = bisection.change != "outputs"
    if not (bisection.first_bad and bisection.step):
        yield f"No release was identified: {bisection.reason}."
        if is_timed and bisection.gap.verdict != "inconclusive":
            gap = gap_words(bisection.gap, bisection.metric)
            yield f"{bisection.bad} has {gap} of {bisection.good}."
        return
    change = (
        f"{gap_words(bisection.step, bisection.metric)} of"
        if is_timed
        else "different outputs from"
    )
    first = f"{bisection.package} {bisection.first_bad}"
    yield f"{first} is the first release with the change: it has {change} {bisection.last_good}."
    if bisection.skipped_between:
        skipped = ", ".join(bisection.skipped_between)
        yield f"The change may have come in {skipped}, which could not be run."
    if bisection.newest_gap:
        size = f": {ratio_words(bisection.newest_gap)}" if is_timed else ""
        outcome = _NEWEST_RELEASE_WORDS[bisection.newest_shows_it]
        yield f"The newest release, {bisection.newest}, {outcome}{size}."


def _releases(bisection: Bisection) -> ReportTable:
    """Returns a table of the tested releases and both ends of the range, in version order."""
    size = (
        f": {ratio_words(bisection.gap)} that of {bisection.good}"
        if bisection.change != "outputs"
        else ""
    )
    rows = {
        bisection.good: ["good", "start of the range"],
        bisection.bad: [
            "bad" if bisection.change else "no change shown",
            f"end of the range{size}",
        ],
        **{
            step.version: [step.result, failures.readable_error(step.reason) if step.reason else ""]
            for step in bisection.probes
        },
    }
    if bisection.newest and bisection.newest_gap:
        result = {True: "bad", False: "good", None: "unclear"}[bisection.newest_shows_it]
        rows.setdefault(bisection.newest, [result, "the newest release"])
    for version, remark in ((bisection.last_good, "last good"), (bisection.first_bad, "first bad")):
        if version in rows:
            rows[version][0] = remark
    listed = [[version, *rows[version]] for version in sorted(rows, key=Version)]
    return ReportTable("Releases tried", ["release", "result", "remark"], listed)


def _pin_advice(bisection: Bisection, end_comparison: Comparison | None) -> list[ReportLine]:
    if not (bisection.first_bad and bisection.last_good) or bisection.change == "faster":
        return []
    engine = PYTHON_ENGINES.get(bisection.package)
    changed = {
        difference.key for difference in (end_comparison.differences if end_comparison else [])
    }
    # A runtime that was built from source has no package to pin.
    names = (
        [name for name in engine.distributions if f"packages.{name}" in changed]
        if engine
        else [bisection.package]
    )
    code = (
        f"pip install {shlex.quote(format_requirement(names[0], bisection.last_good))}"
        if names
        else ""
    )
    stay = (
        f"Move on to {bisection.newest}, or stay" if bisection.newest_shows_it is False else "Stay"
    )
    text = f"{stay} on {bisection.package} {bisection.last_good}"
    return [ReportLine(text + (":" if code else "."), code=code)]


def sections(bisection: Bisection, context: ReportContext) -> FirstScreen:
    """Returns the first screen.

    The run's summary compares the two ends of the range. The releases between are in `probes`.
    """
    end_comparison = next(iter(context.summary.comparisons), None)
    timed = end_comparison if bisection.change != "outputs" else None
    where_lines = (
        gap_breakdown.breakdown_lines(timed)
        if timed
        else list(map(ReportLine, divergence(bisection.first_divergence, bisection.no_divergence)))
    )
    if (
        timed
        and where_lines
        and (bisection.good, bisection.bad) != (bisection.last_good, bisection.first_bad)
    ):
        where_lines.append(
            ReportLine(f"These times compare {bisection.good} with {bisection.bad}.")
        )
    others = ", ".join(f"{d.key} {d.baseline} → {d.candidate}" for d in bisection.also_changed)
    also = (
        f"That release also changed {others}. To find which change is the cause, run matrix "
        "explain."
    )
    differ = (
        [f"In {bisection.bad}, {changed_outputs.difference_detail(end_comparison)}"]
        if end_comparison and end_comparison.outputs == "differ"
        else []
    )
    report_sections = [
        *optional_section(SectionLabel.OUTPUTS, differ),
        *optional_section(SectionLabel.WHERE, where_lines),
        *optional_section(
            SectionLabel.HOW, words.mechanism_lines(timed, advises=False) if timed else []
        ),
        *optional_section(
            SectionLabel.CAUTION, [others and also, *(verdicts.all_caveats(timed) if timed else [])]
        ),
        *optional_section(SectionLabel.FIX, _pin_advice(bisection, end_comparison)),
    ]
    return FirstScreen(list(_sentences(bisection)), report_sections, [_releases(bisection)])
