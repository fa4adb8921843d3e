"""Defines the form that every script is read into: its commands, with variables expanded.

No part of a script is ever run.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from matrix.errors import MatrixError

# This text replaces the output of a command substitution, which is not known.
COMMAND_PLACEHOLDER = "$COMMAND"
# Matches parentheses nested up to four deep. A possessive group would be simpler, but matches
# wrongly before Python 3.11.5.
PARENTHESES = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_MAX_CHARACTERS = 100_000
_MAX_BLOCK_DEPTH = 100


class ScriptSyntaxError(MatrixError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class ScriptCommand:
    words: list[str]
    line: int
    # The working folder, as set by the script's last `cd`.
    folder: str = ""
    is_conditional: bool = False
    # Whether the command only assigns variables. NAME=VALUE may also be a flag in a list of flags.
    is_assignment: bool = False


@dataclass
class ScriptVariable:
    # An array has several words. None means that the value is unknown without running the script.
    words: list[str] | None
    line: int
    # The blocks that enclosed the assignment, as in ParsedScript.branch.
    branch: tuple[int, ...]
    # Whether any value of the variable so far has contained a -D flag.
    has_flags: bool = False


@dataclass
class ParsedScript:
    """The commands and the variables that have been read from a script so far."""

    commands: list[ScriptCommand] = field(default_factory=list)
    variables: dict[str, ScriptVariable] = field(default_factory=dict)
    # The variables that have been read since their last assignment.
    used: set[str] = field(default_factory=set)
    folder: str = ""
    # The ids of the conditional blocks around the current line, outermost first.
    branch: tuple[int, ...] = ()
    _block_ids: Iterator[int] = field(default_factory=itertools.count)

    def enter(self) -> None:
        """Starts a block that may or may not run, such as the body of an `if`."""
        if len(self.branch) >= _MAX_BLOCK_DEPTH:
            raise ScriptSyntaxError(
                1, f"blocks are nested deeper than the limit of {_MAX_BLOCK_DEPTH}."
            )
        self.branch += (next(self._block_ids),)

    def leave(self) -> None:
        """Ends the innermost block."""
        self.branch = self.branch[:-1]

    def assign(self, name: str, words: list[str] | None, line: int) -> None:
        if sum(len(word) + 1 for word in words or ()) > _MAX_CHARACTERS:
            raise ScriptSyntaxError(
                line, f"{name} is longer than the limit of {_MAX_CHARACTERS:,} characters."
            )
        earlier = self.variables.get(name)
        self.used.discard(name)
        has_flags = "-D" in " ".join(words or ()) or bool(earlier and earlier.has_flags)
        if not (earlier and words is not None and words == self._known_words(earlier)):
            self.variables[name] = ScriptVariable(words, line, self.branch, has_flags)

    def _known_words(self, variable: ScriptVariable) -> list[str] | None:
        is_in_scope = self.branch[: len(variable.branch)] == variable.branch
        return variable.words if is_in_scope else None

    def words_of(self, name: str) -> list[str]:
        """Returns a variable's words. An unknown value stays as ${NAME}, which builds refuse."""
        self.used.add(name)
        words = self._known_words(self.variables[name]) if name in self.variables else None
        return [f"${{{name}}}"] if words is None else words

    def value_of(self, name: str) -> str:
        return " ".join(self.words_of(name))

    def add_command(self, words: list[str], line: int, is_assignment: bool = False) -> None:
        if sum(map(len, words)) > _MAX_CHARACTERS:
            raise ScriptSyntaxError(
                line, f"the command is longer than the limit of {_MAX_CHARACTERS:,} characters."
            )
        if words[1:] and words[0].lower() in ("cd", "pushd", "chdir", "set-location"):
            is_absolute = re.match(r"[/~$]|[A-Za-z]:", words[-1])
            folder = words[-1] if is_absolute else f"{self.folder}/{words[-1]}"
            self.folder = re.sub(r"[^/]+/\.\.(/|$)", "", folder.replace("\\", "/"))[-200:]
        elif words:
            self.commands.append(
                ScriptCommand(words, line, self.folder, bool(self.branch), is_assignment)
            )


def tokenize(pattern: re.Pattern[str], text: str, line: int) -> Iterator[tuple[str, str, int]]:
    """Yields the group name, the text and the line of each token. `gap` tokens are skipped."""
    position = 0
    while position < len(text):
        if not (match := pattern.match(text, position)):
            raise ScriptSyntaxError(line, "a quote is never closed. Close the quote.")
        if match.lastgroup != "gap":
            yield match.lastgroup or "", match[0], line
        position, line = match.end(), line + match[0].count("\n")


# A reader takes the text, the script to add to, and the number of the text's first line.
ScriptReader = Callable[[str, ParsedScript, int], None]
