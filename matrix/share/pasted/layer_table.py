"""Reads a CSV file or another table of layers, and finds the relevant columns by their titles."""

import re
from typing import NamedTuple

from matrix.share.pasted.cells import (
    ALIGNED_SEPARATOR,
    TableHeader,
    find_header,
    rows_under,
    split_cells,
)
from matrix.share.pasted.layer_rows import ELLIPSIS_LINE, PastedLayerRow, add_hand_written_layers
from matrix.share.pasted.reader import PastedResult, PastedText
from matrix.share.pasted.units import (
    CELL_NUMBER,
    UNIT,
    parse_number_column,
    to_ms,
    unit_from_heading,
)

# Patterns for column titles, reduced to letters only. An earlier pattern is preferred.
_NAME_TITLES = (r"(layer|node|op|operator|kernel|module)name|name", r"layers?|nodes?|module|stage")
_OPERATOR_TITLES = (r"(layer|node|op|operator)?type", r"op|operator|operation")
_CALL_COUNT_TITLES = (
    r"(n|num|numberof|of|total)?(calls|invocations|instances)|(call)?count|occurrences",
)
_TIME = re.compile(r"time|latency|dur(ation)?\b|elapsed|\b(mean|avg|average|median)\b")
_NOT_A_TIME = re.compile(
    r"%|percent|stamp|bytes|flop|cycle|\b(pct|share|ratio|start|begin|end|date|std|stdev|var|cumul"
    r"|count|mem|[kmg]i?b\b)"
)
# The statistics that a time column may hold, in order of preference.
_STATISTICS = {
    "mean": r"mean|avg|average",
    "median": r"median|p50",
    "": "",
    "minimum": r"min(imum)?|best",
    "sum": r"total|sum",
    "maximum": r"max(imum)?",
    "percentile": r"p\d\d+",
}
_CELL = re.compile(rf"({CELL_NUMBER}) ?({UNIT})?", re.IGNORECASE)
_COUNT = re.compile(r"\d{1,12}|\d{1,3}(,\d{3}){1,3}")
_TOTAL = re.compile(r"(grand )?(total|sum|overall)( time)?:?", re.IGNORECASE)


class _ColumnIndexes(NamedTuple):
    name: int
    operator: int | None
    time: int
    unit: int | None
    calls: int | None


def _find_column(titles: list[str], patterns: tuple[str, ...]) -> int | None:
    letters = [re.sub(r"[^a-z]", "", title) for title in titles]
    indexes = (
        i for pattern in patterns for i, title in enumerate(letters) if re.fullmatch(pattern, title)
    )
    return next(indexes, None)


def _words(title: str) -> str:
    return title.replace("_", " ")


def _unit(title: str) -> str:
    """Returns the unit in a lower-case title, including a title such as `timems` from `timeMs`."""
    joined = re.search(r"(?:time|latency|duration|mean|avg|average|median)([mun]s)$", title)
    return joined[1] if joined else unit_from_heading(re.sub(r" (?=[mun]s$)", "_", title))


def _time_columns(titles: list[str]) -> list[int]:
    return [
        i
        for i, title in enumerate(titles)
        if (_unit(title) or _TIME.search(_words(title))) and not _NOT_A_TIME.search(_words(title))
    ]


def _statistic(title: str) -> str:
    statistics = (
        statistic
        for statistic, word in _STATISTICS.items()
        if statistic and re.search(rf"\b({word})", _words(title))
    )
    return next(statistics, "")


def _is_header(titles: list[str]) -> bool:
    is_named = _find_column(titles, _NAME_TITLES + _OPERATOR_TITLES) is not None
    return is_named and bool(_time_columns(titles)) and not any(map(_CELL.fullmatch, titles))


def _has_uneven_calls(calls: int | None, header: TableHeader, paste: PastedText) -> bool:
    """Returns whether call counts differ between rows, in which case means cannot be summed."""
    if calls is None:
        return False
    rows = (
        split_cells(line, header.separator) for n, line in paste.lines.items() if n > header.line
    )
    layers = (row for row in rows if len(row) > calls and not any(map(_TOTAL.fullmatch, row)))
    return len({row[calls] for row in layers if _COUNT.fullmatch(row[calls])}) > 1


def _columns(header: TableHeader, paste: PastedText) -> _ColumnIndexes:
    titles, calls = header.titles, _find_column(header.titles, _CALL_COUNT_TITLES)
    order = ["sum"] * _has_uneven_calls(calls, header, paste) + list(_STATISTICS)
    ranks = {i: order.index(_statistic(titles[i])) for i in _time_columns(titles)}
    best = [i for i, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) > 1:
        raise paste.error(
            header.line,
            f"{' and '.join(repr(titles[i][:40]) for i in best[:4])} could each be the layers' "
            "time. Keep one of those columns in each file.",
        )
    name = _find_column(titles, _NAME_TITLES + _OPERATOR_TITLES)
    assert name is not None
    return _ColumnIndexes(
        name,
        _find_column(titles, _OPERATOR_TITLES),
        best[0],
        _find_column(titles, ("units?",)),
        calls,
    )


def _matching_rows(
    header: TableHeader, columns: _ColumnIndexes, paste: PastedText
) -> dict[int, list[str]]:
    """Returns the rows that fit the header. A row may lack trailing text cells, but no number."""
    rows, width = rows_under(header, paste), len(header.titles)
    full_rows = [row for row in rows.values() if len(row) == width]
    numeric = [i for i in range(width) if any(_CELL.fullmatch(row[i]) for row in full_rows)]
    min_cells = max(columns.name, columns.time, *numeric) + 1

    def fits(row: list[str]) -> bool:
        if len(row) < min_cells or any(row[width:]):
            return False
        # A short row may have lost a separator, which would shift its numbers to other columns.
        checked = [columns.time, *(i for i in numeric if len(row) < width and row[i])]
        return all(_CELL.fullmatch(row[i]) for i in checked)

    fitting = {number: row + [""] * (width - len(row)) for number, row in rows.items() if fits(row)}
    last = max(fitting, default=0)
    for number, row in rows.items():
        is_inside = number < last or (number == last + 1 and len(row) == width)
        if is_inside and number not in fitting and not ELLIPSIS_LINE.match(paste.lines[number]):
            raise paste.error(
                number,
                f"this row has no time under {header.titles[columns.time][:40]!r}, or has "
                "different "
                "columns from the header. Correct or remove the row.",
            )
    return fitting


def _apply_call_counts(
    calls: dict[str, str], statistic: str, paste: PastedText, pasted: PastedResult
) -> None:
    """Applies the call counts. A time is a sum over its calls unless the title says otherwise."""
    counts = {name: int(n.replace(",", "")) for name, n in calls.items() if _COUNT.fullmatch(n)}
    if statistic == "sum" or (not statistic and set(counts.values()) - {1}):
        pasted.calls = counts
    elif pasted.is_summed and len(set(counts.values())) > 1:
        pasted.total_ms, pasted.is_summed = None, False
        pasted.notes[-1] = f"{paste.place}: some rows ran more often, so the rows are not summed."


def read(paste: PastedText, pasted: PastedResult) -> bool:
    header = None if pasted.tool or pasted.ms else find_header(paste, _is_header)
    if not header:
        return False
    columns = _columns(header, paste)
    table, title = _matching_rows(header, columns, paste), header.titles[columns.time]
    if not table:
        raise paste.error(
            header.line, f"no row has a time under {title[:40]!r}. Paste the rows too."
        )
    times = {n: match for n, row in table.items() if (match := _CELL.fullmatch(row[columns.time]))}
    numbers = parse_number_column(
        {number: match[1] for number, match in times.items()}, paste.place
    )
    units = {
        number: times[number][2] or (_unit(title) if columns.unit is None else row[columns.unit])
        for number, row in table.items()
    }
    pasted.has_unit = any(units.values())
    rows, totals = list[PastedLayerRow](), list[PastedLayerRow]()
    for number, row in table.items():
        if pasted.has_unit and not re.fullmatch(UNIT, units[number], re.IGNORECASE):
            raise paste.error(
                number, "this time has no known unit, though others have. Add the unit."
            )
        operator = "" if columns.operator is None else row[columns.operator]
        name = row[columns.name] or next(filter(_TOTAL.fullmatch, row), "")
        # In aligned columns, an empty cell shifts all later cells to the left.
        if not name or (header.separator == ALIGNED_SEPARATOR and re.fullmatch(r"\d+\.\d+", name)):
            raise paste.error(number, "this row has no name. Correct or remove the row.")
        layer = PastedLayerRow(
            number, name, to_ms(numbers[number], units[number] or "ms"), operator
        )
        (totals if _TOTAL.fullmatch(name) else rows).append(layer)
    if not rows:
        raise paste.error(header.line, "the table has a total and no layers. Paste the layers too.")
    add_hand_written_layers(rows, totals, paste, pasted)
    if columns.calls is not None:
        calls = {row.name: table[row.line][columns.calls] for row in rows}
        _apply_call_counts(calls, _statistic(title), paste, pasted)
    clock = re.search(r"\b(self|cpu|gpu|cuda)", _words(title))
    pasted.statistic = " ".join(filter(None, (_statistic(title), clock and clock[1].upper())))
    return True
