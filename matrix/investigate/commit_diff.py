"""Chooses the part of a commit's diff to show, and removes credentials from that part."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from matrix import secrets
from matrix.compare.summary import FunctionGap
from matrix.investigate.findings.bisection import CommitDiff
from matrix.spec.git.commit_settings import CommitFiles

MAX_LINES, MAX_LINE_LENGTH, MAX_FILES = 40, 160, 20
_CONTEXT_LINES = 2
_HUNK_HEADER = re.compile(r"@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@")
# The content of these files is never shown, because any line may be a credential.
_PRIVATE_FILE = re.compile(
    r"(?i)(^|/)(\.env[^/]*|\.netrc|\.npmrc|\.pypirc|id_\w+|[^/]*(secret|credential)[^/]*)$"
    r"|\.(env|pem|key|p12|pfx|pgpass|htpasswd)$"
)
_PROSE_FILE = re.compile(r"(?i).*\.(md|rst|html|svg|ipynb)|(.*/)?(docs?|tests?)/.*")
_STRING = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])*)\1""")
# Matches the name before a value, as in `NAME = `, `"name": `, `NAME: str = ` or `get("NAME", `.
_NAME_BEFORE = re.compile(r"""([\w.-]+)(?:["']\]?\s*[:=,]|\s*(?::[^=]*)?=|\s*:)\s*\(?[rbf]?$""")
_UNQUOTED = re.compile(r"""((?:ENV|ARG) +([\w.-]+) +|([\w.-]+)\s*[:=]\s*)([^\s"'<=][^\s"']*)""")
# A name and its value on two lines: `name:` and `value:` in a manifest, or `NAME = (` and a string.
_NAME_LINE = re.compile(
    r"""[\s-]*"?name"?: *["']?([\w.-]+)["']?,?\s*|\s*["']?([\w.-]+)[^=(]*[:=] *[(\\]\s*"""
)
_VALUE_LINE = re.compile(r"""(\s*"?value"?: *|\s*(?=[rbf]?["']))(\S.*)""")
_KEY_MATERIAL = re.compile(r"[A-Za-z\d+/]{60,}=*")


def safe_line(line: str, is_python: bool = True) -> str:
    """Returns a line of the user's text without credentials or control characters, cut short."""
    line = line[: 10 * MAX_LINE_LENGTH]

    def hide_string(match: re.Match[str]) -> str:
        name = _NAME_BEFORE.search(line[: match.start()][-MAX_LINE_LENGTH:])
        is_named = name and secrets.may_be_credential(name[1], match[2])
        is_hidden = match[2] and (is_named or secrets.looks_secret("", match[2]))
        return f"{match[1]}{secrets.HIDDEN}{match[1]}" if is_hidden else match[0]

    def hide_unquoted(match: re.Match[str]) -> str:
        is_hidden = secrets.may_be_credential(match[2] or match[3], match[4])
        return match[1] + secrets.HIDDEN if is_hidden else match[0]

    line = _STRING.sub(hide_string, line)
    # In Python, an unquoted value is code, as in `token = next(tokens)`. A comment is prose.
    code, mark, rest = line.partition("#") if is_python else ("", "", line)
    line = code + mark + _UNQUOTED.sub(hide_unquoted, rest)
    for pattern in (secrets.CREDENTIALS, _KEY_MATERIAL):
        line = pattern.sub(secrets.HIDDEN, line)
    line = secrets.redact_output(line).rstrip().expandtabs(4)
    line = "".join(character if character.isprintable() else "?" for character in line)
    return line if len(line) <= MAX_LINE_LENGTH else line[: MAX_LINE_LENGTH - 1] + "…"


@dataclass(frozen=True)
class _DiffLine:
    text: str
    # The line's number in the new file. A removed line has the number of the line that follows.
    number: int

    @property
    def is_change(self) -> bool:
        return self.text.startswith(("+", "-"))


def _diff_lines(diff: str) -> Iterator[_DiffLine]:
    """Yields the lines of a diff, without the credentials whose name is on an earlier line."""
    number, names = None, list[str]()
    for text in diff.split("\n"):
        if header := _HUNK_HEADER.match(text):
            number = int(header[1])
        elif text.startswith("diff "):
            number = None
        elif number is not None and text.startswith((" ", "+", "-")):
            code = text[1 : 10 * MAX_LINE_LENGTH]
            if name := _NAME_LINE.fullmatch(code):
                # A changed name has two lines in the diff, and the value may belong to either.
                names = [*names[-1:] * text.startswith("+"), name[1] or name[2]]
            elif not (value := _VALUE_LINE.match(code)):
                names = []
            elif any(secrets.may_be_credential(n, value[2].strip("\"', \r")) for n in names):
                text = text[0] + value[1] + secrets.HIDDEN
            yield _DiffLine(text, number)
            number += not text.startswith("-")


def _definition_lines(source: str, name: str) -> range:
    """Returns the lines of a function with its decorators, or no lines if the source lacks it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes: list[ast.AST] = [ast.parse(source.removeprefix("\ufeff"))]
    except (SyntaxError, ValueError, RecursionError):
        return range(0)
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    lines = range(0)
    # A part such as `<listcomp>` belongs to the function around it.
    for part in (part for part in name.split(".") if not part.startswith("<")):
        inside = (child for node in nodes for child in ast.walk(node) if child is not node)
        if not (
            found := [node for node in inside if isinstance(node, kinds) and node.name == part]
        ):
            return range(0)
        first = min(node.lineno for node in (found[0], *found[0].decorator_list))
        nodes, lines = [found[0]], range(first, (found[0].end_lineno or first) + 1)
    return lines


def _excerpt(path: str, lines: list[_DiffLine], wanted: range | None = None) -> list[str]:
    """Returns a file's changes within `wanted`, or all its changes, with a little context."""

    def is_wanted(line: _DiffLine) -> bool:
        # Indented lines that were removed from the end of a function come after its last line.
        is_tail = wanted and line.number == wanted.stop and line.text.startswith(("- ", "-\t"))
        return line.is_change and (wanted is None or line.number in wanted or bool(is_tail))

    near = {
        position + offset
        for position, line in enumerate(lines)
        if is_wanted(line)
        for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    }
    excerpt = []
    for position, line in enumerate(lines):
        if position in near:
            follows = (
                position - 1 in near and position and line.number - lines[position - 1].number < 2
            )
            excerpt += [] if follows else [f"@@ {path}:{line.number}"]
            excerpt.append(line.text)
    return excerpt


def _bounded(
    excerpts: dict[str, list[str]], changed: list[str], function: str | None = None
) -> CommitDiff:
    lines = [(path, line) for path, excerpt in excerpts.items() for line in excerpt]
    return CommitDiff(
        function=function,
        text="\n".join(safe_line(line, path.endswith(".py")) for path, line in lines[:MAX_LINES]),
        omitted_lines=max(0, len(lines) - MAX_LINES),
        files=[safe_line(path) for path in changed[:MAX_FILES]],
        file_count=len(changed),
    )


def relevant_diff(parent: str, commit: CommitFiles, functions: list[FunctionGap]) -> CommitDiff:
    """Returns the changes in the slowest function that the commit touches, or in its caller.

    If the commit touches neither, returns the start of the whole diff. The functions were found at
    another commit, so they are looked up by name and not by line.
    """
    repository, new = commit.export.repository, commit.export.commit
    changed = repository.changed_paths(parent, new)
    public = [path for path in changed if not _PRIVATE_FILE.search(path)]
    prefix = commit.working_folder.relative_to(commit.export.folder)

    def paths_of(file: str) -> list[str]:
        exact = (prefix / file).as_posix()
        return (
            [exact]
            if exact in commit.export.tracked
            else [path for path in public if f"/{path}".endswith(f"/{file}")]
        )

    def lines_of(path: str) -> list[_DiffLine]:
        return list(_diff_lines(repository.diff(parent, new, path))) if path in public else []

    places = [(function.name, function.file) for function in functions]
    callers = [*(gap.direct_caller for gap in functions), *(gap.caller for gap in functions)]
    places += [(caller.name, caller.file) for caller in callers if caller]
    for name, file in places:
        for path in paths_of(file):
            wanted = _definition_lines(repository.read_file(new, path), name)
            if excerpt := _excerpt(path, lines_of(path), wanted):
                return _bounded({path: excerpt}, changed, name)
    slow_files = {path for _, file in places for path in paths_of(file)}
    ranked = sorted(
        public, key=lambda path: (path not in slow_files, bool(_PROSE_FILE.fullmatch(path)))
    )
    return _bounded({path: _excerpt(path, lines_of(path)) for path in ranked[:MAX_FILES]}, changed)
