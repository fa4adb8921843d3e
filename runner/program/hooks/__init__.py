"""One file for each runtime whose models can be found in a program. Each has `install_hooks`."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any, Callable

from ..models import ModelRecorder

# The file for each runtime's module, and a part of the name of its native library.
HOOK_MODULES = {"onnxruntime": "onnxruntime", "cv2": "opencv", "openvino": "openvino"}
NATIVE_LIBRARIES = ("onnxruntime_pybind11", "/cv2", "libopenvino")


def wrap_method(owner: Any, name: str, models: ModelRecorder, tapped: Callable[..., Any]) -> None:
    """`tapped` is given the original, and then the program's arguments."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def either(*arguments: Any, **keywords: Any) -> Any:
        if models.is_recording:
            return tapped(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    try:
        setattr(owner, name, either)
    except TypeError:
        # A type that was compiled as static refuses, though its dictionary can be written to.
        import ctypes
        import gc

        gc.get_referents(owner.__dict__)[0][name] = either
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


class _AfterImport:
    """Taps a runtime once the program has imported it, so that the order of imports is its own."""

    def __init__(self, models: ModelRecorder) -> None:
        self._models = models
        self._waiting = dict(HOOK_MODULES)
        self._is_finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            spec.loader.exec_module = self._followed_by_tap(name, spec.loader.exec_module)  # type: ignore[method-assign,assignment]
        return spec

    def _followed_by_tap(self, name: str, load: Callable[[Any], None]) -> Callable[[Any], None]:
        def load_and_tap(module: Any) -> None:
            # Taken out meanwhile, since OpenCV imports its own name again while it loads.
            file = self._waiting.pop(name, None)
            if name == "openvino":
                # It would report every launch to its makers, from a process that is being timed.
                sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
            load(module)
            if file:
                _tap(file, self._models)

        return load_and_tap


def _tap(file: str, models: ModelRecorder) -> None:
    importlib.import_module(f"{__name__}.{file}").install_hooks(models)


def install(models: ModelRecorder) -> None:
    for name in HOOK_MODULES.keys() & sys.modules.keys():
        _tap(HOOK_MODULES[name], models)
    sys.meta_path.insert(0, _AfterImport(models))
