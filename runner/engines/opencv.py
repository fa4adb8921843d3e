from __future__ import annotations

import functools
import json
import re
import sys
import time
from pathlib import Path
from typing import Any, Callable, Sequence

import cv2
import numpy as np

from .. import cuda_driver
from ..channel import Refusal
from ..protocol import Described, Job, Model
from .base import Feed, LayerTime, copy_time, is_on
from .native_log import printed_by

# Backend and target for each device.
_DEVICES = {"cpu": ("opencv", "cpu"), "cuda": ("cuda", "cuda"), "opencl": ("opencv", "opencl")}
_FELL_BACK = re.compile(r'fallback to the CPU implementation for the layer "(.*)" of type')
_INFO = 4


def _log_at_info(action: Callable[[], object]) -> str:
    # The setter moved in 4.13. Releases that have none follow OPENCV_LOG_LEVEL.
    module: Any = getattr(cv2.utils, "logging", cv2)
    if not hasattr(module, "setLogLevel"):
        return printed_by(action)
    level = module.setLogLevel(_INFO)
    try:
        return printed_by(action)
    finally:
        module.setLogLevel(level)


def _constant(prefix: str, word: str) -> Any:
    name = prefix + word.upper()
    if not hasattr(cv2.dnn, name):
        known = [key[len(prefix) :].lower() for key in dir(cv2.dnn) if key.startswith(prefix)]
        raise Refusal(
            f"OpenCV {cv2.__version__} has no {name}. It has: {', '.join(known) or 'none'}."
        )
    return getattr(cv2.dnn, name)


def _require(backend: str, target: str, number: str) -> None:
    """OpenCV itself would warn and run on the CPU."""
    if backend == "cuda":
        if "NVIDIA CUDA:" not in cv2.getBuildInformation():
            raise Refusal("this OpenCV was built without CUDA. Build it from source with `cuda`.")
        if cv2.cuda.getCudaEnabledDeviceCount() < 1:
            fault = cuda_driver.probe(0).get("fault", "the driver may be too old for its CUDA")
            raise Refusal(f"OpenCV has CUDA but no usable GPU: {fault}. Run `matrix doctor --gpu`.")
        cv2.cuda.setDevice(int(number or 0))
    targets = list(cv2.dnn.getAvailableTargets(_constant("DNN_BACKEND_", backend)))
    if _constant("DNN_TARGET_", target) not in targets:
        raise Refusal(f"this OpenCV cannot run backend '{backend}' on target '{target}' here.")


def _readable(path: str) -> Any:
    """On Windows, OpenCV opens only paths of ASCII letters."""
    return np.fromfile(path, np.uint8) if sys.platform == "win32" and not path.isascii() else path


def simd_levels() -> str:
    # A trailing ? marks a level that was compiled in but cannot be used here.
    levels = cv2.getCPUFeaturesLine().split()
    return " ".join(level.lstrip("*") for level in levels if "?" not in level)


def layer_runs(net: Any, runs: list[Any], provider: str, on_cpu: set[str]) -> list[list[LayerTime]]:
    """`runs` has each layer's ticks in each run."""
    # Asked after running: OpenCV 5 rewrites its graph at the first inference.
    names = list(net.getLayerNames())
    types = [net.getLayer(net.getLayerId(name)).type for name in names]
    ms_per_tick = 1e3 / cv2.getTickFrequency()
    return [
        [
            LayerTime(name, op, "CPU" if name in on_cpu else provider, float(ticks) * ms_per_tick)
            for name, op, ticks in zip(names, types, run.reshape(-1) if len(run) else [])
            # A layer that was fused into another reports no ticks.
            if ticks > 0
        ]
        for run in runs
    ]


class OpenCV:
    def __init__(self, job: Job, model: Model, profiling: bool) -> None:
        options = job["options"]
        device, _, number = job["device"].lower().partition(":")
        backend = options.get("backend", _DEVICES[device][0]).lower()
        target = options.get("target", _DEVICES[device][1]).lower()
        if job["precision"] == "fp16" and not target.endswith("_fp16"):
            target += "_fp16"
        if device != "cpu" and target.startswith("cpu"):
            raise Refusal(f"device is '{device}' but options.target is 'cpu'. Remove one.")
        self._provider = f"{backend}/{target}"
        is_default = self._provider == "opencv/cpu"
        if job["threads"]:
            cv2.setNumThreads(job["threads"])
        if not is_default:
            _require(backend, target, number)
        # 5.0's own default engine ignores every backend but the CPU.
        needs_classic = not is_default and hasattr(cv2.dnn, "ENGINE_CLASSIC")
        engine = options.get("engine", "classic" if needs_classic else "")
        chosen = [_constant("ENGINE_", engine)] if engine else []
        self._net: Any = cv2.dnn.readNetFromONNX(_readable(model["path"]), *chosen)
        if not is_default:
            self._net.setPreferableBackend(_constant("DNN_BACKEND_", backend))
            self._net.setPreferableTarget(_constant("DNN_TARGET_", target))
        for name in options.keys() & {"fusion", "winograd"}:
            if not hasattr(self._net, f"enable{name.title()}"):
                raise Refusal(f"OpenCV {cv2.__version__} has no '{name}' option. Remove it.")
            getattr(self._net, f"enable{name.title()}")(is_on(options[name]))
        if profiling and hasattr(self._net, "setProfilingMode"):
            self._net.setProfilingMode(_constant("DNN_PROFILE_", "detailed"))
        self.output_names = list(self._net.getUnconnectedOutLayersNames())
        self._ticks: list[Any] = []
        self._follows_device = profiling and backend == "cuda"
        self._on_cpu: set[str] = set()
        # For each profiled run, the milliseconds of setting the inputs and of the forward pass.
        self._parts: list[tuple[float, float]] = []

    def bind(self, feed: Feed) -> Callable[[], Sequence[Any]]:
        net, outputs, inputs = self._net, self.output_names, list(feed.items())

        def infer() -> Any:
            for name, tensor in inputs:
                net.setInput(tensor, name)
            return net.forward(outputs)

        if not self._follows_device:
            return infer
        # OpenCV says only in its log, at the first inference, which layers leave the GPU.
        self._on_cpu.update(_FELL_BACK.findall(_log_at_info(infer)))
        return functools.partial(self._in_parts, inputs)

    def _in_parts(self, inputs: list[tuple[str, Any]]) -> Any:
        began = time.perf_counter()
        for name, tensor in inputs:
            self._net.setInput(tensor, name)
        fed = time.perf_counter()
        outputs = self._net.forward(self.output_names)
        self._parts.append(((fed - began) * 1e3, (time.perf_counter() - fed) * 1e3))
        return outputs

    def describe(self) -> Described:
        facts = {
            "runtime": f"opencv {cv2.__version__}",
            "provider": self._provider,
            "threads.runtime": str(cv2.getNumThreads()),
            "opencv.simd": simd_levels(),
        }
        for folder in Path(cv2.__file__).parents:
            if (folder / "ignored-flags.json").is_file():
                ignored = json.loads((folder / "ignored-flags.json").read_text())
                facts.update({f"ignored_flags.{name}": why for name, why in ignored.items()})
        backend, _, target = self._provider.partition("/")
        # fusion and winograd cannot be read back.
        witnesses = {"options.backend": backend, "options.target": target}
        return {
            "facts": facts,
            "build_information": cv2.getBuildInformation(),
            "witnesses": witnesses,
        }

    def note_run(self) -> None:
        self._ticks.append(self._net.getPerfProfile()[1])

    def profiled_runs(self) -> list[list[LayerTime]]:
        provider = self._provider.partition("/")[2].upper()
        runs = layer_runs(self._net, self._ticks, provider, self._on_cpu)
        for layers, (feeding, forward) in zip(runs, self._parts):
            fetching = max(0, forward - sum(layer.ms for layer in layers))
            layers.insert(0, copy_time(True, "staging inputs", feeding))
            layers.append(copy_time(False, "outputs", fetching))
        return runs


open_engine = OpenCV
