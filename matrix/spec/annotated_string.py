"""Values that remember what was left out of the file or script that they came from."""

from collections.abc import Iterable, Sequence
from typing import Any

from matrix import secrets
from matrix.spec.document import LocatedString

_MOST_NAMED = 8


class AnnotatedString(LocatedString):
    notes: Sequence[str] = ()


def with_notes(value: str, notes: Sequence[str]) -> AnnotatedString:
    text = AnnotatedString(value)
    text.place, text.notes = getattr(value, "place", ""), notes
    return text


def is_from_a_file(value: object) -> bool:
    return isinstance(value, AnnotatedString)


def notes_of(values: Iterable[Any]) -> list[str]:
    found = (note for value in values if isinstance(value, AnnotatedString) for note in value.notes)
    return [secrets.redact(note) for note in dict.fromkeys(found)]


def abbreviate_list(names: Iterable[str]) -> str:
    """A list for a note, which stays one line however many there are."""
    listed = list(dict.fromkeys(names))
    more = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return ", ".join(listed[:_MOST_NAMED]) + more
