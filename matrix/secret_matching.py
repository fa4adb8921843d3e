"""Finds a secret value in text, even where the value is escaped, encoded or truncated."""

import base64
import functools
import html
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

# Error messages and logs are never truncated to fewer characters than this.
_MIN_TRUNCATED_LENGTH = 300
# The shortest fragments of a value that rarely match by chance: anywhere in the text, and at the
# very start or end of the text.
_MIN_FRAGMENT, _MIN_EDGE_FRAGMENT = 10, 3
# A shorter value also occurs inside other words, so it is matched only as a whole word.
_MIN_DISTINCTIVE_LENGTH = 6
_MIN_LINE_LENGTH = 4
_WORD_START = r"(?:(?<![^\W_])(?<!\d\.)|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_WORD_END = r"(?![^\W_]|\.\d)"
Span = tuple[int, int]


def _escaped_spellings(text: str) -> set[str]:
    data = text.encode(errors="replace")
    return {
        text,
        repr(text)[1:-1],
        # When a string also contains a double quote, repr escapes the single quotes.
        repr(f'"{text}')[2:-1],
        repr(data)[2:-1],
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        *(quote(data), quote(data, safe=""), quote_plus(data)),
        html.escape(text),
        *(text.replace("'", spelling) for spelling in ("'\"'\"'", "'\\''", "''")),
        re.sub(r"([^\w@%+=:./-])", r"\\\1", text),
    }


def _base64_spellings(data: bytes) -> Iterator[str]:
    """Yields the base64 encodings of the data.

    Inside other data, as in `user:password`, the encoding depends on which of three byte offsets
    the data starts at.
    """
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        yield encode(data + b"\n").decode()
        for offset in range(3):
            start, end = (offset * 8 + 5) // 6, (offset + len(data)) * 8 // 6
            if end - start >= _MIN_DISTINCTIVE_LENGTH:
                yield encode(bytes(offset) + data).decode()[start:end]


@functools.cache
def _spellings(value: str) -> frozenset[str]:
    lines = [line.strip() for line in value.splitlines()]
    parts = {value, value.strip(), *(line for line in lines if len(line) >= _MIN_LINE_LENGTH)}
    spellings = {
        variant
        for part in parts
        for escaped in _escaped_spellings(part)
        for variant in (escaped, repr(escaped)[1:-1])
    }
    spellings |= {" ".join(spelling.split()) for spelling in spellings}
    return frozenset({*spellings, *_base64_spellings(value.encode(errors="replace"))} - {""})


def _find_all(text: str, part: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + 1)


def _whole_spans(text: str, spelling: str) -> Iterator[Span]:
    if len(spelling) >= _MIN_DISTINCTIVE_LENGTH:
        yield from ((start, start + len(spelling)) for start in _find_all(text, spelling))
    elif spelling in text:
        pattern = _WORD_START + re.escape(spelling) + _WORD_END
        yield from (match.span() for match in re.finditer(pattern, text))


def _common_prefix_length(first: str, second: str) -> int:
    return len(list(itertools.takewhile(bool, map(str.__eq__, first, second))))


def _fragment_spans(text: str, spelling: str) -> Iterator[Span]:
    size = len(spelling)
    if size > _MIN_FRAGMENT:
        for start in _find_all(text, spelling[:_MIN_FRAGMENT]):
            yield start, start + _common_prefix_length(spelling, text[start : start + size])
        for start in _find_all(text, spelling[-_MIN_FRAGMENT:]):
            end = start + _MIN_FRAGMENT
            before = text[max(0, end - size) : end]
            yield end - _common_prefix_length(spelling[::-1], before[::-1]), end
    # Truncating inside a character leaves U+FFFD, and a truncated message may end in a full stop.
    first, last = len(text) - len(text.lstrip("\ufffd")), len(text.removesuffix("."))
    for length in range(_MIN_EDGE_FRAGMENT, min(size, _MIN_FRAGMENT + 1)):
        if text.startswith(spelling[-length:], first):
            yield first, first + length
        if text.endswith(spelling[:length], 0, last):
            yield last - length, last


def replace_occurrences(text: str, labels: Mapping[str, str], may_be_cut: bool = False) -> str:
    """Replaces every spelling of each key of `labels` with that key's label.

    With `may_be_cut`, fragments that truncation left of a value are replaced too.
    """
    spans: list[tuple[int, int, str]] = []
    for value, label in labels.items():
        # Do not match fragments of a URL, because many URLs share their start and end.
        match_fragments = may_be_cut and len(text) >= _MIN_TRUNCATED_LENGTH and "://" not in value
        for spelling in _spellings(value):
            matches = [
                *_whole_spans(text, spelling),
                *(_fragment_spans(text, spelling) if match_fragments else ()),
            ]
            spans += [(start, end, label) for start, end in matches]
    parts, position = [], 0
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= position:
            parts += [text[position:start], label]
        position = max(position, end)
    return "".join(parts) + text[position:]
