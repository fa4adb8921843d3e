"""Hooks that record the OpenCV DNN networks that a program opens and runs.

A "task" is one of OpenCV's high-level classes, such as DetectionModel, which contains a network.
"""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Callable, ContextManager, Sequence

import cv2

from ...engines.base import InputTensors, LayerTime
from ...engines.opencv import layer_runs, simd_levels
from ...engines.opencv_devices import (
    OpenCVDevice,
    OpenCVPlacement,
    capture_opencv_log,
    constant_name,
    current_gpu,
    detect_placement,
)
from ..models import ModelRecorder, ProgramModel
from . import wrap_method

_BACKEND, _TARGET = "setPreferableBackend", "setPreferableTarget"
_SETTERS = (_BACKEND, _TARGET, "enableFusion", "enableWinograd")
# These task methods run a network from C++, so only the total time of a call can be recorded.
_WHOLE_TASKS = {
    "dnn_Model": ("predict",),
    "dnn_ClassificationModel": ("classify",),
    "dnn_DetectionModel": ("detect",),
    "dnn_KeypointsModel": ("estimate",),
    "dnn_SegmentationModel": ("segment",),
    "dnn_TextDetectionModel": ("detect", "detectTextRectangles"),
    "dnn_TextRecognitionModel": ("recognize",),
    "FaceDetectorYN": ("detect",),
    "FaceRecognizerSF": ("feature",),
}
# These tasks take a backend and a target when they are created, starting at this argument position.
_DEVICE_POSITIONS = {"FaceDetectorYN": 6, "FaceRecognizerSF": 2}


class _Net:
    """The settings and inputs that the program has given to one network or task."""

    def __init__(
        self, model: ProgramModel | None = None, read: Callable[[], Any] | None = None
    ) -> None:
        self.model = model
        self.read = read
        self.set_to: dict[str, Any] = {}
        self.inputs: InputTensors = {}
        self.scaling: dict[str, tuple[Any, dict[str, Any]]] = {}
        self.outputs: Any = ()
        # None from a change of device until the next inference, which shows where the network runs.
        self.placed: OpenCVPlacement | None = None
        self.gpu: int | None = None
        # For a task only: the settings of the task's network, OpenCV's log from configuring the
        # task, and the number of device requests that had been made at the task's last call.
        self.inherited: dict[str, Any] = {}
        self.log: list[str] = []
        self.requests_seen = 0

    @property
    def asked(self) -> OpenCVDevice:
        set_to = {**self.inherited, **self.set_to}
        backend = constant_name("DNN_BACKEND_", set_to.get(_BACKEND, 0))
        target = constant_name("DNN_TARGET_", set_to.get(_TARGET, 0))
        return OpenCVDevice("opencv" if backend == "default" else backend, target)

    def set(self, setter: str, value: Any) -> bool:
        """Records a setting, and returns whether the setting changes the device.

        Some programs repeat the same settings in every frame.
        """
        is_new = setter in (_BACKEND, _TARGET) and self.set_to.get(setter) != value
        self.set_to[setter] = value
        if is_new:
            self.placed = None
        return is_new

    def place(self, net: Any, log: list[str]) -> None:
        self.placed = (
            OpenCVPlacement()
            if self.asked == OpenCVDevice()
            else detect_placement(self.asked, net, log)
        )
        self.gpu = current_gpu() if self.placed.actual.is_cuda else None

    def facts(self) -> dict[str, str]:
        placed = self.placed or OpenCVPlacement()
        facts = {
            "runtime": f"opencv {cv2.__version__}",
            "provider": placed.actual.provider,
            "fallback": placed.fallback(),
            "threads": str(cv2.getNumThreads()),
            "simd": simd_levels(),
            **{name: str(own) for name, own in self.set_to.items() if name not in _SETTERS[:2]},
        }
        return {key: value for key, value in facts.items() if value is not None}


class _Profiled:
    """A second copy of a program's network, with the same settings and with profiling on."""

    def __init__(self, used: _Net) -> None:
        assert used.read
        self._used, self._net = used, used.read()
        for setter, value in used.set_to.items():
            getattr(self._net, setter)(value)
        if hasattr(self._net, "setProfilingMode"):
            self._net.setProfilingMode(getattr(cv2.dnn, "DNN_PROFILE_DETAILED"))  # noqa: B009
        self._ticks: list[Any] = []

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        def infer() -> Any:
            for name, tensor in feed.items():
                more, named = self._used.scaling[name]
                self._net.setInput(tensor, name, *more, **named)
            return self._net.forward(*self._used.outputs)

        return infer

    def note_run(self) -> None:
        self._ticks.append(self._net.getPerfProfile()[1])

    def profiled_runs(self) -> list[list[LayerTime]]:
        return layer_runs(self._net, self._ticks, self._used.placed or OpenCVPlacement())


def _named(result: Any) -> dict[str, Any]:
    several = result if isinstance(result, (list, tuple)) else [result]
    return {f"output {position + 1}": value for position, value in enumerate(several)}


def _logged_if(is_needed: bool) -> ContextManager[list[str]]:
    return capture_opencv_log() if is_needed else contextlib.nullcontext([])


def _has_run(net: Any) -> bool:
    try:
        return bool(net.getPerfProfile()[0])
    except cv2.error:
        return False


class _Tap:
    """The hooks for OpenCV. Each public method wraps a function or a method of the runtime."""

    def __init__(self, models: ModelRecorder) -> None:
        self._models = models
        # The keys are object ids, because a network accepts neither an attribute nor a weak
        # reference.
        self._nets: dict[int, _Net] = {}
        self._tasks: dict[int, _Net] = {}
        # The networks that were given a device but have not run yet. A task may be built from one
        # of them.
        self._waiting: dict[int, Any] = {}
        self._requests = 0

    def read(self, original: Any, *given: Any, **named: Any) -> Any:
        net = self._models.open(lambda: original(*given, **named))
        sources = [*given, *named.values()]
        files = [path for path in sources if isinstance(path, str) and os.path.isfile(path)]
        buffers = [item for item in sources if not isinstance(item, (str, int))]
        # If a model has a description file and a weight file, the larger weight file identifies it.
        source = max(files, key=os.path.getsize) if files else next(iter(buffers), None)
        model = self._models.model(source)
        whole = [
            os.path.abspath(item) if isinstance(item, str) and item in files else item
            for item in given
        ]
        self._nets[id(net)] = used = _Net(model, functools.partial(original, *whole, **named))
        model.build_information = cv2.getBuildInformation
        model.profiled = functools.partial(_Profiled, used)
        return net

    def set_to(self, setter: str, original: Any, net: Any, *given: Any, **named: Any) -> Any:
        result = original(net, *given, **named)
        used = self._nets.setdefault(id(net), _Net())
        if used.set(setter, [*given, *named.values()][0]) and used.asked != OpenCVDevice():
            self._waiting[id(net)] = net
            self._requests += 1
        return result

    def set_task_to(self, setter: str, original: Any, task: Any, *given: Any, **named: Any) -> Any:
        used = self._tasks.setdefault(id(task), _Net())
        is_new = used.set(setter, next(iter([*given, *named.values()]), None))
        with _logged_if(is_new and used.asked != OpenCVDevice()) as log:
            result = original(task, *given, **named)
        used.log += log
        return result

    def create(self, position: int, original: Any, *given: Any, **named: Any) -> Any:
        # If buffers are passed instead of files, an extra first argument names the format.
        has_buffers = len(given) > 1 and not isinstance(given[1], (str, os.PathLike))
        names = ("backend_id", "target_id")
        chosen = {**dict(zip(names, given[position + has_buffers :])), **named}
        used = _Net()
        used.set_to = {setter: chosen.get(name, 0) for setter, name in zip(_SETTERS, names)}
        with _logged_if(used.asked != OpenCVDevice()) as used.log:
            task = original(*given, **named)
        self._tasks[id(task)] = used
        return task

    def set_input(
        self, original: Any, net: Any, blob: Any, name: str = "", *more: Any, **named: Any
    ) -> Any:
        if self._models.is_copying_calls and (used := self._nets.get(id(net))):
            used.inputs.update(self._models.copied({name: blob}))
            used.scaling[name] = more, named
        return original(net, blob, name, *more, **named)

    def _first(self, used: _Net, net: Any, action: Callable[[], Any]) -> Any:
        """Runs an action in which OpenCV chooses the network's device, and records that device."""
        self._waiting.pop(id(net), None)
        with _logged_if(used.asked != OpenCVDevice()) as log:
            result = action()
        used.place(net, log)
        return result

    def _first_of_task(self, used: _Net, action: Callable[[], Any]) -> Any:
        used.requests_seen = self._requests
        with _logged_if(used.asked != OpenCVDevice() or bool(self._waiting)) as log:
            result = action()
        # A task shares the network that it was built from, so that network has now run too.
        net = next(filter(_has_run, list(self._waiting.values())), None)
        if net is not None:
            self._waiting.pop(id(net), None)
            used.inherited = self._nets[id(net)].set_to
        if net is not None or not used.placed:
            used.place(net, used.log + log)
            used.log = []
        return result

    def finalize(self, original: Any, net: Any) -> Any:
        used = self._nets.setdefault(id(net), _Net())
        action = functools.partial(original, net)
        return action() if used.placed else self._first(used, net, action)

    def _call(self, model: ProgramModel, used: _Net, action: Callable[[], Any], **more: Any) -> Any:
        model.facts = used.facts
        result = self._models.call(model, action, outputs=_named, **more)
        model.gpu = used.gpu
        return result

    def _unnamed(self, owner: Any) -> ProgramModel:
        """Returns the model of a task, or of a network that no `readNet` function created."""
        name = type(owner).__name__.replace("dnn_", "")
        model = self._models.by_name.get(name) or self._models.model(None, name)
        model.build_information = cv2.getBuildInformation
        return model

    def forward(self, original: Any, net: Any, *given: Any, **named: Any) -> Any:
        used = self._nets.get(id(net)) or self._nets.setdefault(id(net), _Net())
        used.outputs = (*given, *named.values())[:1]
        action = functools.partial(original, net, *given, **named)
        if not used.placed:
            action = functools.partial(self._first, used, net, action)
        return self._call(used.model or self._unnamed(net), used, action, inputs=used.inputs.copy)

    def whole_task(self, original: Any, task: Any, *given: Any, **named: Any) -> Any:
        used = self._tasks.get(id(task)) or self._tasks.setdefault(id(task), _Net())
        action = functools.partial(original, task, *given, **named)
        # A new task may reuse the id of a task that was freed.
        if not used.placed or used.requests_seen < self._requests:
            action = functools.partial(self._first_of_task, used, action)
        return self._call(self._unnamed(task), used, action)


def install_hooks(models: ModelRecorder) -> None:
    if not hasattr(cv2, "dnn"):
        return
    own, net = _Tap(models), getattr(cv2, "dnn_Net")  # noqa: B009
    for name in dir(cv2.dnn):
        if name.startswith("readNet"):
            wrap_method(cv2.dnn, name, models, own.read)
    for setter in _SETTERS:
        wrap_method(net, setter, models, functools.partial(own.set_to, setter))
    wrap_method(net, "setInput", models, own.set_input)
    wrap_method(net, "forward", models, own.forward)
    wrap_method(net, "finalizeNet", models, own.finalize)
    for setter in (_BACKEND, _TARGET) if hasattr(cv2, "dnn_Model") else ():
        task = getattr(cv2, "dnn_Model")  # noqa: B009
        wrap_method(task, setter, models, functools.partial(own.set_task_to, setter))
    for kind, position in _DEVICE_POSITIONS.items():
        for owner, name in ((getattr(cv2, kind, None), "create"), (cv2, f"{kind}_create")):
            wrap_method(owner, name, models, functools.partial(own.create, position))
    for kind, methods in _WHOLE_TASKS.items():
        for method in methods if hasattr(cv2, kind) else ():
            wrap_method(getattr(cv2, kind), method, models, own.whole_task)
