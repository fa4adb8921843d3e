"""Wraps the function whose calls are a program's frames, in every Python process of the tree."""

from __future__ import annotations

import _thread
import os
import sys
import time

from ..imports import after_import, replace_import_function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

    from .process_start import ObservedProcess

# multiprocessing runs the main script again in a spawned child, under the second name.
MAIN_NAMES = ("__main__", "__mp_main__")
_COROUTINE_FLAG = 0x80
_MAX_LISTED_NAMES = 200


def _marking_calls(function: Callable[..., Any], process: ObservedProcess) -> Callable[..., Any]:
    import functools

    log = process.log
    # The threads that are inside the function. A recursive call begins no frame.
    inside: set[int] = set()
    is_first = True
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=inside.clear)

    def mark_first(began: int) -> None:
        nonlocal is_first
        is_first = False
        log.write("first", began, "", 0, "")
        process.on_frame_returned()

    def plain(*arguments: Any, **keywords: Any) -> Any:
        thread = _thread.get_ident()
        if thread in inside:
            return function(*arguments, **keywords)
        inside.add(thread)
        began = is_first and time.perf_counter_ns()
        log.mark(b"frame", b"")
        try:
            return function(*arguments, **keywords)
        finally:
            inside.discard(thread)
            if began:
                mark_first(began)

    async def awaited(*arguments: Any, **keywords: Any) -> Any:
        began = is_first and time.perf_counter_ns()
        log.mark(b"frame", b"")
        try:
            return await function(*arguments, **keywords)
        finally:
            if began and is_first:
                mark_first(began)

    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return functools.wraps(function)(awaited if flags & _COROUTINE_FLAG else plain)


def _function_names(namespace: dict[str, Any]) -> list[str]:
    """Returns the functions and methods that a module defines, as suggestions."""
    names = []
    for name, value in list(namespace.items()):
        if isinstance(value, type) and value.__module__ == namespace.get("__name__"):
            methods = (key for key, item in vars(value).items() if hasattr(item, "__get__"))
            names += [f"{name}.{key}" for key in methods if key not in ("__dict__", "__weakref__")]
        elif callable(value) and not isinstance(value, type):
            names.append(name)
    return names[:_MAX_LISTED_NAMES]


def _defined_names(code: Any) -> list[str]:
    """Returns the functions and methods in a module's code, which has not run yet."""
    names = []
    for outer in (item for item in code.co_consts if hasattr(item, "co_consts")):
        # A class body, unlike a function, has no optimized local variables.
        is_class = not outer.co_flags & 1
        inner = [item.co_name for item in outer.co_consts if hasattr(item, "co_consts")]
        names += [f"{outer.co_name}.{name}" for name in inner] if is_class else [outer.co_name]
    return [name for name in names if "<" not in name][:_MAX_LISTED_NAMES]


class _FrameFunction:
    """Finds the function in an imported module, or in the main script while the script runs."""

    def __init__(self, process: ObservedProcess, module: str, name: str) -> None:
        self._process, self._module, self._name = process, module, name

    def _wrap(self, namespace: dict[str, Any]) -> bool:
        """Returns whether the function exists, and so was wrapped."""
        first, *rest = self._name.split(".")
        owner, value = None, namespace.get(first)
        for part in rest:
            owner, value = value, getattr(value, part, None)
        if not callable(value) or isinstance(value, type):
            return False

        def replace() -> None:
            if not rest:
                namespace[first] = _marking_calls(value, self._process)
                return
            classes = owner.__mro__ if isinstance(owner, type) else ()
            raw = next((vars(c)[rest[-1]] for c in classes if rest[-1] in vars(c)), value)
            if isinstance(raw, (staticmethod, classmethod)):
                setattr(owner, rest[-1], type(raw)(_marking_calls(raw.__func__, self._process)))
            else:
                setattr(owner, rest[-1], _marking_calls(value, self._process))

        try:
            self._process.run_untimed(replace)
        except (TypeError, AttributeError):
            # A class that is written in C cannot be changed.
            return False
        self._process.log.write("wrapped", self._name)
        return True

    def wrap_in_module(self, module: Any) -> None:
        # A package may define its names only when they are first used.
        first = self._name.partition(".")[0]
        if first not in vars(module) and hasattr(module, first):
            setattr(module, first, getattr(module, first))
        if not self._wrap(vars(module)):
            self._process.log.write("missing", "", *_function_names(vars(module)))

    def _is_named_script(self, namespace: dict[str, Any]) -> bool:
        stem = os.path.splitext(os.path.basename(namespace.get("__file__") or ""))[0]
        module = getattr(namespace.get("__spec__"), "name", None) or ""
        names = ("__main__", stem, module, module.partition(".__main__")[0])
        return self._module in names

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        is_wrapped = self._wrap(frame.f_globals)
        if not is_wrapped and event != "return":
            return self._on_line
        if not is_wrapped:
            self._process.log.write("missing", "", *_function_names(frame.f_globals))
        sys.settrace(None)
        frame.f_trace = None
        return None

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code, namespace = frame.f_code, frame.f_globals
        if code.co_name != "<module>" or namespace.get("__name__") not in MAIN_NAMES:
            return None
        if frame.f_back and frame.f_back.f_globals is namespace:
            # The script itself has called `exec` or `eval`.
            return None
        if self._is_named_script(namespace):
            defined, first = _defined_names(code), self._name.partition(".")[0]
            if first in code.co_names:
                return self._on_line
            self._process.log.write("missing", "", *defined)
        sys.settrace(None)
        return None

    def watch_main_script(self) -> None:
        """Traces the script's top-level lines until they have defined the function."""
        sys.settrace(self._on_call)

    def watch_spawned_script(self, spawn: Any) -> None:
        def watched(load: Callable[[str], None]) -> Callable[[str], None]:
            def load_watched(source: str) -> None:
                self.watch_main_script()
                try:
                    load(source)
                finally:
                    sys.settrace(None)

            return load_watched

        for name in ("_fixup_main_from_name", "_fixup_main_from_path"):
            setattr(spawn, name, watched(getattr(spawn, name)))

    def stop_tracing_imports(self) -> None:
        """Turns the tracing off during each import, which tracing would slow down."""
        bootstrap: Any = sys.modules["_frozen_importlib"]
        find_and_load = bootstrap._find_and_load

        def untraced_find_and_load(*arguments: Any) -> Any:
            tracer = sys.gettrace()
            if tracer != self._on_call:
                return find_and_load(*arguments)
            sys.settrace(None)
            try:
                return find_and_load(*arguments)
            finally:
                sys.settrace(tracer)

        replace_import_function(untraced_find_and_load)


def start(process: ObservedProcess, reference: str) -> None:
    """The start-up step that wraps the function `MODULE:FUNCTION`."""
    module, _, name = reference.rpartition(":")
    if module.endswith(".py"):
        module = module[:-3].replace("\\", "/").lstrip("./").replace("/", ".")
    function = _FrameFunction(process, module, name)
    if module != "__main__":
        after_import(module, function.wrap_in_module)
    after_import("multiprocessing.spawn", function.watch_spawned_script)
    function.stop_tracing_imports()
    function.watch_main_script()
