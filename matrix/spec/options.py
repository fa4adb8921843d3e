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
        "io_binding": _SWITCH,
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
    "openvino": {
        "graph_optimization_level": ("basic", "all"),
        "performance_hint": ("latency", "throughput", "cumulative_throughput"),
        "execution_mode_hint": ("performance", "accuracy"),
        "inference_precision_hint": ("f32", "f16", "bf16"),
        "inference_num_threads": (),
        "num_streams": (),
        "enable_cpu_pinning": _SWITCH,
        "enable_hyper_threading": _SWITCH,
        "cache_dir": (),
    },
    "onnxruntime-web": {
        "graph_optimization_level": _LEVELS,
        "enable_cpu_mem_arena": _SWITCH,
        "enable_mem_pattern": _SWITCH,
        "simd": _SWITCH,
    },
    "tfjs": {"simd": _SWITCH},
}
_ORT_CONFIG = ("session.", "optimization.", "ep.", "mlas.", "memory.")
# The other engines take whatever device their build has.
_DEVICES = {
    "opencv": ("cpu", "cuda", "opencl"),
    "onnxruntime-web": ("cpu", "wasm", "webgpu"),
    "tfjs": ("cpu", "wasm", "webgl"),
}


def _device_fault(settings: Settings) -> str | None:
    engine, device = settings.engine, settings.device.lower()
    kind = device if settings.in_browser else device.partition(":")[0]
    if engine in _DEVICES and kind not in _DEVICES[engine]:
        title = "OpenCV" if engine == "opencv" else engine
        return f"{title} has no device '{kind}'. {nearest(kind, _DEVICES[engine])}"
    if engine == "onnxruntime" and kind == "gpu":
        return "name the kind of GPU. Did you mean 'cuda'?"
    if engine == "openvino" and (settings.wants_cuda or kind == "openvino"):
        return (
            f"OpenVINO has no device '{kind}'. Use cpu, gpu, npu or auto, or engine: onnxruntime."
        )
    return None


def _is_passed_on(settings: Settings, name: str) -> bool:
    """Whether the runtime is the judge of an option that is not listed here."""
    if settings.engine == "onnxruntime":
        # It takes any configuration entry, and a provider takes options of its own.
        return name.startswith(_ORT_CONFIG) or settings.device.lower().partition(":")[0] != "cpu"
    # OpenVINO's properties and TensorFlow.js's flags. Both refuse one that they do not have.
    return settings.engine in ("openvino", "tfjs") and name.isupper()


def option_fault(settings: Settings) -> tuple[str, str] | None:
    """The first leaf that the engine would not understand, and why."""
    if fault := _device_fault(settings):
        return "device", fault
    known = OPTIONS[settings.engine]
    for name, value in settings.options.items():
        if name in known:
            if name.endswith("_num_threads") and not value.isdecimal():
                return f"options.{name}", f"'{value}' is not a count, such as 4."
            if known[name] and value.lower() not in known[name]:
                return f"options.{name}", f"'{value}' is not known. {nearest(value, known[name])}"
            continue
        if not _is_passed_on(settings, name) or difflib.get_close_matches(name, known, cutoff=0.9):
            return (
                f"options.{name}",
                f"{settings.engine} has no such option. {nearest(name, known)}",
            )
    return None
