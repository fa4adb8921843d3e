"""Reads the table that OpenCV's trace_profiler.py prints."""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import Paste, Pasted

_HEADER = re.compile(r"\s*ID\s+name\s+count\s+thr\s+min\b", re.IGNORECASE)
# Its place, name, calls and threads; then min, max, median and mean; then its own time in all.
_ROW = re.compile(r"\d+ (?P<name>\S.*?) (?P<calls>\d+) \d+(?: -?\d+\.\d+){4} (?P<own>-?\d+\.\d+)\b")
_STARTS_A_ROW = re.compile(r"\d+ [^\W\d]\S*#")
# A function's line moves between releases.
_SOURCE = re.compile(r"#[^|]*")


def read(paste: Paste, pasted: Pasted) -> bool:
    """Each function's own time, over all its calls. The table lists only the slowest."""
    lines, place = paste.lines, paste.place
    if not any(map(_HEADER.match, lines.values())):
        return False
    for number, line in lines.items():
        line = " ".join(line[:1000].split())
        if found := _ROW.match(line):
            chain = _SOURCE.sub("", found["name"]).split("|")
            # A long chain of callers is cut wherever the line number happened to push it.
            name = chain[0].removesuffix("...")
            pasted.ms[name] = pasted.ms.get(name, 0) + max(0, float(found["own"]))
            pasted.calls[name] = pasted.calls.get(name, 0) + int(found["calls"])
            layer = re.search(r"(\w+?)Layer(?:Int8)?Impl", name)
            pasted.operators[name] = layer[1] if layer else ""
        elif _STARTS_A_ROW.match(line):
            raise MatrixError(
                f"{place}:{number}: this row of the trace table is cut or wrapped before its "
                "*self* column. Paste whole lines."
            )
    if not pasted.ms:
        raise MatrixError(f"{place}: the trace table has a header and no rows. Paste them too.")
    paste.take_all()
    return True
