"""Text in columns, for a terminal."""

import re

from tabulate import tabulate

_NUMBER = re.compile(r"-|-?[\d,.]+( ?(%|ms|mJ|MiB|KiB))?")


def printable(text: str) -> str:
    """A name must not move the cursor or break a row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def columns(headers: list[str], rows: list[list[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    numeric = [all(map(_NUMBER.fullmatch, column)) for column in zip(*cells, strict=True)]
    align = [
        "right" if is_number and position else "left" for position, is_number in enumerate(numeric)
    ]
    titles = [printable(header) for header in headers]
    return tabulate(cells, titles, "plain", disable_numparse=True, colalign=align)


def labelled(label: str, lines: list[str]) -> list[str]:
    return [
        f"{'' if position else label:<8} {printable(line)}" for position, line in enumerate(lines)
    ]
