"""Reads pip's requirements files, written by hand or by pip freeze, pip-compile or uv export."""

import argparse
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from matrix import secrets
from matrix.requirements import FIND_LINKS_PREFIX
from matrix.spec.document import LocatedString, error_at, located_string
from matrix.spec.package_files.listing import (
    LOCAL_PROJECTS_NOTE,
    PackageListing,
    read_package_file_text,
    with_location_of,
)
from matrix.spec.values import resolve_path

_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z\d_]+)\}")
_MAX_INCLUDE_DEPTH = 50
_MAX_OPTIONS = 2000
# Each of pip's options that takes a value, with its other spellings.
_OPTIONS_WITH_VALUE = {
    "--requirement": ["-r"],
    "--constraint": ["-c"],
    "--editable": ["-e"],
    "--index-url": ["-i", "--pypi-url"],
    "--extra-index-url": [],
    "--find-links": ["-f"],
    "--no-binary": [],
    "--only-binary": [],
    "--hash": [],
    "--trusted-host": [],
    "--config-settings": ["-C"],
    "--use-feature": [],
    "--all-releases": [],
    "--only-final": [],
    "--global-option": [],
    "--install-option": [],
}
_SWITCHES = ("--pre", "--no-index", "--prefer-binary", "--require-hashes", "--no-require-hashes")


class _PipOptionParser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        for option, aliases in _OPTIONS_WITH_VALUE.items():
            self.add_argument(option, *aliases, dest=option, action="append")
        for option in _SWITCHES:
            self.add_argument(option, dest=option, action="append_const", const="")

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def parse_options(self, text: str) -> list[tuple[str, str]]:
        if text.count(" -") > _MAX_OPTIONS:
            raise ValueError(f"the line has more than the limit of {_MAX_OPTIONS:,} options")
        # shlex would remove the backslashes from a Windows path.
        parsed = vars(self.parse_args(shlex.split(re.sub(r"\\(?=[\w.])", "/", text))))
        return [(option, value) for option, values in parsed.items() for value in values or ()]


def _joined_lines(path: Path) -> Iterator[LocatedString]:
    """Yields lines with backslash continuations joined, each located at its first line."""
    parts: list[str] = []
    for number, line in enumerate([*read_package_file_text(path).splitlines(), ""], start=1):
        is_comment = line.lstrip().startswith("#")
        # pip rejects a space after the backslash, but the line can only be a continuation.
        is_continued = line.rstrip().endswith("\\") and not is_comment
        parts.append("" if is_comment else line.rstrip().rstrip("\\") if is_continued else line)
        if not is_continued:
            yield located_string("".join(parts), f"{path}:{number - len(parts) + 1}")
            parts = []


def _expand_variables(line: LocatedString) -> LocatedString:
    def substitute(match: re.Match[str]) -> str:
        if not (text := os.environ.get(match[1])):
            raise error_at(
                line, f"{match[0]} is not set. Export the variable, or write its value in the file."
            )
        secrets.register_variable_secrets(match[1], text)
        return text

    return with_location_of(_VARIABLE.sub(substitute, line), line)


class RequirementsReader:
    """Adds requirements files, and the files that they include, to a listing."""

    def __init__(self, listing: PackageListing) -> None:
        self._listing = listing
        self._option_parser = _PipOptionParser()
        self._visited: set[tuple[str, str]] = set()
        self._depth = 0

    def read_file(self, path: Path, setting: str = "packages") -> None:
        if (key := (os.path.realpath(path), setting)) not in self._visited:
            self._visited.add(key)
            self._depth += 1
            self.read_lines(_joined_lines(path), path.parent, setting)
            self._depth -= 1

    def read_lines(self, lines: Iterable[str], folder: Path, setting: str = "packages") -> None:
        for raw_line in lines:
            line = _expand_variables(
                with_location_of(_COMMENT.sub("", raw_line).replace("\xa0", " ").strip(), raw_line)
            )
            # Only the options are split as in a shell, because that would remove a marker's quotes.
            requirement, *rest = re.split(r"(?:^|\s)(?=-)", line, maxsplit=1)
            try:
                options = self._option_parser.parse_options(rest[0]) if rest else []
            except ValueError as error:
                problem = secrets.redact(f"this line cannot be read: {error}.")
                raise error_at(line, f"{problem} Correct the line, or start it with #.") from error
            hashes = [value for option, value in options if option == "--hash"]
            if requirement:
                self._listing.add_requirement(
                    with_location_of(requirement.strip(), line), setting, folder, hashes
                )
                options = [(option, value) for option, value in options if option != "--hash"]
            elif hashes:
                fix = "End the previous line with a backslash."
                raise error_at(line, f"this --hash belongs to no requirement. {fix}")
            elif options:
                self._listing.count_entry(line)
            for option, value in options:
                # pip ignores an option for the whole file if it is on a requirement's line.
                if requirement or not self._apply_option(
                    option, with_location_of(str(value), line), folder, setting
                ):
                    self._listing.leave_out(option)

    def _apply_option(self, option: str, value: LocatedString, folder: Path, setting: str) -> bool:
        listing = self._listing
        if option in ("--requirement", "--constraint"):
            self._include(value, folder, "constraints" if option == "--constraint" else "packages")
        elif option == "--editable":
            is_url = "://" in value and not value.startswith("file:")
            if is_url:
                listing.add_requirement(value, setting, folder)
            else:
                listing.leave_out(LOCAL_PROJECTS_NOTE, f"-e {value}")
        elif option in ("--index-url", "--extra-index-url"):
            listing.append_to_setting("indexes", value)
        elif option == "--find-links":
            self._add_find_links(value, folder)
        elif option in ("--pre", "--no-index"):
            listing.append_to_setting("pip_options", with_location_of(option, value))
        elif option in ("--no-binary", "--only-binary"):
            for name in filter(None, value.split(",")):
                listing.append_to_setting(
                    "pip_options", with_location_of(f"{option}={name}", value)
                )
        else:
            return False
        return True

    def _add_find_links(self, value: LocatedString, folder: Path) -> None:
        if "://" in value:
            self._listing.append_to_setting(
                "indexes", with_location_of(FIND_LINKS_PREFIX + value, value)
            )
        elif os.path.exists(path := resolve_path(value, folder)):
            self._listing.append_to_setting(
                "indexes",
                with_location_of(FIND_LINKS_PREFIX + Path(os.path.abspath(path)).as_uri(), value),
            )
        else:
            self._listing.leave_out("--find-links paths that do not exist", value)

    def _include(self, value: LocatedString, folder: Path, setting: str) -> None:
        if re.match(r"https?://", value):
            raise error_at(
                value, f"{value} is not fetched. Download the file, and name the local copy."
            )
        if not os.path.isfile(path := resolve_path(re.sub(r"^file:(//)?", "", value), folder)):
            raise error_at(value, f"{path} does not exist. Paths are relative to this file.")
        if self._depth >= _MAX_INCLUDE_DEPTH:
            raise error_at(
                value, f"files are nested deeper than the limit of {_MAX_INCLUDE_DEPTH}."
            )
        self.read_file(path, setting)


def read(listing: PackageListing) -> None:
    RequirementsReader(listing).read_file(listing.path)
