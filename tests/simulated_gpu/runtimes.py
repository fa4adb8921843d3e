"""A `setup` file that has the real runtimes, on the CPU, answer as their CUDA builds do."""

import ctypes
import json
import os
import time
from pathlib import Path

import onnxruntime as ort

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
DEFAULTS = {"device_id": "0", "use_tf32": "1", "enable_cuda_graph": "0"}
Real, from_numpy = ort.InferenceSession, ort.OrtValue.ortvalue_from_numpy


def hold(mebibytes):
    Path(os.environ["SIMULATED_MEMORY"], str(os.getpid())).write_text(str(mebibytes))


class Session(Real):
    def __init__(self, model, options, providers):
        super().__init__(model, options, providers=[CPU])
        self.names, asked = [name for name, _ in providers], providers[0][1]
        self.options = {**DEFAULTS, **asked}
        if self.names[0] == CUDA and asked.keys() - DEFAULTS.keys():
            self.options = DEFAULTS
        if self.names[0] == TENSORRT:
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

    def run(self, *arguments):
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
            if "provider" not in about or self.names[0] == CPU or about["op_name"] == "LRN":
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


class Net:
    """Logs as OpenCV does: at the first inference, through the C library's buffer."""

    def __init__(self, *arguments):
        self.net, self.has_run = read_net(*arguments), False

    def __getattr__(self, name):
        return (lambda _: None) if name.startswith("setPreferable") else getattr(self.net, name)

    def forward(self, outputs):
        result = self.net.forward(outputs)
        for name in () if self.has_run else self.net.getLayerNames():
            if self.net.getLayer(self.net.getLayerId(name)).type.startswith("Slice"):
                line = f'[ INFO:0] CUDA backend will fallback to the CPU implementation for the layer "{name}" of type Slice\n'
                ctypes.CDLL(None).printf(line.encode())
        self.has_run = True
        return result


if os.environ.get("SIMULATED_OPENCV"):
    import cv2

    read_net, cv2.dnn.readNetFromONNX = cv2.dnn.readNetFromONNX, Net
    cv2.getBuildInformation = lambda: "NVIDIA CUDA: YES"
    cv2.cuda.getCudaEnabledDeviceCount, cv2.cuda.setDevice = lambda: 1, lambda _: None
    cv2.dnn.getAvailableTargets = lambda _: [cv2.dnn.DNN_TARGET_CUDA]
