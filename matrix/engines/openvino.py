"""The OpenVINO engine, and the reader for models in OpenVINO's IR format."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from matrix.engines.base import BOOLEAN_VALUES, Engine, SettingProblem, is_on
from matrix.engines.formats import (
    PARSE_ERRORS,
    FileFetcher,
    ModelContents,
    ModelFormat,
    ModelInput,
    fetch_weight_files,
    parse_dimension,
)
from matrix.engines.onnx_format import ONNX
from matrix.engines.openvino_tuning import OpenVINOTuning
from matrix.engines.settings import EngineSettings
from matrix.errors import MatrixError

_IR_KINDS = {"f": "float", "i": "int", "u": "uint"}


def _ir_input(path: Path, layer: Any) -> ModelInput:
    data, port = layer.find("data").attrib, layer.find("output/port")
    name = port.get("names", "").split(",")[0] or layer.get("name")
    kind, bits = data["element_type"][0], data["element_type"][1:]
    if not re.fullmatch(r"boolean|[iu]8|[fiu](16|32|64)", kind + bits):
        raise MatrixError(f"{path}: input '{name}' is {kind}{bits}, which matrix cannot generate.")
    dtype = _IR_KINDS[kind] + bits if kind in _IR_KINDS else "bool"
    shape = tuple(parse_dimension(dimension.text) for dimension in port.findall("dim"))
    return ModelInput(name, dtype, shape, None, data.get("shape") != "...")


def _read_ir(path: Path, fetch: FileFetcher) -> ModelContents:
    try:
        root = ElementTree.parse(path).getroot()
        layers = {layer.attrib["id"]: layer for layer in root.findall("layers/layer")}
        sources: dict[str, list[str]] = {key: [] for key in layers}
        for edge in root.findall("edges/edge"):
            sources[edge.attrib["to-layer"]].append(edge.attrib["from-layer"])
        kinds = {key: layer.attrib["type"] for key, layer in layers.items()}
        inputs = [_ir_input(path, layers[key]) for key in layers if kinds[key] == "Parameter"]
        nodes = [
            (layers[key].attrib["name"], kind, [f"#{s}" for s in sources[key]], [f"#{key}"])
            for key, kind in kinds.items()
            if kind not in ("Parameter", "Const", "Result")
        ]
    except (ElementTree.ParseError, *PARSE_ERRORS):
        nodes = []
    if not nodes:
        raise MatrixError(f"{path} is cut short or is not OpenVINO IR. Convert the model again.")
    weights = [path.with_suffix(".bin").name] if "Const" in kinds.values() else []
    return ModelContents(tuple(inputs), tuple(nodes), fetch_weight_files(path, weights, fetch))


class OpenVINOEngine(Engine):
    name = module = "openvino"
    tuning = OpenVINOTuning()
    binary_name_pattern = r"libopenvino|_pyopenvino"
    distributions = ("openvino", "conda:openvino")
    formats = (ONNX, ModelFormat("OpenVINO IR", (".xml",), "FILE.xml", _read_ir))
    takes_artifacts = has_native_fp16 = True
    thread_option = "inference_num_threads"
    options = {
        "graph_optimization_level": ("basic", "all"),
        "performance_hint": ("latency", "throughput", "cumulative_throughput"),
        "execution_mode_hint": ("performance", "accuracy"),
        "inference_precision_hint": ("f32", "f16", "bf16"),
        "inference_num_threads": (),
        "num_streams": (),
        "enable_cpu_pinning": BOOLEAN_VALUES,
        "enable_hyper_threading": BOOLEAN_VALUES,
        "cache_dir": (),
    }

    def accepts_unlisted_option(self, settings: EngineSettings, option: str) -> bool:
        # Upper-case names are OpenVINO properties. OpenVINO itself rejects an unknown property.
        return option.isupper()

    def find_problem(self, settings: EngineSettings) -> SettingProblem:
        device, precision = settings.device.lower().partition(":")[0], settings.precision
        if settings.wants_cuda or device == self.name:
            advice = "Use cpu, gpu, npu or auto, or engine: onnxruntime."
            return "device", f"OpenVINO has no device '{device}'. {advice}"
        if settings.threads and self.intel_devices(settings):
            return "threads", f"OpenVINO has no thread count on {settings.device}. Remove threads."
        has_hint = "inference_precision_hint" in map(str.lower, settings.options)
        if precision and precision.type != "int8" and has_hint:
            return (
                "precision",
                "options.inference_precision_hint also sets the precision. Keep only one of "
                "the two settings.",
            )
        return None

    def intel_devices(self, settings: EngineSettings) -> set[str]:
        # A minus sign, as in `AUTO:-GPU`, excludes the device.
        return set(re.findall("(?<!-)[GN]PU", settings.device.upper()))

    def repro_script_lines(self, settings: EngineSettings) -> list[str]:
        properties = {"INFERENCE_NUM_THREADS": str(settings.threads)} if settings.threads else {}
        if settings.device.upper().startswith("AUTO"):
            properties |= {"ENABLE_STARTUP_FALLBACK": "NO", "ENABLE_RUNTIME_FALLBACK": "NO"}
        if settings.precision:
            properties["INFERENCE_PRECISION_HINT"] = settings.precision.type.replace("fp", "f")
        for option, value in settings.options.items():
            name = option.upper()
            if name == "GRAPH_OPTIMIZATION_LEVEL":
                properties |= {"SNIPPETS_MODE": "DISABLE"} if value.lower() == "basic" else {}
            elif value.lower() in BOOLEAN_VALUES and not value.isdecimal():
                properties[name] = "YES" if is_on(value) else "NO"
            elif name == "INFERENCE_PRECISION_HINT":
                properties[name] = value.lower()
            else:
                properties[name] = value.upper() if name.endswith(("_HINT", "_STREAMS")) else value
        return [
            "import openvino as runtime",
            f"properties = {properties!r}",
            f"device = {settings.device.upper()!r}",
            "compiled = runtime.Core().compile_model(model, device, properties)",
            "request = compiled.create_infer_request()",
            "def infer():",
            "    return request.infer(feed, share_inputs=True).to_tuple()",
        ]
