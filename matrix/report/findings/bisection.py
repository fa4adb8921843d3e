"""The first screen of `matrix bisect`."""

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

_NEWEST = {True: "still shows it", False: "no longer shows it", None: "gave no clear answer"}


def _sentences(found: Bisection) -> Iterator[str]:
    is_timed = found.change != "outputs"
    if not (found.first_bad and found.step):
        yield f"No release is named: {found.reason}."
        if is_timed and found.gap.verdict != "inconclusive":
            yield f"{found.bad} has {gap_words(found.gap, found.metric)} of {found.good}."
        return
    change = f"{gap_words(found.step, found.metric)} of" if is_timed else "different outputs from"
    first = f"{found.package} {found.first_bad}"
    yield f"{first} is the first release with the change: it has {change} {found.last_good}."
    if found.skipped_between:
        yield f"It may have come in {', '.join(found.skipped_between)}, which could not be run."
    if found.newest_gap:
        size = f": {ratio_words(found.newest_gap)}" if is_timed else ""
        yield f"The newest release, {found.newest}, {_NEWEST[found.newest_shows_it]}{size}."


def _releases(found: Bisection) -> ReportTable:
    """In the order of their versions, with the two ends that the search began from."""
    size = f": {ratio_words(found.gap)} that of {found.good}" if found.change != "outputs" else ""
    rows = {
        found.good: ["good", "start of the range"],
        found.bad: ["bad" if found.change else "no change shown", f"end of the range{size}"],
        **{
            step.version: [step.result, failures.readable_error(step.reason) if step.reason else ""]
            for step in found.probes
        },
    }
    if found.newest and found.newest_gap:
        result = {True: "bad", False: "good", None: "unclear"}[found.newest_shows_it]
        rows.setdefault(found.newest, [result, "the newest"])
    for version, remark in ((found.last_good, "last good"), (found.first_bad, "first bad")):
        if version in rows:
            rows[version][0] = remark
    listed = [[version, *rows[version]] for version in sorted(rows, key=Version)]
    return ReportTable("Releases tried", ["release", "result", "remark"], listed)


def _pin(found: Bisection, ends: Comparison | None) -> list[ReportLine]:
    if not (found.first_bad and found.last_good) or found.change == "faster":
        return []
    engine = PYTHON_ENGINES.get(found.package)
    changed = {item.key for item in (ends.differences if ends else [])}
    # A runtime that was compiled is in no distribution.
    names = (
        [name for name in engine.distributions if f"packages.{name}" in changed]
        if engine
        else [found.package]
    )
    code = (
        f"pip install {shlex.quote(format_requirement(names[0], found.last_good))}" if names else ""
    )
    stay = f"Move on to {found.newest}, or stay" if found.newest_shows_it is False else "Stay"
    text = f"{stay} on {found.package} {found.last_good}"
    return [ReportLine(text + (":" if code else "."), code=code)]


def sections(found: Bisection, context: ReportContext) -> FirstScreen:
    """The run itself compares the two given releases. Those between are among its steps."""
    ends = next(iter(context.summary.comparisons), None)
    timed = ends if found.change != "outputs" else None
    places = (
        gap_breakdown.breakdown_lines(timed)
        if timed
        else list(map(ReportLine, divergence(found.first_divergence, found.no_divergence)))
    )
    if timed and places and (found.good, found.bad) != (found.last_good, found.first_bad):
        places.append(ReportLine(f"These times compare {found.good} with {found.bad}."))
    others = ", ".join(f"{d.key} {d.baseline} → {d.candidate}" for d in found.also_changed)
    also = f"That step also changed {others}. The explain command can tell them apart."
    differ = (
        [f"In {found.bad}, {changed_outputs.difference_detail(ends)}"]
        if ends and ends.outputs == "differ"
        else []
    )
    points = [
        *optional_section(SectionLabel.OUTPUTS, differ),
        *optional_section(SectionLabel.WHERE, places),
        *optional_section(
            SectionLabel.HOW, words.mechanism_lines(timed, advises=False) if timed else []
        ),
        *optional_section(
            SectionLabel.CAUTION, [others and also, *(verdicts.all_caveats(timed) if timed else [])]
        ),
        *optional_section(SectionLabel.FIX, _pin(found, ends)),
    ]
    return FirstScreen(list(_sentences(found)), points, [_releases(found)])
