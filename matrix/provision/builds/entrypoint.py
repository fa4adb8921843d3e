"""Decides whether an image's entrypoint runs its arguments or starts the user's application.

The entrypoint is only read and never tried, because trying it could start the application.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from matrix.spec.values import PYTHON

# Programs that run the rest of their command line. Each maps to its flags that take a value, and to
# the number of positional arguments before the command.
_WRAPPERS: dict[str, tuple[str, int]] = {
    **dict.fromkeys(
        ("tini", "tini-static", "dumb-init", "catatonit", "docker-init"), ("-p -e -r", 0)
    ),
    **dict.fromkeys(("gosu", "su-exec", "taskset", "chrt"), ("", 1)),
    "env": ("-u -C", 0),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "numactl": ("-C -N -m -i -p", 0),
    "stdbuf": ("-i -o -e", 0),
    "setpriv": ("--reuid --regid", 0),
}
_SHELL = re.compile(r"(ba|da|a|z)?sh")
_ARGUMENTS = r"""(?:"\$@"|"\$\{@\}"|\$@|\$\*)"""
_PYTHON_EXEC = re.compile(r"os\.execvp?e?\(\s*sys\.argv\[1\]")
# The statements that use "$@" without starting another program. A name with a leading underscore
# is assumed to be a function of the script, as in `_main "$@"`.
_NON_EXECUTING_STATEMENT = re.compile(r"(set|echo|printf|for|\[\[?|test|case|local|_\w+)\b|\[|\w+=")
# A function that returns the text of a file in the image, or None if it is missing or binary.
EntrypointReader = Callable[[str], str | None]


def _after_wrappers(words: Sequence[str]) -> list[str]:
    """Returns the words that remain after leading wrapper programs and their arguments."""
    rest = list(words)
    while rest and (name := PurePosixPath(rest[0]).name) in _WRAPPERS:
        flags_with_value, positional_count = _WRAPPERS[name]
        rest.pop(0)
        while rest and (rest[0].startswith("-") or re.match(r"\w+=", rest[0])):
            del rest[: 1 + (rest[0] in flags_with_value.split())]
        del rest[:positional_count]
    return rest


def _runs_its_arguments(script: str) -> bool:
    """Returns whether a script runs its arguments and never passes them to another program."""
    text = re.sub(r"(?m)(^|\s)#.*|\\\r?\n", " ", script)
    runs_directly = []
    for statement in re.split(r"[\n;]|&&|\|\|", text):
        statement = re.sub(r"^\s*((then|else|do|if|elif|!|\{|\S+\))\s+)*", "", statement)
        match = re.fullmatch(rf"(?:exec\s+)?(.*?){_ARGUMENTS}.*", statement.strip())
        if match and not _NON_EXECUTING_STATEMENT.match(match[1]):
            runs_directly.append(not _after_wrappers(match[1].split()))
    return bool(runs_directly) and all(runs_directly)


def wrapper_prefix(entrypoint: Sequence[str], read: EntrypointReader) -> tuple[str, ...]:
    """Returns the leading words of an entrypoint that are certain to run whatever follows them."""
    rest = _after_wrappers(entrypoint)
    prefix = tuple(entrypoint[: len(entrypoint) - len(rest)])
    if not rest:
        return prefix
    is_python = bool(PYTHON.search(rest[0]))
    is_interpreter = is_python or bool(_SHELL.fullmatch(PurePosixPath(rest[0]).name))
    flag_count = next((n for n, word in enumerate(rest[1:]) if word[:1] != "-"), None)
    if is_interpreter and flag_count is None:
        return prefix
    end = 2 + (flag_count or 0) if is_interpreter else 1
    is_inline = is_interpreter and rest[end - 2].startswith("-") and rest[end - 2].endswith("c")
    script = (rest[end - 1] if is_inline else read(rest[end - 1])) or ""
    if is_inline and not is_python:
        # The next word is the script's $0.
        if len(rest) == end:
            return prefix
        end += 1
    if not (_PYTHON_EXEC.search(script) or (not is_python and _runs_its_arguments(script))):
        return prefix
    return (*prefix, *rest[:end], *wrapper_prefix(rest[end:], read))
