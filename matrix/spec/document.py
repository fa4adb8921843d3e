"""Reads YAML into dicts and lists.

Every scalar stays a string and records its file and line, so that an error can point to the line.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from matrix import secrets
from matrix.errors import MatrixError

MAX_BYTES = 1_000_000
# The spec in a run folder may be larger, because that spec holds the hashes of its lock files.
_MAX_STORED_BYTES = 20_000_000
_LONG_LIST_CHARACTERS = 1000
MAX_VALUES = 100_000
MAX_DEPTH = 20
_TOO_DEEP = "nested deeper than the limit of {} levels."
_NULLS = {"", "~", "null"}


@dataclass(frozen=True)
class YamlRules:
    """What one kind of YAML file may contain. The defaults are those of a spec."""

    max_values: int = MAX_VALUES
    max_depth: int = MAX_DEPTH
    allows_repeated_keys: bool = False


class YamlSyntaxError(MatrixError):
    """A file is not valid YAML, as opposed to being too large or too deeply nested."""


class LocatedString(str):
    """A YAML scalar exactly as typed, so `3.10` and `OFF` never become a number or a boolean."""

    # The location of the scalar, as `file:line`.
    place = ""


def located_string(value: str, location: str) -> LocatedString:
    text = LocatedString(value)
    text.place = location
    return text


def error_at(where: object, message: str) -> MatrixError:
    """Returns an error that starts with `file:line`, if `where` was read from a file."""
    location = getattr(where, "place", "")
    return MatrixError(
        secrets.strip_url_credentials(f"{location}: {message}" if location else message)
    )


def to_plain_data(value: Any) -> Any:
    """Returns a copy in which every scalar is an ordinary string, without a location."""
    if isinstance(value, dict):
        return {str(key): to_plain_data(child) for key, child in value.items()}
    if isinstance(value, list):
        return [to_plain_data(child) for child in value]
    return None if value is None else str(value)


def as_document(value: Any, where: str, depth: int = 0) -> Any:
    """Converts Python values to the form that a YAML file is read into.

    `where` is the location that errors show for these values.
    """
    if depth > MAX_DEPTH:
        raise MatrixError(f"{where}: {_TOO_DEEP.format(MAX_DEPTH)}")
    if isinstance(value, Mapping):
        return {
            located_string(str(key), where): as_document(child, where, depth + 1)
            for key, child in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [as_document(child, where, depth + 1) for child in value]
    return None if value is None else located_string(str(value), where)


def read_limited(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    """Returns the content of a file, and refuses a file that is larger than the limit in bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise MatrixError(f"{path}: {error.strerror}. Check the path.") from error
    if len(data) > max_bytes:
        raise MatrixError(f"{path}: larger than the limit of {max_bytes:,} bytes. Check the path.")
    return data


def decode_text(data: bytes, path: Path) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise MatrixError(
            f"{path}: not UTF-8 text (PowerShell's > writes UTF-16). Save the file as UTF-8."
        ) from error


def _syntax_hint(data: bytes, line: int) -> str:
    """Returns advice for a YAML syntax error.

    Mistakes from pasting are hard to see, and the parser may stop some lines after the mistake, so
    the earlier lines are searched too.
    """
    lines = data.decode("utf-8-sig", "replace").split("\n")[: line + 1]
    for number, text in reversed(list(enumerate(lines, start=1))):
        if text.startswith("```"):
            return f"Remove the Markdown fence on line {number}."
        if text.startswith("\xa0") or ":\xa0" in text:
            return f"Line {number} has a no-break space. Type an ordinary space."
        if re.match(r"\s*(?!builtin:|hf:)[\w.]+:(?!//)\S*[^\s:](\s|$)", text):
            return f"Put a space after the colon on line {number}."
    return (
        "Indent with spaces, not tabs, start a title or comment with #, and put a value that "
        "holds ': ', '{' or a backslash in single quotes."
    )


def read_document(path: Path) -> Any:
    is_stored = path.with_name("run.json").is_file() if path.name else False
    return parse_document(read_limited(path, _MAX_STORED_BYTES if is_stored else MAX_BYTES), path)


def as_yaml(document: Any) -> str:
    """Returns YAML text.

    A long list that repeats, such as the hashes of a lock file, is written once and then referred
    to by an alias.
    """
    long_lists: dict[str, Any] = {}

    def share_long_lists(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: share_long_lists(child) for key, child in value.items()}
        text = repr(value) if isinstance(value, list) else ""
        return long_lists.setdefault(text, value) if len(text) > _LONG_LIST_CHARACTERS else value

    return yaml.safe_dump(share_long_lists(document), sort_keys=False, allow_unicode=True)


def parse_document(data: bytes, path: Path | str) -> Any:
    """Parses YAML that has one document. `path` is only the name that errors show."""
    return next(iter(parse_documents(data, path, YamlRules(), is_single=True)), None)


def parse_documents(
    data: bytes, path: Path | str, rules: YamlRules, is_single: bool = False
) -> list[Any]:
    """Parses YAML, and returns the documents that are not empty."""
    try:
        return _DocumentBuilder(data, path, rules).documents(is_single)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        location = f"{path}:{mark.line + 1 if mark else 1}"
        # The parser reads ahead, so it may reach its own depth limit before MAX_DEPTH is checked.
        if "nesting depth" in str(error.problem):
            raise MatrixError(f"{location}: {_TOO_DEEP.format(rules.max_depth)}") from error
        start = error.context_mark
        context = f" (in what begins on line {start.line + 1})" if start else ""
        hint = _syntax_hint(data, mark.line if mark else 0)
        raise YamlSyntaxError(
            f"{location}: not valid YAML: {error.problem}{context}. {hint}"
        ) from error
    except yaml.YAMLError as error:
        raise MatrixError(f"{path}: not a text file in UTF-8. Save the file as UTF-8.") from error


class _DocumentBuilder:
    """Builds a document from parser events, so that limits are checked before aliases expand."""

    def __init__(self, data: bytes, path: Path | str, rules: YamlRules) -> None:
        self._path = path
        self._rules = rules
        loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
        self._events: Iterator[Any] = yaml.parse(data, Loader=loader)
        # For each anchor: its value, the number of values inside it, and its nesting depth.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._value_count = 0
        self._max_depth = 0

    def documents(self, is_single: bool) -> list[Any]:
        documents: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._read_value(next(self._events), 0)
                if is_single and documents and value is not None:
                    raise self._error(event, "a second YAML document. Remove the '---' line.")
                documents += [] if value is None else [value]
        return documents

    def _location(self, event: Any) -> str:
        return f"{self._path}:{event.start_mark.line + 1}"

    def _error(self, event: Any, message: str) -> MatrixError:
        return MatrixError(f"{self._location(event)}: {message}")

    def _count_and_check_limits(self, event: Any, values: int, depth: int) -> None:
        self._value_count += values
        self._max_depth = max(self._max_depth, depth)
        if self._value_count > (limit := self._rules.max_values):
            raise self._error(event, f"more than the limit of {limit:,} values, with aliases.")
        if depth > self._rules.max_depth:
            raise self._error(event, _TOO_DEEP.format(self._rules.max_depth))

    def _read_value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(
                    event, f"'*{event.anchor}' has no anchor above it. Put the value in quotes."
                )
            value, size, height = self._anchors[event.anchor]
            self._count_and_check_limits(event, size, depth + height)
            return value
        values_before, max_depth_before = self._value_count, self._max_depth
        self._max_depth = 0
        self._count_and_check_limits(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value.lower() in _NULLS
            value = None if is_null else located_string(event.value, self._location(event))
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._read_value(child, depth + 1) for child in self._children()]
        else:
            value = self._read_mapping(depth + 1)
        if event.anchor:
            size = self._value_count - values_before
            self._anchors[event.anchor] = (value, size, self._max_depth - depth)
        self._max_depth = max(self._max_depth, max_depth_before)
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _read_mapping(self, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for event in self._children():
            key, value = self._read_value(event, depth), self._read_value(next(self._events), depth)
            if not isinstance(key, str):
                problem = "a key must be a word. Quote a value that holds braces."
                raise YamlSyntaxError(f"{self._location(event)}: {problem}")
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error(event, "'<<' takes a mapping, such as *defaults.")
                    inherited = source | inherited
            elif key in explicit and not self._rules.allows_repeated_keys:
                raise self._error(event, f"'{key}' is given twice. Keep one.")
            else:
                # Remove an earlier key first, so that the dict keeps the new key's line number.
                explicit.pop(key, None)
                explicit[key] = value
        return inherited | explicit
