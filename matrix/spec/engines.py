"""What each engine cannot do. A setting that it cannot honour is refused, never dropped."""

from pathlib import Path, PurePath

from matrix.spec.cmake import is_on
from matrix.spec.settings import ENGINES, Settings

Fault = tuple[str, str] | None
ARTIFACTS = "{artifacts}"


def implied_engine(given: set[str]) -> str | None:
    """The one runtime that has a version setting. OpenCV beside another is there for images."""
    named = given.intersection(ENGINES)
    named = named - {"opencv"} or named
    return named.pop() if len(named) == 1 else None


def model_format(reference: str) -> str:
    return {".xml": "ir", ".json": "tfjs"}.get(PurePath(reference).suffix.lower(), "onnx")


def _models(settings: Settings) -> list[str]:
    return [model for model in (settings.model, *settings.streams, *settings.replicas) if model]


def _format_fault(settings: Settings) -> Fault:
    for kind in map(model_format, _models(settings)):
        if settings.engine == "tfjs" and kind != "tfjs":
            return "model", (
                "tfjs runs TensorFlow.js graph models. Give this environment its own "
                "'model: FOLDER/model.json'."
            )
        if kind == "tfjs" and settings.engine != "tfjs":
            return (
                "model",
                f"{settings.engine} cannot read a TensorFlow.js model. Use engine: tfjs.",
            )
        if kind == "ir" and settings.engine != "openvino":
            return "model", f"{settings.engine} cannot read OpenVINO IR. Use engine: openvino."
    return None


def _browser_fault(settings: Settings) -> Fault:
    if not settings.in_browser:
        return None
    asked = {
        "streams": len(settings.streams) > 1,
        "stages": settings.stages,
        "pace": settings.pace,
        "setup": settings.setup,
    }
    for setting in (name for name, value in asked.items() if value):
        return setting, f"{settings.engine} runs in a page, which has no {setting}. Remove it."
    device = settings.device.lower()
    in_wasm = settings.engine == "onnxruntime-web" or device == "wasm"
    if (settings.threads or 1) > 1 and not in_wasm:
        return "threads", f"tfjs has one thread on {device}. Use device: wasm, or remove threads."
    if "simd" in settings.options and not in_wasm:
        return "options.simd", "this is for device: wasm. Remove it."
    return None


def _precision_fault(settings: Settings) -> Fault:
    precision = settings.precision
    if not precision:
        return None
    if settings.engine == "tfjs" and precision.type != "fp32":
        return "precision", "a TensorFlow.js model cannot be converted. Give a converted `model`."
    if precision.type == "int8" and "ir" in map(model_format, _models(settings)):
        return "precision", "only an ONNX model can be quantised. Give a quantised `model`."
    if precision.is_static and len(set(_models(settings))) > 1:
        return "precision", "calibration inputs are for one model. Give quantised models instead."
    options = {name.lower(): value.lower() for name, value in settings.options.items()}
    if "inference_precision_hint" in options and precision.type != "int8":
        return "precision", "options.inference_precision_hint decides this too. Keep one."
    if precision.type == "fp32" and options.get("target", "").endswith("fp16"):
        return "precision", f"options.target is {options['target']}. Keep one."
    return None


def _compile_fault(settings: Settings) -> Fault:
    own = settings.compile.options if settings.compile else {}
    users = [name for name, value in settings.options.items() if ARTIFACTS in value]
    leaf = "compile" if settings.compile else "artifacts"
    if not (settings.compile or settings.artifacts):
        needs = f"{ARTIFACTS} needs `compile`, or a folder under `artifacts`."
        return (f"options.{users[0]}", needs) if users else None
    if settings.engine not in ("onnxruntime", "openvino"):
        return leaf, f"{settings.engine} has no compiled artifacts. Remove {leaf}."
    if settings.compile and settings.artifacts:
        return "artifacts", "compile would make these anew. Keep one of the two."
    if settings.artifacts and not any(Path(settings.artifacts).glob("*")):
        return "artifacts", f"{settings.artifacts} is not a folder with files in it. Unpack them."
    if settings.compile and len(set(_models(settings))) > 1:
        return "compile", "this compiles one model. Remove the others from streams and replicas."
    if not users:
        option = next((name for name, value in own.items() if ARTIFACTS in value), "cache_dir")
        return leaf, f"no option reads the artifacts. Add one, as in \"{option}: '{ARTIFACTS}'\"."
    return None


def _binding_fault(settings: Settings) -> Fault:
    if not is_on(settings.options.get("io_binding")):
        return None
    if not settings.wants_cuda and settings.device.lower() != "cpu":
        return "options.io_binding", "this is for cpu, cuda and tensorrt. Remove it."
    if settings.stages:
        return "options.io_binding", "stages need their tensors on the host. Remove one of the two."
    return None


def engine_fault(settings: Settings) -> Fault:
    if settings.command:
        return None
    if settings.engine == "openvino" and settings.threads and settings.intel_devices:
        return "threads", f"OpenVINO has no thread count on {settings.device}. Remove threads."
    checks = (_format_fault, _browser_fault, _precision_fault, _compile_fault, _binding_fault)
    return next(filter(None, (check(settings) for check in checks)), None)
