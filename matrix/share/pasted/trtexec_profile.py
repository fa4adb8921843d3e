"""Reads the table of layers that TensorRT's trtexec prints with --dumpProfile."""

import re

from matrix.share.pasted.layer_rows import (
    PastedLayerRow,
    add_layers,
    require_unique_names,
    total_if_shares_complete,
)
from matrix.share.pasted.reader import PastedResult, PastedText, set_timing_tool
from matrix.share.pasted.units import UNIT, to_ms

# Since TensorRT 8.6 the name is the last column. The median column was added in 8.4.
_HEADER = re.compile(
    rf"(?P<name_first>Layer\s+)?Time ?\({UNIT}\)\s+Avg\. ?(?:Time )?\((?P<unit>{UNIT})\)\s+"
    rf"(?P<median>Median ?(?:Time )?\({UNIT}\)\s+)?Time ?\(?\\?%\)?(?(name_first)|\s+Layer)"
)
_NUMBER = re.compile(r"\d{1,12}\.\d{1,9}")
_TITLE = re.compile(r"=== Profile \((\d{1,12}) iterations ?\) ===")


def _split_row(line: str, count: int, name_first: bool) -> tuple[str, list[str]] | None:
    """Splits a row into its name and `count` numbers. The name may contain spaces and numbers."""
    words = line.strip().rsplit(None, count) if name_first else line.strip().split(None, count)
    name, numbers = (words[0], words[1:]) if name_first else (words[-1], words[:-1])
    return (name, numbers) if len(words) > count and all(map(_NUMBER.fullmatch, numbers)) else None


def _average(numbers: list[str], iterations: int) -> float:
    """Returns a layer's average time.

    Old releases round the average to 0.01 ms, which is too coarse for a small layer, so the average
    is then computed from the sum.
    """
    printed = float(numbers[1])
    if not iterations or len(numbers[1].partition(".")[2]) > 2:
        return printed
    exact = float(numbers[0]) / iterations
    return exact if abs(exact - printed) < 0.01 else printed


def read(paste: PastedText, pasted: PastedResult) -> bool:
    """Reads each layer's average time. The first column is the sum over all inferences."""
    headers = list(paste.matches(_HEADER))
    if not headers:
        return False
    set_timing_tool("trtexec", paste, pasted)
    start, header = headers[0]
    if len(headers) > 1:
        raise paste.error(headers[1][0], "this is a second result. Keep one result in each file.")
    iterations = next((int(title[1]) for title in paste.consume_matches(_TITLE)), 0)
    rows, percents, total = list[PastedLayerRow](), list[float](), None
    for number, line in paste.lines.items():
        parsed = _split_row(line, 4 if header["median"] else 3, bool(header["name_first"]))
        if number < start or not parsed:
            continue
        name, numbers = parsed
        row = PastedLayerRow(number, name, to_ms(_average(numbers, iterations), header["unit"]))
        if name == "Total":
            total = row
            break
        # A truncated `Total` row is not a layer.
        if not "Total".startswith(name):
            rows.append(row)
            percents.append(float(numbers[-1]))
            step = 10.0 ** -len(numbers[1].partition(".")[2])
    if not rows:
        raise paste.error(start, "trtexec's profile has no whole row. Paste whole lines.")
    paste.consume_lines([start, *(row.line for row in (*rows, total) if row)])
    total = total or total_if_shares_complete(rows, percents, 0.1)
    # Two layers may share a name, but a repeat may also be the remains of two wrapped lines. Allow
    # repeats only in an intact table.
    if not total or any(start < number < rows[-1].line for number in paste.lines):
        require_unique_names(rows, paste)
    add_layers(rows, total, paste, pasted, to_ms(step, header["unit"]))
    pasted.statistic = "mean"
    return True
