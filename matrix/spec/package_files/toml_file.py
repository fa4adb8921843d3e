"""What the TOML formats share: checked tables, the line of a value, and markers on extras."""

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

_IN_A_SET = re.compile(r"""(['"][\w.-]+['"])\s+(not\s+)?in\s+(?:extras|dependency_groups)\b""")


class TomlTable(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), defer_build=True)


Checked = TypeVar("Checked", bound=TomlTable)


class TomlFile:
    def __init__(self, path: Path) -> None:
        self._path, self.text = path, read_package_file_text(path)
        try:
            self.data = tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise MatrixError(f"{path}: not valid TOML: {error}. Correct it.") from error

    def validate(self, model: type[Checked]) -> Checked:
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise MatrixError(f"{self._path}: {key}: {fault['msg']}. Correct it.") from error

    def locate_value(self, value: str, *written: str) -> LocatedString:
        """The value, on the first line that has one of `written`, or else the value itself."""
        starts = (self.text.find(text) for text in written or [value])
        start = next((start for start in starts if start >= 0), None)
        line = "" if start is None else f":{self.text.count(chr(10), 0, start) + 1}"
        return located_string(value, f"{self._path}{line}")

    def locate_package(self, name: str, version: str | None = None) -> LocatedString:
        """Where a lock file has it."""
        start = f'name = "{name}"'
        both = (f'{start}{end}version = "{version}"' for end in ("\n", "\r\n"))
        return self.locate_value(name, *both, start)


@contextmanager
def errors_at(where: LocatedString) -> Iterator[None]:
    """Poetry's library raises errors of many kinds, its parser's among them."""
    try:
        yield
    except MatrixError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise error_at(where, f"{where} cannot be read: {reason}. Correct it.") from error


def apply_extras_to_marker(
    marker: str, chosen: Collection[str], where: LocatedString
) -> str | None:
    """What is left of a marker once the extras and groups are known. None where it never holds."""
    if not re.search(r"extra|dependency_groups", marker):
        return marker
    from poetry.core.version.markers import parse_marker

    as_extras = _IN_A_SET.sub(
        lambda found: f"extra {'!=' if found[2] else '=='} {found[1]}", marker
    )
    with errors_at(where):
        rest = parse_marker(as_extras).apply({"extra": sorted(chosen)})
    return None if rest.is_empty() else str(rest)


def git_url(url: str, revision: str | None, subdirectory: str | None) -> str:
    address = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    return archive_url(f"git+{address}" + (f"@{revision}" if revision else ""), subdirectory)


def archive_url(url: str, subdirectory: str | None) -> str:
    return url + (f"#subdirectory={subdirectory}" if subdirectory else "")
