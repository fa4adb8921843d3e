"""Parses settings that are typed as KEY=VALUE on a command line."""

import functools
import re
from typing import Any

from matrix.errors import MatrixError
from matrix.spec.document import parse_document, to_plain_data

ASSIGNMENT = re.compile(r"([A-Za-z_][\w./-]*)=(.*)", re.DOTALL)
# A backslash at the end of a Windows path does not escape the closing double quote. A single quote
# after a letter or a digit is an apostrophe, and does not start quoted text.
_QUOTED = r""""(?:\\"|[^"])*"|(?<![^\W_])'[^']*'"""
_ESCAPED = r"""\\['" ]"""
_MAX_BRACKET_DEPTH = 8
# Each step of `reduce` allows one more level of brackets, as in {size: {values: [1, 2]}}.
_NESTED = functools.reduce(
    lambda inner, _: rf"[\[{{](?:[^\[\]{{}}]|{inner})*+[\]}}]", range(_MAX_BRACKET_DEPTH), "(?!)"
)
_BRACKETS = rf"{_NESTED}|\[[^\]]*\]|\{{[^}}]*\}}"
_PART = re.compile(rf"{_QUOTED}|{_ESCAPED}|.", re.DOTALL)
_ONE_VALUE = re.compile(rf"(?:{_QUOTED}|{_BRACKETS}|[^,])+")
_BETWEEN_ASSIGNMENTS = re.compile(
    rf"""(?P<gap>\s+(?=['"]?[A-Za-z_][\w./-]*=(?!=)))|\\['"]|{_QUOTED}|{_BRACKETS}"""
)


def _unquoted(text: str) -> str:
    """Removes quotes and escapes from one word, as a shell does.

    Text with several words, such as a command line, is returned unchanged.
    """
    parts = _PART.findall(text)
    if parts[:1] in (["'"], ['"']):
        raise MatrixError("a KEY=VALUE has a quote that is never closed. Close the quote.")
    if any(re.fullmatch(r"[\s;&|()]", part) for part in parts):
        return text

    def unquote_part(part: str) -> str:
        if len(part) == 1 or part[0] == "\\":
            return part[-1]
        return part[1:-1].replace('\\"', '"') if part[0] == '"' else part[1:-1]

    return "".join(map(unquote_part, parts))


def _parse_value(raw_text: str, key: str) -> Any:
    text = raw_text if raw_text[:1] in ("[", "{") else _unquoted(raw_text)
    if text != raw_text and key.startswith("env."):
        # A quoted variable stays text, so the value can be empty, JSON or the word null.
        return text
    if text[:1] in ("[", "{"):
        return to_plain_data(parse_document(text.encode(errors="replace"), key))
    return None if text.lower() in ("", "null") else text


def split_assignments(text: str) -> list[str]:
    """Splits `A=1 B=2` into assignments. A space is part of a value unless KEY= follows."""
    words, start = [], 0
    for match in _BETWEEN_ASSIGNMENTS.finditer(text):
        if match["gap"]:
            words.append(text[start : match.start()])
            start = match.end()
    # The quotes may enclose the key too, as in A=1 'B=a b'. Move the opening quote to the value.
    return [
        re.sub(r"""^(['"])([^=]*=)""", r"\2\1", word) for word in (*words, text[start:].rstrip())
    ]


def _split_key_and_value(word: str) -> tuple[str, str]:
    match = ASSIGNMENT.fullmatch(word)
    if not match:
        raise MatrixError(f"'{word}' is not KEY=VALUE, such as threads=2.")
    # A name in capitals is an environment variable, since no setting is written in capitals.
    return f"env.{match[1]}" if re.fullmatch(r"[A-Z][A-Z\d_]+", match[1]) else match[1], match[2]


def _dict_without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    for key in (key for key in keys if keys.count(key) > 1):
        raise MatrixError(f"'{key}' is given twice. Keep one.")
    return dict(pairs)


def parse_settings(words: list[str]) -> dict[str, Any]:
    """Returns the value of each KEY=VALUE word, by key."""
    return _dict_without_duplicates(
        [(key, _parse_value(text, key)) for key, text in map(_split_key_and_value, words)]
    )


def parse_axes(words: list[str]) -> dict[str, list[Any]]:
    """Returns the list of values of each KEY=A,B word, by key."""
    return _dict_without_duplicates(
        [
            (key, [_parse_value(part.strip(), key) for part in _ONE_VALUE.findall(text) or [""]])
            for key, text in map(_split_key_and_value, words)
        ]
    )
