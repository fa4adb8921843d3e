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

_MODEL_ATTRIBUTE = "_matrix_model"


class _ProfiledCompiledModel(CompiledOpenVINOModel):
    """A second compilation of a program's model, with the performance counters on."""

    def __init__(
        self,
        compile_: Callable[..., Any],
        config: dict[Any, Any],
        device: str,
        node_devices: Callable[[], dict[str, str]],
    ) -> None:
        # The counters belong to one device, so AUTO must not start on another device.
        no_fallback = {"ENABLE_STARTUP_FALLBACK": "NO"} if device.startswith("AUTO") else {}
        super().__init__(
            compile_({**config, **no_fallback, "PERF_COUNT": "YES"}), device, node_devices
        )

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


def _named_outputs(results: Any) -> dict[str, Any]:
    return {
        min(port.get_names(), default=f"output_{position}"): value
        for position, (port, value) in enumerate(results.items())
    }


class _OpenVINOHooks:
    """The hooks for OpenVINO. Each public method wraps a method of the runtime."""

    def __init__(self, recorder: ModelRecorder) -> None:
        self._recorder = recorder
        # The recorded model for each object that `read_model` returned, by the object's id.
        self._sources: dict[int, Any] = {}
        # For each model name: the last device that failed to compile the model, and the reason.
        self._compile_failures: dict[str, tuple[str, str]] = {}

    def read(self, original: Any, core: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        parsed = self._recorder.open(lambda: original(core, model, *args, **kwargs))
        self._sources[id(parsed)] = self._recorder.model(model)
        return parsed

    def compile(
        self,
        original: Any,
        core: Any,
        model: Any,
        device_name: str | None = None,
        config: dict[Any, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        device = _with_priorities(device_name or "AUTO", config or {})
        try:
            compiled = self._recorder.open(
                lambda: original(core, model, device_name, config, **kwargs)
            )
        except RuntimeError as error:
            # Programs often catch this error, and compile for the CPU instead.
            self._compile_failures[self._model_of(model).name] = device, error_reason(error)
            raise
        program_model = self._model_of(model)
        model = os.path.abspath(model) if isinstance(model, (str, os.PathLike)) else model
        setattr(compiled, _MODEL_ATTRIBUTE, program_model)
        recompile = functools.partial(original, core, model, device_name, **kwargs)
        node_devices = functools.partial(device_of_each_node, core, model, device)
        program_model.facts = functools.partial(
            self._facts, program_model.name, core, compiled, device
        )
        program_model.profiled = functools.partial(
            _ProfiledCompiledModel, recompile, config or {}, device, node_devices
        )
        return compiled

    def _model_of(self, source: Any) -> ProgramModel:
        if isinstance(source, (str, os.PathLike, bytes)):
            return self._recorder.model(source)
        return self._sources.get(id(source)) or self._recorder.model(
            None, source.get_friendly_name()
        )

    def _facts(self, name: str, core: Any, compiled: Any, device: str) -> dict[str, str]:
        reader = CompiledOpenVINOModel(compiled, device)
        facts, fallback = reader.facts(), reader.fallback(core)
        failed_device, reason = self._compile_failures.get(name, ("CPU", ""))
        if not fallback and (
            accelerator := devices.skipped_accelerator(failed_device, facts["provider"].split(", "))
        ):
            unavailable = devices.unavailable_reason(accelerator, core.available_devices)
            fallback = fallback_fact(accelerator, unavailable or reason.rstrip("."))
        return {**facts, "fallback": fallback} if fallback else facts

    def new_request(self, original: Any, compiled: Any) -> Any:
        request = original(compiled)
        setattr(request, _MODEL_ATTRIBUTE, getattr(compiled, _MODEL_ATTRIBUTE, None))
        return request

    def new_queue(self, original: Any, queue: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        original(queue, model, *args, **kwargs)
        setattr(queue, _MODEL_ATTRIBUTE, getattr(model, _MODEL_ATTRIBUTE, None))

    def infer(
        self, original: Any, request: Any, inputs: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        action = functools.partial(original, request, inputs, *args, **kwargs)
        if not (model := getattr(request, _MODEL_ATTRIBUTE, None)):
            return action()
        return self._recorder.call(
            model, action, lambda: self._recorder.copied(_as_feed(inputs)), _named_outputs
        )

    def start(
        self, original: Any, owner: Any, inputs: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        action = functools.partial(original, owner, inputs, *args, **kwargs)
        if not (model := getattr(owner, _MODEL_ATTRIBUTE, None)):
            return action()
        self._recorder.is_asynchronous = True
        return self._recorder.call(model, action, lambda: self._recorder.copied(_as_feed(inputs)))


def install_hooks(recorder: ModelRecorder) -> None:
    hooks = _OpenVINOHooks(recorder)
    wrap_method(ov.Core, "read_model", recorder, hooks.read)
    wrap_method(ov.Core, "compile_model", recorder, hooks.compile)
    wrap_method(ov.CompiledModel, "create_infer_request", recorder, hooks.new_request)
    wrap_method(ov.InferRequest, "infer", recorder, hooks.infer)
    wrap_method(ov.InferRequest, "start_async", recorder, hooks.start)
    wrap_method(ov.AsyncInferQueue, "__init__", recorder, hooks.new_queue)
    wrap_method(ov.AsyncInferQueue, "start_async", recorder, hooks.start)
