"""Hooks that record the OpenVINO models that a program compiles and runs."""

from __future__ import annotations

import functools
import os
from typing import Any, Callable, Sequence

import openvino as ov

from ...engines import openvino_devices as devices
from ...engines.base import InputTensors, fallback_fact
from ...engines.openvino import CompiledOpenVINOModel, device_of_each_node, error_reason
from ..models import ModelRecorder, ProgramModel
from . import wrap_method

if not hasattr(ov, "Core"):
    import openvino.runtime as ov  # type: ignore[no-redef,unused-ignore]

_MODEL = "_matrix_model"


class _Profiled(CompiledOpenVINOModel):
    """A second compilation of a program's model, with the performance counters on."""

    def __init__(
        self,
        compile_: Callable[..., Any],
        config: dict[Any, Any],
        device: str,
        split: Callable[[], dict[str, str]],
    ) -> None:
        # The counters belong to one device, so AUTO must not start on another device.
        settled = {"ENABLE_STARTUP_FALLBACK": "NO"} if device.startswith("AUTO") else {}
        super().__init__(compile_({**config, **settled, "PERF_COUNT": "YES"}), device, split)

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        return functools.partial(self._request.infer, feed)


def _as_feed(inputs: Any) -> dict[Any, Any]:
    if not isinstance(inputs, dict):
        listed = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        inputs = {} if inputs is None else dict(enumerate(listed))
    return {
        key if isinstance(key, (int, str)) else key.get_any_name(): (
            value.data if isinstance(value, ov.Tensor) else value
        )
        for key, value in inputs.items()
    }


def _with_priorities(device: str, config: dict[Any, Any]) -> str:
    """Returns the device name with its list of devices, as in `AUTO:GPU,CPU`.

    A program may also pass that list to a virtual device as a property.
    """
    listed = config.get("MULTI_DEVICE_PRIORITIES")
    return f"{device}:{listed}" if listed and ":" not in device else device


def _named(results: Any) -> dict[str, Any]:
    return {
        min(port.get_names(), default=f"output_{position}"): value
        for position, (port, value) in enumerate(results.items())
    }


class _Tap:
    """The hooks for OpenVINO. Each public method wraps a method of the runtime."""

    def __init__(self, models: ModelRecorder) -> None:
        self._models = models
        # The recorded model for each object that `read_model` returned, by the object's id.
        self._sources: dict[int, Any] = {}
        # For each model name: the last device that failed to compile the model, and the reason.
        self._refused: dict[str, tuple[str, str]] = {}

    def read(self, original: Any, core: Any, model: Any, *more: Any, **named: Any) -> Any:
        read = self._models.open(lambda: original(core, model, *more, **named))
        self._sources[id(read)] = self._models.model(model)
        return read

    def compile(
        self,
        original: Any,
        core: Any,
        model: Any,
        device_name: str | None = None,
        config: dict[Any, Any] | None = None,
        **named: Any,
    ) -> Any:
        device = _with_priorities(device_name or "AUTO", config or {})
        try:
            compiled = self._models.open(
                lambda: original(core, model, device_name, config, **named)
            )
        except RuntimeError as error:
            # Programs often catch this error, and compile for the CPU instead.
            self._refused[self._model_of(model).name] = device, error_reason(error)
            raise
        found = self._model_of(model)
        model = os.path.abspath(model) if isinstance(model, (str, os.PathLike)) else model
        setattr(compiled, _MODEL, found)
        again = functools.partial(original, core, model, device_name, **named)
        split = functools.partial(device_of_each_node, core, model, device)
        found.facts = functools.partial(self._facts, found.name, core, compiled, device)
        found.profiled = functools.partial(_Profiled, again, config or {}, device, split)
        return compiled

    def _model_of(self, source: Any) -> ProgramModel:
        if isinstance(source, (str, os.PathLike, bytes)):
            return self._models.model(source)
        return self._sources.get(id(source)) or self._models.model(None, source.get_friendly_name())

    def _facts(self, name: str, core: Any, compiled: Any, device: str) -> dict[str, str]:
        read = CompiledOpenVINOModel(compiled, device)
        facts, fallback = read.facts(), read.fallback(core)
        tried, reason = self._refused.get(name, ("CPU", ""))
        if not fallback and (
            wanted := devices.skipped_accelerator(tried, facts["provider"].split(", "))
        ):
            absent = devices.unavailable_reason(wanted, core.available_devices)
            fallback = fallback_fact(wanted, absent or reason.rstrip("."))
        return {**facts, "fallback": fallback} if fallback else facts

    def new_request(self, original: Any, compiled: Any) -> Any:
        request = original(compiled)
        setattr(request, _MODEL, getattr(compiled, _MODEL, None))
        return request

    def new_queue(self, original: Any, queue: Any, model: Any, *more: Any, **named: Any) -> None:
        original(queue, model, *more, **named)
        setattr(queue, _MODEL, getattr(model, _MODEL, None))

    def infer(
        self, original: Any, request: Any, inputs: Any = None, *more: Any, **named: Any
    ) -> Any:
        action = functools.partial(original, request, inputs, *more, **named)
        if not (model := getattr(request, _MODEL, None)):
            return action()
        return self._models.call(
            model, action, lambda: self._models.copied(_as_feed(inputs)), _named
        )

    def start(self, original: Any, owner: Any, inputs: Any = None, *more: Any, **named: Any) -> Any:
        action = functools.partial(original, owner, inputs, *more, **named)
        if not (model := getattr(owner, _MODEL, None)):
            return action()
        self._models.is_asynchronous = True
        return self._models.call(model, action, lambda: self._models.copied(_as_feed(inputs)))


def install_hooks(models: ModelRecorder) -> None:
    own = _Tap(models)
    wrap_method(ov.Core, "read_model", models, own.read)
    wrap_method(ov.Core, "compile_model", models, own.compile)
    wrap_method(ov.CompiledModel, "create_infer_request", models, own.new_request)
    wrap_method(ov.InferRequest, "infer", models, own.infer)
    wrap_method(ov.InferRequest, "start_async", models, own.start)
    wrap_method(ov.AsyncInferQueue, "__init__", models, own.new_queue)
    wrap_method(ov.AsyncInferQueue, "start_async", models, own.start)
