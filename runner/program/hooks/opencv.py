"""Hooks that record the OpenCV DNN networks that a program opens and runs.

A "task" is one of OpenCV's high-level classes, such as DetectionModel, which contains a network.
"""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Callable, ContextManager, Sequence

import cv2

from ...cuda_support import opencv_support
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
_TASK_METHODS = {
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


class _NetState:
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
        self.placement: OpenCVPlacement | None = None
        self.gpu: int | None = None
        # For a task only: the settings of the task's network, OpenCV's log from configuring the
        # task, and the number of device requests that had been made at the task's last call.
        self.inherited: dict[str, Any] = {}
        self.log: list[str] = []
        self.requests_at_last_call = 0

    @property
    def requested(self) -> OpenCVDevice:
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
            self.placement = None
        return is_new

    def detect_device(self, net: Any, log: list[str]) -> None:
        self.placement = (
            OpenCVPlacement()
            if self.requested == OpenCVDevice()
            else detect_placement(self.requested, net, log)
        )
        self.gpu = current_gpu() if self.placement.actual.is_cuda else None

    def facts(self) -> dict[str, str]:
        placement = self.placement or OpenCVPlacement()
        facts = {
            "runtime": f"opencv {cv2.__version__}",
            "provider": placement.actual.provider,
            "fallback": placement.fallback(),
            "cuda_support": opencv_support(cv2) if placement.actual.is_cpu else None,
            "threads": str(cv2.getNumThreads()),
            "simd": simd_levels(),
            **{name: str(value) for name, value in self.set_to.items() if name not in _SETTERS[:2]},
        }
        return {key: value for key, value in facts.items() if value is not None}


class _ProfiledNet:
    """A second copy of a program's network, with the same settings and with profiling on."""

    def __init__(self, state: _NetState) -> None:
        assert state.read
        self._state, self._net = state, state.read()
        for setter, value in state.set_to.items():
            getattr(self._net, setter)(value)
        if hasattr(self._net, "setProfilingMode"):
            self._net.setProfilingMode(getattr(cv2.dnn, "DNN_PROFILE_DETAILED"))  # noqa: B009
        self._ticks: list[Any] = []

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        def infer() -> Any:
            for name, tensor in feed.items():
                extra, kwargs = self._state.scaling[name]
                self._net.setInput(tensor, name, *extra, **kwargs)
            return self._net.forward(*self._state.outputs)

        return infer

    def note_run(self) -> None:
        self._ticks.append(self._net.getPerfProfile()[1])

    def profiled_runs(self) -> list[list[LayerTime]]:
        return layer_runs(self._net, self._ticks, self._state.placement or OpenCVPlacement())


def _named_outputs(result: Any) -> dict[str, Any]:
    outputs = result if isinstance(result, (list, tuple)) else [result]
    return {f"output {position + 1}": value for position, value in enumerate(outputs)}


def _capture_log_if(is_needed: bool) -> ContextManager[list[str]]:
    return capture_opencv_log() if is_needed else contextlib.nullcontext([])


def _has_run(net: Any) -> bool:
    try:
        return bool(net.getPerfProfile()[0])
    except cv2.error:
        return False


class _OpenCVHooks:
    """The hooks for OpenCV. Each public method wraps a function or a method of the runtime."""

    def __init__(self, recorder: ModelRecorder) -> None:
        self._recorder = recorder
        # The keys are object ids, because a network accepts neither an attribute nor a weak
        # reference.
        self._nets: dict[int, _NetState] = {}
        self._tasks: dict[int, _NetState] = {}
        # The networks that were given a device but have not run yet. A task may be built from one
        # of them.
        self._not_yet_run: dict[int, Any] = {}
        self._requests = 0

    def read(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        net = self._recorder.open(lambda: original(*args, **kwargs))
        sources = [*args, *kwargs.values()]
        files = [path for path in sources if isinstance(path, str) and os.path.isfile(path)]
        buffers = [argument for argument in sources if not isinstance(argument, (str, int))]
        # If a model has a description file and a weight file, the larger weight file identifies it.
        source = max(files, key=os.path.getsize) if files else next(iter(buffers), None)
        model = self._recorder.model(source)
        absolute_args = [
            os.path.abspath(argument)
            if isinstance(argument, str) and argument in files
            else argument
            for argument in args
        ]
        self._nets[id(net)] = state = _NetState(
            model, functools.partial(original, *absolute_args, **kwargs)
        )
        model.build_information = cv2.getBuildInformation
        model.profiled = functools.partial(_ProfiledNet, state)
        return net

    def set_to(self, setter: str, original: Any, net: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(net, *args, **kwargs)
        state = self._nets.setdefault(id(net), _NetState())
        if state.set(setter, [*args, *kwargs.values()][0]) and state.requested != OpenCVDevice():
            self._not_yet_run[id(net)] = net
            self._requests += 1
        return result

    def configure_task(
        self, setter: str, original: Any, task: Any, *args: Any, **kwargs: Any
    ) -> Any:
        state = self._tasks.setdefault(id(task), _NetState())
        is_new = state.set(setter, next(iter([*args, *kwargs.values()]), None))
        with _capture_log_if(is_new and state.requested != OpenCVDevice()) as log:
            result = original(task, *args, **kwargs)
        state.log += log
        return result

    def create(self, position: int, original: Any, *args: Any, **kwargs: Any) -> Any:
        # If buffers are passed instead of files, an extra first argument names the format.
        has_buffers = len(args) > 1 and not isinstance(args[1], (str, os.PathLike))
        names = ("backend_id", "target_id")
        device_arguments = {**dict(zip(names, args[position + has_buffers :])), **kwargs}
        state = _NetState()
        state.set_to = {
            setter: device_arguments.get(name, 0) for setter, name in zip(_SETTERS, names)
        }
        with _capture_log_if(state.requested != OpenCVDevice()) as state.log:
            task = original(*args, **kwargs)
        self._tasks[id(task)] = state
        return task

    def set_input(
        self, original: Any, net: Any, blob: Any, name: str = "", *extra: Any, **kwargs: Any
    ) -> Any:
        if self._recorder.is_copying_calls and (state := self._nets.get(id(net))):
            state.inputs.update(self._recorder.copied({name: blob}))
            state.scaling[name] = extra, kwargs
        return original(net, blob, name, *extra, **kwargs)

    def _run_and_detect_device(self, state: _NetState, net: Any, action: Callable[[], Any]) -> Any:
        """Runs an action in which OpenCV chooses the network's device, and records that device."""
        self._not_yet_run.pop(id(net), None)
        with _capture_log_if(state.requested != OpenCVDevice()) as log:
            result = action()
        state.detect_device(net, log)
        return result

    def _run_task_and_detect_device(self, state: _NetState, action: Callable[[], Any]) -> Any:
        state.requests_at_last_call = self._requests
        with _capture_log_if(state.requested != OpenCVDevice() or bool(self._not_yet_run)) as log:
            result = action()
        # A task shares the network that it was built from, so that network has now run too.
        net = next(filter(_has_run, list(self._not_yet_run.values())), None)
        if net is not None:
            self._not_yet_run.pop(id(net), None)
            state.inherited = self._nets[id(net)].set_to
        if net is not None or not state.placement:
            state.detect_device(net, state.log + log)
            state.log = []
        return result

    def finalize(self, original: Any, net: Any) -> Any:
        state = self._nets.setdefault(id(net), _NetState())
        action = functools.partial(original, net)
        return action() if state.placement else self._run_and_detect_device(state, net, action)

    def _call(
        self, model: ProgramModel, state: _NetState, action: Callable[[], Any], **extra: Any
    ) -> Any:
        model.facts = state.facts
        result = self._recorder.call(model, action, outputs=_named_outputs, **extra)
        model.gpu = state.gpu
        return result

    def _model_without_file(self, owner: Any) -> ProgramModel:
        """Returns the model of a task, or of a network that no `readNet` function created."""
        name = type(owner).__name__.replace("dnn_", "")
        model = self._recorder.by_name.get(name) or self._recorder.model(None, name)
        model.build_information = cv2.getBuildInformation
        return model

    def forward(self, original: Any, net: Any, *args: Any, **kwargs: Any) -> Any:
        state = self._nets.get(id(net)) or self._nets.setdefault(id(net), _NetState())
        state.outputs = (*args, *kwargs.values())[:1]
        action = functools.partial(original, net, *args, **kwargs)
        if not state.placement:
            action = functools.partial(self._run_and_detect_device, state, net, action)
        return self._call(
            state.model or self._model_without_file(net), state, action, inputs=state.inputs.copy
        )

    def run_task(self, original: Any, task: Any, *args: Any, **kwargs: Any) -> Any:
        state = self._tasks.get(id(task)) or self._tasks.setdefault(id(task), _NetState())
        action = functools.partial(original, task, *args, **kwargs)
        # A new task may reuse the id of a task that was freed.
        if not state.placement or state.requests_at_last_call < self._requests:
            action = functools.partial(self._run_task_and_detect_device, state, action)
        return self._call(self._model_without_file(task), state, action)


def install_hooks(recorder: ModelRecorder) -> None:
    if not hasattr(cv2, "dnn"):
        return
    hooks, net = _OpenCVHooks(recorder), getattr(cv2, "dnn_Net")  # noqa: B009
    for name in dir(cv2.dnn):
        if name.startswith("readNet"):
            wrap_method(cv2.dnn, name, recorder, hooks.read)
    for setter in _SETTERS:
        wrap_method(net, setter, recorder, functools.partial(hooks.set_to, setter))
    wrap_method(net, "setInput", recorder, hooks.set_input)
    wrap_method(net, "forward", recorder, hooks.forward)
    wrap_method(net, "finalizeNet", recorder, hooks.finalize)
    for setter in (_BACKEND, _TARGET) if hasattr(cv2, "dnn_Model") else ():
        task = getattr(cv2, "dnn_Model")  # noqa: B009
        wrap_method(task, setter, recorder, functools.partial(hooks.configure_task, setter))
    for class_name, position in _DEVICE_POSITIONS.items():
        for owner, name in (
            (getattr(cv2, class_name, None), "create"),
            (cv2, f"{class_name}_create"),
        ):
            wrap_method(owner, name, recorder, functools.partial(hooks.create, position))
    for class_name, methods in _TASK_METHODS.items():
        for method in methods if hasattr(cv2, class_name) else ():
            wrap_method(getattr(cv2, class_name), method, recorder, hooks.run_task)
