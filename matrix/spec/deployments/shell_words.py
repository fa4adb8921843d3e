"""Splits a pasted command line into words, as sh, PowerShell or cmd would. Nothing is run."""

# ruff: noqa: RUF001
# This file must contain typographic quotes and prompt characters, because it recognises them.

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from matrix.errors import MatrixError
from matrix.spec.paste_cleanup import strip_log_prefixes
from matrix.spec.scripts.script import PARENTHESES

# Marks a part of a word that is unknown without running a shell.
UNKNOWN = "\ue000"
NEW_LINE = "\n"
# Marks the point where an expansion splits one word into two.
_WORD_BREAK = "\ue001"
_WINDOWS_PROMPT = r"(?:PS\b[^>\n]*|[A-Za-z]:\\[^>\n]*)>"
_PROMPT = re.compile(
    rf"^[ \t]*(?:\([^()\n]+\) )*(?:{_WINDOWS_PROMPT}|More\?|>>? |[$%❯] "
    r"|➜ +\S+ +(?:git:\S+ (?:✗ )?)?"
    r"|(?:\[?[\w.-]+@[\w.-]+[^$#%\n]{0,200}|(?:ba)?sh-[\d.]+|[~/][\w./-]* ?)[$#%](?: |$)"
    r"|!(?=\w))",
    re.MULTILINE,
)
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)\w*[ \t]*$", re.MULTILINE)
# The line continuations of all three shells are accepted, even if YAML folded the line.
_CONTINUATION = r"(?:\\|(?<!\S)[`^]|\^)[ \t]*(?:\n(?:[ \t]*#[^\n]*\n)*|\Z)|\\ (?=[\s-])"
_GAP = re.compile(rf"(?:{_CONTINUATION}|[\\`^](?=\s)|[^\S\n]|#[^\n]*)+")
_END = re.compile(r"&&|\|[|&]?|[;&\n]")
_REDIRECT = re.compile(r"(?:\d|&|\*)?(?:>>?|<{1,3})&?[ \t]*")
# `<hidden>` and `<your image>` are placeholders, not redirections.
_PLACEHOLDER = r"<\w(?:[\w ./:-]*\w)?>"
_SINGLE_QUOTED = r"'[^']*'|[‘’][^‘’\n]*[‘’](?![^\W_])"
# Bash's $'...', in which a backslash starts an escape sequence as it does in C.
_C_QUOTED = r"\$'(?:[^'\\]|\\.)*+'"
_C_ESCAPE = re.compile(
    r"\\(?:x([\dA-Fa-f]{1,2})|([0-7]{1,3})|u([\dA-Fa-f]{1,4})|U(00(?:0[\dA-Fa-f]|10)[\dA-Fa-f]{4})"
    r"""|([abefnrtv\\'"?]))"""
)
_CONTROL_CHARACTERS = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))
_BRACED = r"\$\{(?:[^{}]|\{[^{}]*\})*\}"
_SH_EXPANSION = rf"\${PARENTHESES}|`[^`\s][^`\n]*`|{_BRACED}|\$[A-Za-z_]\w*|\$[\d@*?$]"
_POWERSHELL_EXPANSION = rf"\${PARENTHESES}|{_BRACED}|\$(?i:pwd\.path|env:\w+)|\$\w+"
_CMD_EXPANSION = r"%[A-Za-z_]\w*%"
_PARAMETER = re.compile(r"\$\{?(?i:env:)?(\w+)(?i:\.path)?(?:(:?)([-=?+])(.*))?", re.DOTALL)
# The command substitutions whose output is known, each with the variable that has the same value.
_KNOWN_SUBSTITUTIONS = {
    **dict.fromkeys(("pwd", "get-location", "realpath .", "$pwd", "$pwd.path"), "PWD"),
    "id -u": "UID",
    "id -g": "GID",
}


class _ShellSyntax:
    def __init__(self, escape: str, variable: str, escaped_in_quotes: str, is_posix: bool) -> None:
        # Only sh splits a variable's value into words, and has case-sensitive variable names.
        self.is_posix = is_posix
        self.variable = re.compile(variable, re.DOTALL)
        self.in_quotes = re.compile(rf"{escaped_in_quotes}|{variable}|.", re.DOTALL)
        double_quoted = rf'"(?>(?:{escaped_in_quotes}|{variable}|[^"])*)"|[“”„][^“”„]*[“”]'
        # In sh, a line continuation may be in the middle of a word.
        joined = r"\\\n(?=[^\s-])|" if is_posix else ""
        c_quoted = f"{_C_QUOTED}|" if is_posix else ""
        self.part = re.compile(
            rf"{joined}{c_quoted}(?!{_CONTINUATION})"
            rf"(?:{variable}|{double_quoted}|{_SINGLE_QUOTED}|{_PLACEHOLDER}"
            rf"|{escape}[^\n]|[^\s\"'“”„;&|<>])",
            re.DOTALL,
        )


_SH = _ShellSyntax(r"\\", _SH_EXPANSION, r'\\[$`"\\\n]', is_posix=True)
# On Windows, \" reaches the program as a literal quote.
_POWERSHELL = _ShellSyntax("`", _POWERSHELL_EXPANSION, r'`.|\\"(?=\S)', is_posix=False)
_CMD = _ShellSyntax(r"\^", _CMD_EXPANSION, r'\\"(?=\S)', is_posix=False)


def _unescape_c(match: re.Match[str]) -> str:
    """Returns the character of an escape sequence. A byte above 127 becomes a surrogate escape."""
    hexadecimal, octal, short_code, long_code, letter = match.groups()
    if letter:
        return _CONTROL_CHARACTERS.get(letter, letter)
    if code := short_code or long_code:
        return chr(int(code, 16))
    byte = int(hexadecimal, 16) if hexadecimal else int(octal, 8) % 256
    return bytes([byte]).decode(errors="surrogateescape")


def _detect_shell(text: str) -> _ShellSyntax:
    unquoted = re.sub(rf"{_C_QUOTED}|(?<= )'[^']*'(?!\S)|'[^'\n]*'", "", text)
    if re.search(r"(?m)^\s*PS\b.*>|\s`(\s|$)|\$\{?(?i:env):", unquoted):
        return _POWERSHELL
    if re.search(r"(?m)^\s*[A-Za-z]:\\[^>\n]*>|\s\^(\s|$)|%((?i:cd)|[A-Za-z_]\w{2,})%", unquoted):
        return _CMD
    has_windows_path = re.search(r"""[\s="]([A-Za-z]:|\.\.?|\$\{?(?i:pwd)\}?)\\\w""", unquoted)
    return _POWERSHELL if has_windows_path else _SH


@dataclass
class ShellLexer:
    """Reads shell text one command at a time, because a command can change later variables."""

    text: str
    folder: Path
    variables: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    # The variables that were read and have no value.
    unset: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        text = re.sub(r"\r\n?", "\n", self.text).replace("\xa0", " ")
        text = re.sub(f"[\ufeff\u200b{UNKNOWN}{_WORD_BREAK}]", "", text)
        text = strip_log_prefixes(_FENCE.sub("", text)).strip()
        text = re.sub(r"\A(`+)([^`].*[^`])\1\Z", r"\2", text, flags=re.DOTALL)
        self._shell = _detect_shell(text)
        # A leading # is taken as root's prompt only if the text would otherwise be all comments.
        is_all_comment = not re.search(r"(?m)^\s*[^#\s]", re.sub(_CONTINUATION, " ", text))
        self.text = _PROMPT.sub("", text.removeprefix("# ") if is_all_comment else text)
        self._position = 0

    @property
    def is_at_end(self) -> bool:
        return self._position >= len(self.text)

    @property
    def rest(self) -> str:
        return self.text[self._position :]

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self._position)
        self._position = match.end() if match else self._position
        return match[0] if match else ""

    def command(self) -> tuple[list[str], str]:
        """Returns the next command's words, without redirections, and the operator that ends it."""
        words: list[str] = []
        while self._take(_GAP) or not self.is_at_end:
            is_placeholder = re.compile(_PLACEHOLDER).match(self.text, self._position)
            is_redirect = not is_placeholder and self._take(_REDIRECT)
            if not is_redirect and (end := self._take(_END)):
                return words, end
            parts = list(iter(lambda: self._take(self._shell.part), ""))
            if not (parts or is_redirect or self.is_at_end):
                raise MatrixError("the line has a quote that is never closed. Close the quote.")
            words += [] if is_redirect else self._expand_word(parts)
        return words, ""

    def _expand_word(self, parts: list[str]) -> list[str]:
        start = re.match(r"([A-Za-z_]\w*=)?", "".join(parts))
        assert start
        is_assignment, value_start = bool(start[0]), start.end()
        if parts[value_start : value_start + 1] == ["~"] and parts[
            value_start + 1 : value_start + 2
        ] in ([], ["/"], [":"], ["\\"]):
            parts = [
                *parts[:value_start],
                "${HOME}" if self._shell.is_posix else "~",
                *parts[value_start + 1 :],
            ]
        if not self._shell.is_posix and re.match(" += ", self.rest):
            # PowerShell's `$name = value`.
            return ["".join(parts)]
        # After NAME=, the author means one word even if the expanded value has spaces.
        split_words = self._shell.is_posix and not is_assignment
        fields = "".join(self._expand_parts(parts, split_words)).split(_WORD_BREAK)
        is_quoted = any(part[0] in "\"'“”„‘’" or part.startswith("$'") for part in parts)
        return [word for word in fields if word] or [""] * is_quoted

    def _expand_parts(self, parts: list[str], split_words: bool = False) -> Iterator[str]:
        for part in parts:
            if len(part) == 1 or part[0] == "<":
                yield part
            elif part.startswith("$'"):
                yield _C_ESCAPE.sub(_unescape_c, part[2:-1])
            elif self._shell.variable.fullmatch(part):
                value = self._expand_variable(part)
                yield re.sub(r"\s+", _WORD_BREAK, value) if split_words else value
            elif part[0] in "'‘’":
                # Typographic single quotes may enclose typographic double quotes.
                inner = part[1:-1] if part[0] == "'" else re.sub("[“”]", '"', part[1:-1])
                yield inner if self._shell.is_posix else inner.replace('\\"', '"')
            elif part[0] in '"“”„':
                yield from self._expand_parts(self._shell.in_quotes.findall(part[1:-1]))
            else:
                yield part[1].strip("\n")

    def _lookup(self, name: str) -> str | None:
        variables = {"HOME": os.path.expanduser("~"), **self.variables, "PWD": str(self.folder)}
        if hasattr(os, "getuid"):
            variables = {"UID": str(os.getuid()), "GID": str(os.getgid()), **variables}
        if self._shell.is_posix:
            # ${pwd} is PowerShell's spelling, on a line that may otherwise look like sh.
            return variables.get(name, variables["PWD"] if name == "pwd" else None)
        variables = {"USERPROFILE": variables["HOME"], **variables, "CD": variables["PWD"]}
        return {key.upper(): value for key, value in variables.items()}.get(name.upper())

    def _expand_variable(self, part: str) -> str:
        if part.startswith(("$(", "`")):
            equivalent = _KNOWN_SUBSTITUTIONS.get(" ".join(part.lstrip("$")[1:-1].lower().split()))
            return (self._lookup(equivalent) if equivalent else None) or UNKNOWN
        text = f"${part[1:-1]}" if part[0] == "%" else part.removesuffix("}")
        match = _PARAMETER.fullmatch(text)
        if not match or match[1].isdecimal():
            return UNKNOWN
        name, colon, operator, operand = match.groups()
        value = self._lookup(name)
        is_set = bool(value) if colon else value is not None
        if not operator:
            self.unset += [] if is_set else [name]
            return value or ""
        if operator == "?" and not is_set:
            raise MatrixError(f"${name} is not set, and the line needs it. Export the variable.")
        if is_set != (operator == "+"):
            return (value or "") if is_set else ""
        alternative = "".join(
            self._expand_parts(self._shell.part.findall(operand.replace(" ", "' '")))
        )
        self.variables |= {name: alternative} if operator == "=" else {}
        return alternative
