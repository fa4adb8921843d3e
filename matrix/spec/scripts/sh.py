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
_HEREDOC = r"<<-?[ \t]*['\"]?(?P<mark>[A-Za-z_]\w*+).*?(?:\n[ \t]*(?P=mark)(?=\n)|\Z)"
_ESCAPED = r"\\\n(?=\w)|\\\S|\\ (?![\s-])|[\^`](?=\S)"
# In a list of flags, an unquoted semicolon is often CMake's list separator, as in 7.5;8.6.
_PLAIN = r""">&|;(?!(?:then|do|done|else|fi|cd|c?make|ninja)\b)(?=\w)|[^\s;&|()"'\\^`]"""
_TOKEN = re.compile(
    rf"(?P<gap>{_GAP}|[^\S\n])|(?P<document>{_HEREDOC})"
    r"|(?P<array>\w++\+?=\()|(?P<end>\n|;;&?|;|&&|\|\|?|&|\(|\))"
    rf"|(?P<word>(?:{_SUBSTITUTION}|{_BRACED}|{_QUOTED}|'[^']*+'|{_ESCAPED}|{_PLAIN})+)",
    re.DOTALL,
)
_VARIABLE = rf"{_SUBSTITUTION}|{_BRACED}|\$[A-Za-z_]\w*|\$[\d@*]"
_PART = re.compile(rf"{_VARIABLE}|{_QUOTED}|'[^']*+'|\\.|.", re.DOTALL)
_IN_QUOTES = re.compile(rf'{_VARIABLE}|\\[$`"\\\n]|.', re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARATION_COMMANDS = ("export", "local", "declare", "readonly", "typeset")
# Marks the point where an expansion splits one word into two.
_WORD_BREAK = "\0"


def _expand_variable(part: str, script: ParsedScript) -> list[str]:
    """Returns the words that a variable or a command substitution expands to."""
    if part.startswith(("$(", "`")):
        return [COMMAND_PLACEHOLDER]
    match = re.fullmatch(r"\$\{?(\w+|[@*])(\[[@*]\])?(?:(:?[-=])(.*))?\}?", part.removesuffix("}"))
    if not match:
        return [part.replace(" ", "")]
    name, is_array, operator, default = match.groups()
    words = script.words_of(name) if is_array else script.words_of(name)[:1]
    # Assume that the script runs with no arguments and no inherited variables.
    if operator and (name not in script.variables or (words == [""] and ":" in operator)):
        words = [expand_word(default, script)]
        if "=" in operator:
            script.assign(name, words, 0)
    return words


def _is_variable(part: str) -> bool:
    return len(part) > 1 and part[0] in "$`"


def _expand_parts(word: str, script: ParsedScript, split_words: bool) -> Iterator[str]:
    for part in _PART.findall(word):
        if _is_variable(part):
            text = " ".join(_expand_variable(part, script))
            yield re.sub(r"\s+", _WORD_BREAK, text) if split_words else text
        elif part[0] == '"' and len(part) > 1:
            for inner in _IN_QUOTES.findall(part[1:-1]):
                if _is_variable(inner):
                    yield (_WORD_BREAK if split_words and "[@]" in inner else " ").join(
                        _expand_variable(inner, script)
                    )
                else:
                    yield inner[-1].strip("\n") if len(inner) > 1 else inner
        elif part[0] == "'" and len(part) > 1:
            yield part[1:-1]
        else:
            yield part[-1].strip("\n")


def expand_word(word: str, script: ParsedScript) -> str:
    """Expands a word without splitting it, as on the right side of an assignment."""
    return "".join(_expand_parts(word, script, split_words=False))


def _expand_and_split(words: list[str], script: ParsedScript) -> list[str]:
    joined = ("".join(_expand_parts(word, script, split_words=True)) for word in words)
    return [part for text in joined for part in text.split(_WORD_BREAK) if part]


def split_raw_words(text: str, line: int) -> list[str]:
    """Splits text into words, and keeps their quotes and variables as written."""
    return [word for kind, word, _ in tokenize(_TOKEN, text, line) if kind == "word"]


def located_tokens(text: str) -> Iterator[tuple[str, str, int]]:
    """Yields the kind, the text and the position of each token. Gaps are skipped."""
    position = 0
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            line = text.count("\n", 0, position) + 1
            raise ScriptSyntaxError(line, "a quote is never closed. Close the quote.")
        if match.lastgroup != "gap":
            yield match.lastgroup or "", match[0], position
        position = match.end()


def _consume_keywords(words: list[str], script: ParsedScript, line: int) -> list[str]:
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


def _read_command(words: list[str], script: ParsedScript, line: int) -> None:
    if words[:1] == ["function"] and "{" in words:
        words = words[words.index("{") :]
    if not (words := _consume_keywords(words, script, line)):
        return
    if words[0] in ("read", "unset"):
        for name in words[1:]:
            script.assign(name, None if words[0] == "read" else [""], line)
        return
    is_declared = words[0] in _DECLARATION_COMMANDS
    assignments = [_ASSIGNMENT.fullmatch(word) for word in words]
    if not (is_declared or all(assignments)):
        script.add_command(_expand_and_split(words, script), line)
        return
    expanded = []
    for name, appends, raw_value in (match.groups() for match in assignments if match):
        text = (
            script.value_of(name) if appends and name in script.variables else ""
        ) + expand_word(raw_value, script)
        script.assign(name, [text], line)
        expanded.append(f"{name}={text}")
    if not is_declared:
        script.add_command(expanded, line, is_assignment=True)


def _read_array(
    start: str, tokens: Iterator[tuple[str, str, int]], script: ParsedScript, line: int
) -> None:
    name = re.split(r"[+=]", start)[0]
    words: list[str] = []
    for kind, word, _ in tokens:
        if word == ")":
            earlier = script.words_of(name) if "+" in start and name in script.variables else []
            script.assign(name, earlier + _expand_and_split(words, script), line)
            return
        words += [word] if kind == "word" else []
    raise ScriptSyntaxError(line, f"the array {name} is never closed. Close the array with ).")


def read(text: str, script: ParsedScript, first_line: int) -> None:
    words: list[str] = []
    start, open_tests = first_line, 0
    tokens = tokenize(_TOKEN, text.replace(_WORD_BREAK, "") + "\n", first_line)
    for kind, word, line in tokens:
        if kind == "word":
            start = start if words else line
            words.append(word)
        elif kind == "array":
            _consume_keywords(words, script, line)
            _read_array(word, tokens, script, line)
            words = []
        elif kind == "end":
            # The command after `a &&` runs unless the script fails. That command is conditional
            # only if `a` is a test.
            is_test = word == "||" or (word == "&&" and words[:1] in (["["], ["[["], ["test"]))
            _read_command(words, script, start)
            if word.startswith(";;"):
                script.leave()
                script.enter()
            if is_test and not open_tests:
                script.enter()
                open_tests = 1
            elif open_tests and word in ("\n", ";") and words[-1:] != ["{"]:
                script.leave()
                open_tests = 0
            words = []
