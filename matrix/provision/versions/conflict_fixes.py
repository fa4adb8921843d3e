"""Finds the smallest changes that end a conflict, by planning each one before it is advised."""

from collections.abc import Callable, Iterator
from typing import Any

from matrix.errors import ConflictFixes, SettingsConflict
from matrix.spec.flat_settings import nested_keys
from matrix.spec.settings import Settings

SuggestedChange = dict[str, str]
_MOST_SETTINGS, _MOST_OFFERED = 5, 3


def _changed(settings: Settings, leaf: str, value: str) -> Settings:
    name, _, part = leaf.partition(".")
    new: Any = None if value == "null" else value
    if name == "packages":
        new = {**settings.packages, part: value}
    elif kind := nested_keys(Settings)[name]:
        group = getattr(settings, name) or kind.model_construct()
        if part.startswith("flags."):
            part, new = "flags", {**group.flags, part.removeprefix("flags."): value}
        new = group.model_copy(update={{"": "version", "from": "source"}.get(part, part): new})
    return settings.model_copy(update={name: new})


def _spelled(leaf: str, value: str) -> str:
    if leaf.startswith("packages."):
        return f"{leaf.removeprefix('packages.')}=={value}"
    return f"{leaf.rpartition('.flags.')[2]}: {value}"


def _in_words(change: SuggestedChange) -> str:
    first, *others = (_spelled(*pair) for pair in change.items())
    return f"{first} with {' and '.join(others)}" if others else first


class _Search:
    def __init__(self, plan: Callable[[Settings], object]) -> None:
        self._plan = plan
        self._seen: dict[frozenset[tuple[str, str]], ConflictFixes | None] = {}

    def _next_remedies(self, settings: Settings, change: SuggestedChange) -> ConflictFixes | None:
        """None where it plans."""
        key = frozenset(change.items())
        if key not in self._seen:
            try:
                self._plan(settings)
                self._seen[key] = None
            except SettingsConflict as conflict:
                self._seen[key] = conflict.remedies
        return self._seen[key]

    def working(
        self, settings: Settings, remedies: ConflictFixes, made: SuggestedChange, most: int
    ) -> Iterator[SuggestedChange]:
        for leaf, values in remedies.items():
            for value in () if leaf in made else values:
                changed, change = _changed(settings, leaf, value), {**made, leaf: value}
                further = self._next_remedies(changed, change)
                if further is None:
                    yield change
                elif len(change) < most:
                    yield from self.working(changed, further, change, most)


def explain_conflict(
    conflict: SettingsConflict, settings: Settings, plan: Callable[[Settings], object]
) -> str:
    """The conflict's reason, and for each of its remedies the smallest change that plans."""
    search, found = _Search(plan), []
    for leaf, values in conflict.remedies.items():
        changes = (
            change
            for most in range(1, _MOST_SETTINGS + 1)
            for change in search.working(settings, {leaf: values}, {}, most)
        )
        if change := next(changes, None):
            found.append(change)
    offered: list[SuggestedChange] = []
    for change in sorted(found, key=len):
        if not any(other.keys() <= change.keys() for other in offered):
            offered.append(change)
    nearest = ", or ".join(map(_in_words, offered[:_MOST_OFFERED])) or conflict.otherwise
    if not nearest:
        return f"{conflict}. No release in the catalogue suits the other settings and this machine."
    return f"{conflict}. Nearest that works: {nearest}."
