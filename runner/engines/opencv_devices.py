"""Finds the device on which OpenCV really runs a network.

OpenCV accepts any backend and target, and at most logs a warning when it cannot use them.
"""

from __future__ import annotations

import contextlib
import re
from typing import Any, Iterator, NamedTuple

import cv2

from .. import cuda_driver
from .base import fallback_fact
from .native_log import capture_native_output

_INFO, _INFO_LINE = 4, rb"(?m)^\[ INFO.*\n+"
# The classic engine logs each layer that falls back to the CPU. The graph engine logs the device of
# every layer.
_LAYER_FALLBACK = re.compile(r'fallback to the CPU implementation for the layer "(.*)" of type')
_LAYER_DEVICE = re.compile(r"(?m)DNN/NewEngine: finalize op #\d+ '(.*)' \(.*\) -> (\w+)\s*$")
_ALL_ON_CPU = re.compile(
    r"switching to CPU|not supported by the new graph engine|CUDA EP unavailable"
)
# In the classic engine, these backends raise an error if they cannot run on a target.
_STRICT_BACKENDS = ("inference_engine", "cann")


class OpenCVDevice(NamedTuple):
    """A backend and a target, as the lower-case suffixes of DNN_BACKEND_* and DNN_TARGET_*."""

    backend: str = "opencv"
    target: str = "cpu"

    @property
    def provider(self) -> str:
        return f"{self.backend}/{self.target}"

    @property
    def is_cuda(self) -> bool:
        return self.backend == "cuda" or self.target.startswith("cuda")

    @property
    def is_cpu(self) -> bool:
        return self.target.startswith("cpu") and not self.is_cuda


class OpenCVPlacement(NamedTuple):
    """The device that was requested for a network, and the device on which the network ran."""

    requested: OpenCVDevice = OpenCVDevice()
    actual: OpenCVDevice = OpenCVDevice()
    # The layers that stayed on the CPU while the others ran on CUDA.
    on_cpu: frozenset[str] = frozenset()

    def label(self, layer: str) -> str:
        return "CPU" if layer in self.on_cpu else self.actual.target.upper()

    def fallback(self) -> str | None:
        """Returns the `fallback` fact if a network that should use a GPU ran on the CPU."""
        if self.requested.is_cpu or not self.actual.is_cpu:
            return None
        name = "CUDA" if self.requested.is_cuda else self.requested.target.upper()
        return fallback_fact(name, unavailable_reason(self.requested))


def constant_name(prefix: str, value: Any) -> str:
    """Returns the lower-case suffix of the cv2.dnn constant that has this prefix and value."""
    names = (name for name in dir(cv2.dnn) if name.startswith(prefix))
    suffixes = (name[len(prefix) :].lower() for name in names if getattr(cv2.dnn, name) == value)
    return next(suffixes, str(value))


def _targets(backend: str) -> list[str]:
    constant = getattr(cv2.dnn, f"DNN_BACKEND_{backend.upper()}", None)
    listed = () if constant is None else cv2.dnn.getAvailableTargets(constant)
    return [constant_name("DNN_TARGET_", target) for target in listed]


def is_available(device: OpenCVDevice) -> bool:
    return device.target in _targets(device.backend)


def current_gpu() -> int:
    """Returns the number of the GPU in use.

    An OpenCV build without CUDA can still use the first GPU through onnxruntime.
    """
    return int(cv2.cuda.getDevice()) if cv2.cuda.getCudaEnabledDeviceCount() > 0 else 0


def _release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", cv2.__version__)[:2]))


def _why_no_cuda(name: str) -> str | None:
    if not re.search(r"NVIDIA CUDA:\s+YES", cv2.getBuildInformation()):
        return f"{name} was built without CUDA, as all its wheels are. Use a build with CUDA"
    if cv2.cuda.getCudaEnabledDeviceCount() < 1:
        driver_error = cuda_driver.probe(0).get("fault", "the driver may be too old for its CUDA")
        return f"{name} has CUDA but no usable GPU: {driver_error}. Run `matrix doctor --gpu`"
    if not _targets("cuda"):
        return f"{name} has no CUDA backend for this GPU. Check OPENCV_DNN_CUDA and CUDA_ARCH_BIN"
    return None


def unavailable_reason(requested: OpenCVDevice) -> str:
    """Returns why a network does not run on the requested device, and how to fix that."""
    name = f"OpenCV {cv2.__version__}"
    if requested.is_cuda and (reason := _why_no_cuda(name)):
        return reason
    if requested.is_cuda and requested.backend != "cuda":
        return "a CUDA target needs DNN_BACKEND_CUDA too"
    if not is_available(requested) and not (requested.is_cuda and requested.target == "cpu"):
        return (
            f"{name} cannot run backend '{requested.backend}' on target '{requested.target}' here"
        )
    if _release() < (5, 0):
        return f"{name} did not accept this device or model. The reason is in the log"
    if _release() == (5, 0):
        return f"{name} uses a GPU only in its classic engine. Any other reason is in the log"
    if requested.is_cuda:
        return f"{name} has no CUDA version of some of the model's layers. Try OpenCV 4"
    return f"{name} ignores the target '{requested.target}'. Use OpenCV 4"


@contextlib.contextmanager
def capture_opencv_log() -> Iterator[list[str]]:
    """Yields a list that holds OpenCV's log, with the INFO lines, after the block ends."""
    # setLogLevel moved in 4.13. Releases without that function follow OPENCV_LOG_LEVEL.
    module: Any = getattr(cv2.utils, "logging", cv2)
    set_level = getattr(module, "setLogLevel", int)
    with capture_native_output(_INFO_LINE) as log:
        level = set_level(_INFO)
        try:
            yield log
        finally:
            set_level(level)


def _classic_engine_device(net: Any, requested: OpenCVDevice) -> OpenCVDevice:
    """Returns the device that the classic engine used.

    After checking the request, the engine stores the final target in each layer.
    """
    if requested.backend in _STRICT_BACKENDS:
        return requested
    layers = (net.getLayer(net.getLayerId(name)) for name in net.getLayerNames())
    # A layer that is not needed for the outputs keeps the CPU's constant, which is 0.
    target = constant_name(
        "DNN_TARGET_", max((layer.preferableTarget for layer in layers), default=0)
    )
    if target.startswith("cpu") and not requested.is_cpu:
        return OpenCVDevice()
    return OpenCVDevice("cuda" if target.startswith("cuda") else requested.backend, target)


def _cuda_device(requested: OpenCVDevice) -> OpenCVDevice:
    fp16 = OpenCVDevice("cuda", "cuda_fp16")
    return fp16 if requested == fp16 and is_available(fp16) else OpenCVDevice("cuda", "cuda")


def _expected_device(requested: OpenCVDevice) -> OpenCVDevice:
    """Returns the device to expect from this build's capabilities.

    This is the last resort, for when the layers cannot be inspected and the log shows no fallback.
    """
    if requested.backend == "cuda" and _targets("cuda"):
        return _cuda_device(requested)
    return (
        requested
        if is_available(requested) or requested.backend in _STRICT_BACKENDS
        else OpenCVDevice()
    )


def detect_placement(requested: OpenCVDevice, net: Any, log: list[str]) -> OpenCVPlacement:
    """Returns where a network really ran.

    `log` must include the first inference. `net` is None if OpenCV does not expose the network.
    """
    text = "\n".join(log)
    # OpenCV assigns devices twice, and the last log line about a layer is the one that counts.
    if layer_devices := dict(_LAYER_DEVICE.findall(text)):
        on_cpu = frozenset(name for name, device in layer_devices.items() if device != "CUDA")
        if len(on_cpu) == len(layer_devices):
            return OpenCVPlacement(requested)
        return OpenCVPlacement(requested, _cuda_device(requested), on_cpu)
    if _ALL_ON_CPU.search(text):
        return OpenCVPlacement(requested)
    if net is None:
        actual = _expected_device(requested)
    elif _release() < (5, 0) or net.dump().startswith("digraph"):
        actual = _classic_engine_device(net, requested)
    elif not len(net.getLayerNames()):
        # OpenCV has passed the whole model to onnxruntime, and only the target selects the device.
        actual = (
            OpenCVDevice("cuda", "cuda") if requested.target.startswith("cuda") else OpenCVDevice()
        )
    else:
        # The graph engine has CUDA from 5.1 on, and no other backend.
        actual = (
            _expected_device(requested)
            if requested.backend == "cuda" and _release() > (5, 0)
            else OpenCVDevice()
        )
    return OpenCVPlacement(requested, actual, frozenset(_LAYER_FALLBACK.findall(text)))
