"""Reads a POSIX shell or bash script, or a plain list of flags, without running it."""

import re
from collections.abc import Iterator

from matrix.spec.scripts.script import (
    COMMAND_PLACEHOLDER,
    PARENTHESES,
    ParsedScript,
    ScriptSyntaxError,
    tokenize,
)

_SUBSTITUTION = rf"\${PARENTHESES}|`[^`\s][^`\n]*+`"
_BRACED = r"\$\{(?:[^{}\n]|\{[^{}\n]*\})*\}"
_QUOTED = rf'"(?>(?:{_SUBSTITUTION}|{_BRACED}|\\.|[^"\\])*)"'
# The line continuations of cmd and PowerShell are accepted too, even if YAML folded the line.
_GAP = r"[ \t]+|[\\^`][ \t]*(?:#[^\n]*)?\n(?:[ \t]*#[^\n]*\n)*|[\\^`](?=\s|$)|#[^\n]*"
_DOCUMENT = r"<<-?[ \t]*['\"]?(?P<mark>[A-Za-z_]\w*+).*?(?:\n[ \t]*(?P=mark)(?=\n)|\Z)"
_ESCAPED = r"\\\n(?=\w)|\\\S|\\ (?![\s-])|[\^`](?=\S)"
# In a list of flags, an unquoted semicolon is often CMake's list separator, as in 7.5;8.6.
_PLAIN = r""">&|;(?!(?:then|do|done|else|fi|cd|c?make|ninja)\b)(?=\w)|[^\s;&|()"'\\^`]"""
_TOKEN = re.compile(
    rf"(?P<gap>{_GAP}|[^\S\n])|(?P<document>{_DOCUMENT})"
    r"|(?P<array>\w++\+?=\()|(?P<end>\n|;;&?|;|&&|\|\|?|&|\(|\))"
    rf"|(?P<word>(?:{_SUBSTITUTION}|{_BRACED}|{_QUOTED}|'[^']*+'|{_ESCAPED}|{_PLAIN})+)",
    re.DOTALL,
)
_VARIABLE = rf"{_SUBSTITUTION}|{_BRACED}|\$[A-Za-z_]\w*|\$[\d@*]"
_PART = re.compile(rf"{_VARIABLE}|{_QUOTED}|'[^']*+'|\\.|.", re.DOTALL)
_IN_QUOTES = re.compile(rf'{_VARIABLE}|\\[$`"\\\n]|.', re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARING = ("export", "local", "declare", "readonly", "typeset")
# Marks the point where an expansion splits one word into two.
_BREAK = "\0"


def _filled(part: str, script: ParsedScript) -> list[str]:
    """Returns the words that a variable or a command substitution expands to."""
    if part.startswith(("$(", "`")):
        return [COMMAND_PLACEHOLDER]
    found = re.fullmatch(r"\$\{?(\w+|[@*])(\[[@*]\])?(?:(:?[-=])(.*))?\}?", part.removesuffix("}"))
    if not found:
        return [part.replace(" ", "")]
    name, is_array, operator, default = found.groups()
    words = script.words_of(name) if is_array else script.words_of(name)[:1]
    # Assume that the script runs with no arguments and no inherited variables.
    if operator and (name not in script.variables or (words == [""] and ":" in operator)):
        words = [expand_word(default, script)]
        if "=" in operator:
            script.assign(name, words, 0)
    return words


def _is_variable(part: str) -> bool:
    return len(part) > 1 and part[0] in "$`"


def _expanded(word: str, script: ParsedScript, splits: bool) -> Iterator[str]:
    for part in _PART.findall(word):
        if _is_variable(part):
            text = " ".join(_filled(part, script))
            yield re.sub(r"\s+", _BREAK, text) if splits else text
        elif part[0] == '"' and len(part) > 1:
            for inner in _IN_QUOTES.findall(part[1:-1]):
                if _is_variable(inner):
                    yield (_BREAK if splits and "[@]" in inner else " ").join(
                        _filled(inner, script)
                    )
                else:
                    yield inner[-1].strip("\n") if len(inner) > 1 else inner
        elif part[0] == "'" and len(part) > 1:
            yield part[1:-1]
        else:
            yield part[-1].strip("\n")


def expand_word(word: str, script: ParsedScript) -> str:
    """Expands a word without splitting it, as on the right side of an assignment."""
    return "".join(_expanded(word, script, splits=False))


def _fields(words: list[str], script: ParsedScript) -> list[str]:
    joined = ("".join(_expanded(word, script, splits=True)) for word in words)
    return [part for text in joined for part in text.split(_BREAK) if part]


def split_raw_words(text: str, line: int) -> list[str]:
    """Splits text into words, and keeps their quotes and variables as written."""
    return [word for kind, word, _ in tokenize(_TOKEN, text, line) if kind == "word"]


def _without_keywords(words: list[str], script: ParsedScript, line: int) -> list[str]:
    for position, word in enumerate(words):
        if word in ("fi", "done", "esac", "}", "else", "elif"):
            script.leave()
        if word in ("if", "while", "until", "for", "case", "{", "else", "elif"):
            script.enter()
        elif word not in ("then", "do", "fi", "done", "esac", "}", "!", "$"):
            return words[position:]
        if word in ("for", "case"):
            for name in words[position + 1 : position + 2] if word == "for" else ():
                script.assign(name, None, line)
            break
    return []


def _command(words: list[str], script: ParsedScript, line: int) -> None:
    if words[:1] == ["function"] and "{" in words:
        words = words[words.index("{") :]
    if not (words := _without_keywords(words, script, line)):
        return
    if words[0] in ("read", "unset"):
        for name in words[1:]:
            script.assign(name, None if words[0] == "read" else [""], line)
        return
    is_declared = words[0] in _DECLARING
    found = [_ASSIGNMENT.fullmatch(word) for word in words]
    if not (is_declared or all(found)):
        script.add_command(_fields(words, script), line)
        return
    listed = []
    for name, adds, written in (one.groups() for one in found if one):
        text = (script.value_of(name) if adds and name in script.variables else "") + expand_word(
            written, script
        )
        script.assign(name, [text], line)
        listed.append(f"{name}={text}")
    if not is_declared:
        script.add_command(listed, line, is_assignment=True)


def _array(
    start: str, rest: Iterator[tuple[str, str, int]], script: ParsedScript, line: int
) -> None:
    name = re.split(r"[+=]", start)[0]
    words: list[str] = []
    for kind, word, _ in rest:
        if word == ")":
            earlier = script.words_of(name) if "+" in start and name in script.variables else []
            script.assign(name, earlier + _fields(words, script), line)
            return
        words += [word] if kind == "word" else []
    raise ScriptSyntaxError(line, f"the array {name} is never closed. Close the array with ).")


def read(text: str, script: ParsedScript, first_line: int) -> None:
    words: list[str] = []
    start, tests = first_line, 0
    stream = tokenize(_TOKEN, text.replace(_BREAK, "") + "\n", first_line)
    for kind, word, line in stream:
        if kind == "word":
            start = start if words else line
            words.append(word)
        elif kind == "array":
            _without_keywords(words, script, line)
            _array(word, stream, script, line)
            words = []
        elif kind == "end":
            # The command after `a &&` runs unless the script fails. That command is conditional
            # only if `a` is a test.
            is_test = word == "||" or (word == "&&" and words[:1] in (["["], ["[["], ["test"]))
            _command(words, script, start)
            if word.startswith(";;"):
                script.leave()
                script.enter()
            if is_test and not tests:
                script.enter()
                tests = 1
            elif tests and word in ("\n", ";") and words[-1:] != ["{"]:
                script.leave()
                tests = 0
            words = []
