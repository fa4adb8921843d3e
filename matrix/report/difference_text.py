"""What differs between two environments, down to the words that changed."""

import re

from matrix.compare.summary import Comparison, Difference, SampleComparison
from matrix.report.fit import shorten_middle
from matrix.report.sections import ReportLine, ReportSection, ReportTable

_SHORT_VALUE_LENGTH, _MAX_VALUE_LENGTH, _MAX_LISTED = 24, 34, 5
_CONTEXT_LENGTH = 20
_WORDS = re.compile(r"[^\s,:;]+|[\s,:;]+")

# Runs of a value's text, each with whether it is what changed.
MarkedText = list[tuple[str, bool]]


def _display_value(value: str | None) -> str:
    return "none" if value is None else value or '""'


def _marked_text(value: str, other: str) -> MarkedText:
    other_words = set(_WORDS.findall(other))
    runs: list[tuple[list[str], bool]] = []
    for word in _WORDS.findall(value):
        is_new = word not in other_words and bool(word.strip(" ,:;"))
        if runs and runs[-1][1] == is_new:
            runs[-1][0].append(word)
        else:
            runs.append(([word], is_new))
    return [("".join(run), is_new) for run, is_new in runs]


def mark_changes(difference: Difference) -> tuple[MarkedText, MarkedText]:
    """Two long values that share words have the others marked, and little of the rest kept."""
    old, new = _display_value(difference.baseline), _display_value(difference.candidate)
    sides = _marked_text(old, new), _marked_text(new, old)
    kinds = {is_new for side in sides for text, is_new in side if text.strip(" ,:;")}
    if max(len(old), len(new)) <= _SHORT_VALUE_LENGTH or len(kinds) < 2:
        return [(old, False)], [(new, False)]
    before, after = (
        [
            (text if is_new else shorten_middle(text, 2 * _CONTEXT_LENGTH), is_new)
            for text, is_new in side
        ]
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


def _repeats_setting(fact: Difference, setting: Difference) -> bool:
    """Such as the package that a version chose, or the thread count that was read back."""
    values = zip(
        (fact.baseline, fact.candidate), (setting.baseline, setting.candidate), strict=True
    )
    return setting.key in fact.key and all(
        actual and requested and f"{actual}.".startswith(f"{requested}.")
        for actual, requested in values
    )


def likely_differences(comparison: Comparison) -> list[Difference]:
    """Those to show at once. Where none is known to matter, the first few have to do."""
    settings = [
        difference for difference in comparison.differences if difference.source == "setting"
    ]
    chosen = [
        difference
        for difference in comparison.differences
        if difference.likely
        and (difference in settings or not any(_repeats_setting(difference, s) for s in settings))
    ]
    return chosen or comparison.differences[:_MAX_LISTED]


def _short_key(key: str) -> str:
    """Build information is nested under headings, which say little."""
    return f"build.{key.rpartition('.')[2]}" if key.startswith("build.") else key


def difference_sections(comparison: Comparison) -> list[ReportSection]:
    # Pasted text has no verdict, and may have nothing but its differences.
    is_all = isinstance(comparison, SampleComparison)
    shown = comparison.differences if is_all else likely_differences(comparison)[:_MAX_LISTED]
    lines = [
        ReportLine(
            shorten_middle(_short_key(difference.key), _MAX_VALUE_LENGTH),
            (
                " → ".join(
                    shorten_middle(side, _MAX_VALUE_LENGTH) for side in changed_words(difference)
                ),
            ),
        )
        for difference in shown
    ]
    return (
        [ReportSection("Differs", lines, len(comparison.differences) - len(lines))] if lines else []
    )


def difference_table(comparison: Comparison, limit: int | None = None) -> ReportTable:
    rows = [
        [difference.key, *changed_words(difference)]
        for difference in comparison.differences[:limit]
    ]
    return ReportTable(
        "What differs", ["what differs", comparison.baseline, comparison.candidate], rows
    )
