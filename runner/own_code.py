"""The user's own Python files, and their faults in words that name the file."""

from __future__ import annotations

import contextlib
import sys
import traceback
import types
from pathlib import Path
from typing import Iterator

from .channel import Refusal


@contextlib.contextmanager
def blamed_on(place: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, ModuleNotFoundError):
            advice = "List it under `packages`, or install it there."
        said = " ".join(str(error).split())[:400].rstrip(".")
        raise Refusal(f"{place}: {type(error).__name__}: {said}. {advice}".rstrip()) from error


def load_file(setting: str, path: str) -> types.ModuleType:
    """What the file makes stays alive, as it would in the user's program."""
    name = f"matrix_{setting}_{Path(path).stem}"
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = path
        with blamed_on(f"{setting}: {Path(path).name}"):
            exec(compile(Path(path).read_bytes(), path, "exec"), module.__dict__)
    return sys.modules[name]
