"""Finds the edit that sets a flag, in a list of arguments or in shell text."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matrix.investigate.patches.changes import CannotPatch, SetFlag
from matrix.investigate.patches.drafts import splice
from matrix.spec.scripts import sh
from matrix.spec.scripts.script import ParsedScript, ScriptSyntaxError

_REDIRECTION = re.compile(r"\d?[<>]")
_SHELL = re.compile(r"(.*/)?(ba|da|a|z)?sh")
_BEFORE_COMMAND = re.compile(r"if|elif|then|else|while|until|do|!|\{|\w+=.*", re.DOTALL)
# These commands start the program that one of their arguments names.
_LAUNCHER = re.compile(
    r"exec|env|nohup|nice|time|timeout|setsid|stdbuf|taskset|numactl|sudo|gosu|su-exec|setpriv"
    r"|tini|dumb-init|python[\d.]*|uv|uvx|poetry|pipenv|pdm|pixi|conda|mamba|micromamba"
    r"|ddtrace-run|opentelemetry-instrument|newrelic-admin|wait-for.*|(ba|da|a|z)?sh"
)
_INSTALL_WORDS = frozenset({"pip", "install", "add"})


@dataclass(frozen=True)
class ShellWord:
    # The word as written, with its quotes.
    raw: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.raw)

    @property
    def value(self) -> str:
        return sh.expand_word(self.raw, ParsedScript())


@dataclass(frozen=True)
class WordEdit:
    """Replaces the word at `index`, or adds words after it."""

    index: int
    replacement: str | None = None
    added: tuple[str, ...] = ()


def shell_commands(text: str) -> Iterator[list[ShellWord]]:
    """Yields the words of each command, without its redirections."""
    words: list[ShellWord] = []
    is_redirected = False
    try:
        for kind, raw, start in sh.located_tokens(text + "\n"):
            if kind == "end":
                yield from [words] if words else []
                words, is_redirected = [], False
            elif kind == "word":
                is_redirected = is_redirected or bool(_REDIRECTION.match(raw))
                words += [] if is_redirected else [ShellWord(raw, start)]
    except ScriptSyntaxError as error:
        raise CannotPatch(f"the shell command cannot be read: {error}") from error


def quoted_like(raw: str, value: str) -> str:
    """Returns a value as a shell word, in the quotes of the word `raw` if the value allows them."""
    quote = raw[:1] if raw[:1] in ("'", '"') else ""
    return quote + value + quote if shlex.quote(value) == value else shlex.quote(value)


def _existing_flag(words: Sequence[str], start: int, change: SetFlag) -> WordEdit | None:
    # If a flag is given twice, the last one counts.
    for index in reversed(range(start, len(words))):
        for flag in (change.flag, *change.aliases):
            if words[index] == flag and index + 1 < len(words):
                return WordEdit(index + 1, change.value)
            if words[index].startswith(f"{flag}="):
                return WordEdit(index, f"{flag}={change.value}")
            if len(flag) == 2 and re.fullmatch(rf"{flag}\d+", words[index]):
                return WordEdit(index, flag + change.value)
    return None


def flag_edit(words: Sequence[str], change: SetFlag, may_continue: bool = False) -> WordEdit | None:
    """Returns the edit that sets the flag, or None if the words do not start the program.

    With `may_continue`, words that begin with a flag are taken as the arguments of an entrypoint.
    """
    for index in range(2, len(words)):
        if re.fullmatch(r"-\w*c", words[index - 1]) and _SHELL.fullmatch(words[index - 2]):
            script = with_flag(words[index], change)
            return None if script is None else WordEdit(index, script)
    names = [word.rpartition("/")[2] for word in words]
    if change.program in names:
        start = names.index(change.program) + 1
    elif may_continue and words and words[0].startswith("-"):
        start = 0
    else:
        return None
    end = words.index("--", start) if "--" in words[start:] else len(words)
    added = WordEdit(end - 1, added=(change.flag, change.value))
    return _existing_flag(words[:end], start, change) or added


def _may_start(words: list[ShellWord], program: str, text: str) -> bool:
    """Returns False for a command that can only mention a program, such as `mkdir /log/uvicorn`."""
    command = list(itertools.dropwhile(lambda word: _BEFORE_COMMAND.fullmatch(word.raw), words))
    names = [word.value.rpartition("/")[2] for word in command]
    is_case_pattern = len(words) == 1 and text[words[0].end :].lstrip(" ").startswith((")", "|"))
    if not names or is_case_pattern:
        return False
    is_launcher = _LAUNCHER.fullmatch(names[0]) and not _INSTALL_WORDS.intersection(names)
    return names[0] == program or bool(is_launcher)


def with_flag(text: str, change: SetFlag, may_continue: bool = False) -> str | None:
    """Returns shell text with the flag set, or None if the text does not start the program."""
    edited, commands = None, list(shell_commands(text))
    # A single command starts the program, whatever launcher it uses.
    if len(commands) > 1:
        commands = [words for words in commands if _may_start(words, change.program, text)]
    for words in reversed(commands):
        if not (edit := flag_edit([word.value for word in words], change, may_continue)):
            continue
        word, current = words[edit.index], text if edited is None else edited
        if edit.replacement is None:
            edited = splice(current, word.end, word.end, f" {shlex.join(edit.added)}")
        elif " " in edit.replacement and word.raw[0] in "'\"" and edit.replacement != change.value:
            # The script of `sh -c` is edited in place, so that its variables stay as written.
            script = with_flag(word.raw[1:-1], change) or word.raw[1:-1]
            if shlex.quote(change.value) != change.value:
                raise CannotPatch(f"the value of {change.flag} would need nested quotes.")
            edited = splice(current, word.start + 1, word.end - 1, script)
        else:
            edited = splice(current, word.start, word.end, quoted_like(word.raw, edit.replacement))
    return edited
