"""Reads the layer times of OpenVINO's benchmark_app, from the output of -pc or from its CSV file."""

import re
import statistics
from dataclasses import dataclass, field

from matrix.share.pasted.cells import find_header, rows_under
from matrix.share.pasted.layer_rows import PastedLayerRow, add_layers, require_unique_names
from matrix.share.pasted.reader import (
    PastedResult,
    PastedText,
    set_timing_tool,
    truncate_layer_name,
)
from matrix.share.pasted.units import (
    CELL_NUMBER,
    NUMBER,
    UNIT,
    parse_number_column,
    to_ms,
    unit_from_heading,
)

_STATUS = r"(?:Status\.)?(?i:EXECUTED|NOT_RUN|OPTIMIZED_OUT)"
# Some releases print the columns with no space between them.
_PRINTED = re.compile(rf"(?P<name>\S.*?)\s*{_STATUS}\s*layerType: (?P<rest>.*)")
_OPERATOR = re.compile(r"\s*(\S+?)\s*(?:execType|realTime)")
_KERNEL = re.compile(r"execType: (\S+?)(?:\s|realTime|$)")
_TIME = rf"(?:(?P<clock>\d:\d\d:\d\d(?:\.\d{{6}})?)|(?P<number>{NUMBER}))"
_REAL_TIME = re.compile(rf"realTime(?: \((?P<unit>{UNIT})\))?: {_TIME}\s*cpu")
_TOTAL = re.compile(rf"Total time:\s*{_TIME} (?P<unit>(?:milli|micro)?seconds)")
_FIRST_REQUEST = re.compile(r".*erformance counts (?:sorted )?for 0-th infer request:?")
_REST = re.compile(
    r"Total (CPU time|proportion):.*|.*erformance counts.*|Full device name:.*", re.IGNORECASE
)
_STEP_MS = 0.001


@dataclass
class _Request:
    """The layer table of one inference request. benchmark_app writes a table for each request."""

    rows: list[PastedLayerRow] = field(default_factory=list)
    total: PastedLayerRow | None = None


def _ms(found: re.Match[str], unit: str) -> float:
    if found["clock"]:
        hours, minutes, seconds = map(float, found["clock"].split(":"))
        return to_ms(hours * 3600 + minutes * 60 + seconds, "s")
    # Release 2022.3 prints milliseconds but labels them as seconds. No release prints seconds.
    return to_ms(found["number"], "ms" if unit == "seconds" else unit)


def _printed_row(
    number: int, found: re.Match[str], usual_unit: str, paste: PastedText, pasted: PastedResult
) -> PastedLayerRow:
    time, operator = _REAL_TIME.search(found["rest"]), _OPERATOR.match(found["rest"])
    if not time or not operator:
        raise paste.error(number, "this row of -pc is cut or wrapped. Paste whole lines.")
    unit = time["unit"] or usual_unit
    if not (unit or time["clock"]):
        raise paste.error(
            number,
            "realTime has no unit, and the unit depends on the release. Paste `Total time` too.",
        )
    name = found["name"]
    if name.endswith("..."):
        pasted.name_width = len(name) - 3
        name = truncate_layer_name(name, operator[1], pasted.name_width)
    if kernel := _KERNEL.search(found["rest"]):
        pasted.kernels.setdefault(name, kernel[1])
    return PastedLayerRow(number, name, _ms(time, unit), operator[1].removesuffix("..."))


def _printed(paste: PastedText, pasted: PastedResult) -> list[_Request]:
    rows, totals = dict(paste.matches(_PRINTED)), dict(paste.matches(_TOTAL))
    if not rows:
        return []
    for number, _ in list(paste.matches(_FIRST_REQUEST))[1:]:
        raise paste.error(number, "this is a second result. Keep one result in each file.")
    unit = next((total["unit"] for total in totals.values()), "")
    requests = [_Request()]
    for number in sorted(rows | totals):
        if found := totals.get(number):
            requests[-1].total = PastedLayerRow(number, "Total", _ms(found, found["unit"]))
            requests.append(_Request())
        else:
            requests[-1].rows.append(_printed_row(number, rows[number], unit, paste, pasted))
    paste.consume_lines(rows | totals)
    return requests


def _tabled(paste: PastedText, pasted: PastedResult) -> list[_Request]:
    header = find_header(paste, lambda titles: {"layername", "execstatus"} <= set(titles))
    if not header:
        return []
    column = next((title for title in header.titles if title.startswith("realtime")), "")
    # The sorted report of release 2022.3 has microseconds under `(ms)`. Only that report has the
    # title `proportion(%)`.
    unit = "us" if "proportion(%)" in header.titles else unit_from_heading(column)
    if not unit:
        raise paste.error(header.line, "there is no `realTime (ms)` column. Use the whole file.")
    rows = {
        number: dict(zip(header.titles, row, strict=False))
        for number, row in rows_under(header, paste).items()
        if len(row) > 1 and (re.search(_STATUS, " ".join(row)) or "Total" in row)
    }
    for number, row in rows.items():
        is_named = row.get("layername") == "Total" or re.fullmatch(
            _STATUS, row.get("execstatus", "")
        )
        is_whole = len(row) >= len(set(header.titles) - {""})
        if not (is_named and is_whole and re.fullmatch(CELL_NUMBER, row.get(column, ""))):
            raise paste.error(number, "this row does not fit its header. Use the original file.")
    times = parse_number_column({number: row[column] for number, row in rows.items()}, paste.place)
    requests = [_Request()]
    for number, row in rows.items():
        layer = PastedLayerRow(
            number, row["layername"], to_ms(times[number], unit), row.get("layertype", "")
        )
        if row["execstatus"]:
            requests[-1].rows.append(layer)
            pasted.kernels.setdefault(layer.name, row.get("exectype", ""))
        else:
            requests[-1].total = layer
            requests.append(_Request())
    paste.consume_lines(rows)
    if len(requests) == 1:
        requests[0].total = _total_under_sorted(requests[0].rows, paste)
    return requests


def _total_under_sorted(rows: list[PastedLayerRow], paste: PastedText) -> PastedLayerRow | None:
    """Returns the total that is printed under a sorted report, or None.

    The printed total has two decimals and the rows have three, so the sum of the rows is used if
    the two agree.
    """
    for number, found in paste.matches(_TOTAL):
        paste.consume_lines([number])
        stated, listed = _ms(found, found["unit"]), sum(row.ms for row in rows)
        return PastedLayerRow(number, "Total", listed if abs(listed - stated) < 0.006 else stated)
    return None


def _checked(request: _Request, paste: PastedText) -> PastedResult:
    require_unique_names([row for row in request.rows if "... " not in row.name], paste)
    layers = PastedResult()
    add_layers(request.rows, request.total, paste, layers, _STEP_MS)
    return layers


def read(paste: PastedText, pasted: PastedResult) -> bool:
    """Reads each layer's mean time over the requests, except unused or truncated requests."""
    requests = _printed(paste, pasted) or _tabled(paste, pasted)
    tables = [_checked(request, paste) for request in requests if request.rows]
    if not tables:
        return False
    set_timing_tool("benchmark_app", paste, pasted)
    tables = [table for table in tables if table.complete and table.total_ms] or tables[:1]
    for name, operator in (item for table in tables for item in table.operators.items()):
        pasted.operators[name] = operator
    for name in pasted.operators:
        pasted.ms[name] = statistics.fmean(table.ms[name] for table in tables if name in table.ms)
    pasted.total_ms = statistics.fmean(table.total_ms or 0 for table in tables) or None
    pasted.complete, pasted.statistic = tables[0].complete, "mean"
    paste.consume_matches(_REST)
    return True
