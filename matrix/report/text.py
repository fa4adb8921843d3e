"""Formats text in columns for a terminal, and removes characters that are unsafe to print."""

import re

from tabulate import tabulate

_NUMBER = re.compile(
    r"-|unknown|in noise|(under )?[-+]?[\d,.]+(e-\d+)?( ?(%|ms|mJ|MiB|KiB|[kMG]B))?"
)
# Control characters, line separators, text direction overrides, and characters invalid in XML.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Replaces unprintable characters with spaces, so that a name cannot break the layout."""
    return _UNPRINTABLE.sub(" ", text)


def longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)


def numeric_columns(rows: list[list[str]]) -> list[bool]:
    """Returns for each column whether it holds numbers. The first column always counts as text."""
    return [
        bool(position) and all(map(_NUMBER.fullmatch, column))
        for position, column in enumerate(zip(*rows, strict=True))
    ]


def format_columns(headers: list[str], rows: list[list[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    align = ["right" if is_number else "left" for is_number in numeric_columns(cells)]
    titles = [printable(header) for header in headers]
    # The headers are passed as a row, because tabulate would pad real headers.
    lines = [titles, *cells] if titles else cells
    return tabulate(lines, tablefmt="plain", disable_numparse=True, colalign=align)


def labelled_lines(label: str, lines: list[str]) -> list[str]:
    return [
        f"{'' if position else label:<8} {printable(line)}" for position, line in enumerate(lines)
    ]
