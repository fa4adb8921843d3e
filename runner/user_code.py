"""Loads the user's Python files, and reports their errors with the file name and the line."""

from __future__ import annotations

import contextlib
import sys
import traceback
import types
from pathlib import Path
from typing import Iterator

from .channel import RunnerError

_MAX_MESSAGE_LENGTH = 400


def _line_suffix(location: str, error: BaseException) -> str:
    """Returns ", line N" for the innermost traceback frame in the file that `location` names."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if f" {Path(frame.filename).name}" in location]
    return f", line {lines[-1]}" if lines else ""


@contextlib.contextmanager
def report_errors_as(location: str, advice: str = "") -> Iterator[None]:
    """Converts an exception into a RunnerError whose message starts with `location`."""
    try:
        yield
    except RunnerError:
        raise
    except SystemExit as error:
        raise RunnerError(
            f"{location}{_line_suffix(location, error)}: the file exited ({error.code}). The "
            "file gets no command line, so put the code that reads arguments under "
            '`if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, ModuleNotFoundError):
            advice = "List the package under `packages`, or install it in this environment."
        text = str(error).strip()
        # If the message contains a traceback, its last line is the cause.
        text = text.rpartition("\n")[2] if "Traceback" in text else text
        message = " ".join(text.split())[:_MAX_MESSAGE_LENGTH].rstrip(".")
        cause = f"{type(error).__name__}: {message.replace(type(error).__name__ + ': ', '')}"
        raise RunnerError(
            f"{location}{_line_suffix(location, error)}: {cause}. {advice}".rstrip()
        ) from error


def load_file(setting: str, path: str) -> types.ModuleType:
    """Runs the file that a setting names, once, and returns the file as a module.

    The objects that the file creates stay alive, as they would in the user's program.
    """
    name = f"matrix_{setting}_{Path(path).stem}"
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = path
        with report_errors_as(f"{setting}: {Path(path).name}"):
            exec(compile(Path(path).read_bytes(), path, "exec"), module.__dict__)
    return sys.modules[name]
