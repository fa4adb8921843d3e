"""Reads the table that OpenCV's trace_profiler.py prints."""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import MAX_LINE_LENGTH, PastedResult, PastedText, set_timing_tool

_HEADER = re.compile(r"\s*ID\s+name\s+count\s+thr\s+min\b", re.IGNORECASE)
# Its place, name, calls and threads; then min, max, median and mean; then its own time in all.
_ROW = re.compile(
    r"(?P<place>\d+) (?P<name>\S.*?) (?P<calls>\d{1,12}) \d+(?: -?\d+\.\d+){4} "
    r"(?P<own>-?\d{1,12}\.\d{3})\b"
)
# The header, and under it and each row the same figures for all threads together.
_REST = re.compile(r"ID\s+name\s.*|t-min\s.*|-?\d+\.\d+\s[-\d.\s]*|OK", re.IGNORECASE)
_STARTS_A_ROW = re.compile(r"\d+ [^\W\d]\S*#")
# A function's line moves between releases.
_SOURCE = re.compile(r"#[^|]*")


def read(paste: PastedText, pasted: PastedResult) -> bool:
    """Each function's own time, over all its calls. The table lists only the slowest."""
    lines, place = paste.lines, paste.place
    if not any(map(_HEADER.match, lines.values())):
        return False
    set_timing_tool("OpenCV's trace", paste, pasted)
    places = set()
    for number, line in list(lines.items()):
        line = " ".join(line[:MAX_LINE_LENGTH].split())
        if found := _ROW.match(line):
            if found["place"] in places:
                raise paste.error(number, "this row is there twice. Keep one table in each file.")
            places.add(found["place"])
            chain = _SOURCE.sub("", found["name"]).split("|")
            # A long chain of callers is cut wherever the line number happened to push it.
            name = chain[0].removesuffix("...")
            pasted.ms[name] = pasted.ms.get(name, 0) + max(0, float(found["own"]))
            pasted.calls[name] = pasted.calls.get(name, 0) + int(found["calls"])
            layer = re.search(r"(\w+?)Layer(?:Int8)?Impl", name)
            pasted.operators[name] = layer[1] if layer else ""
            paste.consume_lines([number])
        elif _STARTS_A_ROW.match(line):
            raise MatrixError(
                f"{place}:{number}: this row of the trace table is cut or wrapped before its "
                "*self* column. Paste whole lines."
            )
    if not pasted.ms:
        raise MatrixError(f"{place}: the trace table has a header and no rows. Paste them too.")
    paste.consume_matches(_REST)
    return True
