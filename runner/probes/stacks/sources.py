"""Describes a sampled frame from its source file: its qualified name, origin and kind of call.

The files are scanned by indentation and are not parsed. Parsing every file that a large library
imports takes seconds, and the work may run a newer Python than the supervisor does.
"""

from __future__ import annotations

import os
import re
import zlib
from typing import NamedTuple

from ...protocol import BlockingCall, FrameOrigin, SampledFrame

_MAX_FILE_BYTES = 2**22
_RUNNER = re.compile(r".*/matrix_runner/(.*)|.*/(?:\.runner\.pyz|\.observer-\w+)/(.*)")
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(?:[^/]+\.egg/)?(.*)")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.\d+t?/(.*)")
_UNNAMED_SCOPE = re.compile(r"\.?<\w+>")
_FROZEN = re.compile(r"<frozen (.*)>")
_STRING_OR_COMMENT = re.compile(
    r'''#[^\n]*|"""(?:[^\\"]+|\\.|"(?!""))*(?:"""|\Z)|"(?:[^"\\\n]|\\.)*"|'''
    r"""'''(?:[^\\']+|\\.|'(?!''))*(?:'''|\Z)|'(?:[^'\\\n]|\\.)*'""",
    re.DOTALL,
)
_DEFINITION = re.compile(r"(?:async\s+)?(def|class)\s+(\w+)")
# `dict.get` and `str.join` need a positional argument, which the waiting methods seldom get.
_WAIT = re.compile(
    r"\b(?:wait\w*|select|poll|_?accept|acquire|system|pause|run_until_complete|run_forever)\("
    r"|\.(?:get|join|result)\(\s*(?:\)|block\b|timeout\b|True\b)|\biter\([\w.]*\bget,"
)
_SLEEP_OR_READ = re.compile(r"\b(?:sleep|recv\w*|read\w*|input)\(|\bin [\w.]*std(?:in|out|err):")
# A line's hash only tells the lines of one function apart. It is too short to confirm a guess at
# the line's text.
_LINE_HASHES = 2**12


class _Scope(NamedTuple):
    """A function or a class in a source file."""

    name: str
    is_function: bool
    first_line: int
    last_line: int


def _without_strings(source: str) -> str:
    """Replaces each string with `0` and removes comments, and keeps the line numbers."""

    def blank(match: re.Match[str]) -> str:
        breaks = match[0].count("\n")
        return "" if match[0][0] == "#" else "(" + "\n" * breaks + ")" if breaks else "0"

    return _STRING_OR_COMMENT.sub(blank, source)


def _scopes(lines: list[str]) -> list[_Scope]:
    """Returns every function and class. An inner scope comes before the scope that holds it."""
    closed: list[_Scope] = []
    unclosed: list[tuple[int, str, bool, int]] = []
    brackets = last_code_line = 0
    is_continued = False
    for number, line in enumerate([*lines, "end"], 1):
        code = line.lstrip()
        if not code:
            continue
        if (brackets <= 0 and not is_continued) or number > len(lines):
            indent, brackets = len(line) - len(code), 0
            while unclosed and unclosed[-1][0] >= indent:
                closed.append(_Scope(*unclosed.pop()[1:], last_code_line))
            if match := _DEFINITION.match(code):
                name = f"{unclosed[-1][1]}.{match[2]}" if unclosed else match[2]
                unclosed.append((indent, name, match[1] == "def", number))
        brackets += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
        last_code_line, is_continued = number, code.endswith("\\")
    return closed


class _SourceFile:
    """The lines and scopes of one file. A file that cannot be read has none."""

    def __init__(self, path: str) -> None:
        source = ""
        try:
            if os.path.isfile(path):
                with open(path, encoding="utf-8-sig", errors="replace") as file:
                    source = file.read(_MAX_FILE_BYTES)
        except OSError:
            pass
        self._lines = _without_strings(source).split("\n")
        self._scopes: list[_Scope] | None = None

    def code_at(self, line: int) -> str:
        return self._lines[line - 1].strip() if 0 < line <= len(self._lines) else ""

    def scope_of(self, name: str, line: int) -> _Scope | None:
        """Returns the scope of a frame. A lambda or comprehension gets the function around it."""
        if name == "<module>":
            return None
        if self._scopes is None:
            self._scopes = _scopes(self._lines)
        if name.startswith("<"):
            around = (s for s in self._scopes if s.first_line <= line <= s.last_line)
            return next((scope for scope in around if scope.is_function), None)
        # A function that is just starting reports the line of its first decorator, or no line.
        named = [s for s in self._scopes if s.name.rpartition(".")[2] == name]
        if not line:
            return named[0] if len(named) == 1 else None
        return min(
            (scope for scope in named if line <= scope.last_line),
            key=lambda scope: max(0, scope.first_line - line),
            default=None,
        )


def _relative_to_import_root(path: str) -> str:
    """Returns the path from the top package on, or the file's name if it is in no package."""
    root = os.path.dirname(path)
    while root != os.path.dirname(root) and os.path.isfile(os.path.join(root, "__init__.py")):
        root = os.path.dirname(root)
    return os.path.relpath(path, root)


class SourceIndex:
    """Describes the frames of one launch.

    The user's own code is in `folder`, which may be empty, and in the files `scripts`.
    """

    def __init__(self, folder: str, scripts: list[str]) -> None:
        self._folder, self._scripts = folder, scripts
        self._files: dict[str, _SourceFile] = {}

    def _locate(self, path: str) -> tuple[str, FrameOrigin]:
        """Returns a name for the file that does not depend on where it is installed."""
        if match := _RUNNER.fullmatch(path):
            return match[1] or match[2], "matrix"
        if match := _INSTALLED.fullmatch(path):
            return match[1], "library"
        if match := _STANDARD.fullmatch(path):
            return match[1], "standard"
        for folder in filter(None, (self._folder, self._folder and os.path.realpath(self._folder))):
            if path.startswith(os.path.join(folder, "")):
                return os.path.relpath(path, folder), "own"
        return _relative_to_import_root(path), "own" if path in self._scripts else "library"

    def describe(self, name: str, file: str, line: int) -> SampledFrame:
        """Returns the description of a frame, given as py-spy reports it."""
        path = os.path.normpath(os.path.join(self._folder or os.sep, file))
        origin: FrameOrigin
        if match := _FROZEN.fullmatch(file):
            file, origin = match[1].replace(".", "/") + ".py", "standard"
        elif not file or file.startswith("<"):
            origin = "library"
        else:
            file, origin = self._locate(path)
        if path not in self._files:
            self._files[path] = _SourceFile(path if origin != "matrix" else "")
        source = self._files[path]
        # py-spy gives qualified names only for Python 3.11 and later.
        scope, code = source.scope_of(name.rpartition(".")[2], line), source.code_at(line)
        call: BlockingCall | None = (
            "wait" if _WAIT.search(code) else "sleep" if _SLEEP_OR_READ.search(code) else None
        )
        return {
            "name": scope.name if scope else _UNNAMED_SCOPE.sub("", name).strip(".") or "<module>",
            "file": file,
            "line": line or (scope.first_line if scope else 0),
            "first_line": scope.first_line if scope else None,
            "last_line": scope.last_line if scope else None,
            "line_hash": zlib.crc32(code.encode() or b"%d" % line) % _LINE_HASHES,
            "origin": origin,
            "call": call,
        }
