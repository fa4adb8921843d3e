"""Writes Markdown in which GitHub and GitLab never interpret the user's text as markup."""

import html
import re

from matrix.report.fit import count_within, shorten_end
from matrix.report.sections import ReportTable
from matrix.report.text import numeric_columns, printable
from matrix.secrets import mask_home_folder

_MAX_CELL_LENGTH, _MAX_PARAGRAPH_LENGTH, _MAX_BLOCK_BYTES = 200, 1000, 12_000
# Both sites look for mentions, references and links after removing escapes, but not inside code.
_MARKUP = re.compile(
    r"[\\`*<>|&#@~$!^{}]|\][(\[]|\[[x+-]?\]|\[[+-](?!\d)|(?<![^\W_])_|_(?![^\W_])"
    r"|:\S|www\.|%[\w\"]|\bGH-\d",
    re.IGNORECASE,
)
# Matches a start of a line that is not read as a list, a rule or a GitLab quick action.
_PLAIN_START = re.compile(r"(?!\d+[.)](\s|$))[\w`]")


def _safe_text(text: str) -> str:
    return printable(mask_home_folder(text))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(word: str) -> str:
    fence, space = _fence(word, 1), (" " if "`" in word else "")
    return f"{fence}{space}{word}{space}{fence}"


def _word(word: str) -> str:
    """Puts a word that looks like markup into a code span, without its final punctuation."""
    core = word[:-1] if word[1:] and word[-1] in ".,;:" else word
    if not _MARKUP.search(word):
        return word
    return _code(core) + word[len(core) :]


def inline(text: str, longest: int = _MAX_CELL_LENGTH) -> str:
    """Returns text that is safe inside a line or a table cell."""
    words = shorten_end(_safe_text(text), longest).split()
    return " ".join(map(_word, words))


def paragraph(text: str) -> str:
    """Returns text that is safe at the start of a line."""
    line = inline(text, _MAX_PARAGRAPH_LENGTH)
    first, space, rest = line.partition(" ")
    return line if not line or _PLAIN_START.match(line) else f"{_code(first)}{space}{rest}"


def bullets(items: list[str]) -> str:
    lines = [f"- {paragraph(entry)}" for entry in items]
    count = count_within(lines, _MAX_BLOCK_BYTES)
    return "\n".join(
        lines[:count] + ([f"- and {len(lines) - count} more"] if count < len(lines) else [])
    )


def table(content: ReportTable, total: int = 0) -> str:
    """Returns a Markdown table. `total` is the full row count, if `content` has only the first
    rows.
    """
    if not content.rows:
        return ""
    cells = [
        [inline(cell).replace("|", r"\|") for cell in row]
        for row in (content.headers, *content.rows)
    ]
    rule = ["---:" if numeric else "---" for numeric in numeric_columns(content.rows)]
    # Cells are not padded: one long value would widen every row, and a ticket has a size limit.
    lines = [f"| {' | '.join(row)} |" for row in (cells[0], rule, *cells[1:])]
    count = max(2, count_within(lines, _MAX_BLOCK_BYTES))
    more = max(total, len(content.rows)) - (count - 2)
    return "\n".join(lines[:count]) + (f"\n\nand {more:,} more in report.html" if more else "")


def code_block(text: str, language: str) -> str:
    lines = [_safe_text(line) for line in text.splitlines()]
    count = count_within(lines, _MAX_BLOCK_BYTES)
    body = "\n".join(lines[:count] + (["# cut short"] if count < len(lines) else []))
    fence = _fence(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def details_block(title: str, blocks: list[str], name: str = "") -> str:
    """Returns a folded block. `name` comes from the user and is escaped, but `title` is not."""
    body = "\n\n".join(filter(None, blocks))
    named = (
        f" <code>{html.escape(shorten_end(_safe_text(name), _MAX_CELL_LENGTH))}</code>"
        if name
        else ""
    )
    return body and f"<details>\n<summary>{title}{named}</summary>\n\n{body}\n\n</details>"
