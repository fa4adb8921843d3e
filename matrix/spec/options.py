"""Checks `options` and `device` against the engine. A misspelt option would measure as `same`."""

import difflib

from matrix.errors import nearest
from matrix.spec.settings import Settings

_SWITCH = ("0", "1", "on", "off", "true", "false", "yes", "no")
_LEVELS = ("disable", "off", "basic", "extended", "all", "on")
_ORT_LEVELS = ("ort_disable_all", "ort_enable_basic", "ort_enable_extended", "ort_enable_all")
# Each option with its valid values; an empty tuple takes any.
OPTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "onnxruntime": {
        "graph_optimization_level": _LEVELS + _ORT_LEVELS,
        "execution_mode": ("sequential", "parallel", "ort_sequential", "ort_parallel"),
        "intra_op_num_threads": (),
        "inter_op_num_threads": (),
        "enable_cpu_mem_arena": _SWITCH,
        "enable_mem_pattern": _SWITCH,
        "enable_mem_reuse": _SWITCH,
        "use_deterministic_compute": _SWITCH,
        "session.intra_op.allow_spinning": _SWITCH,
        "session.inter_op.allow_spinning": _SWITCH,
        "session.disable_prepacking": _SWITCH,
        "session.set_denormal_as_zero": _SWITCH,
        "session.force_spinning_stop": _SWITCH,
    },
    "opencv": {
        "backend": (),
        "target": (),
        "engine": (),
        "fusion": _SWITCH,
        "winograd": _SWITCH,
    },
}
_ORT_CONFIG = ("session.", "optimization.", "ep.", "mlas.", "memory.")
_OPENCV_DEVICES = ("cpu", "cuda", "opencl")


def option_fault(settings: Settings) -> tuple[str, str] | None:
    """The first leaf that the engine would not understand, and why."""
    device = settings.device.lower().partition(":")[0]
    if settings.engine == "opencv" and device not in _OPENCV_DEVICES:
        return "device", f"OpenCV has no device '{device}'. {nearest(device, _OPENCV_DEVICES)}"
    if settings.engine == "onnxruntime" and device == "gpu":
        return "device", "name the kind of GPU. Did you mean 'cuda'?"
    known = OPTIONS[settings.engine]
    for name, value in settings.options.items():
        if name in known:
            if name.endswith("_num_threads") and not value.isdecimal():
                return f"options.{name}", f"'{value}' is not a count, such as 4."
            if known[name] and value.lower() not in known[name]:
                return f"options.{name}", f"'{value}' is not known. {nearest(value, known[name])}"
            continue
        # onnxruntime takes any configuration entry, and a provider takes options of its own.
        open_ended = settings.engine == "onnxruntime" and (
            name.startswith(_ORT_CONFIG) or device != "cpu"
        )
        if not open_ended or difflib.get_close_matches(name, known, cutoff=0.9):
            return (
                f"options.{name}",
                f"{settings.engine} has no such option. {nearest(name, known)}",
            )
    return None
