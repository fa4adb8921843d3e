"""Runs a model with OpenCV's DNN module, and checks that the requested device is in use."""

from __future__ import annotations

import functools
import json
import sys
import time
from pathlib import Path
from typing import Any, Callable, Sequence

import cv2
import numpy as np

from ..channel import RunnerError
from ..protocol import DescriptionReply, ModelJob, WorkerJob
from .base import InputTensors, LayerTime, copy_layer_time, is_enabled
from .opencv_devices import (
    OpenCVDevice,
    OpenCVPlacement,
    capture_opencv_log,
    detect_placement,
    is_available,
    unavailable_reason,
)

# Backend and target for each device.
_DEVICES = {"cpu": ("opencv", "cpu"), "cuda": ("cuda", "cuda"), "opencl": ("opencv", "opencl")}


def _constant(prefix: str, word: str) -> Any:
    name = prefix + word.upper()
    if not hasattr(cv2.dnn, name):
        available = [key[len(prefix) :].lower() for key in dir(cv2.dnn) if key.startswith(prefix)]
        raise RunnerError(
            f"OpenCV {cv2.__version__} has no {name}. It has: {', '.join(available) or 'none'}."
        )
    return getattr(cv2.dnn, name)


def _require_device(device: OpenCVDevice, number: str) -> None:
    """Selects the GPU, and raises an error if the device is unavailable.

    OpenCV itself would only print a warning and run on the CPU.
    """
    _constant("DNN_BACKEND_", device.backend)
    _constant("DNN_TARGET_", device.target)
    # Select the GPU first, because OpenCV lists the targets of the current GPU.
    if device.is_cuda and cv2.cuda.getCudaEnabledDeviceCount() > 0:
        cv2.cuda.setDevice(int(number or 0))
    if not is_available(device):
        raise RunnerError(f"{unavailable_reason(device)}.")


def _path_or_bytes(path: str) -> Any:
    """Returns the path, or the file's bytes on Windows, where OpenCV opens only ASCII paths."""
    return np.fromfile(path, np.uint8) if sys.platform == "win32" and not path.isascii() else path


def simd_levels() -> str:
    # A trailing ? marks a level that was compiled in but cannot be used here.
    levels = cv2.getCPUFeaturesLine().split()
    return " ".join(level.lstrip("*") for level in levels if "?" not in level)


def layer_runs(net: Any, runs: list[Any], placement: OpenCVPlacement) -> list[list[LayerTime]]:
    """Converts OpenCV's profile to layer times.

    `runs` holds the ticks of each layer in each run.
    """
    # The names are read after the runs, because OpenCV 5 rewrites the graph at the first inference.
    names = list(net.getLayerNames())
    types = [net.getLayer(net.getLayerId(name)).type for name in names]
    ms_per_tick = 1e3 / cv2.getTickFrequency()
    return [
        [
            LayerTime(name, op, placement.label(name), float(ticks) * ms_per_tick)
            for name, op, ticks in zip(names, types, run.reshape(-1) if len(run) else [])
            # A layer that was fused into another reports no ticks.
            if ticks > 0
        ]
        for run in runs
    ]


class OpenCVModel:
    """A model that is loaded as an OpenCV network."""

    def __init__(self, job: WorkerJob, model: ModelJob, profiling: bool) -> None:
        options = job["options"]
        device, _, number = job["device"].lower().partition(":")
        backend = options.get("backend", _DEVICES[device][0]).lower()
        target = options.get("target", _DEVICES[device][1]).lower()
        if job["precision"] == "fp16" and not target.endswith("_fp16"):
            target += "_fp16"
        if device != "cpu" and target.startswith("cpu"):
            raise RunnerError(
                f"device is '{device}' but options.target is 'cpu'. Remove one of the two settings."
            )
        self._device = OpenCVDevice("opencv" if backend == "default" else backend, target)
        is_default = self._device == OpenCVDevice()
        if job["threads"]:
            cv2.setNumThreads(job["threads"])
        if not is_default:
            _require_device(self._device, number)
        # The default engine of OpenCV 5.0 ignores every backend except the CPU.
        needs_classic = not is_default and hasattr(cv2.dnn, "ENGINE_CLASSIC")
        engine = options.get("engine", "classic" if needs_classic else "")
        engine_arguments = [_constant("ENGINE_", engine)] if engine else []
        self._net: Any = cv2.dnn.readNetFromONNX(_path_or_bytes(model["path"]), *engine_arguments)
        if not is_default:
            self._net.setPreferableBackend(_constant("DNN_BACKEND_", backend))
            self._net.setPreferableTarget(_constant("DNN_TARGET_", target))
        for name in options.keys() & {"fusion", "winograd"}:
            if not hasattr(self._net, f"enable{name.title()}"):
                raise RunnerError(
                    f"OpenCV {cv2.__version__} has no '{name}' option. Remove the option."
                )
            getattr(self._net, f"enable{name.title()}")(is_enabled(options[name]))
        if profiling and hasattr(self._net, "setProfilingMode"):
            self._net.setProfilingMode(_constant("DNN_PROFILE_", "detailed"))
        self.output_names = list(self._net.getUnconnectedOutLayersNames())
        self._ticks: list[Any] = []
        self._times_copies = profiling and backend == "cuda"
        # Only the first inference shows where the network runs.
        self._placement = OpenCVPlacement() if is_default else None
        # For each profiled run, the milliseconds of setting the inputs and of the forward pass.
        self._phase_times: list[tuple[float, float]] = []

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        net, outputs, inputs = self._net, self.output_names, list(feed.items())

        def infer() -> Any:
            for name, tensor in inputs:
                net.setInput(tensor, name)
            return net.forward(outputs)

        def infer_on_device() -> Any:
            return infer() if self._placement else self._infer_first(infer)

        if not self._times_copies:
            return infer if self._placement else infer_on_device
        infer_on_device()
        return functools.partial(self._infer_and_time_copies, inputs)

    def _infer_first(self, infer: Callable[[], Any]) -> Any:
        with capture_opencv_log() as log:
            outputs = infer()
        placement = detect_placement(self._device, self._net, log)
        if fallback := placement.fallback():
            raise RunnerError(f"the model {fallback}")
        if placement.actual != self._device:
            raise RunnerError(
                f"OpenCV {cv2.__version__} runs this model on {placement.actual.provider}, not on "
                f"{self._device.provider}. Ask for that device, or use another release."
            )
        self._placement = placement
        return outputs

    def _infer_and_time_copies(self, inputs: list[tuple[str, Any]]) -> Any:
        began = time.perf_counter()
        for name, tensor in inputs:
            self._net.setInput(tensor, name)
        fed = time.perf_counter()
        outputs = self._net.forward(self.output_names)
        self._phase_times.append(((fed - began) * 1e3, (time.perf_counter() - fed) * 1e3))
        return outputs

    def describe(self) -> DescriptionReply:
        facts = {
            "runtime": f"opencv {cv2.__version__}",
            "provider": self._device.provider,
            "threads.runtime": str(cv2.getNumThreads()),
            "opencv.simd": simd_levels(),
        }
        for folder in Path(cv2.__file__).parents:
            if (folder / "ignored-flags.json").is_file():
                ignored = json.loads((folder / "ignored-flags.json").read_text())
                facts.update({f"ignored_flags.{name}": reason for name, reason in ignored.items()})
        backend, target = self._device
        # fusion and winograd cannot be read back.
        read_back = {"options.backend": backend, "options.target": target}
        return {
            "facts": facts,
            "build_information": cv2.getBuildInformation(),
            "witnesses": read_back,
        }

    def note_run(self) -> None:
        self._ticks.append(self._net.getPerfProfile()[1])

    def profiled_runs(self) -> list[list[LayerTime]]:
        assert self._placement
        runs = layer_runs(self._net, self._ticks, self._placement)
        for layers, (feeding, forward) in zip(runs, self._phase_times):
            fetching = max(0, forward - sum(layer.ms for layer in layers))
            layers.insert(0, copy_layer_time(True, "staging inputs", feeding))
            layers.append(copy_layer_time(False, "outputs", fetching))
        return runs


open_engine = OpenCVModel
