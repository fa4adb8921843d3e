"""Runs code right after the program imports a module, and times the program's imports.

Every Python process of a program imports this module, so the module imports almost nothing.
"""

from __future__ import annotations

import _thread
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable


class _ImportWatcher:
    """An import finder that calls back around the first import of one module.

    Importing the module in advance would change the program's order of imports.
    """

    def __init__(
        self, name: str, after: Callable[[Any], None], before: Callable[[], None] | None
    ) -> None:
        self._name, self._after, self._before = name, after, before
        self._is_done = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_done:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                if spec.loader and hasattr(spec.loader, "exec_module"):
                    spec.loader.exec_module = self._with_callbacks(spec.loader.exec_module)  # type: ignore[method-assign,assignment]
                return spec
        return None

    def _with_callbacks(self, load: Callable[[Any], None]) -> Callable[[Any], None]:
        def load_and_call(module: Any) -> None:
            # Several modules may share a loader, and OpenCV imports cv2 again while it loads.
            if self._is_done or module.__name__ != self._name:
                return load(module)
            self._is_done = True
            if self._before:
                self._before()
            load(module)
            return self._after(module)

        return load_and_call


def after_import(
    name: str, after: Callable[[Any], None], before: Callable[[], None] | None = None
) -> None:
    """Calls `after` with a module now if the module is imported, or else once it is imported."""
    if name in sys.modules:
        after(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, after, before))


def replace_import_function(wrapper: Any) -> None:
    """Makes the interpreter call `wrapper` in place of importlib's `_find_and_load`."""
    bootstrap: Any = sys.modules["_frozen_importlib"]
    # `warnings` and stack samplers skip the frames of the import system by their file name.
    file = bootstrap._find_and_load.__code__.co_filename
    wrapper.__code__ = wrapper.__code__.replace(co_filename=file)
    bootstrap._find_and_load = wrapper


def time_imports(on_import: Callable[[int], None]) -> None:
    """Calls `on_import` with the start time after each outermost import that loads a module."""
    # The interpreter calls this function only for a module that is not loaded yet, so an `import`
    # statement in a loop stays as fast as it was.
    bootstrap: Any = sys.modules["_frozen_importlib"]
    find_and_load = bootstrap._find_and_load
    importing: set[int] = set()

    def timed_find_and_load(name: str, *arguments: Any) -> Any:
        thread = _thread.get_ident()
        if thread in importing or name in sys.modules:
            return find_and_load(name, *arguments)
        importing.add(thread)
        began = time.perf_counter_ns()
        try:
            return find_and_load(name, *arguments)
        finally:
            on_import(began)
            importing.discard(thread)

    replace_import_function(timed_find_and_load)
