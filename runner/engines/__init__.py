"""Loads and runs models inside an environment, with one module for each runtime.

Each module is named after the `engine` setting, and implements `EngineModule` from base.py.
"""

from __future__ import annotations

import importlib
from typing import cast

from ..channel import RunnerError
from .base import EngineModule


def import_engine(name: str) -> EngineModule:
    """Imports and returns the module of the named engine."""
    try:
        importlib.import_module("numpy")
        module = importlib.import_module(f".{name.replace('-', '_')}", __name__)
        return cast(EngineModule, module)
    except ModuleNotFoundError as error:
        raise RunnerError(
            f"this environment's Python has no '{error.name}'. Install that package, or name "
            "another Python with `interpreter`."
        ) from error
