"""Finds and replaces parts of a Python file by the positions that `ast` gives."""

import ast
import itertools
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator

from matrix.investigate.patches.changes import CannotPatch
from matrix.investigate.patches.drafts import FileDraft, offset_of_line, splice, split_lines

Located = ast.expr | ast.stmt | ast.keyword
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_HEADER_COMMENTS = re.compile(r"(?:#.*\n)*")
# A statement that must run before a runtime is imported, because it affects the import.
_PREPARES_IMPORTS = re.compile(
    r"(os\.)?(environ|putenv|add_dll_directory)\b|sys\.path\b|(dotenv\.)?load_dotenv\("
)
_MODULES_WITHOUT_RUNTIME = {*sys.stdlib_module_names, "dotenv"}


def last_name(node: ast.AST) -> str | None:
    """Returns `c` for the expressions `c` and `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def assigned_targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.AnnAssign) and node.value:
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else []


def argument_of(call: ast.Call, name: str | None, position: int | None) -> ast.expr | None:
    """Returns the expression that a call passes for a parameter, if it passes one."""
    for keyword in call.keywords:
        if name and keyword.arg == name:
            return keyword.value
    leading = call.args[: position + 1] if position is not None else []
    is_unpacked = any(isinstance(argument, ast.Starred) for argument in leading)
    if position is not None and len(leading) > position and not is_unpacked:
        return leading[position]
    if is_unpacked or any(keyword.arg is None for keyword in call.keywords):
        raise CannotPatch(
            f"the call on line {call.lineno} unpacks its arguments, which may already hold "
            f"{name or 'the argument'}."
        )
    return None


def _prepares_imports(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return all(map(_prepares_imports, [*statement.body, *statement.orelse]))
    return bool(_PREPARES_IMPORTS.match(ast.unparse(statement)))


def _cannot_load_a_runtime(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Import):
        modules = [alias.name for alias in statement.names]
    elif isinstance(statement, ast.ImportFrom) and not statement.level:
        modules = [statement.module or ""]
    else:
        # Only the standard library has been imported so far, but a block may import more.
        nodes = ast.walk(statement)
        return not any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    return all(module.partition(".")[0] in _MODULES_WITHOUT_RUNTIME for module in modules)


class PythonText:
    """A Python file's syntax tree. The tree is outdated after an edit above the node in use."""

    def __init__(self, draft: FileDraft) -> None:
        self.draft = draft
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(draft.text)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise CannotPatch(f"{draft.path} cannot be read as Python: {error}.") from error
        self._parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def scope_of(self, node: ast.AST) -> ast.AST:
        return next(parent for parent in self.ancestors(node) if isinstance(parent, SCOPES))

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(parent for parent in self.ancestors(node) if isinstance(parent, ast.stmt))

    def statements_before(self, node: ast.AST) -> Iterator[ast.stmt]:
        """Yields the statements of the node's scope that always run before it, nearest first."""
        for child in (node, *self.ancestors(node)):
            if isinstance(child, SCOPES):
                return
            for _, block in ast.iter_fields(self._parents[child]):
                if isinstance(child, ast.stmt) and isinstance(block, list) and child in block:
                    yield from reversed(block[: block.index(child)])

    def calls(self, function: str) -> list[ast.Call]:
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return sorted((call for call in calls if last_name(call.func) == function), key=self.span)

    def module_of(self, call: ast.Call) -> str | None:
        """Returns the top-level package from which the file imports the called function."""
        name = ast.unparse(call.func).partition(".")[0]
        for node in ast.walk(self.tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if name == (alias.asname or alias.name).partition(".")[0]:
                    return (getattr(node, "module", None) or alias.name).partition(".")[0]
        return None

    def unused_name(self, name: str) -> str:
        while re.search(rf"\b{name}\b", self.draft.text):
            name += "_"
        return name

    def _offset(self, line: int, column: int) -> int:
        # `ast` counts columns in UTF-8 bytes.
        start = offset_of_line(self.draft.text, line)
        return start + len(self.draft.text[start : start + column].encode()[:column].decode())

    def span(self, node: Located) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        start = self._offset(node.lineno, node.col_offset)
        return start, self._offset(node.end_lineno, node.end_col_offset)

    def source(self, node: Located) -> str:
        return self.draft.text[slice(*self.span(node))]

    def replace(self, node: Located, new: str) -> None:
        self.draft.text = splice(self.draft.text, *self.span(node), new)

    def indent_of(self, statement: ast.stmt) -> str:
        """Returns the indentation of a statement that begins its line."""
        line = split_lines(self.draft.text)[statement.lineno - 1]
        indent = line[: statement.col_offset]
        if indent.strip() or line.lstrip().startswith("elif"):
            raise CannotPatch(f"no code can be added before line {statement.lineno}.")
        return indent

    def insert_at_line(self, line: int, code: str) -> None:
        start = offset_of_line(self.draft.text, line)
        self.draft.text = splice(self.draft.text, start, start, code)

    def insert_before(self, statement: ast.stmt, code: str) -> None:
        self.insert_at_line(statement.lineno, textwrap.indent(code, self.indent_of(statement)))

    def add_argument(self, call: ast.Call, argument: str) -> None:
        text, end = self.draft.text, self.span(call)[1] - 1
        arguments: list[Located] = [*call.args, *call.keywords]
        if not arguments:
            self.draft.text = splice(text, end, end, argument)
            return
        last = max(arguments, key=self.span)
        start, last_end = self.span(last)
        if last_end > end:
            raise CannotPatch(f"no argument can follow the generator on line {call.lineno}.")
        indent = text[offset_of_line(text, last.lineno) : start]
        if not indent.strip() and (rest := re.match(r",[ \t]*(#.*)?\n", text[last_end:end])):
            position, new = last_end + rest.end(), f"{indent}{argument},\n"
        else:
            # The argument's own parentheses are not part of its position.
            closing = re.match(r"(\s*\))*", text[last_end:end])
            position, new = last_end + (closing.end() if closing else 0), f", {argument}"
        self.draft.text = splice(text, position, position, new)

    def add_at_start(self, code: str) -> None:
        """Adds code after the docstring, `__future__` imports and first changes to `os.environ`."""
        header = _HEADER_COMMENTS.match(self.draft.text)
        line = header[0].count("\n") + 1 if header else 1
        leading = enumerate(itertools.takewhile(_cannot_load_a_runtime, self.tree.body))
        last_kept = max((index for index, node in leading if _prepares_imports(node)), default=-1)
        for index, statement in enumerate(self.tree.body):
            is_docstring = index == 0 and ast.get_docstring(self.tree) is not None
            is_future = getattr(statement, "module", "") == "__future__"
            if not (is_docstring or is_future or index <= last_kept):
                if statement.lineno < line:
                    raise CannotPatch(f"no code can be added before line {statement.lineno}.")
                break
            line = (statement.end_lineno or line) + 1
        following = split_lines(self.draft.text)[line - 1 :]
        blank_lines = next((n for n, text in enumerate(following) if text.strip()), 0)
        self.insert_at_line(line + min(blank_lines, 1), code)
