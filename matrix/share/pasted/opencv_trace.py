"""Reads the table that OpenCV's trace_profiler.py prints."""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import MAX_LINE_LENGTH, PastedResult, PastedText, set_timing_tool

_HEADER = re.compile(r"\s*ID\s+name\s+count\s+thr\s+min\b", re.IGNORECASE)
# The columns are: id, name, calls, threads, min, max, median, mean and total self time.
_ROW = re.compile(
    r"(?P<id>\d+) (?P<name>\S.*?) (?P<calls>\d{1,12}) \d+(?: -?\d+\.\d+){4} "
    r"(?P<self_time>-?\d{1,12}\.\d{3})\b"
)
# Matches the header, and the lines that repeat the statistics for all threads together.
_IGNORED_LINE = re.compile(r"ID\s+name\s.*|t-min\s.*|-?\d+\.\d+\s[-\d.\s]*|OK", re.IGNORECASE)
_ROW_START = re.compile(r"\d+ [^\W\d]\S*#")
# The source location is removed from names, because line numbers change between releases.
_SOURCE_LOCATION = re.compile(r"#[^|]*")


def read(paste: PastedText, pasted: PastedResult) -> bool:
    """Reads each function's self time, summed over its calls. The table lists only the slowest."""
    lines, place = paste.lines, paste.place
    if not any(map(_HEADER.match, lines.values())):
        return False
    set_timing_tool("OpenCV's trace", paste, pasted)
    row_ids = set()
    for number, line in list(lines.items()):
        line = " ".join(line[:MAX_LINE_LENGTH].split())
        if match := _ROW.match(line):
            if match["id"] in row_ids:
                raise paste.error(number, "this row is there twice. Keep one table in each file.")
            row_ids.add(match["id"])
            chain = _SOURCE_LOCATION.sub("", match["name"]).split("|")
            # A long chain of callers is truncated at a point that varies, so use only the first
            # name.
            name = chain[0].removesuffix("...")
            pasted.ms[name] = pasted.ms.get(name, 0) + max(0, float(match["self_time"]))
            pasted.calls[name] = pasted.calls.get(name, 0) + int(match["calls"])
            layer = re.search(r"(\w+?)Layer(?:Int8)?Impl", name)
            pasted.operators[name] = layer[1] if layer else ""
            paste.consume_lines([number])
        elif _ROW_START.match(line):
            raise MatrixError(
                f"{place}:{number}: this row of the trace table is cut or wrapped before its "
                "*self* column. Paste whole lines."
            )
    if not pasted.ms:
        raise MatrixError(f"{place}: the trace table has a header and no rows. Paste the rows too.")
    paste.consume_matches(_IGNORED_LINE)
    return True
