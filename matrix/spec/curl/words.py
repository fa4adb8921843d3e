"""Finds the curl command in pasted text, and splits it into its arguments."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from matrix.errors import MatrixError
from matrix.spec.deployments.shell_words import UNKNOWN, ShellLexer

_MAX_LINE_LENGTH = 4 * 1024**2
_CURL = re.compile(r"(?i)(.*[/\\])?curl(\.exe)?")
_WRAPPERS = ("sudo", "time", "command", "env")
_BARE_URL = re.compile(
    r"(?:(?P<method>GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) +)?"
    r"(?P<url>(?:(?i:https?)://|/(?!\S*curl$)|:\d|localhost\b|\[::|[\w.-]+[:/])\S*)"
)
_HERE_DOCUMENT = re.compile(
    r"""<<-? *(['"]?)(\w+)\1(?P<rest>[^\n]*)\n(?P<body>.*?\n)[ \t]*\2[ \t]*$""", re.S | re.M
)
_POWERSHELL_HERE_STRING = re.compile(r"""@(["'])\n(.*?)\n\1@""", re.S)
_CMD_START = re.compile(r"(?i)\bcurl(?:\.exe)? ")
# Browsers escape quotes for cmd with a caret. Swagger and older browsers double them instead.
_CARET_QUOTE = re.compile(r'\s\^"|\^\\\^"')
_DOUBLED_QUOTE = re.compile(r'\s"[{\[][\s^{\[]*""')
_CMD_WORD = re.compile(r'(?:"(?:\\.|""|[^"\\])*+"|[^\s"|&<>])++|(?P<end>[|&<>"])', re.S)
_CMD_QUOTED = re.compile(r'"((?:\\.|""|[^"\\])*+)"', re.S)
# A URL's percent escapes look like a variable of cmd, so they are hidden from the shell's lexer.
_PERCENT = "\ue002"
_PERCENT_ESCAPE = re.compile(r"%([A-Za-z_]\w*)%|%(?=[\dA-Fa-f]{2})")


class CurlWords(NamedTuple):
    """The arguments that follow `curl`, and the text that the line gives to its standard input."""

    arguments: list[str]
    standard_input: str | None = None


def _split_escaped_cmd_line(text: str) -> list[str]:
    """Splits a line that a tool escaped for cmd, by undoing that tool's escapes."""
    text = re.sub(
        r"\^(\n\n|.)", lambda match: {"\n\n": "\n"}.get(match[1], match[1]), text, flags=re.S
    )

    def unquote(quoted: re.Match[str]) -> str:
        return re.sub(r'\\([\\"])|"(")', lambda match: match[1] or match[2], quoted[1])

    words = []
    for match in _CMD_WORD.finditer(text):
        if match["end"] == '"':
            raise MatrixError("the line has a quote that is never closed. Close the quote.")
        if match["end"]:
            break
        words.append(_CMD_QUOTED.sub(unquote, match[0]))
    return words


def _protect_percent_escapes(text: str, variables: Mapping[str, str]) -> str:
    def protect(match: re.Match[str]) -> str:
        name = match[1] or ""
        is_escape = re.match(r"[\dA-Fa-f]{2}", name) and not (name in variables or name == "CD")
        return match[0].replace("%", _PERCENT) if is_escape or not name else match[0]

    return _PERCENT_ESCAPE.sub(protect, text)


def _quote_here_string(match: re.Match[str]) -> str:
    text = re.sub(r"`(.)", r"\1", match[2]) if match[1] == '"' else match[2]
    return "'" + text.replace("'", "'\"'\"'") + "'"


def _curl_arguments(words: list[str]) -> list[str] | None:
    for index, word in enumerate(words):
        if _CURL.fullmatch(word):
            return words[index + 1 :]
        if word not in _WRAPPERS and not re.match(r"\w+=", word):
            break
    return None


def _read_commands(lexer: ShellLexer) -> list[str]:
    """Returns the arguments of the only curl command. Commands that read its output are skipped."""
    found: list[list[str]] = []
    while not lexer.is_at_end:
        words, operator = lexer.command()
        if (arguments := _curl_arguments(words)) is not None:
            found.append(arguments)
            if operator == "&" and re.match(r"[\w.%-]+=", lexer.rest):
                raise MatrixError("the & in the URL ends the command. Put the URL in quotes.")
            if operator == "\n" and lexer.rest.lstrip().startswith("-"):
                found[-1] += _read_continued_lines(lexer)
        elif not found and words and re.fullmatch(r"(?i)invoke-\w+|iwr|irm|wget|https?", words[0]):
            raise MatrixError(
                f"{words[0]} is not supported. Give a curl line, such as a browser's "
                "'Copy as cURL (bash)'."
            )
        elif not found:
            assignments = (word.partition("=") for word in words if re.match(r"\w+=", word))
            lexer.variables |= {name: value for name, _, value in assignments}
    if len(found) > 1:
        raise MatrixError(f"it has {len(found)} curl commands. Give each one as its own request.")
    if not found:
        raise MatrixError(
            "it is not a curl line or a URL. Write it like 'curl localhost:8000/ocr -F a=@a.png'."
        )
    return found[0]


def _read_continued_lines(lexer: ShellLexer) -> list[str]:
    """Returns the flags on the following lines, whose continuation marks were lost in pasting."""
    arguments, operator = [], "\n"
    while operator == "\n" and lexer.rest.lstrip().startswith("-"):
        words, operator = lexer.command()
        arguments += words
    return arguments


def split_curl_line(
    line: str, folder: Path, variables: Mapping[str, str] = os.environ
) -> CurlWords:
    """Returns the arguments of the curl command in `line`, with variables expanded."""
    if len(line) > _MAX_LINE_LENGTH:
        raise MatrixError(
            "the line is longer than 4 MiB. Save the body, and send it with -d @FILE."
        )
    text = re.sub(r"\r\n?", "\n", line).strip("\ufeff \t\n")
    if bare := _BARE_URL.fullmatch(text):
        return CurlWords([*(["-X", bare["method"]] if bare["method"] else []), bare["url"]])
    start = _CMD_START.search(text)
    outside_single_quotes = re.sub(r"(?<=[ $])'[^']*'", "", text)
    if start and any(mark.search(outside_single_quotes) for mark in (_CARET_QUOTE, _DOUBLED_QUOTE)):
        return CurlWords(_split_escaped_cmd_line(text[start.end() :].split("\n```")[0]))
    standard_input = None
    if document := _HERE_DOCUMENT.search(text):
        standard_input = document["body"]
        text = text[: document.start()] + document["rest"] + text[document.end() :]
    text = _protect_percent_escapes(
        _POWERSHELL_HERE_STRING.sub(_quote_here_string, text), variables
    )
    lexer = ShellLexer(text, folder, dict(variables))
    arguments = [word.replace(_PERCENT, "%") for word in _read_commands(lexer)]
    if lexer.unset:
        names = ", ".join(dict.fromkeys(lexer.unset))
        raise MatrixError(f"the line needs a variable that is not set. Export {names}.")
    if any(UNKNOWN in word for word in arguments):
        raise MatrixError(
            "the line uses the output of another command, and no shell runs the line. "
            "Save the body in a file, and send it with -d @FILE."
        )
    return CurlWords(arguments, standard_input)
