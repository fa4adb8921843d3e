"""Reads a Windows batch file into commands and variables, without running it."""

import re
from collections.abc import Iterator

from matrix.spec.scripts.script import ParsedScript

_VARIABLE = re.compile(r"%%|%~?[a-z]*\d|%\*|%([^%\s=\"]+(?:=[^%\s]*)?)%|!(\w+)!")
_PIECE = re.compile(r'(?:"[^"]*"?|\^.?|>&|[^&|"^])+')
_WORD = re.compile(r'(?:"[^"]*"?|\^.?|[^\s"^])+')
_SET = re.compile(r'(?i)(?:^|[\s(])set\s+(/[ap]\s+)?(?:"([^="]+)=(.*)"[^"]*|([^="\s]+)=(.*))$')
_IF_UNSET = re.compile(r'(?i)if\s+(?:not\s+defined\s+(\w+)|"%(\w+)%"\s*==\s*"")\s+(?=set\s)')


def _joined_lines(text: str, first_line: int) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], start=first_line):
        parts.append(line.rstrip().removesuffix("^"))
        if not line.rstrip().endswith("^"):
            yield number - len(parts) + 1, "".join(parts).strip().lstrip("@")
            parts = []


def _expand_variables(text: str, script: ParsedScript) -> str:
    def substitute(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        return script.value_of((match[1] or match[2] or match[0][1:]).upper())

    return _VARIABLE.sub(substitute, text)


def _unquoted(word: str) -> str:
    return re.sub(r'"([^"]*)"?|\^(.?)', lambda match: match[1] or match[2] or "", word)


def _read_command(text: str, script: ParsedScript, line: int) -> None:
    if match := _SET.search(text):
        name, value = (match[2] or match[4]).upper(), match[3] or match[5] or ""
        # The value is unknown after `set /a`, `set /p`, or `if A (set X=1) else (set X=2)`.
        is_known = not match[1] and "(" not in text[: match.start() + 1]
        script.assign(name, [value.rstrip()] if is_known else None, line)
    elif not re.match(r"(?i)echo\b", text):
        script.add_command(list(map(_unquoted, _WORD.findall(text))), line)


def read(text: str, script: ParsedScript, first_line: int) -> None:
    for number, raw_line in _joined_lines(text, first_line):
        line = re.sub(r"^[A-Za-z]:\\[^>]*>", "", raw_line)
        if re.match(r"(?i)rem\b|::|#", line):
            continue
        if default := _IF_UNSET.match(line):
            if (default[1] or default[2]).upper() in script.variables:
                continue
            line = line[default.end() :]
        if line.startswith(")"):
            script.leave()
        elif line.startswith(":"):
            # A label can be reached from anywhere, so earlier assignments may have been skipped.
            script.leave()
            script.enter()
        is_guarded = bool(re.match(r"(?i)if\b|for\b|\)\s*else\b", line))
        if is_guarded:
            script.enter()
        for piece in _PIECE.findall(_expand_variables(line, script)):
            _read_command(piece.strip(), script, number)
        if is_guarded and not line.endswith("("):
            script.leave()
        if re.search(r"(?i)\bgoto\s+(?!:?eof\b)", line) and not script.branch:
            script.enter()
