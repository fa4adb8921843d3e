"""Applies changes to a Python file. Each change names a line of the file as the user has it."""

import ast
import json
from collections.abc import Sequence
from pathlib import Path

from matrix.investigate.patches.cached_factory import create_once
from matrix.investigate.patches.changes import (
    AddStartupCode,
    CannotPatch,
    CreateOnce,
    SetArgument,
    SetAssignment,
    SetSessionOption,
    SourceChange,
)
from matrix.investigate.patches.drafts import FileDraft
from matrix.investigate.patches.python_text import Located, PythonText, argument_of
from matrix.investigate.patches.session_options import SESSION_CLASS, set_session_option

LineChange = SetAssignment | SetArgument | SetSessionOption | CreateOnce
# In this order, no change adds or moves a place that a later change must find.
_ORDER = (SetAssignment, SetArgument, SetSessionOption, CreateOnce)


def lines_that_call(file: Path, function: str) -> list[int]:
    """Returns the line of each call of a function or class, under any module's name."""
    return [call.lineno for call in PythonText(FileDraft(file)).calls(function)]


def code_that_sets_variable(name: str, value: str | None) -> str:
    if value is None:
        return f'os.environ.pop("{name}", None)'
    return f'os.environ["{name}"] = {json.dumps(value, ensure_ascii=False)}'


def _places(code: PythonText, change: LineChange) -> tuple[str, list[Located]]:
    """Returns a description of the places that the change can apply to, and those places."""
    if isinstance(change, SetAssignment):
        return f"assignment to {change.name}", code.assignments(change.name)
    function = SESSION_CLASS if isinstance(change, SetSessionOption) else change.function
    return f"call of {function}", code.calls(function)


def _index_of_place(code: PythonText, change: LineChange) -> int:
    """Returns which of the file's places the change names. Edits move lines, but keep the order."""
    description, places = _places(code, change)
    indexes = [
        index
        for index, place in enumerate(places)
        if place.lineno <= change.line <= (place.end_lineno or place.lineno)
    ]
    if len(indexes) != 1:
        count = "more than one" if indexes else "no"
        raise CannotPatch(f"{change.file}:{change.line} has {count} {description}.")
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


def _apply(code: PythonText, place: Located, change: LineChange) -> None:
    if isinstance(change, SetAssignment):
        assert isinstance(place, ast.Assign | ast.AnnAssign) and place.value
        code.replace(place.value, change.value)
        return
    assert isinstance(place, ast.Call)
    if isinstance(change, SetArgument):
        _set_argument(code, place, change)
    elif isinstance(change, SetSessionOption):
        set_session_option(code, place, change)
    else:
        create_once(code, place, change)


def edit_python(draft: FileDraft, changes: Sequence[SourceChange]) -> None:
    original = PythonText(draft)
    located = [
        (change, _index_of_place(original, change))
        for change in changes
        if not isinstance(change, AddStartupCode)
    ]
    for change, index in sorted(located, key=lambda pair: (_ORDER.index(type(pair[0])), pair[1])):
        code = PythonText(draft)
        _apply(code, _places(code, change)[1][index], change)
    blocks = [change.code.strip("\n") for change in changes if isinstance(change, AddStartupCode)]
    if blocks:
        PythonText(draft).add_at_start("\n".join(blocks) + "\n\n")
    # Parsing the result refuses a change whose value is not valid Python.
    PythonText(draft)
