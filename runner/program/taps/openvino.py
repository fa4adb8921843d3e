from __future__ import annotations

import functools
import os
from typing import Any, Callable, Sequence

import openvino as ov

from ...engines.base import Feed
from ...engines.openvino import Compiled
from ..models import Models
from . import replace

if not hasattr(ov, "Core"):
    import openvino.runtime as ov  # type: ignore[no-redef,unused-ignore]

_MODEL = "_matrix_model"


class _Profiled(Compiled):
    def __init__(self, compile_: Callable[..., Any], config: dict[Any, Any], device: str) -> None:
        super().__init__(compile_({**config, "PERF_COUNT": "YES"}), device)

    def bind(self, feed: Feed) -> Callable[[], Sequence[Any]]:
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


def _named(results: Any) -> dict[str, Any]:
    return {
        min(port.get_names(), default=f"output_{position}"): value
        for position, (port, value) in enumerate(results.items())
    }


class _Tap:
    def __init__(self, models: Models) -> None:
        self._models = models
        # By the id of what `read_model` returned.
        self._sources: dict[int, Any] = {}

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
        compiled = self._models.open(lambda: original(core, model, device_name, config, **named))
        if isinstance(model, (str, os.PathLike, bytes)):
            found = self._models.model(model)
            model = model if isinstance(model, bytes) else os.path.abspath(model)
        else:
            found = self._sources.get(id(model)) or self._models.model(
                None, model.get_friendly_name()
            )
        setattr(compiled, _MODEL, found)
        device = device_name or "AUTO"
        again = functools.partial(original, core, model, device_name, **named)
        found.facts = lambda: Compiled(compiled, device).facts()
        found.profiled = functools.partial(_Profiled, again, config or {}, device)
        return compiled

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


def tap(models: Models) -> None:
    own = _Tap(models)
    replace(ov.Core, "read_model", models, own.read)
    replace(ov.Core, "compile_model", models, own.compile)
    replace(ov.CompiledModel, "create_infer_request", models, own.new_request)
    replace(ov.InferRequest, "infer", models, own.infer)
    replace(ov.InferRequest, "start_async", models, own.start)
    replace(ov.AsyncInferQueue, "__init__", models, own.new_queue)
    replace(ov.AsyncInferQueue, "start_async", models, own.start)
