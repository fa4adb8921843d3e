"""What every script is read into: its commands, with the variables filled in. Nothing is run."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from matrix.errors import MatrixError

# Stands for what a command would have printed.
COMMAND_PLACEHOLDER = "$COMMAND"
# Up to four deep. A possessive group would match wrongly before Python 3.11.5.
PARENTHESES = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_MOST_CHARACTERS = 100_000
_DEEPEST = 100


class ScriptSyntaxError(MatrixError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class ScriptCommand:
    words: list[str]
    line: int
    # The folder that the script last went to.
    folder: str = ""
    is_conditional: bool = False
    # It only gives variables a value, as NAME=VALUE, which is also how a flag is listed.
    is_assignment: bool = False


@dataclass
class ScriptVariable:
    # An array has several. None where only running the script would tell.
    words: list[str] | None
    line: int
    branch: tuple[int, ...]
    # One of the values that it has had holds a -D.
    has_flags: bool = False


@dataclass
class ParsedScript:
    commands: list[ScriptCommand] = field(default_factory=list)
    variables: dict[str, ScriptVariable] = field(default_factory=dict)
    # The variables that were read since they were last given a value.
    used: set[str] = field(default_factory=set)
    folder: str = ""
    # The blocks that enclose the line that is being read, any of which may not be entered.
    branch: tuple[int, ...] = ()
    _blocks: Iterator[int] = field(default_factory=itertools.count)

    def enter(self) -> None:
        if len(self.branch) >= _DEEPEST:
            raise ScriptSyntaxError(1, f"blocks are nested deeper than the limit of {_DEEPEST}.")
        self.branch += (next(self._blocks),)

    def leave(self) -> None:
        self.branch = self.branch[:-1]

    def assign(self, name: str, words: list[str] | None, line: int) -> None:
        if sum(len(word) + 1 for word in words or ()) > _MOST_CHARACTERS:
            raise ScriptSyntaxError(
                line, f"{name} is past the limit of {_MOST_CHARACTERS:,} characters."
            )
        earlier = self.variables.get(name)
        self.used.discard(name)
        has_flags = "-D" in " ".join(words or ()) or bool(earlier and earlier.has_flags)
        if not (earlier and words is not None and words == self._known(earlier)):
            self.variables[name] = ScriptVariable(words, line, self.branch, has_flags)

    def _known(self, variable: ScriptVariable) -> list[str] | None:
        is_sure = self.branch[: len(variable.branch)] == variable.branch
        return variable.words if is_sure else None

    def words_of(self, name: str) -> list[str]:
        """A value that is not known stays as ${NAME}, which no build accepts."""
        self.used.add(name)
        known = self._known(self.variables[name]) if name in self.variables else None
        return [f"${{{name}}}"] if known is None else known

    def value_of(self, name: str) -> str:
        return " ".join(self.words_of(name))

    def add_command(self, words: list[str], line: int, is_assignment: bool = False) -> None:
        if sum(map(len, words)) > _MOST_CHARACTERS:
            raise ScriptSyntaxError(
                line, f"it is past the limit of {_MOST_CHARACTERS:,} characters."
            )
        if words[1:] and words[0].lower() in ("cd", "pushd", "chdir", "set-location"):
            is_whole = re.match(r"[/~$]|[A-Za-z]:", words[-1])
            folder = words[-1] if is_whole else f"{self.folder}/{words[-1]}"
            self.folder = re.sub(r"[^/]+/\.\.(/|$)", "", folder.replace("\\", "/"))[-200:]
        elif words:
            self.commands.append(
                ScriptCommand(words, line, self.folder, bool(self.branch), is_assignment)
            )


def tokenize(pattern: re.Pattern[str], text: str, line: int) -> Iterator[tuple[str, str, int]]:
    """Each match with the name of its group and its line. A `gap` is skipped."""
    position = 0
    while position < len(text):
        if not (found := pattern.match(text, position)):
            raise ScriptSyntaxError(line, "a quote is never closed. Close the quote.")
        if found.lastgroup != "gap":
            yield found.lastgroup or "", found[0], line
        position, line = found.end(), line + found[0].count("\n")


# Takes the text, the script to add to, and the number of the text's first line.
ScriptReader = Callable[[str, ParsedScript, int], None]
