"""Finds the smallest changes of settings that resolve a conflict.

Each change is planned before it is suggested, so a suggestion never leads to another conflict.
"""

from collections.abc import Callable, Iterator
from typing import Any

from matrix.errors import ConflictFixes, SettingsConflict
from matrix.spec.flat_settings import nested_keys
from matrix.spec.settings import Settings

SuggestedChange = dict[str, str]
_MAX_CHANGED_SETTINGS, _MAX_SUGGESTIONS = 5, 3


def _with_setting(settings: Settings, key: str, value: str) -> Settings:
    """Returns a copy of the settings in which the dotted `key` has `value`."""
    name, _, part = key.partition(".")
    new_value: Any = None if value == "null" else value
    if name == "packages":
        new_value = {**settings.packages, part: value}
    elif config_class := nested_keys(Settings)[name]:
        group = getattr(settings, name) or config_class.model_construct()
        if part.startswith("flags."):
            part, new_value = "flags", {**group.flags, part.removeprefix("flags."): value}
        new_value = group.model_copy(
            update={{"": "version", "from": "source"}.get(part, part): new_value}
        )
    return settings.model_copy(update={name: new_value})


def _format_setting(key: str, value: str) -> str:
    if key.startswith("packages."):
        return f"{key.removeprefix('packages.')}=={value}"
    return f"{key.rpartition('.flags.')[2]}: {value}"


def _format_change(change: SuggestedChange) -> str:
    first, *others = (_format_setting(*pair) for pair in change.items())
    return f"{first} with {' and '.join(others)}" if others else first


class _FixSearch:
    """A depth-limited search through the remedies of conflicts, which caches each result."""

    def __init__(self, plan: Callable[[Settings], object]) -> None:
        self._plan = plan
        self._results: dict[frozenset[tuple[str, str]], ConflictFixes | None] = {}

    def _next_remedies(self, settings: Settings, change: SuggestedChange) -> ConflictFixes | None:
        """Returns the remedies for the conflict that a change leaves, or None if there is none."""
        key = frozenset(change.items())
        if key not in self._results:
            try:
                self._plan(settings)
                self._results[key] = None
            except SettingsConflict as conflict:
                self._results[key] = conflict.remedies
        return self._results[key]

    def valid_changes(
        self,
        settings: Settings,
        remedies: ConflictFixes,
        changes_so_far: SuggestedChange,
        max_changes: int,
    ) -> Iterator[SuggestedChange]:
        """Yields the changes of at most `max_changes` settings after which planning succeeds."""
        for key, values in remedies.items():
            for value in () if key in changes_so_far else values:
                changed, change = (
                    _with_setting(settings, key, value),
                    {**changes_so_far, key: value},
                )
                further = self._next_remedies(changed, change)
                if further is None:
                    yield change
                elif len(change) < max_changes:
                    yield from self.valid_changes(changed, further, change, max_changes)


def explain_conflict(
    conflict: SettingsConflict, settings: Settings, plan: Callable[[Settings], object]
) -> str:
    """Returns the reason for a conflict, followed by the smallest changes that resolve it."""
    search, valid_changes = _FixSearch(plan), []
    for key, values in conflict.remedies.items():
        changes = (
            change
            for max_changes in range(1, _MAX_CHANGED_SETTINGS + 1)
            for change in search.valid_changes(settings, {key: values}, {}, max_changes)
        )
        if change := next(changes, None):
            valid_changes.append(change)
    suggestions: list[SuggestedChange] = []
    for change in sorted(valid_changes, key=len):
        if not any(other.keys() <= change.keys() for other in suggestions):
            suggestions.append(change)
    nearest = (
        ", or ".join(map(_format_change, suggestions[:_MAX_SUGGESTIONS])) or conflict.alternative
    )
    if not nearest:
        return f"{conflict}. No release in the catalogue suits the other settings and this machine."
    return f"{conflict}. Smallest change that works: {nearest}."
