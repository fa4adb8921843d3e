"""Reads a list of layer times, as people print it from OpenCV's `getPerfProfile`."""

import re

from matrix.errors import MatrixError
from matrix.share.pasted.reader import Paste, Pasted, operator_in

_MS_PER = {"s": 1e3, "ms": 1.0, "us": 1e-3, "µs": 1e-3, "μs": 1e-3, "ns": 1e-6}
_UNIT = "|".join(_MS_PER)
_TIME = rf"(?P<time>\d{{1,12}}(?:[.,]\d{{1,20}})?(?:e[-+]?\d\d?)?) ?(?P<unit>{_UNIT})?"
_NAME = r"(?P<name>(?:fused )?[^\s:|,;=]+(?:::?[^\s:|,;=]+)*)"
_TYPE = r"(?P<op>[a-z]\w*)"
_JOINTS = (r" ?: ?", r" ?[|;=] ?", r" ?, ?", r" - ", r" ")
_LAYOUTS = [
    re.compile(joint.join(parts), re.IGNORECASE)
    for joint in _JOINTS
    for parts in ((_TIME, _NAME), (_NAME, _TIME), (_NAME, _TYPE, _TIME))
]
_TOTAL = re.compile(
    rf"(?:total|overall|sum|inference)(?: \w+){{0,2}}?(?: \((?P<named>{_UNIT})\))?[ :=|,;]+{_TIME}"
    rf"[ ,;]*",
    re.IGNORECASE,
)
_TOTAL_LAST = re.compile(rf"{_TIME}[ :|,;]+total", re.IGNORECASE)
_HEADER_UNIT = re.compile(rf"(?:[(\[_]|\bin )({_UNIT})\b", re.IGNORECASE)
_CUT = re.compile(r"[\s|,;\[\](]*(\.{2,}|…)[\s|,;.\[\])]*")
_LONGEST_LINE = 1000
# Rounding in print, and the little that a runtime does between layers.
_SLACK = 0.02
Row = tuple[int, re.Match[str]]


def _tidied(line: str) -> str:
    words = " ".join(re.sub(r'["`*]', "", line[:_LONGEST_LINE]).split())
    return re.sub(r"([|,;])( ?\1)+", r"\1", words).strip("|,; ")


def _milliseconds(rows: list[Row], usual_unit: str, place: str) -> list[float]:
    commas = [(number, found["time"]) for number, found in rows if "," in found["time"]]
    if commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", time) for _, time in commas):
        number, time = commas[0]
        raise MatrixError(
            f"{place}:{number}: {time} may be a decimal or thousands. Write it with a point, or "
            "without the comma."
        )
    units = [found["unit"] or found.groupdict().get("named") or usual_unit for _, found in rows]
    return [
        float(found["time"].replace(",", ".")) * _MS_PER[unit.lower()]
        for (_, found), unit in zip(rows, units, strict=True)
    ]


def _rows(lines: dict[int, str], place: str) -> list[Row]:
    """One list has one layout, so a title that ends in a number is not taken for a layer."""
    rows = max(
        (
            [
                (number, found)
                for number, line in lines.items()
                if (found := layout.fullmatch(line)) and re.search(r"[^\W\d]|^\d+$", found["name"])
            ]
            for layout in _LAYOUTS
        ),
        key=len,
    )
    read = {number for number, _ in rows}
    for number, line in lines.items() if len(rows) > 1 else ():
        is_among = rows[0][0] < number < rows[-1][0] and re.search(r"\d", line)
        if number not in read and is_among and not _CUT.match(line):
            raise MatrixError(
                f"{place}:{number}: {line[:60]!r} is not like the layers around it, such as "
                f"{rows[0][1][0][:60]!r}. Correct or remove the line."
            )
    return rows


def _check_once_each(rows: list[Row], totals: list[Row], place: str) -> None:
    seen = set()
    for number, found in (*rows, *totals):
        name = found.groupdict().get("name", "the total")
        if name in seen:
            raise MatrixError(
                f"{place}:{number}: {name} is listed twice. Keep one inference in each file."
            )
        seen.add(name)


def _unread(lines: dict[int, str], read: set[int], place: str) -> list[str]:
    """Before the first layer or after the last, a damaged row looks like a title."""
    return [
        f"{place}:{number}: {line[:60]!r} was not read as a layer."
        for number, line in lines.items()
        if number not in read and {number - 1, number + 1} & read and re.search(r"\d", line)
    ]


def read(paste: Paste, pasted: Pasted) -> bool:
    lines, place = paste.lines, paste.place
    tidy = {number: _tidied(line) for number, line in lines.items() if line.strip()}
    totals = [
        (number, found)
        for number, line in tidy.items()
        if (found := _TOTAL.fullmatch(line) or _TOTAL_LAST.fullmatch(line))
    ]
    rows = _rows({n: line for n, line in tidy.items() if n not in dict(totals)}, place)
    # A lone line with a number in it could be anything.
    if len(rows) < 2 and not any(totals or "onnx_node" in found["name"] for _, found in rows):
        return False
    _check_once_each(rows, totals, place)
    heading = " ".join(line for number, line in tidy.items() if number < rows[0][0])
    units = _HEADER_UNIT.findall(heading)
    times = _milliseconds([*rows, *totals], units[-1] if units else "ms", place)
    for (_, found), ms in zip(rows, times, strict=False):
        pasted.ms[found["name"]] = ms
        pasted.operators[found["name"]] = found.groupdict().get("op") or operator_in(found["name"])
    listed, is_cut = sum(pasted.ms.values()), any(map(_CUT.match, tidy.values()))
    paste.take_all()
    pasted.notes += _unread(tidy, {number for number, _ in (*rows, *totals)}, place)
    if not totals:
        pasted.total_ms = None if is_cut else listed
        pasted.notes += (
            [f"{place} gives no total, so its listed layers are summed."] if not is_cut else []
        )
        return True
    pasted.total_ms = times[-1]
    if listed > times[-1] * (1 + _SLACK):
        raise MatrixError(
            f"{place}:{totals[0][0]}: the total, {times[-1]:g} ms, is less than the layers' sum of "
            f"{listed:g} ms. Give each its unit, and remove any line that is not a layer."
        )
    pasted.complete = not is_cut and listed >= times[-1] * (1 - _SLACK / 10)
    return True
