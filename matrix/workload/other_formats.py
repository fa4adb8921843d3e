"""Describes the models that are not ONNX: OpenVINO's IR and TensorFlow.js graph models."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from matrix.errors import MatrixError
from matrix.machine.file_set import file_set_of
from matrix.workload.model import ModelFile, ModelInput

# Brings a file that belongs beside the model, where the model is a download.
Fetch = Callable[[str], None]
_IR_KINDS = {"f": "float", "i": "int", "u": "uint"}
_TFJS_TYPES = {
    **dict.fromkeys(("DT_FLOAT", "1"), "float32"),
    **dict.fromkeys(("DT_INT32", "3", "DT_INT64", "9", "DT_UINT8", "4"), "int32"),
    **dict.fromkeys(("DT_BOOL", "10"), "bool"),
}
_DAMAGED = (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError)


def _size(text: Any) -> int | str:
    return int(text) if str(text).strip().isdecimal() and int(text) > 0 else ""


def _with_weights(path: Path, names: list[str], fetch: Fetch) -> list[str]:
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise MatrixError(f"{path}: its weights, {name}, lie outside its folder. Export again.")
        fetch(name)
        if not (path.parent / name).is_file():
            raise MatrixError(f"{path}: its weights, {name}, are missing. Put them beside it.")
    return names


def _ir_input(path: Path, layer: Any) -> ModelInput:
    data, port = layer.find("data").attrib, layer.find("output/port")
    name = port.get("names", "").split(",")[0] or layer.get("name")
    kind, bits = data["element_type"][0], data["element_type"][1:]
    if not re.fullmatch(r"boolean|[iu]8|[fiu](16|32|64)", kind + bits):
        raise MatrixError(f"{path}: input '{name}' is {kind}{bits}, which cannot be made.")
    dtype = _IR_KINDS[kind] + bits if kind in _IR_KINDS else "bool"
    shape = tuple(_size(dimension.text) for dimension in port.findall("dim"))
    return ModelInput(name, dtype, shape, None, data.get("shape") != "...")


def read_ir(path: Path, fetch: Fetch) -> ModelFile:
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
    except (ElementTree.ParseError, *_DAMAGED):
        nodes = []
    if not nodes:
        raise MatrixError(f"{path} is cut short or is not OpenVINO IR. Convert the model again.")
    weights = [path.with_suffix(".bin").name] if "Const" in kinds.values() else []
    return ModelFile(
        file_set_of(path, _with_weights(path, weights, fetch)), tuple(inputs), tuple(nodes)
    )


def _tfjs_input(path: Path, node: dict[str, Any]) -> ModelInput:
    kind = str(node["attr"]["dtype"]["type"])
    if kind not in _TFJS_TYPES:
        raise MatrixError(f"{path}: input '{node['name']}' is {kind}, which cannot be made.")
    shape = node["attr"].get("shape", {}).get("shape", {"unknownRank": True})
    sizes = tuple(_size(dimension.get("size")) for dimension in shape.get("dim", []))
    return ModelInput(node["name"], _TFJS_TYPES[kind], sizes, None, not shape.get("unknownRank"))


def read_tfjs(path: Path, fetch: Fetch) -> ModelFile:
    try:
        document = json.loads(path.read_bytes())
        graph = document["modelTopology"]["node"]
        weights = [name for group in document["weightsManifest"] for name in group["paths"]]
        inputs = [_tfjs_input(path, node) for node in graph if node["op"] == "Placeholder"]
        nodes = [
            (n["name"], n["op"], [s.partition(":")[0] for s in n.get("input", [])], [n["name"]])
            for n in graph
            if n["op"] not in ("Placeholder", "Const")
        ]
        return ModelFile(
            file_set_of(path, _with_weights(path, weights, fetch)), tuple(inputs), tuple(nodes)
        )
    except _DAMAGED as error:
        raise MatrixError(
            f"{path} is not a TensorFlow.js graph model. Convert it with "
            "`tensorflowjs_converter --output_format tfjs_graph_model`."
        ) from error


READERS = {"ir": read_ir, "tfjs": read_tfjs}
