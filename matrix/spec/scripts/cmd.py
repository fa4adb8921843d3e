"""Reads a Windows batch file into commands and variables, without running it."""

import re
from collections.abc import Iterator

from matrix.spec.scripts.script import ParsedScript

_VARIABLE = re.compile(r"%%|%~?[a-z]*\d|%\*|%([^%\s=\"]+(?:=[^%\s]*)?)%|!(\w+)!")
_PIECE = re.compile(r'(?:"[^"]*"?|\^.?|>&|[^&|"^])+')
_WORD = re.compile(r'(?:"[^"]*"?|\^.?|[^\s"^])+')
_SET = re.compile(r'(?i)(?:^|[\s(])set\s+(/[ap]\s+)?(?:"([^="]+)=(.*)"[^"]*|([^="\s]+)=(.*))$')
_IF_UNSET = re.compile(r'(?i)if\s+(?:not\s+defined\s+(\w+)|"%(\w+)%"\s*==\s*"")\s+(?=set\s)')


def _lines(text: str, first_line: int) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], start=first_line):
        parts.append(line.rstrip().removesuffix("^"))
        if not line.rstrip().endswith("^"):
            yield number - len(parts) + 1, "".join(parts).strip().lstrip("@")
            parts = []


def _filled(text: str, script: ParsedScript) -> str:
    def value(found: re.Match[str]) -> str:
        if found[0] == "%%":
            return "%"
        return script.value_of((found[1] or found[2] or found[0][1:]).upper())

    return _VARIABLE.sub(value, text)


def _unquoted(word: str) -> str:
    return re.sub(r'"([^"]*)"?|\^(.?)', lambda found: found[1] or found[2] or "", word)


def _command(text: str, script: ParsedScript, line: int) -> None:
    if found := _SET.search(text):
        name, value = (found[2] or found[4]).upper(), found[3] or found[5] or ""
        # The value is unknown after `set /a`, `set /p`, or `if A (set X=1) else (set X=2)`.
        is_known = not found[1] and "(" not in text[: found.start() + 1]
        script.assign(name, [value.rstrip()] if is_known else None, line)
    elif not re.match(r"(?i)echo\b", text):
        script.add_command(list(map(_unquoted, _WORD.findall(text))), line)


def read(text: str, script: ParsedScript, first_line: int) -> None:
    for number, written in _lines(text, first_line):
        line = re.sub(r"^[A-Za-z]:\\[^>]*>", "", written)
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
        for piece in _PIECE.findall(_filled(line, script)):
            _command(piece.strip(), script, number)
        if is_guarded and not line.endswith("("):
            script.leave()
        if re.search(r"(?i)\bgoto\s+(?!:?eof\b)", line) and not script.branch:
            script.enter()
