"""Settings that are typed as KEY=VALUE on a command line."""

import re
from typing import Any

from matrix.errors import MatrixError
from matrix.spec.document import parse_document, plain

ASSIGNMENT = re.compile(r"([A-Za-z_][\w./-]*)=(.*)", re.DOTALL)
_OUTSIDE_BRACKETS = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|[^,])+")


def _value(text: str, key: str) -> Any:
    if text[:1] in ("[", "{"):
        return plain(parse_document(text.encode(errors="replace"), key))
    return None if text.lower() in ("", "null") else text


def _split(word: str) -> tuple[str, str]:
    found = ASSIGNMENT.fullmatch(word)
    if not found:
        raise MatrixError(f"'{word}' is not KEY=VALUE, such as threads=2.")
    # No setting is typed in capitals, and most variables are.
    return f"env.{found[1]}" if re.fullmatch(r"[A-Z][A-Z\d_]+", found[1]) else found[1], found[2]


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    for key in (key for key in keys if keys.count(key) > 1):
        raise MatrixError(f"'{key}' is given twice. Keep one.")
    return dict(pairs)


def settings_in(words: list[str]) -> dict[str, Any]:
    return _distinct([(key, _value(text, key)) for key, text in map(_split, words)])


def axes_in(words: list[str]) -> dict[str, list[Any]]:
    """The values of each KEY=A,B."""
    return _distinct(
        [
            (key, [_value(part.strip(), key) for part in _OUTSIDE_BRACKETS.findall(text) or [""]])
            for key, text in map(_split, words)
        ]
    )
