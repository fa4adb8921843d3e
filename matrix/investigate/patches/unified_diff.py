"""Writes the unified diff of a file, with no credential in its context lines.

The diff has no `diff --git` header. With that header, `git apply` reads paths from the top of the
repository, and silently skips them when it runs in a subfolder.
"""

import difflib
import json
import re
from dataclasses import dataclass

from matrix import secrets
from matrix.investigate.patches.drafts import split_lines

_CONTEXT_LINES = 3
_NAMED_VALUE = re.compile(
    r"""([\w.-]{1,80})["'\]]*(?:\s*[=:]\s*|["'],\s*|\s+)(?=["']*([^\s"',]*))"""
)
_MANIFEST_NAME = re.compile(r"""\bname: *["']?([\w.-]+)""")
# A line that ends with a name whose value is on the next line.
_OPEN_NAME = re.compile(
    r"""(?:(?<![\w-])(--?[\w-]+)["']?,?\s*\\?  # A flag in a list, or before a line continuation
        |(?<![\w.-])([\w.-]+)["']?\s*[:=]\s*[>|(\\][+-]?  # A YAML block, or Python in parentheses
    )\s*(?:\#.*)?$""",
    re.VERBOSE,
)
_LOGIN_FLAG = re.compile(r"\s(-u|--user)[ =]?\S+:\D|\b(mysql|mariadb).*\s-p\S|redis-cli.*\s-a\s")
_ENCODED_LINE = re.compile(r"\s*[\w+/=-]{40,}\s*")


@dataclass(frozen=True)
class FileDiff:
    text: str
    # The diff with each line that may hold a credential replaced.
    shown: str
    # Whether a hunk lacks the context line that `git apply` requires by default.
    lacks_context: bool


def _name_on_another_line(lines: list[str], index: int) -> str | None:
    """Returns the name of the variable or flag whose value is this line."""
    if re.match(r"\s*- +value:", lines[index]):
        neighbours = range(index + 1, len(lines))
    else:
        neighbours = range(index - 1, -1, -1)
    code = (lines[n] for n in neighbours if lines[n].strip()[:1] not in ("", "#"))
    pattern = _MANIFEST_NAME if "value:" in lines[index] else _OPEN_NAME
    match = pattern.search(next(code, ""))
    return "".join(match.groups("")) if match else None


def _is_private(lines: list[str], index: int) -> bool:
    """Returns whether a line may hold a credential."""
    line = lines[index]
    if secrets.redact(line) != line or secrets.CREDENTIALS.search(line) or _LOGIN_FLAG.search(line):
        return True
    name = _name_on_another_line(lines, index)
    pairs = [(name, re.sub(r"^[\s-]*(value:)?", "", line).strip())] if name else []
    is_assignment = re.search(r"[=:]|(?<!\w)--?\w|^\s*(ENV|ARG)\s", line)
    pairs += _NAMED_VALUE.findall(line) if is_assignment else []
    return bool(_ENCODED_LINE.fullmatch(line)) or any(
        value and (secrets.may_be_credential(key, value) or secrets.looks_secret(key, value))
        for key, value in pairs
        if not re.fullmatch(r"[A-Za-z_][A-Za-z_.]*[(\[].*", value)
    )


def _public_count(lines: list[str], indexes: range) -> int:
    """Returns how many of these lines come before the first private line."""
    return next((n for n, index in enumerate(indexes) if _is_private(lines, index)), len(indexes))


def _header(prefix: str, name: str) -> str:
    path = f"{prefix}/{name}"
    if re.search(r'["\\\t\n]', name):
        return json.dumps(path, ensure_ascii=False)
    # The tab tells `patch` where a name with spaces ends.
    return path + ("\t" if " " in name else "")


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _changed_ranges(old: list[str], new: list[str]) -> list[list[tuple[int, int, int, int]]]:
    """Returns the changed ranges of lines, grouped into hunks."""
    hunks: list[list[tuple[int, int, int, int]]] = []
    for tag, *bounds in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        old_start, old_end, new_start, new_end = map(int, bounds)
        if tag == "equal":
            continue
        gap = range(hunks[-1][-1][1], old_start) if hunks else None
        if gap is None or len(gap) > 2 * _CONTEXT_LINES or _public_count(old, gap) < len(gap):
            hunks.append([])
        hunks[-1].append((old_start, old_end, new_start, new_end))
    return hunks


def file_diff(name: str, original: str | None, edited: str) -> FileDiff:
    """Returns the diff of one file. `original` is None for a new file."""
    old, new = split_lines(original or ""), split_lines(edited)
    # Each row is a line of the diff, and whether the line is private.
    old_name = "/dev/null" if original is None else _header("a", name)
    rows = [(f"--- {old_name}\n", False), (f"+++ {_header('b', name)}\n", False)]
    lacks_context = False
    for hunk in _changed_ranges(old, new):
        (start, _, new_start, _), (_, end, _, new_end) = hunk[0], hunk[-1]
        after = _public_count(old, range(end, min(end + _CONTEXT_LINES, len(old))))
        before = _public_count(old, range(start - 1, max(start - 1 - _CONTEXT_LINES, -1), -1))
        # `patch` expects a hunk with less context on one side to be at that end of the file.
        if end + after < len(old):
            before = min(before, after)
        if start > before:
            after = min(after, max(before, 1))
        lacks_context |= not after and end < len(old)
        old_range = _range(start - before, end + after)
        rows.append((f"@@ -{old_range} +{_range(new_start - before, new_end + after)} @@\n", False))
        position = start - before
        for old_start, old_end, first, last in hunk:
            rows += [(f" {line}", False) for line in old[position:old_start]]
            rows += [(f"-{old[i]}", _is_private(old, i)) for i in range(old_start, old_end)]
            rows += [(f"+{new[i]}", _is_private(new, i)) for i in range(first, last)]
            position = old_end
        rows += [(f" {line}", False) for line in old[end : end + after]]
    lines = [
        (row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n", is_private)
        for row, is_private in rows
    ]
    shown = (f"{line[0]}{secrets.HIDDEN}\n" if is_private else line for line, is_private in lines)
    return FileDiff("".join(line for line, _ in lines), "".join(shown), lacks_context)
