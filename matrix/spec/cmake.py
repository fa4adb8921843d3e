"""Reads CMake flags as people paste them: a whole command line, a list of -D lines, or a file."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matrix.spec.document import error_at, text_at
from matrix.spec.packages import read_lines
from matrix.spec.values import locate

# Where and how the tree is built is decided by the Dockerfile.
_TAKES_A_VALUE = {"-G", "-S", "-B", "-A", "-T"}
_NEXT_COMMAND = {"make", "ninja"}
# The line continuations of sh, cmd and PowerShell, also where YAML folded the line.
_CONTINUATION = re.compile(r"[\\^`](?=\s|$)")


def parse_cmake_flags(key: str, value: Any, folder: Path, project: str = "") -> dict[str, str]:
    text = "\n".join(map(_as_word, value)) if isinstance(value, list) else str(value)
    if "=" not in text and os.path.isfile(locate(text, folder)):
        key = text_at(key, str(locate(text, folder)))
        text = "\n".join(read_lines(locate(text, folder)))
    if quote := re.search("[“”‘’]", text):  # noqa: RUF001
        raise error_at(key, f"flags: {quote[0]} is a curly quote. Type a straight one.")
    text = re.sub(r"(?m)(^|\s)#.*$", "", text)
    # No shell runs here: a command substitution becomes one word that is known to be unresolved.
    text = re.sub(r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", "$COMMAND", text)
    text = re.sub(r'(?<=[="])`[^`\s][^`\n]*`', "$COMMAND", text)
    try:
        words = iter(shlex.split(_CONTINUATION.sub(" ", text).replace("\xa0", " ")))
    except ValueError as error:
        raise error_at(key, f"flags: {error}. Close the quote.") from error
    return _definitions(key, words)


def _as_word(item: Any) -> str:
    """A list entry such as `CMAKE_CXX_FLAGS=-O3 -g` is one flag, spaces and all."""
    is_one_flag = re.fullmatch(r"\w+(:\w+)?=[^'\"]*", str(item))
    return shlex.quote(item) if is_one_flag else str(item)


def _definitions(key: str, words: Iterator[str]) -> dict[str, str]:
    flags: dict[str, str] = {}
    for word in words:
        if flags and word in _NEXT_COMMAND:
            break
        if word in _TAKES_A_VALUE:
            next(words, "")
        elif word.startswith("-D") or re.match(r"\w+(:\w+)?=", word):
            definition = next(words, "") if word == "-D" else word.removeprefix("-D")
            name, equals, setting = definition.partition("=")
            if not equals:
                raise error_at(key, f"flags: '-D {definition}' has no value. Write -D NAME=VALUE.")
            flags[name.partition(":")[0]] = setting
        elif word.startswith(("–", "—", "-d")):
            raise error_at(key, f"flags: '{word}' is not a flag. Type it as -D, with a hyphen.")
    if not flags:
        raise error_at(key, "flags: found no -D NAME=VALUE. Paste some, or name a file of them.")
    return flags
