"""Gives typed access to the fields of a manifest, with errors that name the field and its line."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix.errors import MatrixError
from matrix.spec.deployments.base import SourceLocation

RENDER_ADVICE = (
    "this is a Helm template that has not been rendered. Run `helm template CHART > "
    "manifest.yaml`, and name manifest.yaml."
)
_HELM_VALUE = re.compile(r"\{\{[^{}]{0,200}\.(Values|Release|Chart)\.")


@dataclass(frozen=True)
class ManifestField:
    """One field of a manifest. A field that is missing has the value None and its parent's line."""

    value: Any
    name: str
    # The location of the field, as `file:line`.
    place: str

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, name: str) -> "ManifestField":
        mapping = self._as(dict, "a mapping") or {}
        key = next((key for key in mapping if key == name), name)
        return ManifestField(mapping.get(name), name, getattr(key, "place", self.place))

    def _as(self, kind: type, description: str) -> Any:
        if not isinstance(self.value, kind | None):
            raise self.error(f"must be {description}.")
        return self.value

    @property
    def exists(self) -> bool:
        """Whether the field has a value, which may be empty as in `emptyDir: {}`."""
        return self.value is not None

    @property
    def location(self) -> SourceLocation:
        file, _, line = self.place.rpartition(":")
        return SourceLocation(Path(file), int(line))

    @property
    def content(self) -> str:
        """The text of a field that holds the user's own data, which may be any kind of template."""
        return str(self._as(str, "one value") or "")

    @property
    def text(self) -> str:
        if _HELM_VALUE.search(self.content):
            raise self.error(RENDER_ADVICE)
        return self.content

    @property
    def required_text(self) -> str:
        if not self.text:
            raise self.error("is missing. Add it.")
        return self.text

    @property
    def is_true(self) -> bool:
        # Kubernetes reads YAML 1.1, which has these spellings of true.
        return self.text.lower() in ("true", "yes", "on", "y")

    @property
    def whole_number(self) -> int | None:
        if self.exists and not re.fullmatch(r"[0-9]{1,10}", self.text):
            raise self.error("must be a whole number, such as 1000.")
        return int(self.text) if self.exists else None

    @property
    def elements(self) -> list["ManifestField"]:
        """The elements of a list."""
        return [
            ManifestField(element, self.name, _place_of(element) or self.place)
            for element in self._as(list, "a list") or ()
        ]

    @property
    def entries(self) -> dict[str, "ManifestField"]:
        """The entries of a mapping, by key."""
        return {
            str(key): ManifestField(value, str(key), key.place)
            for key, value in (self._as(dict, "a mapping") or {}).items()
        }

    def other_keys(self, known: Collection[str]) -> list[str]:
        """Returns the keys of a mapping that have a value and are not in `known`."""
        return [
            key
            for key, entry in self.entries.items()
            if key not in known and entry and entry.value != "false"
        ]

    def error(self, message: str) -> MatrixError:
        return MatrixError(f"{self.place}: {self.name}: {message}")


def _place_of(value: Any) -> str:
    """Returns the location of a scalar, or of the first key of a mapping."""
    first = next(iter(value), None) if isinstance(value, dict) else value
    return str(getattr(first, "place", ""))


def root_field(document: Any, path: Path) -> ManifestField:
    return ManifestField(document, "the document", _place_of(document) or f"{path}:1")
