"""The TensorFlow.js engine, and the reader for TensorFlow.js graph models."""

import json
from pathlib import Path
from typing import Any

from matrix.engines.base import BOOLEAN_VALUES, NpmLibrary
from matrix.engines.browser import BrowserEngine
from matrix.engines.formats import (
    PARSE_ERRORS,
    FileFetcher,
    ModelContents,
    ModelFormat,
    ModelInput,
    fetch_weight_files,
    parse_dimension,
)
from matrix.engines.settings import EngineSettings
from matrix.errors import MatrixError

_TFJS_TYPES = {
    **dict.fromkeys(("DT_FLOAT", "1"), "float32"),
    **dict.fromkeys(("DT_INT32", "3", "DT_INT64", "9", "DT_UINT8", "4"), "int32"),
    **dict.fromkeys(("DT_BOOL", "10"), "bool"),
}


def _tfjs_input(path: Path, node: dict[str, Any]) -> ModelInput:
    kind = str(node["attr"]["dtype"]["type"])
    if kind not in _TFJS_TYPES:
        raise MatrixError(
            f"{path}: input '{node['name']}' is {kind}, which matrix cannot generate."
        )
    shape = node["attr"].get("shape", {}).get("shape", {"unknownRank": True})
    sizes = tuple(parse_dimension(dimension.get("size")) for dimension in shape.get("dim", []))
    return ModelInput(node["name"], _TFJS_TYPES[kind], sizes, None, not shape.get("unknownRank"))


def _read_tfjs(path: Path, fetch: FileFetcher) -> ModelContents:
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
        return ModelContents(tuple(inputs), tuple(nodes), fetch_weight_files(path, weights, fetch))
    except PARSE_ERRORS as error:
        raise MatrixError(
            f"{path} is not a TensorFlow.js graph model. Convert the model with "
            "`tensorflowjs_converter --output_format tfjs_graph_model`."
        ) from error


class TensorFlowJSEngine(BrowserEngine):
    name = "tfjs"
    formats = (ModelFormat("a TensorFlow.js model", (".json",), "FOLDER/model.json", _read_tfjs),)
    devices = ("cpu", "wasm", "webgl")
    options = {"simd": BOOLEAN_VALUES}

    def accepts_unlisted_option(self, settings: EngineSettings, option: str) -> bool:
        # Upper-case names are TensorFlow.js flags. TensorFlow.js itself rejects an unknown flag.
        return option.isupper()

    def runs_in_wasm(self, settings: EngineSettings) -> bool:
        return settings.device.lower() == "wasm"

    def npm_library(self, settings: EngineSettings) -> NpmLibrary:
        files = {"@tensorflow/tfjs": r"tf\.min\.js"}
        if not self.runs_in_wasm(settings):
            return NpmLibrary(self.name, settings.tfjs, files)
        files["@tensorflow/tfjs-backend-wasm"] = r"tf-backend-wasm\.js|[\w-]+\.wasm"
        return NpmLibrary(f"{self.name}-wasm", settings.tfjs, files)
