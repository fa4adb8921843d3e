"""Copies one call of a program's PyTorch model, and replays it under the profiler."""

from __future__ import annotations

import contextlib
import copy
import enum
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np
import torch

from ...engines.base import InputTensors, LayerTime
from ...engines.torch_profile import TorchProfile
from ..models import ModelRecorder
from .torch_models import WatchedModule
from .torch_tensors import MAX_TENSORS, copied_array, parts_of

# Runs an action with each module in a span. The second argument holds the modules' paths by id.
ReplayRunner = Callable[[Callable[[], Any], Any], Any]
_PLAIN_TYPES = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device, torch.Size)
_MAX_DEPTH = 6


class _TensorSlot(NamedTuple):
    """Stands for a tensor among the arguments. `device` is None for a NumPy array."""

    name: str
    device: Any
    dtype: Any
    strides: tuple[int, ...] | None


class _Feed(dict):  # type: ignore[type-arg]
    """The input arrays of a call, together with the call that they belong to."""

    call: ReplayedCall


def _rebuilt(container: Any, parts: list[tuple[Any, Any]]) -> Any:
    if isinstance(container, (list, tuple)):
        values = [value for _, value in parts]
        return (
            type(container)(*values) if hasattr(container, "_fields") else type(container)(values)
        )
    rebuilt = copy.copy(container)
    for key, value in parts:
        rebuilt[key] = value
    return rebuilt


def _filled(template: Any, feed: InputTensors) -> Any:
    if isinstance(template, _TensorSlot):
        if template.device is None:
            return feed[template.name].copy()
        tensor = torch.from_numpy(feed[template.name]).to(
            template.device, template.dtype, copy=True
        )
        if template.strides:
            return tensor.new_empty_strided(tensor.shape, template.strides).copy_(tensor)
        return tensor
    parts = None if isinstance(template, _PLAIN_TYPES) else parts_of(template)
    return _rebuilt(template, [(k, _filled(v, feed)) for k, v in parts]) if parts else template


class ReplayedCall:
    """A call of a model, with the modes that were in force."""

    def __init__(
        self,
        watched: WatchedModule,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: ReplayRunner,
    ) -> None:
        self.watched, self._function, self._run = watched, function, run
        self._arguments: Any = args, kwargs
        self._tensors: dict[str, Any] = {}
        # An argument such as a cache or a streamer has a state, which a replay would change.
        self._is_repeatable = True
        self._modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        self._autocast = watched.facts.get("autocast", "off")

    def _template(self, value: Any, name: str, depth: int = 0) -> Any:
        if isinstance(value, (torch.Tensor, np.ndarray)) and len(self._tensors) < MAX_TENSORS:
            self._tensors[name] = value
            if isinstance(value, np.ndarray):
                return _TensorSlot(name, None, None, None)
            is_dense = value.layout == torch.strided and not getattr(value, "is_nested", False)
            is_last = is_dense and value.is_contiguous(memory_format=torch.channels_last)
            return _TensorSlot(name, value.device, value.dtype, value.stride() if is_last else None)
        if isinstance(value, _PLAIN_TYPES) or type(value).__name__.endswith("Config"):
            return value
        if depth < _MAX_DEPTH and (parts := parts_of(value)) is not None:
            inner = [(k, self._template(v, f"{name}.{k}", depth + 1)) for k, v in parts]
            with contextlib.suppress(TypeError, ValueError):
                return _rebuilt(value, inner)
        self._is_repeatable = False
        return None

    def copy_inputs(self, recorder: ModelRecorder) -> InputTensors:
        args, kwargs = self._arguments
        with recorder.untimed():
            self._arguments = (
                [self._template(value, f"input{index or ''}") for index, value in enumerate(args)],
                {name: self._template(value, name) for name, value in kwargs.items()},
            )
            arrays = {name: copied_array(tensor) for name, tensor in self._tensors.items()}
            self._tensors.clear()
        feed = _Feed(recorder.copied(arrays))
        if not self._is_repeatable:
            # A call with a missing input is never replayed.
            feed["other arguments"] = None
        elif recorder.keeps_calls and self.watched.model:
            feed.call = self
            self.watched.model.profiled = _ProfiledModule
        return feed

    def bind(self, feed: InputTensors) -> Callable[[], Any]:
        module, device_type = self.watched.reference(), self.watched.device_type
        # A span inside compiled code would make PyTorch compile the model again.
        is_labelled = not (self.watched.is_compiled or isinstance(module, torch.jit.ScriptModule))
        paths = {id(inner): path for path, inner in module.named_modules()} if is_labelled else None
        dtype = getattr(torch, self._autocast, None)
        with torch.inference_mode(self._modes[0]):
            arguments = _filled(self._arguments, feed)

        def replay() -> Any:
            # A model may add its results to a dict that it was given.
            args, kwargs = _filled(arguments, feed)
            autocast = torch.autocast(device_type, dtype) if dtype else contextlib.nullcontext()
            with torch.inference_mode(self._modes[0]), torch.set_grad_enabled(self._modes[1]):  # noqa: SIM117
                with autocast:
                    return self._run(lambda: self._function(*args, **kwargs), paths)

        return replay


@contextlib.contextmanager
def _state_restored(watched: WatchedModule) -> Iterator[None]:
    """Restores the random numbers, and the buffers that a module in training mode updates."""
    module, gpu = watched.reference(), watched.model and watched.model.gpu
    inner = (inner for inner in module.modules() if getattr(inner, "training", False))
    buffers = [(b, b.clone()) for part in inner for b in part.buffers(recurse=False)]
    with torch.random.fork_rng(devices=[] if gpu is None else [gpu]):
        yield
    with torch.inference_mode():
        for buffer, saved in buffers:
            buffer.data.copy_(saved)


class _ProfiledModule:
    """Profiles the program's own module, because a copy would double the memory."""

    def __init__(self) -> None:
        self._profile = TorchProfile(sums_repeats=True)
        self._restorers = contextlib.ExitStack()
        self._watched: WatchedModule

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        assert isinstance(feed, _Feed)
        watched = self._watched = feed.call.watched
        replay = feed.call.bind(feed)
        self._restorers.enter_context(_state_restored(watched))

        def run() -> Sequence[Any]:
            replay()
            if watched.model and watched.model.gpu is not None:
                torch.cuda.synchronize(watched.model.gpu)
            return ()

        # A call that cannot be repeated fails here, where it costs only this model's layers.
        run()
        return lambda: self._profile.run(run)

    def note_run(self) -> None:
        """Does nothing, because the profiler collects every run."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        watched = self._watched
        with self._restorers:
            return self._profile.layer_times(watched.device_type, watched.is_compiled)
