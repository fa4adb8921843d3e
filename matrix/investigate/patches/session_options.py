"""Sets an option of an onnxruntime session, in the code that creates the session."""

import ast
import itertools
import json

from matrix.investigate.patches.changes import CannotPatch, SetSessionOption
from matrix.investigate.patches.python_text import (
    PythonText,
    argument_of,
    assigned_targets,
    last_name,
)

SESSION_CLASS = "InferenceSession"
_MODULE, _PARAMETER, _ADD_ENTRY = "onnxruntime", "sess_options", "add_session_config_entry"


def _existing_value(code: PythonText, call: ast.Call, options: str, option: str) -> ast.expr | None:
    """Returns the value that the code last gave the option, if that line always runs."""
    before = list(code.statements_before(call))
    for statement in before:
        for node in ast.walk(statement):
            value = None
            if isinstance(node, ast.Assign) and len(node.targets) == 1:
                is_match = ast.unparse(node.targets[0]) == f"{options}.{option}"
                value = node.value if is_match else None
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == f"{options}.{_ADD_ENTRY}":
                is_match = len(node.args) == 2 and getattr(node.args[0], "value", "") == option
                value = node.args[1] if is_match else None
            if value:
                return value if code.statement_of(value) is statement else None
            if options in map(ast.unparse, assigned_targets(node)):
                return None
    return None


def _require_unconditional(code: PythonText, call: ast.Call) -> None:
    """Raises CannotPatch if lines before the call's statement would run when the call does not."""
    statement = code.statement_of(call)
    for node in itertools.takewhile(lambda node: node is not statement, code.ancestors(call)):
        if isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda):
            raise CannotPatch(f"no code can be added before the call on line {call.lineno}.")


def _is_always_created(code: PythonText, call: ast.Call, options: str) -> bool:
    """Returns whether the options cannot be None, as an optional parameter can."""
    values = [
        getattr(node, "value", None)
        for node in ast.walk(code.tree)
        if options in map(ast.unparse, assigned_targets(node))
    ]
    parameters = [node.arg for node in ast.walk(code.scope_of(call)) if isinstance(node, ast.arg)]
    is_parameter = code.scope_of(call) is not code.tree and options in parameters
    return bool(values) and not is_parameter and all(isinstance(v, ast.Call) for v in values)


def set_session_option(code: PythonText, call: ast.Call, change: SetSessionOption) -> None:
    is_qualified = isinstance(call.func, ast.Attribute)
    module = code.source(call.func.value) if isinstance(call.func, ast.Attribute) else _MODULE
    value = change.value.replace(f"{_MODULE}.", f"{module}.")
    argument = argument_of(call, _PARAMETER, 1)
    is_named = argument is not None and last_name(argument) is not None
    options = (
        ast.unparse(argument) if argument and is_named else code.unused_name("session_options")
    )
    needs_import = not is_qualified and f"{_MODULE}." in value
    if not needs_import and (old := _existing_value(code, call, options, change.option)):
        code.replace(old, value)
        return
    _require_unconditional(code, call)
    if is_named and not _is_always_created(code, call, options):
        raise CannotPatch(f"the session's options on line {call.lineno} may be None.")
    statement = code.statement_of(call)
    lines = [
        f"{options}.{_ADD_ENTRY}({json.dumps(change.option)}, {value})"
        if "." in change.option
        else f"{options}.{change.option} = {value}"
    ]
    if not is_named:
        is_absent = argument is None or ast.unparse(argument) == "None"
        created = code.source(argument) if argument and not is_absent else None
        if created and not isinstance(argument, ast.Call):
            raise CannotPatch(f"the session's options on line {call.lineno} are an expression.")
        needs_import = needs_import or not (is_qualified or created)
        lines.insert(0, f"{options} = {created or f'{module}.SessionOptions()'}")
        if argument:
            code.replace(argument, options)
        else:
            code.add_argument(call, f"{_PARAMETER}={options}")
    code.insert_before(statement, "".join(f"{line}\n" for line in lines))
    if needs_import and f"\nimport {_MODULE}\n" not in f"\n{code.draft.text}":
        _import_module(PythonText(code.draft))


def _import_module(code: PythonText) -> None:
    """Imports onnxruntime beside its first use, which keeps it after any start-up code."""
    for node in ast.walk(code.tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == _MODULE:
            code.insert_before(node, f"import {_MODULE}\n")
            return
    raise CannotPatch(f"{code.draft.path} does not import {SESSION_CLASS} from {_MODULE}.")
