"""Reads the layer times of OpenVINO's benchmark_app, from the output of -pc or from its CSV
file.
"""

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
_PRINTED_ROW = re.compile(rf"(?P<name>\S.*?)\s*{_STATUS}\s*layerType: (?P<rest>.*)")
_OPERATOR = re.compile(r"\s*(\S+?)\s*(?:execType|realTime)")
_KERNEL = re.compile(r"execType: (\S+?)(?:\s|realTime|$)")
_TIME = rf"(?:(?P<clock>\d:\d\d:\d\d(?:\.\d{{6}})?)|(?P<number>{NUMBER}))"
_REAL_TIME = re.compile(rf"realTime(?: \((?P<unit>{UNIT})\))?: {_TIME}\s*cpu")
_TOTAL = re.compile(rf"Total time:\s*{_TIME} (?P<unit>(?:milli|micro)?seconds)")
_FIRST_REQUEST = re.compile(r".*erformance counts (?:sorted )?for 0-th infer request:?")
_IGNORED_LINE = re.compile(
    r"Total (CPU time|proportion):.*|.*erformance counts.*|Full device name:.*", re.IGNORECASE
)
_ROUNDING_STEP_MS = 0.001


@dataclass
class _RequestTable:
    """The layer table of one inference request. benchmark_app writes a table for each request."""

    rows: list[PastedLayerRow] = field(default_factory=list)
    total: PastedLayerRow | None = None


def _ms(match: re.Match[str], unit: str) -> float:
    if match["clock"]:
        hours, minutes, seconds = map(float, match["clock"].split(":"))
        return to_ms(hours * 3600 + minutes * 60 + seconds, "s")
    # Release 2022.3 prints milliseconds but labels them as seconds. No release prints seconds.
    return to_ms(match["number"], "ms" if unit == "seconds" else unit)


def _printed_row(
    number: int, match: re.Match[str], default_unit: str, paste: PastedText, pasted: PastedResult
) -> PastedLayerRow:
    time, operator = _REAL_TIME.search(match["rest"]), _OPERATOR.match(match["rest"])
    if not time or not operator:
        raise paste.error(number, "this row of -pc is cut or wrapped. Paste whole lines.")
    unit = time["unit"] or default_unit
    if not (unit or time["clock"]):
        raise paste.error(
            number,
            "realTime has no unit, and the unit depends on the release. Paste `Total time` too.",
        )
    name = match["name"]
    if name.endswith("..."):
        pasted.name_width = len(name) - 3
        name = truncate_layer_name(name, operator[1], pasted.name_width)
    if kernel := _KERNEL.search(match["rest"]):
        pasted.kernels.setdefault(name, kernel[1])
    return PastedLayerRow(number, name, _ms(time, unit), operator[1].removesuffix("..."))


def _read_printed_tables(paste: PastedText, pasted: PastedResult) -> list[_RequestTable]:
    rows, totals = dict(paste.matches(_PRINTED_ROW)), dict(paste.matches(_TOTAL))
    if not rows:
        return []
    for number, _ in list(paste.matches(_FIRST_REQUEST))[1:]:
        raise paste.error(number, "this is a second result. Keep one result in each file.")
    unit = next((total["unit"] for total in totals.values()), "")
    requests = [_RequestTable()]
    for number in sorted(rows | totals):
        if match := totals.get(number):
            requests[-1].total = PastedLayerRow(number, "Total", _ms(match, match["unit"]))
            requests.append(_RequestTable())
        else:
            requests[-1].rows.append(_printed_row(number, rows[number], unit, paste, pasted))
    paste.consume_lines(rows | totals)
    return requests


def _read_csv_tables(paste: PastedText, pasted: PastedResult) -> list[_RequestTable]:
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
        is_layer_or_total = row.get("layername") == "Total" or re.fullmatch(
            _STATUS, row.get("execstatus", "")
        )
        is_complete = len(row) >= len(set(header.titles) - {""})
        if not (
            is_layer_or_total and is_complete and re.fullmatch(CELL_NUMBER, row.get(column, ""))
        ):
            raise paste.error(number, "this row does not fit its header. Use the original file.")
    times = parse_number_column({number: row[column] for number, row in rows.items()}, paste.place)
    requests = [_RequestTable()]
    for number, row in rows.items():
        layer = PastedLayerRow(
            number, row["layername"], to_ms(times[number], unit), row.get("layertype", "")
        )
        if row["execstatus"]:
            requests[-1].rows.append(layer)
            pasted.kernels.setdefault(layer.name, row.get("exectype", ""))
        else:
            requests[-1].total = layer
            requests.append(_RequestTable())
    paste.consume_lines(rows)
    if len(requests) == 1:
        requests[0].total = _total_under_sorted(requests[0].rows, paste)
    return requests


def _total_under_sorted(rows: list[PastedLayerRow], paste: PastedText) -> PastedLayerRow | None:
    """Returns the total that is printed under a sorted report, or None.

    The printed total has two decimals and the rows have three, so the sum of the rows is used if
    the two agree.
    """
    for number, match in paste.matches(_TOTAL):
        paste.consume_lines([number])
        printed_ms, summed_ms = _ms(match, match["unit"]), sum(row.ms for row in rows)
        return PastedLayerRow(
            number, "Total", summed_ms if abs(summed_ms - printed_ms) < 0.006 else printed_ms
        )
    return None


def _checked_layers(request: _RequestTable, paste: PastedText) -> PastedResult:
    require_unique_names([row for row in request.rows if "... " not in row.name], paste)
    layers = PastedResult()
    add_layers(request.rows, request.total, paste, layers, _ROUNDING_STEP_MS)
    return layers


def read(paste: PastedText, pasted: PastedResult) -> bool:
    """Reads each layer's mean time over the requests, except unused or truncated requests."""
    requests = _read_printed_tables(paste, pasted) or _read_csv_tables(paste, pasted)
    tables = [_checked_layers(request, paste) for request in requests if request.rows]
    if not tables:
        return False
    set_timing_tool("benchmark_app", paste, pasted)
    tables = [table for table in tables if table.complete and table.total_ms] or tables[:1]
    for name, operator in (entry for table in tables for entry in table.operators.items()):
        pasted.operators[name] = operator
    for name in pasted.operators:
        pasted.ms[name] = statistics.fmean(table.ms[name] for table in tables if name in table.ms)
    pasted.total_ms = statistics.fmean(table.total_ms or 0 for table in tables) or None
    pasted.complete, pasted.statistic = tables[0].complete, "mean"
    paste.consume_matches(_IGNORED_LINE)
    return True
