"""Installs the hooks that record a program's calls to a runtime.

Each supported runtime has a module in this package, which defines `install_hooks`.
"""

from __future__ import annotations

import sys

from ..imports import after_import

# Every Python process of a program imports this module, and `typing` is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..models import ModelRecorder

# The hook module for each runtime's import name.
HOOK_MODULES = {
    "onnxruntime": "onnxruntime",
    "cv2": "opencv",
    "openvino": "openvino",
    "torch": "torch",
}


def wrap_method(owner: Any, name: str, recorder: ModelRecorder, hook: Callable[..., Any]) -> None:
    """Replaces a method with a wrapper that calls `hook` while `recorder` is recording.

    `hook` receives the original method, followed by the program's arguments.
    """
    import functools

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


def _block_telemetry() -> None:
    """Keeps OpenVINO from sending telemetry from a process that is being timed."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


def install_from(hook_module: str, recorder: ModelRecorder) -> None:
    __import__(f"{__name__}.{hook_module}", fromlist=["install_hooks"]).install_hooks(recorder)


def watch_runtimes(on_import: Callable[[str], None]) -> None:
    """Calls `on_import` with the name of a runtime's hook module, once the runtime is imported."""
    for name, hook_module in HOOK_MODULES.items():

        def after(_: object, hook_module: str = hook_module) -> None:
            on_import(hook_module)

        after_import(name, after, _block_telemetry if name == "openvino" else None)


def install(recorder: ModelRecorder) -> None:
    """Hooks each runtime now if it is already imported, or else when it is imported."""
    watch_runtimes(lambda hook_module: install_from(hook_module, recorder))
