"""Writes the first screen of the report of `matrix bisect`."""

import shlex
from collections.abc import Iterator

from packaging.version import Version

from matrix.compare.summary import Comparison
from matrix.engines import PYTHON_ENGINES
from matrix.investigate.findings.bisection import Bisection
from matrix.report import changed_outputs, failures, gap_breakdown, verdicts, words
from matrix.report.findings.base import ReportContext
from matrix.report.findings.commit_changes import commit_sections
from matrix.report.findings.phrases import divergence, gap_words, ratio_words
from matrix.report.sections import (
    FirstScreen,
    ReportLine,
    ReportTable,
    SectionLabel,
    optional_section,
)
from matrix.requirements import format_requirement
from matrix.spec.git.repository import short_id

_NEWEST_RELEASE_WORDS = {
    True: "still has the change",
    False: "no longer has the change",
    None: "gave no clear answer",
}


def _label(bisection: Bisection, version: str | None) -> str:
    return short_id(version) if version and bisection.kind == "commit" else version or ""


def _description(bisection: Bisection, version: str) -> str:
    """Returns a commit's date and subject. Other versions have no description."""
    found = (commit for commit in bisection.commits if commit.id == version)
    return next((f"{commit.date} {commit.subject}" for commit in found), "")


def _sentences(bisection: Bisection) -> Iterator[str]:
    is_timed, kind = bisection.change != "outputs", bisection.kind
    good, bad, last_good, first_bad = (
        _label(bisection, version)
        for version in (bisection.good, bisection.bad, bisection.last_good, bisection.first_bad)
    )
    whole_gap = f"{bad} has {gap_words(bisection.gap, bisection.metric)} of {good}."
    if not (bisection.first_bad and bisection.step):
        yield f"No {kind} was identified: {bisection.reason}."
        if is_timed and bisection.gap.verdict != "inconclusive":
            yield whole_gap
        return
    change = (
        f"{gap_words(bisection.step, bisection.metric)} of"
        if is_timed
        else "different outputs from"
    )
    first = f"{bisection.package} {first_bad}" if kind == "release" else first_bad
    skipped = [_label(bisection, version) for version in bisection.skipped_between]
    if skipped and kind != "release":
        yield (
            f"The change came in one of {len(skipped) + 1} {kind}s, from {skipped[0]} to {first}: "
            f"{first} has {change} {last_good}."
        )
    else:
        part = (
            "has a part of the change"
            if bisection.is_spread
            else f"is the first {kind} with the change"
        )
        yield f"{first} {part}: it has {change} {last_good}."
    if description := _description(bisection, bisection.first_bad):
        yield f"Commit {first_bad}: {description}"
    if skipped:
        listed = words.abbreviated_list(skipped) if kind == "commit" else ", ".join(skipped)
        yield f"The change may have come in {listed}, which could not be run."
    if bisection.is_spread:
        yield f"The gap is spread over several {kind}s: {whole_gap}"
    if bisection.newest_gap:
        size = f": {ratio_words(bisection.newest_gap)}" if is_timed else ""
        outcome = _NEWEST_RELEASE_WORDS[bisection.newest_shows_it]
        yield f"The newest release, {bisection.newest}, {outcome}{size}."


def _tried_versions(bisection: Bisection) -> ReportTable:
    """Returns a table of the tested versions and both ends of the range, oldest first."""
    size = (
        f": {ratio_words(bisection.gap)} that of {_label(bisection, bisection.good)}"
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
            step.version: [
                step.result,
                failures.readable_error(step.reason)
                if step.reason
                else _description(bisection, step.version),
            ]
            for step in bisection.probes
        },
    }
    if bisection.newest and bisection.newest_gap:
        result = {True: "bad", False: "good", None: "unclear"}[bisection.newest_shows_it]
        rows.setdefault(bisection.newest, [result, "the newest release"])
    for version, remark in ((bisection.last_good, "last good"), (bisection.first_bad, "first bad")):
        if version in rows:
            rows[version][0] = remark
    # A commit that is older than the range has no position, and comes first.
    positions = {version: position for position, version in enumerate(bisection.versions)}
    ordered = (
        sorted(rows, key=Version)
        if bisection.kind == "release"
        else sorted(rows, key=lambda version: positions.get(version, -1))
    )
    listed = [[_label(bisection, version), *rows[version]] for version in ordered]
    return ReportTable(
        f"{bisection.kind.title()}s tried", [bisection.kind, "result", "remark"], listed
    )


def _pin_advice(bisection: Bisection, end_comparison: Comparison | None) -> list[ReportLine]:
    if not (bisection.first_bad and bisection.last_good) or bisection.change == "faster":
        return []
    if bisection.kind != "release":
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

    The run's summary compares the two ends of the range. The versions between are in `probes`.
    """
    good, bad = _label(bisection, bisection.good), _label(bisection, bisection.bad)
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
        where_lines.append(ReportLine(f"These times compare {good} with {bad}."))
    others = ", ".join(f"{d.key} {d.baseline} → {d.candidate}" for d in bisection.also_changed)
    also = (
        f"That release also changed {others}. To find which change is the cause, run matrix "
        "explain."
        if bisection.kind == "release"
        else f"That {bisection.kind} changed {others}. `matrix why` on the last good and the first "
        f"bad {bisection.kind} tests which change is the cause."
    )
    differ = (
        [f"In {bad}, {changed_outputs.difference_detail(end_comparison)}"]
        if end_comparison and end_comparison.outputs == "differ"
        else []
    )
    report_sections = [
        *optional_section(SectionLabel.OUTPUTS, differ),
        *optional_section(SectionLabel.WHERE, where_lines),
        *commit_sections(bisection),
        *optional_section(
            SectionLabel.HOW, words.mechanism_lines(timed, advises=False) if timed else []
        ),
        *optional_section(
            SectionLabel.CAUTION, [others and also, *(verdicts.all_caveats(timed) if timed else [])]
        ),
        *optional_section(SectionLabel.FIX, _pin_advice(bisection, end_comparison)),
    ]
    return FirstScreen(list(_sentences(bisection)), report_sections, [_tried_versions(bisection)])
