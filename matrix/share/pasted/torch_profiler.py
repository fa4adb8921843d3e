"""Reads the table of PyTorch's profiler."""

import re

from matrix.share.pasted.cells import split_cells
from matrix.share.pasted.layer_rows import (
    PastedLayerRow,
    add_layers,
    require_unique_names,
    total_if_shares_complete,
)
from matrix.share.pasted.reader import PastedResult, PastedText, set_timing_tool
from matrix.share.pasted.units import NUMBER, UNIT, to_ms

_HEADER = re.compile(r"Name\s{2,}.*Self CPU.*")
_TIME = re.compile(rf"({NUMBER})({UNIT})")
_PERCENT = re.compile(rf"({NUMBER})%?")
# Maps the column titles of early releases to the current titles.
_OLD_TITLES = {
    "Self CPU total": "Self CPU",
    "Self CPU total %": "Self CPU %",
    "Number of Calls": "# of Calls",
}
_DEVICE = re.compile(r"Self (?!CPU)[A-Z\d]+")
_TOTAL = re.compile(rf"(?:Self )?([A-Z\d]+) time total: ({NUMBER})({UNIT})")
_SHAPES = "Input Shapes"
Cells = dict[str, str]


def _ms(cell: str) -> float:
    match = _TIME.fullmatch(cell)
    assert match
    return to_ms(match[1], match[2])


def _parse_row(line: str, titles: list[str], time_titles: list[str]) -> Cells | None:
    words = split_cells(line, "  ")
    last = titles.index("# of Calls")
    # A kernel's name may contain two spaces and the overload column may be empty, so count columns
    # from the first percentage.
    first = next((i for i, word in enumerate(words) if i and _PERCENT.fullmatch(word)), 0)
    start = titles.index("Self CPU %")
    row = dict(zip(titles[start:], words[first:], strict=False))
    is_complete = len(row) > last - start and re.fullmatch(r"\d{1,12}", row["# of Calls"])
    if not (first and is_complete and all(_TIME.fullmatch(row[title]) for title in time_titles)):
        return None
    name, shapes = " ".join(words[:first]), row.get(_SHAPES, "[]")
    # In a table grouped by shape, an operator has several rows.
    if shapes != "[]":
        return row | {"Name": f"{name} {shapes}", "Operator": name}
    return row | {"Name": name, "Operator": ""}


def _device_rows(rows: dict[int, Cells], column: str) -> dict[int, Cells]:
    """Returns the rows that count each kernel's device time once.

    The table lists that time twice: for the kernel, and for the operator that launched the kernel.
    """
    operators = {n: row for n, row in rows.items() if _ms(row["Self CPU"])}
    if any(_ms(row[column]) for row in operators.values()):
        return operators
    return {n: row for n, row in rows.items() if n not in operators} or rows


def _total(
    rows: list[PastedLayerRow], chosen: dict[int, Cells], column: str, paste: PastedText
) -> PastedLayerRow | None:
    totals = dict(paste.matches(_TOTAL))
    paste.consume_lines(totals)
    for number, match in totals.items():
        if f"Self {match[1]}" == column:
            return PastedLayerRow(number, "Total", to_ms(match[2], match[3]))
    shares = [_PERCENT.fullmatch(row.get(f"{column} %", "")) for row in chosen.values()]
    return total_if_shares_complete(rows, [float(share[1]) for share in shares if share], 0.01)


def read(paste: PastedText, pasted: PastedResult) -> bool:
    """Reads each operator's self time over all its calls, on the device if any, or else on
    the CPU.
    """
    headers = list(paste.matches(_HEADER))
    if not headers:
        return False
    set_timing_tool("PyTorch's profiler", paste, pasted)
    start, header = headers[0]
    if len(headers) > 1:
        raise paste.error(headers[1][0], "this is a second table. Keep one table in each file.")
    titles = [_OLD_TITLES.get(title, title) for title in split_cells(header[0], "  ")]
    required_titles = ["Self CPU %", "Self CPU", "# of Calls"]
    if [title for title in titles if title in required_titles] != required_titles:
        raise paste.error(
            start, f"this header lacks one of {', '.join(required_titles)}. Paste the whole header."
        )
    columns = titles[titles.index(required_titles[0]) : titles.index(required_titles[-1])]
    column = next(filter(_DEVICE.fullmatch, columns), "Self CPU")
    all_rows = {
        number: row
        for number, line in paste.lines.items()
        if number > start and (row := _parse_row(line, titles, ["Self CPU", column]))
    }
    if not all_rows:
        raise paste.error(start, "the profiler's table has no whole row. Paste whole lines.")
    chosen = all_rows if column == "Self CPU" else _device_rows(all_rows, column)
    rows = [
        PastedLayerRow(n, row["Name"], _ms(row[column]), row["Operator"])
        for n, row in chosen.items()
    ]
    # Names may repeat, because an event table has a row for each call and long names are truncated.
    # A whole row of averages repeats only if it was pasted twice.
    averages = [row for row in rows if row.ms and chosen[row.line]["# of Calls"] != "1"]
    require_unique_names(
        [row._replace(name=paste.lines[row.line].strip()) for row in averages], paste
    )
    for row in chosen.values():
        pasted.calls[row["Name"]] = pasted.calls.get(row["Name"], 0) + int(row["# of Calls"])
    add_layers(rows, _total(rows, chosen, column, paste), paste, pasted)
    pasted.statistic = column
    paste.consume_lines([start, *all_rows])
    return True
