"""Provides what the TOML package formats share: validated tables, line numbers for values, and
markers that depend on extras.
"""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from matrix.errors import MatrixError
from matrix.spec.document import LocatedString, error_at, located_string
from matrix.spec.package_files.listing import read_package_file_text

_IN_EXTRAS_OR_GROUPS = re.compile(
    r"""(['"][\w.-]+['"])\s+(not\s+)?in\s+(?:extras|dependency_groups)\b"""
)


class TomlTable(BaseModel):
    """A validated TOML table. An underscore in a field's name is a hyphen in the file."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), defer_build=True)


Checked = TypeVar("Checked", bound=TomlTable)


class TomlFile:
    """A parsed TOML file, which keeps its text so that the line of a value can be found."""

    def __init__(self, path: Path) -> None:
        self._path, self.text = path, read_package_file_text(path)
        try:
            self.data = tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise MatrixError(f"{path}: not valid TOML: {error}. Correct the file.") from error

    def validate(self, model: type[Checked]) -> Checked:
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            first_error = error.errors()[0]
            key = ".".join(map(str, first_error["loc"]))
            raise MatrixError(
                f"{self._path}: {key}: {first_error['msg']}. Correct the file."
            ) from error

    def locate_value(self, value: str, *search_texts: str) -> LocatedString:
        """Returns the value with the line of the first search text that occurs in the file.

        With no search texts, the value itself is searched for.
        """
        starts = (self.text.find(text) for text in search_texts or [value])
        start = next((start for start in starts if start >= 0), None)
        line = "" if start is None else f":{self.text.count(chr(10), 0, start) + 1}"
        return located_string(value, f"{self._path}{line}")

    def locate_package(self, name: str, version: str | None = None) -> LocatedString:
        """Returns the name with the line of the package's entry in a lock file."""
        start = f'name = "{name}"'
        with_version = (f'{start}{end}version = "{version}"' for end in ("\n", "\r\n"))
        return self.locate_value(name, *with_version, start)


@contextmanager
def errors_at(where: LocatedString) -> Iterator[None]:
    """Reports any exception at `where`, because Poetry's library raises many kinds."""
    try:
        yield
    except MatrixError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise error_at(where, f"{where} cannot be read: {reason}. Correct this entry.") from error


def apply_extras_to_marker(
    marker: str, extras: Collection[str], where: LocatedString
) -> str | None:
    """Returns the rest of a marker once the extras and groups are known, or None if it is false."""
    if not re.search(r"extra|dependency_groups", marker):
        return marker
    from poetry.core.version.markers import parse_marker

    as_extras = _IN_EXTRAS_OR_GROUPS.sub(
        lambda match: f"extra {'!=' if match[2] else '=='} {match[1]}", marker
    )
    with errors_at(where):
        rest = parse_marker(as_extras).apply({"extra": sorted(extras)})
    return None if rest.is_empty() else str(rest)


def git_url(url: str, revision: str | None, subdirectory: str | None) -> str:
    address = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    return archive_url(f"git+{address}" + (f"@{revision}" if revision else ""), subdirectory)


def archive_url(url: str, subdirectory: str | None) -> str:
    return url + (f"#subdirectory={subdirectory}" if subdirectory else "")
