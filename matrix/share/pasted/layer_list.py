"""Reads a list of layer times with no header, as people print it from `getPerfProfile`."""

import re

from matrix.share.pasted.layer_rows import ELLIPSIS_LINE, PastedLayerRow, add_hand_written_layers
from matrix.share.pasted.reader import MAX_LINE_LENGTH, PastedResult, PastedText
from matrix.share.pasted.units import (
    HAND_WRITTEN_NUMBER,
    UNIT,
    parse_number_column,
    to_ms,
    unit_from_heading,
)

_TIME = rf"(?P<time>{HAND_WRITTEN_NUMBER}) ?(?P<unit>{UNIT})?"
_WITH_UNIT = rf"(?P<time>{HAND_WRITTEN_NUMBER}) ?(?P<unit>{UNIT})"
_WORD = r"[^\s:|,;=]+(?:::?[^\s:|,;=]+)*"
_NAME = rf"(?P<name>(?:fused )?{_WORD})"
_WORDS = rf"(?P<name>{_WORD}(?: {_WORD})*)"
_TYPE = r"(?P<op>[a-z]\w*)"
# `_normalise_line` replaces a tab or any wider gap with two spaces.
_SEPARATORS = (r" *: *", r" *[|;=] *", r" *, *", r" +- +", r"  ")
_LAYOUTS = [
    re.compile(separator.join(parts), re.IGNORECASE)
    for separator, name, time in (
        *((separator, _NAME, _TIME) for separator in (*_SEPARATORS, " +")),
        *((separator, _WORDS, _TIME) for separator in _SEPARATORS),
        (" +", _WORDS, _WITH_UNIT),
    )
    for parts in ((time, name), (name, time), (name, _TYPE, time))
]
_TOTAL = re.compile(
    rf"(?:total|overall|sum|inference)(?: \w+){{0,2}}?(?: \((?P<named>{UNIT})\))?[ :=|,;]+{_TIME}"
    rf"[ ,;]*",
    re.IGNORECASE,
)
_TOTAL_LAST = re.compile(rf"{_TIME}[ :|,;]+total", re.IGNORECASE)
# Labels from a benchmark's summary, whose numbers are not layer times.
_SUMMARY = re.compile(
    r"(?<!\S)(latency|duration|throughput|fps|count|runs|iterations|requests|threads|batch|warmup"
    r"|average|avg|median|std|stdev|p\d\d+|elapsed|took|time)(?!\S| norm| pool)"
    r"|^(mean|min|max)$",
    re.IGNORECASE,
)
_LAYER_LIKE_NAME = re.compile(
    r"onnx_node|conv|relu|pool|gemm|matmul|softmax|norm|concat|layer|^fc\d|^/|[a-z]_\d+$",
    re.IGNORECASE,
)
_LAYER_HEADING = re.compile(r"layer|getPerfProfile", re.IGNORECASE)
# A string field in a tool's JSON output, such as `"data": "2"` from lscpu.
_TEXT_FIELD = re.compile(r'\s*"\w+": ?"[^"]*",?')
MatchesByLine = dict[int, re.Match[str]]


def _normalise_line(line: str) -> str:
    words = re.sub(r"\s{2,}|\t", "  ", re.sub(r'["`*]', "", line[:MAX_LINE_LENGTH]))
    return re.sub(r"([|,;])( *\1)+", r"\1", words).strip("|,; ")


def _is_text_field(line: str) -> bool:
    return bool(_TEXT_FIELD.fullmatch(line)) and not re.search(rf'\d ?{UNIT}",?$', line)


def _match_best_layout(lines: dict[int, str]) -> MatchesByLine:
    """Returns the lines in the most common layout, so a title ending in a number is not a layer."""
    return max(
        (
            {
                number: match
                for number, line in lines.items()
                if (match := layout.fullmatch(line)) and re.search(r"[^\W\d]|^\d+$", match["name"])
            }
            for layout in _LAYOUTS
        ),
        key=len,
    )


def _without_titles(rows: MatchesByLine) -> MatchesByLine:
    """Drops a first or last row that is probably a title.

    Such a row has no unit, and either every other row has a unit or only this row's name has
    spaces.
    """

    def traits(match: re.Match[str]) -> tuple[bool, bool]:
        return not match["unit"], " " in match["name"]

    for edge in (min(rows), max(rows)) if len(rows) > 2 else ():
        match, others = rows[edge], [traits(rows[n]) for n in rows if n != edge]
        lacks_unit, has_spaces = traits(match)
        is_outlier = not any(bare for bare, _ in others) or (
            has_spaces and not any(spaced for _, spaced in others)
        )
        if lacks_unit and is_outlier and not _LAYER_LIKE_NAME.search(match["name"]):
            rows = {number: row for number, row in rows.items() if number != edge}
    return rows


def _is_layer_list(rows: MatchesByLine, has_total: bool, heading: str) -> bool:
    """Returns whether there is evidence that the rows are layer times, not just names with
    numbers.
    """
    layer_like_count = sum(bool(_LAYER_LIKE_NAME.search(match["name"])) for match in rows.values())
    if len(rows) < 2:
        return bool(rows) and (has_total or any("onnx_node" in row[0] for row in rows.values()))
    unit_count = sum(bool(match["unit"]) for match in rows.values())
    has_units = 2 * unit_count > len(rows) or bool(unit_from_heading(heading))
    is_titled = bool(_LAYER_HEADING.search(heading))
    return has_total or has_units or is_titled or 2 * layer_like_count >= len(rows)


def _check_lines_between_rows(
    lines: dict[int, str], rows: MatchesByLine, paste: PastedText
) -> None:
    first, last = min(rows), max(rows)
    for number, line in lines.items():
        if first < number < last and number not in rows and not ELLIPSIS_LINE.match(line):
            raise paste.error(
                number,
                f"{line[:60]!r} is not like the layers around it, such as "
                f"{rows[first][0][:60]!r}. Correct or remove the line.",
            )


def _units(
    rows: MatchesByLine, totals: MatchesByLine, heading: str, paste: PastedText
) -> dict[int, str]:
    """Returns the unit of each line.

    A total and its layers are assumed to share a unit. The sum of the layers is later checked
    against the total.
    """
    all_rows = rows | totals
    stated_units = {
        n: match["unit"] or match.groupdict().get("named") or "" for n, match in all_rows.items()
    }
    layer_units = {stated_units[number].lower() for number in rows} - {""}
    unitless_lines = [number for number in rows if not stated_units[number]]
    if layer_units and unitless_lines and not unit_from_heading(heading):
        raise paste.error(
            unitless_lines[0], "this time has no unit, though others have. Add the unit."
        )
    distinct_units = {unit.lower() for unit in stated_units.values()} - {""}
    default_unit = unit_from_heading(heading) or (
        distinct_units.pop() if len(distinct_units) == 1 else ""
    )
    if layer_units and not default_unit and not all(stated_units.values()):
        raise paste.error(min(totals), "the total has no unit, and the layers have several.")
    return {number: unit or default_unit for number, unit in stated_units.items()}


def read(paste: PastedText, pasted: PastedResult) -> bool:
    if pasted.tool or pasted.ms:
        return False
    normalised = {
        n: _normalise_line(line) for n, line in paste.lines.items() if not _is_text_field(line)
    }
    numbered = {number: line for number, line in normalised.items() if re.search(r"\d", line)}
    totals = {
        number: match
        for number, line in numbered.items()
        if (match := _TOTAL.fullmatch(line) or _TOTAL_LAST.fullmatch(line))
    }
    rows = _match_best_layout({n: line for n, line in numbered.items() if n not in totals})
    summary = {number for number, match in rows.items() if _SUMMARY.search(match["name"])}
    if 2 * len(summary) >= len(rows):
        return False
    rows = _without_titles({n: match for n, match in rows.items() if n not in summary})
    first = min(rows)
    above = [number for number in normalised if number < first and number not in totals][-2:]
    heading = "\n".join(normalised[number] for number in above if number not in summary)
    if not _is_layer_list(rows, bool(totals), heading):
        return False
    others = {n: line for n, line in numbered.items() if n not in totals and n not in summary}
    _check_lines_between_rows(others, rows, paste)
    all_rows, units = rows | totals, _units(rows, totals, heading, paste)
    times = parse_number_column(
        {number: match["time"] for number, match in all_rows.items()}, paste.place
    )

    def row(number: int) -> PastedLayerRow:
        parts, ms = all_rows[number].groupdict(), to_ms(times[number], units[number] or "ms")
        return PastedLayerRow(number, parts.get("name", ""), ms, parts.get("op", ""))

    add_hand_written_layers(list(map(row, rows)), list(map(row, totals)), paste, pasted)
    is_unit_from_total = not (
        unit_from_heading(heading) or any(match["unit"] for match in rows.values())
    )
    pasted.has_unit = all(units.values()) and (pasted.complete or not is_unit_from_total)
    paste.consume_lines(number for number in above if unit_from_heading(normalised[number]))
    return True
