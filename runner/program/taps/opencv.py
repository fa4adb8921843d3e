from __future__ import annotations

import functools
import os
from typing import Any, Callable, Sequence

import cv2

from ...engines.base import Feed, LayerTime
from ...engines.opencv import layer_runs, simd_levels
from ..models import Model, Models
from . import replace

_SETTERS = ("setPreferableBackend", "setPreferableTarget", "enableFusion", "enableWinograd")
_CONSTANTS = {"setPreferableBackend": "DNN_BACKEND_", "setPreferableTarget": "DNN_TARGET_"}
# These run a network from C++, so only their time can be seen.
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


def _word(setter: str, value: Any) -> str:
    prefix = _CONSTANTS.get(setter)
    names = [n for n in dir(cv2.dnn) if prefix and n.startswith(prefix)]
    found = (n[len(prefix or "") :].lower() for n in names if getattr(cv2.dnn, n) == value)
    return next(found, str(value))


def _facts(set_to: dict[str, Any]) -> dict[str, str]:
    words = {name: _word(name, value) for name, value in set_to.items()}
    backend, target = words.pop(_SETTERS[0], "opencv"), words.pop(_SETTERS[1], "cpu")
    return {
        "runtime": f"opencv {cv2.__version__}",
        "provider": f"{backend}/{target}",
        "threads": str(cv2.getNumThreads()),
        "simd": simd_levels(),
        **words,
    }


class _Net:
    """What the program has done to one network."""

    def __init__(self, model: Model, read: Callable[[], Any]) -> None:
        self.model = model
        self.read = read
        self.set_to: dict[str, Any] = {}
        self.inputs: Feed = {}
        self.scaling: dict[str, tuple[Any, dict[str, Any]]] = {}
        self.outputs: Any = ()


class _Profiled:
    def __init__(self, used: _Net) -> None:
        self._used, self._net = used, used.read()
        for setter, value in used.set_to.items():
            getattr(self._net, setter)(value)
        if hasattr(self._net, "setProfilingMode"):
            self._net.setProfilingMode(getattr(cv2.dnn, "DNN_PROFILE_DETAILED"))  # noqa: B009
        self._ticks: list[Any] = []

    def bind(self, feed: Feed) -> Callable[[], Sequence[Any]]:
        def infer() -> Any:
            for name, tensor in feed.items():
                more, named = self._used.scaling[name]
                self._net.setInput(tensor, name, *more, **named)
            return self._net.forward(*self._used.outputs)

        return infer

    def note_run(self) -> None:
        self._ticks.append(self._net.getPerfProfile()[1])

    def profiled_runs(self) -> list[list[LayerTime]]:
        target = _facts(self._used.set_to)["provider"].partition("/")[2]
        return layer_runs(self._net, self._ticks, target.upper(), set())


def _named(result: Any) -> dict[str, Any]:
    several = result if isinstance(result, (list, tuple)) else [result]
    return {f"output {position + 1}": value for position, value in enumerate(several)}


class _Tap:
    def __init__(self, models: Models) -> None:
        self._models = models
        # By id: a network takes neither an attribute nor a weak reference.
        self._nets: dict[int, _Net] = {}

    def read(self, original: Any, *given: Any, **named: Any) -> Any:
        net = self._models.open(lambda: original(*given, **named))
        sources = [*given, *named.values()]
        files = [path for path in sources if isinstance(path, str) and os.path.isfile(path)]
        buffers = [item for item in sources if not isinstance(item, (str, int))]
        # Of a description and its weights, the weights.
        source = max(files, key=os.path.getsize) if files else next(iter(buffers), None)
        model = self._models.model(source)
        whole = [
            os.path.abspath(item) if isinstance(item, str) and item in files else item
            for item in given
        ]
        self._nets[id(net)] = used = _Net(model, functools.partial(original, *whole, **named))
        model.facts = functools.partial(_facts, used.set_to)
        model.build_information = cv2.getBuildInformation
        model.profiled = functools.partial(_Profiled, used)
        return net

    def set_to(self, setter: str, original: Any, net: Any, *given: Any, **named: Any) -> Any:
        if used := self._nets.get(id(net)):
            used.set_to[setter] = next(iter([*given, *named.values()]), None)
        return original(net, *given, **named)

    def set_input(
        self, original: Any, net: Any, blob: Any, name: str = "", *more: Any, **named: Any
    ) -> Any:
        if self._models.is_keeping and (used := self._nets.get(id(net))):
            used.inputs.update(self._models.copied({name: blob}))
            used.scaling[name] = more, named
        return original(net, blob, name, *more, **named)

    def forward(self, original: Any, net: Any, *given: Any, **named: Any) -> Any:
        used = self._nets.get(id(net))
        if not used:
            return self.whole_task(original, net, *given, **named)
        used.outputs = (*given, *named.values())[:1]
        action = functools.partial(original, net, *given, **named)
        return self._models.call(used.model, action, used.inputs.copy, _named)

    def whole_task(self, original: Any, task: Any, *given: Any, **named: Any) -> Any:
        name = type(task).__name__.replace("dnn_", "")
        model = self._models.by_name.get(name) or self._models.model(None, name)
        model.facts = functools.partial(_facts, {})
        model.build_information = cv2.getBuildInformation
        action = functools.partial(original, task, *given, **named)
        return self._models.call(model, action, outputs=_named)


def tap(models: Models) -> None:
    if not hasattr(cv2, "dnn"):
        return
    own, net = _Tap(models), getattr(cv2, "dnn_Net")  # noqa: B009
    for name in dir(cv2.dnn):
        if name.startswith("readNet"):
            replace(cv2.dnn, name, models, own.read)
    for setter in _SETTERS:
        replace(net, setter, models, functools.partial(own.set_to, setter))
    replace(net, "setInput", models, own.set_input)
    replace(net, "forward", models, own.forward)
    for kind, methods in _WHOLE_TASKS.items():
        for method in methods if hasattr(cv2, kind) else ():
            replace(getattr(cv2, kind), method, models, own.whole_task)
