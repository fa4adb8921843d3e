"""Tells the user's own code from Python's library, installed packages and the runner."""

from __future__ import annotations

import os
import sys

_RUNNER_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_FOREIGN_FOLDERS = (os.path.dirname(os.__file__) + os.sep, _RUNNER_FOLDER + os.sep)


def is_runner_file(path: str) -> bool:
    return path.startswith(_RUNNER_FOLDER + os.sep) or ".runner.pyz" in path


def is_own_file(path: str) -> bool:
    if path.startswith("<"):
        return path in ("<string>", "<stdin>")
    is_installed = "site-packages" in path or "dist-packages" in path
    return not (is_installed or path.startswith(_FOREIGN_FOLDERS) or is_runner_file(path))


def calling_line() -> tuple[str, int, str]:
    """Returns the file, line and function of the user's innermost frame, or ("", 0, "")."""
    frame = sys._getframe(1)
    while frame:
        path = frame.f_code.co_filename
        if is_own_file(path) and not path.startswith("<"):
            return os.path.abspath(path), frame.f_lineno, frame.f_code.co_name
        frame = frame.f_back  # type: ignore[assignment]
    return "", 0, ""
