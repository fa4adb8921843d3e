"""Splits the lines of a CSV, a Markdown table or aligned columns into cells."""

import csv
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from matrix.share.pasted.reader import LONGEST_LINE, Paste

ALIGNED = "  "
_SEPARATORS = ("\t", ";", ",", "|", ALIGNED)


class Header(NamedTuple):
    line: int
    separator: str
    titles: list[str]


def cells(line: str, separator: str) -> list[str]:
    # A spreadsheet may write full-width digits and brackets, or a thin space in a number.
    line = unicodedata.normalize("NFKC", line)
    if separator == ALIGNED:
        return re.split(r"\s{2,}", line.strip())
    if separator == "|":
        return [cell.strip(" `*") for cell in line.strip().strip("|").split("|")]
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def find_header(paste: Paste, is_header: Callable[[list[str]], bool]) -> Header | None:
    """The first line that some separator splits into such titles, in lower case."""
    for number, line in paste.lines.items():
        for separator in _SEPARATORS if len(line) <= LONGEST_LINE else ():
            if separator in line and is_header(titles := cells(line.lower(), separator)):
                return Header(number, separator, titles)
    return None


def rows_under(header: Header, paste: Paste) -> dict[int, list[str]]:
    """The cells of every later line that has some, but for the header again."""
    rows = {n: cells(line, header.separator) for n, line in paste.lines.items() if n >= header.line}
    paste.take(n for n, row in rows.items() if [cell.lower() for cell in row] == header.titles)
    return {
        n: row for n, row in rows.items() if n in paste.lines and re.search(r"\w", "".join(row))
    }
