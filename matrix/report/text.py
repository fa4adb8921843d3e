"""Text in columns, for a terminal."""

import re

from tabulate import tabulate

_NUMBER = re.compile(
    r"-|unknown|in noise|(under )?[-+]?[\d,.]+(e-\d+)?( ?(%|ms|mJ|MiB|KiB|[kMG]B))?"
)
# Controls, line separators, overrides of the writing direction, and what XML cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """A name must not move the cursor or break a row."""
    return _UNPRINTABLE.sub(" ", text)


def longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)


def numeric_columns(rows: list[list[str]]) -> list[bool]:
    """Which columns to align right. The first names the row, whatever it looks like."""
    return [
        bool(position) and all(map(_NUMBER.fullmatch, column))
        for position, column in enumerate(zip(*rows, strict=True))
    ]


def format_columns(headers: list[str], rows: list[list[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    align = ["right" if is_number else "left" for is_number in numeric_columns(cells)]
    titles = [printable(header) for header in headers]
    # As a row, since tabulate pads its own headers.
    lines = [titles, *cells] if titles else cells
    return tabulate(lines, tablefmt="plain", disable_numparse=True, colalign=align)


def labelled_lines(label: str, lines: list[str]) -> list[str]:
    return [
        f"{'' if position else label:<8} {printable(line)}" for position, line in enumerate(lines)
    ]
