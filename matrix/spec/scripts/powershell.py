"""Reads a PowerShell script into commands and variables, without running it."""

import re
from collections.abc import Iterator

from matrix.spec.scripts.script import COMMAND_PLACEHOLDER, PARENTHESES, ParsedScript, tokenize

_CALL = rf"\$?{PARENTHESES}"
_QUOTED = rf'"(?>(?:\${_CALL}|`.|[^"`])*)"'
_VARIABLE = r"\$\{[\w:]+\}|\$(?:(?i:env|script|global):)?\w+"
_TOKEN = re.compile(
    r"(?P<gap>,|[^\S\n]+|`[ \t]*\n|`(?=\s|$)|<#.*?#>|#[^\n]*|PS [^\n>]*>)"
    rf"|(?P<assign>(?:\[[\w\[\]]+\]\s*)?(?:{_VARIABLE})[ \t]*\+?=)|(?P<array>@\()"
    r"|(?P<end>\n|;|&&|\|\|?|[{})])"
    rf"|(?P<word>(?:{_VARIABLE}|{_CALL}|{_QUOTED}|'[^']*+'|`\S|[;,](?=\d)|[^\s,;|{{}})\"'`])+)",
    re.DOTALL,
)
_PART = re.compile(rf"{_VARIABLE}|{_CALL}|{_QUOTED}|'[^']*+'|`.|.", re.DOTALL)
_IN_QUOTES = re.compile(rf"{_VARIABLE}|\${_CALL}|`.|.", re.DOTALL)


def _variable_name(variable: str) -> str:
    return re.split(r"[:${@]", variable.rstrip("}+= \t"))[-1].upper()


def _expand_parts(parts: list[str], script: ParsedScript) -> Iterator[str]:
    for part in parts:
        if len(part) == 1 or part[0] == "`":
            yield part[-1]
        elif part[0] == '"':
            yield from _expand_parts(_IN_QUOTES.findall(part[1:-1]), script)
        elif part[0] == "'":
            yield part[1:-1]
        else:
            yield (
                COMMAND_PLACEHOLDER if part.endswith(")") else script.value_of(_variable_name(part))
            )


def _expand_words(raw_words: list[str], script: ParsedScript) -> list[str]:
    """Expands words.

    An array variable by itself gives a word for each element, and text is never split at spaces.
    """
    words = []
    for word in raw_words:
        if re.fullmatch(rf"{_VARIABLE}|@\w+", word):
            words += script.words_of(_variable_name(word))
        else:
            words.append("".join(_expand_parts(_PART.findall(word), script)))
    return words


def _read_statement(target: str, raw_words: list[str], script: ParsedScript, line: int) -> None:
    words = _expand_words(raw_words, script)
    if not target:
        script.add_command(words, line)
        return
    name = _variable_name(target)
    # An unquoted word is a command, whose output is not known.
    if not all(re.match(r"""["'$\d]""", word) for word in raw_words):
        script.assign(name, None, line)
    elif "+" in target and name in script.variables:
        earlier = script.words_of(name)
        is_text = len(earlier) == len(words) == 1 and words[0].startswith(" ")
        script.assign(name, [earlier[0] + words[0]] if is_text else earlier + words, line)
    else:
        script.assign(name, words, line)


def read(text: str, script: ParsedScript, first_line: int) -> None:
    raw_words: list[str] = []
    target, start, in_array = "", first_line, False
    for kind, word, line in tokenize(_TOKEN, text + "\n", first_line):
        start = start if raw_words or target else line
        if kind == "word":
            raw_words.append(word)
        elif kind == "assign":
            target = word
        elif kind == "array" or word == ")":
            in_array = kind == "array"
        elif not in_array:
            _read_statement(target, raw_words, script, start)
            target, raw_words = "", []
            if word in "{}":
                (script.enter if word == "{" else script.leave)()
