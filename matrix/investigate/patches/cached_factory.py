"""Moves a call that creates a model into a cached function, so that the model is created once."""

import ast
import builtins
import re
import textwrap
from collections import Counter

from matrix.investigate.patches.changes import CannotPatch, CreateOnce
from matrix.investigate.patches.drafts import offset_of_line, splice, split_lines
from matrix.investigate.patches.python_text import SCOPES, PythonText, assigned_targets, last_name

# These calls give the same result each time, and so may run only once.
_PURE_FUNCTIONS = ("str", "int", "Path", "join", "dirname", "abspath", "getenv", "cpu_count")
_OPTION_FUNCTIONS = (
    "SessionOptions",
    "add_session_config_entry",
    "get_available_providers",
    "Core",
)
_MAX_CACHED_MODELS = 64
_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.comprehension)


def _bindings(scope: ast.AST) -> Counter[str]:
    """Counts the places that bind each name in a scope."""
    counts: Counter[str] = Counter()
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            counts[node.id] += 1
        elif isinstance(node, ast.arg):
            counts[node.arg] += 1
        elif isinstance(node, ast.alias):
            counts[(node.asname or node.name).partition(".")[0]] += 1
        elif isinstance(name := getattr(node, "name", None), str):
            counts[name] += 1
        pending += [] if isinstance(node, SCOPES) else ast.iter_child_nodes(node)
    return counts


def _names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def _owner(node: ast.AST) -> ast.AST | None:
    """Returns `a` for the expressions `a.b` and `a[0]`."""
    return node.value if isinstance(node, ast.Attribute | ast.Subscript) else None


def _root_name(node: ast.AST) -> str | None:
    """Returns `a` for the expressions `a.b`, `a[0]` and `a.b()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _changed_names(node: ast.AST) -> set[str | None]:
    targets = [node.value] if isinstance(node, ast.Expr) else assigned_targets(node)
    return set(map(_root_name, [node.target] if isinstance(node, ast.AugAssign) else targets))


def _constants(code: PythonText) -> set[str]:
    """Returns the module's names that are bound once, outside any loop, and never changed."""
    changing: set[str | None] = set()
    imported = {
        (alias.asname or alias.name).partition(".")[0]
        for alias in ast.walk(code.tree)
        if isinstance(alias, ast.alias)
    }
    for node in ast.walk(code.tree):
        if isinstance(node, ast.Global):
            changing.update(node.names)
        elif isinstance(node, _LOOPS) and code.scope_of(node) is code.tree:
            changing.update(_bindings(node))
        elif isinstance(node, ast.stmt) and node not in code.tree.body:
            is_binding = any(isinstance(target, ast.Name) for target in assigned_targets(node))
            changing.update(() if is_binding else _changed_names(node) - imported)
    counts = _bindings(code.tree)
    once = {name for name, count in counts.items() if count == 1 or name in imported}
    return (once | (set(dir(builtins)) - set(counts))) - changing


def _is_impure_call(node: ast.AST) -> bool:
    pure = (*_PURE_FUNCTIONS, *_OPTION_FUNCTIONS)
    return isinstance(node, ast.Call) and last_name(node.func) not in pure


def _reads_changing_state(code: PythonText, node: ast.AST, created: set[str | None]) -> bool:
    """Returns whether a node reads a part of an object that other code may change.

    Flask's `request.args["model"]` is such a part, although the name `request` is never assigned.
    """
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return False
    parent, root = next(code.ancestors(node)), _root_name(node)
    is_inner_part = node in (getattr(parent, "func", None), _owner(parent))
    is_command_line = any(
        isinstance(statement, ast.Assign)
        and root in map(last_name, statement.targets)
        and last_name(getattr(statement.value, "func", statement)) == "parse_args"
        for statement in ast.walk(code.tree)
    )
    if is_inner_part or is_command_line or root in (*created, "os", "sys", "Path"):
        return False
    # By convention, a name in capitals is a constant.
    name = last_name(node.value if isinstance(node, ast.Subscript) else node) or ""
    return not (name.isupper() or (root or "").isupper())


def _setup_statements(code: PythonText, call: ast.Call, top: ast.stmt) -> list[ast.stmt]:
    """Returns the statements, inside `top`, that only prepare the call's arguments."""
    needed, setup = _names(call), []
    for statement in code.statements_before(call):
        if top in code.ancestors(statement) and _changed_names(statement) & needed:
            is_module_call = isinstance(statement, ast.Expr) and _changed_names(statement) <= set(
                _bindings(code.tree)
            )
            if not is_module_call:
                needed |= _names(statement)
                setup.append(statement)
    return setup[::-1]


def _require_constant(
    code: PythonText, call: ast.Call, setup: list[ast.stmt], top: ast.stmt
) -> None:
    """Raises CannotPatch unless the call plainly creates the same object each time."""
    moved = [node for part in (*setup, call) for node in ast.walk(part)]
    prepared = {name for statement in setup for name in _changed_names(statement)}
    local = {
        name
        for scope in code.ancestors(call)
        if isinstance(scope, SCOPES) and scope is not code.tree
        for name in _bindings(scope)
    }
    created = {last_name(target) for s in setup for target in assigned_targets(s)} & prepared
    allowed = (_constants(code) - local - prepared) | created
    used_elsewhere = {
        node.id for node in ast.walk(top) if isinstance(node, ast.Name) and node not in moved
    }
    for node in moved:
        if isinstance(node, ast.Name) and node.id not in allowed:
            reason = f"`{node.id}` may differ from one call to the next"
        elif isinstance(node, ast.Name) and node.id in prepared & used_elsewhere:
            reason = f"other code uses `{node.id}`"
        elif isinstance(node, ast.expr) and (
            isinstance(node, ast.Await | ast.NamedExpr | ast.Yield)
            or (node is not call and _is_impure_call(node))
            or _reads_changing_state(code, node, created)
        ):
            reason = f"`{code.source(node)}` may differ from one call to the next"
        else:
            continue
        raise CannotPatch(f"the model on line {call.lineno} cannot be cached, because {reason}.")


def _dedented(code: PythonText, node: ast.stmt | ast.expr) -> str:
    line = split_lines(code.draft.text)[node.lineno - 1]
    return code.source(node).replace("\n" + line[: len(line) - len(line.lstrip())], "\n")


def create_once(code: PythonText, call: ast.Call, change: CreateOnce) -> None:
    top = next(node for node in code.ancestors(call) if node in code.tree.body)
    assert isinstance(top, ast.stmt)
    if any(isinstance(node, ast.withitem) for node in code.ancestors(call)):
        raise CannotPatch(f"the model on line {call.lineno} is closed after each use.")
    setup = _setup_statements(code, call, top)
    _require_constant(code, call, setup, top)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", change.function).lower()
    name = code.unused_name(f"_cached_{words}")
    body = [*(_dedented(code, statement) for statement in setup), f"return {_dedented(code, call)}"]
    indent = "\t" if "\n\t" in code.draft.text else "    "
    parameter, argument = (
        ("", "") if change.is_thread_safe else ("_thread", "threading.get_ident()")
    )
    factory = (
        f"@functools.lru_cache(maxsize={1 if change.is_thread_safe else _MAX_CACHED_MODELS})\n"
        f"def {name}({parameter}):\n" + textwrap.indent("\n".join(body), indent) + "\n\n\n"
    )
    removed = [(statement.lineno, statement.end_lineno or 0) for statement in setup]
    for statement in setup:
        rest = code.draft.text[code.span(statement)[1] :].partition("\n")[0]
        start = offset_of_line(code.draft.text, statement.lineno)
        if code.draft.text[start : code.span(statement)[0]].strip() or rest.strip()[:1] == ";":
            raise CannotPatch(f"line {statement.lineno} holds several statements.")
    code.replace(call, f"{name}({argument})")
    for first, last in reversed(removed):
        text = code.draft.text
        code.draft.text = splice(text, offset_of_line(text, first), offset_of_line(text, last + 1))
    line = min(node.lineno for node in (top, *getattr(top, "decorator_list", ())))
    while line > 2 and split_lines(code.draft.text)[line - 2].startswith("#"):
        line -= 1
    code.insert_at_line(line, factory)
    for module in ("functools",) if change.is_thread_safe else ("threading", "functools"):
        if f"import {module}\n" not in split_lines(code.draft.text)[:line]:
            PythonText(code.draft).add_at_start(f"import {module}\n")
