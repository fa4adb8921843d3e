"""The checks of the code's structure can fail, and names are not tested outside their homes."""

import ast
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from matrix.engines import ENGINES

ROOT = Path(__file__).parents[1]
TYPE_ONLY_IMPORT = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import matrix.api\n"
LINT_IMPORTS = "from importlinter.cli import lint_imports_command as lint; lint()"


def test_every_import_contract_can_fail(tmp_path):
    for folder in ("matrix", "runner"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "matrix/spec/upward.py").write_text(TYPE_ONLY_IMPORT)
    (tmp_path / "runner/outward.py").write_text("import matrix.errors\n")
    (tmp_path / "matrix/spec/inward.py").write_text("from matrix.runner import worker\n")

    def output(*command):
        return subprocess.run(
            [sys.executable, *command], cwd=tmp_path, capture_output=True, text=True
        ).stdout

    assert "0 kept, 2 broken" in output("-c", LINT_IMPORTS)
    assert "TID251" in output("-m", "ruff", "check", "matrix/spec/inward.py")


def test_no_code_asks_what_an_engine_is_called():
    def is_name(node):
        return getattr(node, "value" if isinstance(node, ast.Constant) else "id", None) in ENGINES

    tests = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in (ROOT / "matrix").rglob("*.py")
        if "engines" not in str(path.relative_to(ROOT))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Compare) and any(map(is_name, ast.walk(node)))
    ]
    assert tests == []


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for folder in ("matrix", "runner")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
