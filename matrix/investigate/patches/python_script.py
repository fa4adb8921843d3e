"""Applies changes to a Python file. Each change names a line of the file as the user has it."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from matrix.investigate.patches.cached_factory import create_once
from matrix.investigate.patches.changes import (
    AddStartupCode,
    CannotPatch,
    CreateOnce,
    SetArgument,
    SetSessionOption,
    SourceChange,
)
from matrix.investigate.patches.drafts import FileDraft
from matrix.investigate.patches.python_text import PythonText, argument_of
from matrix.investigate.patches.session_options import SESSION_CLASS, set_session_option

LineChange = SetArgument | SetSessionOption | CreateOnce
# In this order, no change adds or moves a call that a later change must find.
_ORDER = (SetArgument, SetSessionOption, CreateOnce)


def lines_that_call(file: Path, function: str, packages: Collection[str]) -> list[int]:
    """Returns the line of each call of a function that comes from one of the packages."""
    code = PythonText(FileDraft(file))
    return [call.lineno for call in code.calls(function) if code.module_of(call) in packages]


def code_that_sets_variable(name: str, value: str) -> str:
    return f'os.environ["{name}"] = {json.dumps(value, ensure_ascii=False)}'


def _function_of(change: LineChange) -> str:
    return SESSION_CLASS if isinstance(change, SetSessionOption) else change.function


def _index_of_call(code: PythonText, change: LineChange) -> int:
    """Returns which of the file's calls the change names. Edits move lines, but keep the order."""
    function = _function_of(change)
    indexes = [
        index
        for index, call in enumerate(code.calls(function))
        if call.lineno <= change.line <= (call.end_lineno or call.lineno)
    ]
    if len(indexes) != 1:
        count = "more than one" if indexes else "no"
        raise CannotPatch(f"{change.file}:{change.line} has {count} call of {function}.")
    return indexes[0]


def _set_argument(code: PythonText, call: ast.Call, change: SetArgument) -> None:
    if old := argument_of(call, change.name, change.position):
        code.replace(old, change.value)
    elif change.name:
        code.add_argument(call, f"{change.name}={change.value}")
    elif change.position == len(call.args) and not call.keywords:
        code.add_argument(call, change.value)
    else:
        raise CannotPatch(f"{change.file}:{change.line} does not pass the earlier arguments.")


def _apply(code: PythonText, call: ast.Call, change: LineChange) -> None:
    if isinstance(change, SetArgument):
        _set_argument(code, call, change)
    elif isinstance(change, SetSessionOption):
        set_session_option(code, call, change)
    else:
        create_once(code, call, change)


def _with_unused_names(code: PythonText, added: str) -> str:
    """Renames the private globals of added code, such as `_sessions`, that the file uses too."""
    for name in re.findall(r"^(?:def )?(_\w+)(?: =|\()", added, re.MULTILINE):
        added = re.sub(rf"(?<![\w.]){name}\b", code.unused_name(name), added)
    return added


def edit_python(draft: FileDraft, changes: Sequence[SourceChange]) -> None:
    original = PythonText(draft)
    located = [
        (change, _index_of_call(original, change))
        for change in changes
        if not isinstance(change, AddStartupCode)
    ]
    for change, index in sorted(located, key=lambda pair: (_ORDER.index(type(pair[0])), pair[1])):
        code = PythonText(draft)
        _apply(code, code.calls(_function_of(change))[index], change)
    blocks = [change.code.strip("\n") for change in changes if isinstance(change, AddStartupCode)]
    if blocks:
        code = PythonText(draft)
        code.add_at_start(_with_unused_names(code, "\n".join(blocks)) + "\n\n")
    # Parsing the result refuses a change whose value is not valid Python.
    PythonText(draft)
