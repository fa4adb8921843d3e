"""Reads CMake flags as people paste them: a whole command line, a list of -D lines, or a file."""

import re
import shlex
from pathlib import Path
from typing import Any

from matrix.spec.document import error_at
from matrix.spec.packages import read_lines
from matrix.spec.values import locate

# Where and how the tree is built is decided by the Dockerfile.
_TAKES_A_VALUE = {"-G", "-S", "-B", "-A", "-T"}
# A stray CR, and the line continuations of sh, cmd and PowerShell, also where YAML folded the line.
_CONTINUATION = re.compile(r"[\\^`](?=\s|$)")


def parse_cmake_flags(key: str, value: Any, folder: Path) -> dict[str, str]:
    text = "\n".join(map(str, value)) if isinstance(value, list) else str(value)
    if "=" not in text and locate(text, folder).is_file():
        text = "\n".join(read_lines(locate(text, folder)))
    text = _CONTINUATION.sub(" ", re.sub(r"(?m)(^|\s)#.*$", "", text))
    # A command substitution can only find a path, and paths are supplied by the build.
    text = re.sub(r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", "COMMAND", text)
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise error_at(key, f"flags: {error}. Close the quote.") from error
    flags = {}
    for word in words:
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
        raise error_at(key, "flags: found no -D NAME=VALUE, and no file of that name.")
    return flags
