"""Fits the parts of a report into one terminal screen. The most important parts get room first."""

import itertools
import re
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from matrix.report.fit import ReportPart, shorten_list, shorten_middle, show_what_fits
from matrix.report.sections import ReportLine, ReportSection, ReportTable
from matrix.report.short_names import MAX_NAME_LENGTH
from matrix.report.text import format_columns, labelled_lines, printable
from matrix.report.words import counted

SCREEN_LINES, SCREEN_WIDTH = 40, 100
_INDENT = 9
_TEXT_WIDTH = SCREEN_WIDTH - _INDENT
_MAX_LINES_PER_ENTRY = 4
_MIN_COLUMN_WIDTH, _GUTTER = 12, 2
_MIN_LIST_WIDTH = 32
_INTERVAL = re.compile(r"× \[\d")


@dataclass
class ScreenPart(ReportPart):
    """A part of the terminal report."""

    # The lines may be wider than the screen, because they hold code.
    may_be_wide: bool = False


def wrapped(text: str, width: int = SCREEN_WIDTH) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        break_on_hyphens=False,
        max_lines=_MAX_LINES_PER_ENTRY,
        placeholder=" …",
    )


def _wrap_command(command: str) -> list[str]:
    """Breaks a long command between its words, with the shell's line continuations."""
    try:
        words = list(map(shlex.quote, shlex.split(command)))
    except ValueError:
        return [command]
    if len(command) <= _TEXT_WIDTH or " ".join(words) != command:
        return [command]
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) + 3 <= _TEXT_WIDTH:
            lines[-1] += f" {word}"
        else:
            lines[-1:] = [f"{lines[-1]} \\", f"  {word}"]
    return lines


def _with_code(text: str, code: str, is_fitted: bool) -> list[str]:
    lines = [part for line in code.splitlines() for part in _wrap_command(printable(line))]
    # Code that is cut or wrapped would no longer run, so a long path is left to the terminal.
    if len(lines) == 1 and text[-1:] in ("", ":") and len(text) + len(lines[0]) < _TEXT_WIDTH:
        return [f"{text} {lines[0]}".strip()]
    return [*(wrapped(text, _TEXT_WIDTH) if is_fitted else [text] * bool(text)), *lines]


def _narrow_table(headers: list[str], rows: list[list[str]], width: int) -> list[str]:
    """Returns a table's lines, after narrowing the widest columns until the table fits.

    The first column stays wide enough for environment names, which are already shortened. A
    confidence interval is never cut.
    """
    widths = [max(map(len, column)) for column in zip(*filter(None, [headers, *rows]), strict=True)]
    min_widths = [max(len(header), _MIN_COLUMN_WIDTH) for header in headers or [""] * len(widths)]
    for position, column in enumerate(zip(*rows, strict=True)):
        if any(_INTERVAL.search(cell) for cell in column):
            min_widths[position] = widths[position]
    has_lists = any(", " in row[0] for row in rows)
    min_widths[0] = _MIN_LIST_WIDTH if has_lists else MAX_NAME_LENGTH
    excess = sum(widths) + _GUTTER * (len(widths) - 1) - width
    for _ in range(excess):
        if spare := [n for n, column_width in enumerate(widths) if column_width > min_widths[n]]:
            widths[max(spare, key=widths.__getitem__)] -= 1
    cells = [
        [shorten_list(first, widths[0]), *map(shorten_middle, rest, widths[1:])]
        for first, *rest in rows
    ]
    return format_columns(headers, cells).splitlines()


def _row_lines(start: str, last: str, is_fitted: bool) -> list[str]:
    """Breaks a row that is too long before its last cell, or between the phrases of that cell."""
    if not is_fitted or len(start) + len(last) <= _TEXT_WIDTH:
        return [start + last]
    first, *phrases = re.split(r"(?<=[,;]) ", last)
    lines = [start + first] if len(start + first) <= _TEXT_WIDTH else [start.rstrip(), f"  {first}"]
    lines += [f"  {' '.join(phrases)}"] if phrases else []
    return [
        part
        for line in lines
        for part in ([line] if len(line) <= _TEXT_WIDTH else wrapped(line, _TEXT_WIDTH))
    ]


def _row_starts(lines: list[ReportLine]) -> Iterator[str]:
    """Yields each row without its last cell. Only rows that follow each other line up."""
    for has_cells, group in itertools.groupby(lines, key=lambda line: bool(line.cells)):
        if has_cells:
            rows = [[line.text, *line.cells[:-1]] for line in group]
            aligned = format_columns([], rows).splitlines()
            width = max(map(len, aligned)) + _GUTTER
            yield from (start.ljust(width) for start in aligned)


def _entries(lines: list[ReportLine], is_fitted: bool) -> list[list[str]]:
    starts, entries = _row_starts(lines), []
    for line in lines:
        if line.cells:
            entries.append(_row_lines(next(starts), printable(line.cells[-1]), is_fitted))
        elif line.is_diff:
            title = wrapped(line.text, _TEXT_WIDTH) if is_fitted else [line.text]
            entries.append([*title, *map(printable, line.code.split("\n"))])
        elif line.code:
            entries.append(_with_code(line.text, line.code, is_fitted))
        else:
            entries.append(wrapped(line.text, _TEXT_WIDTH) if is_fitted else [line.text])
    return entries


def section_lines(section: ReportSection, count: int | None = None) -> list[str]:
    """Returns the first `count` entries, fitted to the screen.

    If `count` is None, returns all entries without wrapping.
    """
    shown = section.lines[:count]
    lines = [line for entry in _entries(shown, count is not None) for line in entry]
    if more := len(section.lines) - len(shown) + section.omitted_count:
        remark = f"(and {counted(more, f'more {section.entry_noun}')})"
        has_room = not shown[-1].code and len(lines[-1]) + len(remark) + 2 <= _TEXT_WIDTH
        lines[-1:] = [f"{lines[-1]}  {remark}"] if has_room else [lines[-1], remark]
    return labelled_lines(section.label, lines)


def section_part(section: ReportSection) -> ScreenPart:
    has_code = any(line.code for line in section.lines)
    return ScreenPart(
        len(section.lines), lambda count: section_lines(section, count), may_be_wide=has_code
    )


def sentences_part(sentences: list[str]) -> ScreenPart:
    return ScreenPart(
        len(sentences), lambda n: [line for sentence in sentences[:n] for line in wrapped(sentence)]
    )


def table_part(table: ReportTable) -> ScreenPart:
    def draw(count: int) -> list[str]:
        more = len(table.rows) - count
        lines = _narrow_table(table.headers, table.rows[:count], SCREEN_WIDTH)
        return lines + [f"and {counted(more, 'more row')}"] * bool(more)

    return ScreenPart(len(table.rows), draw)


class TerminalScreen:
    """A screen of paragraphs, whose parts start empty and grow when `allocate_lines` is called."""

    def __init__(self, paragraphs: list[list[ScreenPart]], lines: int) -> None:
        self._paragraphs, self._lines = paragraphs, lines

    @property
    def text(self) -> str:
        drawn = (
            "\n".join(line for part in paragraph for line in part.lines)
            for paragraph in self._paragraphs
        )
        return "\n\n".join(filter(None, drawn))

    @property
    def is_whole(self) -> bool:
        return all(part.is_whole for paragraph in self._paragraphs for part in paragraph)

    def _fits(self, part: ScreenPart) -> bool:
        is_narrow = part.may_be_wide or all(len(line) <= SCREEN_WIDTH for line in part.lines)
        return is_narrow and self.text.count("\n") < self._lines

    def allocate_lines(
        self, parts: list[ScreenPart], most: int = SCREEN_LINES, least: int = 1
    ) -> None:
        """Shows as many entries of each part as the rest of the screen has room for."""
        show_what_fits(parts, self._fits, most, least)
