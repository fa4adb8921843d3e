"""Splits the lines of a CSV, a Markdown table or aligned columns into cells."""

import csv
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from matrix.share.pasted.reader import MAX_LINE_LENGTH, PastedText

ALIGNED_SEPARATOR = "  "
_SEPARATORS = ("\t", ";", ",", "|", ALIGNED_SEPARATOR)


class TableHeader(NamedTuple):
    """A table's header: its line number, the column separator and the titles in lower case."""

    line: int
    separator: str
    titles: list[str]


def split_cells(line: str, separator: str) -> list[str]:
    # A spreadsheet may write full-width digits and brackets, or a thin space in a number.
    line = unicodedata.normalize("NFKC", line)
    if separator == ALIGNED_SEPARATOR:
        return re.split(r"\s{2,}", line.strip())
    if separator == "|":
        return [cell.strip(" `*") for cell in line.strip().strip("|").split("|")]
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def find_header(paste: PastedText, is_header: Callable[[list[str]], bool]) -> TableHeader | None:
    """Returns the first line whose lower-case cells satisfy `is_header` with some separator."""
    for number, line in paste.lines.items():
        for separator in _SEPARATORS if len(line) <= MAX_LINE_LENGTH else ():
            if separator in line and is_header(titles := split_cells(line.lower(), separator)):
                return TableHeader(number, separator, titles)
    return None


def rows_under(header: TableHeader, paste: PastedText) -> dict[int, list[str]]:
    """Returns the cells of each non-empty line below the header, skipping repeats of the header."""
    rows = {
        n: split_cells(line, header.separator)
        for n, line in paste.lines.items()
        if n >= header.line
    }
    paste.consume_lines(
        n for n, row in rows.items() if [cell.lower() for cell in row] == header.titles
    )
    return {
        n: row for n, row in rows.items() if n in paste.lines and re.search(r"\w", "".join(row))
    }
