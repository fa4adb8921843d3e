"""Turns the rows of any table into layer times, and checks them against the table's total."""

import math
import re
from typing import NamedTuple

from matrix.share.pasted.reader import PastedResult, PastedText, operator_from_node_name

# The relative error allowed for rounding, and for a runtime's small overhead between layers.
_TOTAL_TOLERANCE = 0.02
ELLIPSIS_LINE = re.compile(r"[\s|,;\[\](]*(\.{2,}|…)[\s|,;.\[\])]*")


class PastedLayerRow(NamedTuple):
    """One layer's time, and the number of the line that the time was read from."""

    line: int
    name: str
    ms: float
    operator: str = ""


def require_unique_names(rows: list[PastedLayerRow], paste: PastedText) -> None:
    names = set()
    for row in rows:
        if row.name in names:
            raise paste.error(
                row.line, f"{row.name[:60]} is listed twice. Keep one inference in each file."
            )
        names.add(row.name)


def total_if_shares_complete(
    rows: list[PastedLayerRow], percents: list[float], step: float
) -> PastedLayerRow | None:
    """Returns the sum of the rows if their percentages, rounded to `step`, add up to 100."""
    # Rounding errors mostly cancel. Allowing for the worst case would hide a large missing layer in
    # a long table.
    is_complete = abs(sum(percents) - 100) <= step * max(1, len(rows) ** 0.5)
    return (
        PastedLayerRow(rows[-1].line, "Total", sum(row.ms for row in rows)) if is_complete else None
    )


def add_layers(
    rows: list[PastedLayerRow],
    total: PastedLayerRow | None,
    paste: PastedText,
    pasted: PastedResult,
    step_ms: float = 0,
) -> None:
    """Adds the rows to the result, summing rows that have the same name, and checks the total.

    `step_ms` is the precision to which the times were rounded.
    """
    if pasted.ms:
        raise paste.error(
            rows[0].line, "this is a second table of layers. Keep one table in each file."
        )
    for row in rows:
        pasted.ms[row.name] = pasted.ms.get(row.name, 0) + row.ms
        pasted.operators[row.name] = row.operator or operator_from_node_name(row.name)
    if not total:
        return
    summed_ms, rounding = sum(pasted.ms.values()), step_ms * len(rows) / 2
    if summed_ms > total.ms * (1 + _TOTAL_TOLERANCE) + rounding:
        raise paste.error(
            total.line,
            f"the total, {total.ms:g} ms, is less than the layers' sum of {summed_ms:g} ms. Give "
            "each time a unit, and remove any line that is not a layer or is there twice.",
        )
    pasted.total_ms = total.ms
    pasted.complete = summed_ms >= total.ms * (1 - _TOTAL_TOLERANCE / 10) - rounding


def _suspected_total(rows: list[PastedLayerRow]) -> PastedLayerRow | None:
    """Returns a first or last row that equals the sum of the others, such as a row named
    `forward`.
    """
    half = sum(row.ms for row in rows) / 2
    edges = (rows[-1], rows[0]) if sum(row.ms > 0 for row in rows) > 2 else ()
    return next((row for row in edges if math.isclose(row.ms, half, rel_tol=1e-3)), None)


def add_hand_written_layers(
    rows: list[PastedLayerRow],
    totals: list[PastedLayerRow],
    paste: PastedText,
    pasted: PastedResult,
) -> None:
    """Adds a list that a user wrote, which may lack a total and may use `...` for omitted rows."""
    require_unique_names([*rows, *(total._replace(name="the total") for total in totals)], paste)
    suspected_total = None if totals else _suspected_total(rows)
    add_layers(
        [row for row in rows if row != suspected_total], next(iter(totals), None), paste, pasted
    )
    paste.consume_lines(row.line for row in (*rows, *totals))
    if suspected_total:
        pasted.notes.append(
            f"{paste.place}:{suspected_total.line}: {suspected_total.name[:60]} is the sum of "
            "the other rows, so that row "
            "is left out. Name the row Total, or add a Total row if the row is a layer."
        )
    elif paste.consume_matches(ELLIPSIS_LINE):
        pasted.complete = False
    elif not totals:
        pasted.total_ms, pasted.is_summed = sum(pasted.ms.values()), True
        pasted.notes.append(f"{paste.place} gives no total, so its listed layers are summed.")
