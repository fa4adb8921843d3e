"""The table of all engines, which are the inference runtimes that matrix can measure.

Other code asks an engine what it can do, and never branches on the engine's name.
"""

from pathlib import PurePath

from matrix.engines.base import Engine
from matrix.engines.formats import ModelFormat, split_model_reference
from matrix.engines.onnx_format import ONNX
from matrix.engines.onnxruntime import OnnxRuntimeEngine
from matrix.engines.onnxruntime_web import OnnxRuntimeWebEngine
from matrix.engines.opencv import OpenCVEngine
from matrix.engines.openvino import OpenVINOEngine
from matrix.engines.tfjs import TensorFlowJSEngine
from matrix.engines.torch import TorchEngine

# The first engine is the default.
ENGINES: dict[str, Engine] = {
    engine.name: engine
    for engine in (
        OnnxRuntimeEngine(),
        OpenCVEngine(),
        OpenVINOEngine(),
        TorchEngine(),
        OnnxRuntimeWebEngine(),
        TensorFlowJSEngine(),
    )
}
DEFAULT_ENGINE = next(iter(ENGINES))
# The engines that are installed as Python packages.
PYTHON_ENGINES = {name: engine for name, engine in ENGINES.items() if engine.module}
_FORMATS = {
    suffix: model_format
    for engine in ENGINES.values()
    for model_format in engine.formats
    for suffix in model_format.suffixes
}


def model_format_of(reference: str) -> ModelFormat:
    """Returns a model's format, judging by the suffix. An unknown suffix is treated as ONNX."""
    return _FORMATS.get(PurePath(split_model_reference(reference)[0]).suffix.lower(), ONNX)


def engines_that_read(model_format: ModelFormat) -> list[str]:
    return [name for name, engine in ENGINES.items() if model_format in engine.formats]


def engine_of_distribution(distribution: str) -> Engine | None:
    """Returns the engine that a distribution, such as onnxruntime-gpu, provides."""
    return next((e for e in ENGINES.values() if distribution in e.distributions), None)


def engine_of_fingerprint(facts: dict[str, str]) -> Engine | None:
    """Returns the engine that the "runtime" entry of a fingerprint names.

    A fingerprint describes an environment by facts, which are named values read inside a worker.
    """
    return ENGINES.get(facts.get("runtime", "").partition(" ")[0])
