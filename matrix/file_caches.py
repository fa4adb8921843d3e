"""Caches what was read from the user's files, until the next run in the same process begins."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_CLEAR_FUNCTIONS: list[Callable[[], None]] = []


def cached_for_run(read: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Works like `functools.cache`, for a function whose result depends on the user's files."""
    cached = functools.cache(read)
    _CLEAR_FUNCTIONS.append(cached.cache_clear)
    return cast(Callable[Parameters, Result], cached)


def clear_file_caches() -> None:
    """Forgets the cached results. A notebook may change a file between two runs."""
    for clear in _CLEAR_FUNCTIONS:
        clear()
