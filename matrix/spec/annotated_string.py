"""Attaches notes to a setting's value.

The notes tell the user which parts of a package file or a build script were left out when the value
was read.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from matrix import secrets
from matrix.spec.document import LocatedString

_MAX_LISTED_NAMES = 8


class AnnotatedString(LocatedString):
    """A value that was read from a file or a script, with notes on what was left out."""

    notes: Sequence[str] = ()


def with_notes(value: str, notes: Sequence[str]) -> AnnotatedString:
    text = AnnotatedString(value)
    text.place, text.notes = getattr(value, "place", ""), notes
    return text


def is_from_a_file(value: object) -> bool:
    return isinstance(value, AnnotatedString)


def notes_of(values: Iterable[Any]) -> list[str]:
    """Returns the distinct notes of all the values, with credentials hidden."""
    notes = (note for value in values if isinstance(value, AnnotatedString) for note in value.notes)
    return [secrets.redact(note) for note in dict.fromkeys(notes)]


def join_with_and(names: list[str]) -> str:
    """Returns a list such as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def abbreviate_list(names: Iterable[str]) -> str:
    """Joins the first few names with commas and counts the rest, so that a note stays short."""
    distinct = list(dict.fromkeys(names))
    suffix = (
        f" and {len(distinct) - _MAX_LISTED_NAMES} more"
        if len(distinct) > _MAX_LISTED_NAMES
        else ""
    )
    return ", ".join(distinct[:_MAX_LISTED_NAMES]) + suffix
