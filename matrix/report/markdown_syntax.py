"""Markdown in which any text stays text, on GitHub and GitLab."""

import html
import re

from matrix.report.fit import count_within, shorten_end
from matrix.report.sections import ReportTable
from matrix.report.text import numeric_columns, printable
from matrix.secrets import mask_home_folder

_MAX_CELL_LENGTH, _MAX_PARAGRAPH_LENGTH, _MAX_BLOCK_BYTES = 200, 1000, 12_000
# Both sites find mentions, references and links after undoing escapes. Only code is left alone.
_MARKUP = re.compile(
    r"[\\`*<>|&#@~$!^{}]|\][(\[]|\[[x+-]?\]|\[[+-](?!\d)|(?<![^\W_])_|_(?![^\W_])"
    r"|:\S|www\.|%[\w\"]|\bGH-\d",
    re.IGNORECASE,
)
# What may start a line without making it a list, a rule or one of GitLab's quick actions.
_PLAIN_START = re.compile(r"(?!\d+[.)](\s|$))[\w`]")


def _safe_text(text: str) -> str:
    return printable(mask_home_folder(text))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(word: str) -> str:
    fence, space = _fence(word, 1), (" " if "`" in word else "")
    return f"{fence}{space}{word}{space}{fence}"


def _word(word: str) -> str:
    """Punctuation that ends a word stays outside its code span."""
    core = word[:-1] if word[1:] and word[-1] in ".,;:" else word
    if not _MARKUP.search(word):
        return word
    return _code(core) + word[len(core) :]


def inline(text: str, longest: int = _MAX_CELL_LENGTH) -> str:
    words = shorten_end(_safe_text(text), longest).split()
    return " ".join(map(_word, words))


def paragraph(text: str) -> str:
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
    """`total` is the number of rows that there were, where `content` has only the first."""
    if not content.rows:
        return ""
    cells = [
        [inline(cell).replace("|", r"\|") for cell in row]
        for row in (content.headers, *content.rows)
    ]
    rule = ["---:" if numeric else "---" for numeric in numeric_columns(content.rows)]
    # Not padded: one long value would widen every row, and a ticket has a size limit.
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
    """`name` is the user's text, and `title` ours."""
    body = "\n\n".join(filter(None, blocks))
    named = (
        f" <code>{html.escape(shorten_end(_safe_text(name), _MAX_CELL_LENGTH))}</code>"
        if name
        else ""
    )
    return body and f"<details>\n<summary>{title}{named}</summary>\n\n{body}\n\n</details>"
