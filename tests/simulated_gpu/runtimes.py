"""A `setup` file that has the real runtimes, on the CPU, answer as their CUDA builds do."""

import ctypes
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

# A program's hooks wrap a runtime as soon as it is imported. They must wrap the simulated runtime,
# so they wait until the end of this file.
WATCHERS = [finder for finder in sys.meta_path if type(finder).__name__ == "_ImportWatcher"]
sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in WATCHERS]
ort = __import__("onnxruntime")

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
NOT_ON_CUDA = os.environ.get("NOT_ON_CUDA", "LRN").split()
DEFAULTS = {"device_id": "0", "use_tf32": "1", "enable_cuda_graph": "0"}
TENSORRT_SWITCHES = {"trt_fp16_enable", "trt_layer_norm_fp32_fallback"}
Real, from_numpy = ort.InferenceSession, ort.OrtValue.ortvalue_from_numpy


def hold(mebibytes):
    Path(os.environ["SIMULATED_MEMORY"], str(os.getpid())).write_text(str(mebibytes))


class Session(Real):
    def __init__(self, model, options, providers):
        super().__init__(model, options, providers=[CPU])
        providers = [(own, {}) if isinstance(own, str) else own for own in providers]
        self.names, asked = [name for name, _ in providers], providers[0][1]
        if "CUDA_FAILS" in os.environ:
            self.names = [CPU]
        self.fails_in_a_run = "RUN_FAILS" in os.environ
        self.options = {**DEFAULTS, **asked}
        if self.names[0] == CUDA and asked.keys() - DEFAULTS.keys():
            self.options = DEFAULTS
        if self.names[0] == TENSORRT:
            for name in TENSORRT_SWITCHES & asked.keys():
                assert asked[name] in ("True", "False"), f"{name} should be True or False"
            self.build(Path(asked["trt_engine_cache_path"], "graph.engine"))
        if os.environ.get("SIMULATED_COMPUTE_MODE") and os.listdir(os.environ["SIMULATED_MEMORY"]):
            raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")
        if self.names[0] != CPU:
            mebibytes = int(os.environ.get("MODEL_MIB", 500))
            hold(mebibytes + int(os.environ.get("WORKSPACE_MIB", 0)))
            time.sleep(0.2 * ("WORKSPACE_MIB" in os.environ))
            hold(mebibytes)

    def build(self, engine):
        if not engine.exists():
            time.sleep(1.5)
            engine.write_text("engine")
            with open(os.environ["SIMULATED_MEMORY"] + ".builds", "a") as builds:
                builds.write("built\n")

    def get_providers(self):
        return self.names

    def get_provider_options(self):
        return {name: self.options for name in self.names if name != CPU}

    def set_providers(self, providers):
        self.names = list(providers)

    def run(self, *arguments):
        if self.fails_in_a_run:
            self.fails_in_a_run = False
            self.set_providers(self._fallback_providers)
        is_tf32 = self.names[0] == CUDA and self.options["use_tf32"] == "1"
        return [output * (1.004 if is_tf32 else 1) for output in super().run(*arguments)]

    def io_binding(self):
        binding = super().io_binding()
        bind = binding.bind_output
        binding.bind_output = lambda name, *_: bind(name, "cpu")
        return binding

    def end_profiling(self):
        path = Path(super().end_profiling())
        events = json.loads(path.read_text())
        for event in events:
            about = event.get("args", {})
            if "provider" not in about or self.names[0] == CPU or about["op_name"] in NOT_ON_CUDA:
                continue
            about["provider"] = CUDA
            takes = os.environ.get("TENSORRT_TAKES", "Conv")
            if self.names[0] == TENSORRT and about["op_name"] == takes:
                about |= {"provider": TENSORRT, "op_name": "TRTKernel_graph_0"}
                event["name"] = f"{TENSORRT}_TRTKernel_graph_0_0_kernel_time"
        path.write_text(json.dumps(events))
        return str(path)


ort.InferenceSession = Session
ort.get_available_providers = lambda: [TENSORRT, CUDA, CPU]
ort.OrtValue.ortvalue_from_numpy = staticmethod(lambda array, *_: from_numpy(array))


def simulate_opencv(cv2, engine):
    """`engine` is `classic`, `graph`, or `declining` for a graph engine that keeps to the CPU."""
    Net = cv2.dnn.Net
    forward, get_layer, waiting = Net.forward, Net.getLayer, set()

    def log_line(name, kind):
        if engine == "graph":
            device = "CPU" if kind.startswith("Slice") else "CUDA"
            return f"DNN/NewEngine: finalize op #0 '{name}' ({kind}) -> {device}"
        left = f'CUDA backend will fallback to the CPU implementation for the layer "{name}" of type {kind}'
        return left if kind.startswith("Slice") else ""

    def logging_forward(net, *outputs):
        """Logs as OpenCV does: at the first inference, through the C library's buffer."""
        if engine == "declining" or id(net) not in waiting:
            return forward(net, *outputs)
        waiting.remove(id(net))
        level = cv2.utils.logging.setLogLevel(0)
        result = forward(net, *outputs)
        cv2.utils.logging.setLogLevel(level)
        for name in net.getLayerNames():
            line = log_line(name, net.getLayer(net.getLayerId(name)).type)
            ctypes.CDLL(None).printf(b"[ INFO:0] %s\n", line.encode())
        return result

    Net.forward = logging_forward
    Net.setPreferableBackend = Net.setPreferableTarget = lambda net, _: waiting.add(id(net))
    if engine == "classic":
        Net.dump = lambda _: "digraph G {}"
        Net.getLayer = lambda net, number: SimpleNamespace(
            type=get_layer(net, number).type, preferableTarget=cv2.dnn.DNN_TARGET_CUDA
        )
    cv2.getBuildInformation = lambda: "NVIDIA CUDA: YES"
    cv2.cuda.getCudaEnabledDeviceCount, cv2.cuda.setDevice = lambda: 1, lambda _: None
    cv2.cuda.getDevice = lambda: 0
    cv2.dnn.getAvailableTargets = lambda _: [cv2.dnn.DNN_TARGET_CUDA, cv2.dnn.DNN_TARGET_OPENCL]


if os.environ.get("SIMULATED_OPENCV"):
    simulate_opencv(__import__("cv2"), os.environ["SIMULATED_OPENCV"])
for watcher in reversed(WATCHERS):
    sys.modules[type(watcher).__module__].after_import(
        watcher._name, watcher._after, watcher._before
    )
