"""One file for each runtime, named as in the spec. base.py says what it provides."""

from __future__ import annotations

import importlib
from typing import cast

from ..channel import RunnerError
from .base import EngineModule


def import_engine(name: str) -> EngineModule:
    try:
        importlib.import_module("numpy")
        module = importlib.import_module(f".{name.replace('-', '_')}", __name__)
        return cast(EngineModule, module)
    except ModuleNotFoundError as error:
        raise RunnerError(
            f"this environment's Python has no '{error.name}'. Install it there, or name "
            "another Python with `interpreter`."
        ) from error
