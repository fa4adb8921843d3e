"""Tells the user's own code from Python's library, installed packages and the runner."""

from __future__ import annotations

import os
import sys

_RUNNER_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# The start of the name that `load_file` gives to the module of the `setup` setting.
_SETUP_MODULE = "matrix_setup_"
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


def _is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def is_library_file(path: str) -> bool:
    """Returns whether a file belongs to Python's standard library or to the runner."""
    if path.startswith("<"):
        return path not in ("<string>", "<stdin>")
    is_standard = path.startswith(_STANDARD_FOLDER) and not _is_installed(path)
    return is_standard or path.startswith(_RUNNER_FOLDER + os.sep)


def calling_line() -> tuple[str, int, str]:
    """Returns the file, line and function of the user's innermost frame, or ("", 0, "")."""
    frame = sys._getframe(1)
    while frame:
        path = frame.f_code.co_filename
        if not (
            path.startswith("<")
            or is_library_file(path)
            or _is_installed(path)
            or ".runner.pyz" in path
            # Start-up code, such as that of `tune`, only wraps the program's own call.
            or frame.f_globals.get("__name__", "").startswith(_SETUP_MODULE)
        ):
            return os.path.abspath(path), frame.f_lineno, frame.f_code.co_name
        frame = frame.f_back  # type: ignore[assignment]
    return "", 0, ""
