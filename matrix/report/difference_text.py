"""What differs between two environments, down to the words that changed."""

import re

from matrix.compare.summary import Comparison, Difference, SampleComparison
from matrix.report.fit import shorten_middle
from matrix.report.sections import ReportLine, ReportSection, ReportTable

_SHORT_VALUE, _LONGEST_VALUE, _LISTED = 24, 34, 5
_CONTEXT = 20
_WORDS = re.compile(r"[^\s,:;]+|[\s,:;]+")

# Runs of a value's text, each with whether it is what changed.
MarkedText = list[tuple[str, bool]]


def _plain(value: str | None) -> str:
    return "none" if value is None else value or '""'


def _runs(value: str, other: str) -> MarkedText:
    kept = set(_WORDS.findall(other))
    runs: list[tuple[list[str], bool]] = []
    for word in _WORDS.findall(value):
        is_new = word not in kept and bool(word.strip(" ,:;"))
        if runs and runs[-1][1] == is_new:
            runs[-1][0].append(word)
        else:
            runs.append(([word], is_new))
    return [("".join(run), is_new) for run, is_new in runs]


def mark_changes(difference: Difference) -> tuple[MarkedText, MarkedText]:
    """Two long values that share words have the others marked, and little of the rest kept."""
    old, new = _plain(difference.baseline), _plain(difference.candidate)
    sides = _runs(old, new), _runs(new, old)
    kinds = {is_new for side in sides for text, is_new in side if text.strip(" ,:;")}
    if max(len(old), len(new)) <= _SHORT_VALUE or len(kinds) < 2:
        return [(old, False)], [(new, False)]
    before, after = (
        [(text if is_new else shorten_middle(text, 2 * _CONTEXT), is_new) for text, is_new in side]
        for side in sides
    )
    return before, after


def changed_words(difference: Difference) -> list[str]:
    """Each side without what the other has too, for a format that cannot mark."""
    sides = mark_changes(difference)
    if not any(is_new for side in sides for _, is_new in side):
        return [side[0][0] for side in sides]
    return [
        " ".join(text if is_new else "…" for text, is_new in side if text.strip(" ,:;"))
        for side in sides
    ]


def _repeats(fact: Difference, setting: Difference) -> bool:
    """Such as the package that a version chose, or the thread count that was read back."""
    values = zip(
        (fact.baseline, fact.candidate), (setting.baseline, setting.candidate), strict=True
    )
    return setting.key in fact.key and all(
        seen and asked and f"{seen}.".startswith(f"{asked}.") for seen, asked in values
    )


def likely_differences(found: Comparison) -> list[Difference]:
    """Those to show at once. Where none is known to matter, the first few have to do."""
    settings = [item for item in found.differences if item.source == "setting"]
    chosen = [
        item
        for item in found.differences
        if item.likely and (item in settings or not any(_repeats(item, s) for s in settings))
    ]
    return chosen or found.differences[:_LISTED]


def _key(key: str) -> str:
    """Build information is nested under headings, which say little."""
    return f"build.{key.rpartition('.')[2]}" if key.startswith("build.") else key


def difference_sections(found: Comparison) -> list[ReportSection]:
    # Pasted text has no verdict, and may have nothing but its differences.
    is_all = isinstance(found, SampleComparison)
    shown = found.differences if is_all else likely_differences(found)[:_LISTED]
    lines = [
        ReportLine(
            shorten_middle(_key(item.key), _LONGEST_VALUE),
            (" → ".join(shorten_middle(side, _LONGEST_VALUE) for side in changed_words(item)),),
        )
        for item in shown
    ]
    return [ReportSection("Differs", lines, len(found.differences) - len(lines))] if lines else []


def difference_table(found: Comparison, limit: int | None = None) -> ReportTable:
    rows = [[item.key, *changed_words(item)] for item in found.differences[:limit]]
    return ReportTable("What differs", ["what differs", found.baseline, found.candidate], rows)
