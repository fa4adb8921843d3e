"""One file for each runtime, named as in the spec, with `open_engine(job, model, profiling)`.

It may also have `prepare(job)`, for work that belongs to importing the runtime.
"""

from __future__ import annotations

import importlib
from typing import Any

from ..channel import Refusal


def engine_module(name: str) -> Any:
    try:
        importlib.import_module("numpy")
        return importlib.import_module(f".{name.replace('-', '_')}", __name__)
    except ModuleNotFoundError as error:
        raise Refusal(
            f"this environment's Python has no '{error.name}'. Install it there, or name "
            "another Python with `interpreter`."
        ) from error
