"""Installs the hooks that record a program's calls to a runtime.

Each supported runtime has a module in this package, which defines `install_hooks`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any, Callable

from ..models import ModelRecorder

# The hook module for each runtime's import name, and part of the path of each native library.
HOOK_MODULES = {"onnxruntime": "onnxruntime", "cv2": "opencv", "openvino": "openvino"}
NATIVE_LIBRARIES = ("onnxruntime_pybind11", "/cv2", "libopenvino")


def wrap_method(owner: Any, name: str, recorder: ModelRecorder, hook: Callable[..., Any]) -> None:
    """Replaces a method with a wrapper that calls `hook` while `recorder` is recording.

    `hook` receives the original method, followed by the program's arguments.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if recorder.is_recording:
            return hook(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    try:
        setattr(owner, name, wrapper)
    except TypeError:
        # A static C type rejects setattr, but its dictionary can still be changed.
        import ctypes
        import gc

        gc.get_referents(owner.__dict__)[0][name] = wrapper
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


class _HookingFinder:
    """An import finder that hooks a runtime right after the program imports the runtime.

    Importing the runtimes in advance would change the program's order of imports.
    """

    def __init__(self, recorder: ModelRecorder) -> None:
        self._recorder = recorder
        self._not_imported = dict(HOOK_MODULES)
        self._is_finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._not_imported or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            spec.loader.exec_module = self._with_hooks(name, spec.loader.exec_module)  # type: ignore[method-assign,assignment]
        return spec

    def _with_hooks(self, name: str, load: Callable[[Any], None]) -> Callable[[Any], None]:
        def load_and_hook(module: Any) -> None:
            # Remove the name first, because OpenCV imports cv2 again while it loads.
            hook_module = self._not_imported.pop(name, None)
            if name == "openvino":
                # Otherwise OpenVINO would send telemetry from a process that is being timed.
                sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
            load(module)
            if hook_module:
                _install_from(hook_module, self._recorder)

        return load_and_hook


def _install_from(hook_module: str, recorder: ModelRecorder) -> None:
    importlib.import_module(f"{__name__}.{hook_module}").install_hooks(recorder)


def install(recorder: ModelRecorder) -> None:
    """Hooks each runtime now if it is already imported, or else when it is imported."""
    for name in HOOK_MODULES.keys() & sys.modules.keys():
        _install_from(HOOK_MODULES[name], recorder)
    sys.meta_path.insert(0, _HookingFinder(recorder))
