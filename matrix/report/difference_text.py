"""Describes the differences between two environments, and marks the words that changed.

Pasted text is the output of another tool, such as a profiler, that the user gives to `matrix diff`.
"""

import re

from matrix.compare.summary import Comparison, Difference, SampleComparison
from matrix.report.fit import shorten_middle
from matrix.report.sections import ReportLine, ReportSection, ReportTable

_SHORT_VALUE_LENGTH, _MAX_VALUE_LENGTH, _MAX_LISTED = 24, 34, 5
_CONTEXT_LENGTH = 20
_WORDS = re.compile(r"[^\s,:;]+|[\s,:;]+")

# The pieces of a value's text. The flag is true for a piece that changed.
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
    """Returns the baseline's and the candidate's value as marked text.

    If the values are long and share words, the changed words are marked and the rest is shortened.
    """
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
    """Returns both values without their shared words, for a format that cannot mark text."""
    sides = mark_changes(difference)
    if not any(is_new for side in sides for _, is_new in side):
        return [side[0][0] for side in sides]
    return [
        " ".join(text if is_new else "…" for text, is_new in side if text.strip(" ,:;"))
        for side in sides
    ]


def _repeats_setting(fact: Difference, setting: Difference) -> bool:
    """Returns whether a fingerprint's difference only repeats the difference in a setting.

    Examples are the package that a version selected, and the thread count that was read back.
    """
    values = zip(
        (fact.baseline, fact.candidate), (setting.baseline, setting.candidate), strict=True
    )
    return setting.key in fact.key and all(
        actual and requested and f"{actual}.".startswith(f"{requested}.")
        for actual, requested in values
    )


def likely_differences(comparison: Comparison) -> list[Difference]:
    """Returns the differences that are likely to matter, or the first few if none is likely to."""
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
    """Drops the headings from a key of the build information, because they say little."""
    return f"build.{key.rpartition('.')[2]}" if key.startswith("build.") else key


def difference_sections(comparison: Comparison) -> list[ReportSection]:
    # Pasted text has no verdict, so its differences may be the only result.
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
    omitted = len(comparison.differences) - len(lines)
    return [ReportSection("Changed", lines, omitted, "difference")] if lines else []


def difference_table(comparison: Comparison, limit: int | None = None) -> ReportTable:
    rows = [
        [difference.key, *changed_words(difference)]
        for difference in comparison.differences[:limit]
    ]
    return ReportTable(
        "What differs", ["what differs", comparison.baseline, comparison.candidate], rows
    )
