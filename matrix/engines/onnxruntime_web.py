"""The onnxruntime-web engine, which runs ONNX models in a browser."""

from matrix.engines.base import BOOLEAN_VALUES, NpmLibrary
from matrix.engines.browser import BrowserEngine
from matrix.engines.onnxruntime import OPTIMIZATION_LEVELS
from matrix.engines.settings import EngineSettings

_WASM_FILES = r"ort\.wasm\.min\.js|ort-wasm(-simd)?(-threaded)?(\.worker)?\.\w+"
_GPU_FILES = r"ort\.webgpu\.min\.js|ort-wasm[\w-]*\.(jsep|asyncify)\.(wasm|m?js)"


class OnnxRuntimeWebEngine(BrowserEngine):
    name = "onnxruntime-web"
    devices = ("cpu", "wasm", "webgpu")
    options = {
        "graph_optimization_level": OPTIMIZATION_LEVELS,
        "enable_cpu_mem_arena": BOOLEAN_VALUES,
        "enable_mem_pattern": BOOLEAN_VALUES,
        "simd": BOOLEAN_VALUES,
    }

    def npm_library(self, settings: EngineSettings) -> NpmLibrary:
        if settings.device.lower() == "webgpu":
            return NpmLibrary(f"{self.name}-gpu", settings.onnxruntime_web, {self.name: _GPU_FILES})
        return NpmLibrary(self.name, settings.onnxruntime_web, {self.name: _WASM_FILES})
