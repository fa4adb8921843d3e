"""Defines the changes that a patch can make to the user's files."""

import re
from dataclasses import dataclass
from pathlib import Path

from matrix.errors import MatrixError


class CannotPatch(MatrixError):
    """A change cannot be written into the user's files. The message says why."""


def _require_match(pattern: str, text: str, kind: str) -> None:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise CannotPatch(f"{text!r} is not a valid {kind}.")


@dataclass(frozen=True)
class SetVariable:
    """Sets an environment variable."""

    name: str
    value: str

    def __post_init__(self) -> None:
        _require_match(r"[A-Za-z_]\w*", self.name, "name of a variable")
        _require_match(r"[^\x00-\x1f]*", self.value, "value of one line")


@dataclass(frozen=True)
class SetFlag:
    """Changes the value of a flag of the command, or adds the flag."""

    # The word that identifies the command, such as `uvicorn` or `batch.py`, without its folder.
    program: str
    flag: str
    value: str
    # The flag's other spellings, such as `-w` for `--workers`.
    aliases: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _require_match(r"-[\w.-]+", self.flag, "flag")
        _require_match(r"[^\x00-\x1f]*", self.value, "value of one line")


@dataclass(frozen=True)
class AddStartupCode:
    """Adds Python code before the first import of a script."""

    file: Path
    code: str


@dataclass(frozen=True)
class AddSiteCode:
    """Adds a `sitecustomize.py` to a container whose program has no Python file of the user."""

    code: str


@dataclass(frozen=True)
class SetArgument:
    """Sets an argument of the call on a line. `value` is a Python expression."""

    file: Path
    line: int
    # The last part of the called name, such as `set_num_threads` or `RapidOCR`.
    function: str
    # The parameter's name and position. At least one of them is given.
    name: str | None
    value: str
    position: int | None = None


@dataclass(frozen=True)
class SetSessionOption:
    """Sets an option of the `InferenceSession` that a line creates.

    `option` is an attribute of `SessionOptions`, or a configuration entry if it has a dot. `value`
    is a Python expression, in which `onnxruntime.` stands for the module under any name.
    """

    file: Path
    line: int
    option: str
    value: str


@dataclass(frozen=True)
class CreateOnce:
    """Caches the object that the call on a line creates."""

    file: Path
    line: int
    function: str
    # An object that is not thread-safe, such as a network of OpenCV, is cached for each thread.
    is_thread_safe: bool = False


DeploymentChange = SetVariable | SetFlag
SourceChange = AddStartupCode | SetArgument | SetSessionOption | CreateOnce
FileChange = DeploymentChange | SourceChange | AddSiteCode
