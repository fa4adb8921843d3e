"""Hooks that record the calls of a program's PyTorch models.

The outermost call of a module that has weights is one inference. The calls inside it take a path
that is as short as PyTorch's own.
"""

from __future__ import annotations

import functools
import importlib.util
import inspect
import re
import sys
import threading
import time
from types import CodeType, FrameType
from typing import Any, Callable

import torch

from ...engines.torch_profile import module_span
from ..models import ModelRecorder, ProgramModel
from .torch_cuda import CudaTimer
from .torch_models import TorchModels, WatchedModule, is_compiled
from .torch_replay import ReplayedCall
from .torch_tensors import copied_outputs

# A call of one of these methods is one inference, however many modules it calls. Other methods,
# such as `predict`, may hold the program's whole loop.
_INFERENCE_METHOD = re.compile(r"(forward|generate)(_\w+)?|(en|de)code_\w+|get_\w+_features")
# After a module's first call, only this many callers are searched for such a method.
_NEARBY_FRAMES = 12
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _ThreadState(threading.local):
    # Whether the thread is inside an inference, or loads a model.
    is_inside = False
    # During a replay, the path of each of the model's modules, by the module's id.
    paths: dict[int, str] | None = None
    # How long `torch.load` took to read weights that no model has taken yet.
    reading_ns = 0


_thread = _ThreadState()


def _run_inside(action: Callable[[], Any]) -> Any:
    was_inside, _thread.is_inside = _thread.is_inside, True
    try:
        return action()
    finally:
        _thread.is_inside = was_inside


def _pass_on(module: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs a call that is not an inference. torch.compile must not see the recording code."""
    if is_compiled(module):
        return _run_inside(functools.partial(function, *args, **kwargs))
    return function(*args, **kwargs)


def _run_replay(action: Callable[[], Any], paths: dict[int, str] | None) -> Any:
    if paths is None:
        return _run_inside(action)
    _thread.paths = paths
    try:
        return action()
    finally:
        _thread.paths = None


_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)


def _is_tracing() -> bool:
    """Returns whether PyTorch runs a module only to record its graph."""
    fx = sys.modules.get("torch.fx._symbolic_trace")
    is_symbolic = getattr(fx, "_is_fx_tracing_flag", False)
    return bool(is_symbolic or torch._C._get_tracing_state())


@functools.lru_cache(maxsize=None)
def _is_inference_method(name: str) -> bool:
    return bool(_INFERENCE_METHOD.fullmatch(name))


def _modules_used_by(function: Any, arguments: tuple[Any, ...]) -> list[Any]:
    """Returns the modules that a function is bound to, is given, or names."""
    values = [getattr(function, "__self__", None), *arguments]
    if inspect.isfunction(function):
        values += [function.__globals__.get(name) for name in function.__code__.co_names]
        values += inspect.getclosurevars(function).nonlocals.values()
    return [value for value in values if isinstance(value, torch.nn.Module)]


class _TorchHooks:
    def __init__(self, recorder: ModelRecorder) -> None:
        self._recorder = recorder
        self._models = TorchModels(recorder)
        self._cuda = CudaTimer(recorder)
        # The original and the wrapper of each method that the program calls directly.
        self._methods: dict[tuple[type, str], tuple[Any, Any]] = {}
        # The code of the functions that torch.compile may see and must not compile.
        self._wrapper_code: set[CodeType] = set()

    def _is_recording(self) -> bool:
        return not _is_compiling() and self._recorder.is_recording and not _is_tracing()

    def _outputs(self, model: ProgramModel, result: Any) -> dict[str, Any]:
        self._cuda.wait(model)
        self._cuda.collect()
        return copied_outputs(result, self._recorder)

    def _infer(
        self, watched: WatchedModule, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        recorder, cuda, model = self._recorder, self._cuda, watched.model
        assert model
        call = functools.partial(function, *args, **kwargs)
        if cuda.is_capturing:
            cuda.captured = cuda.captured or model
            return _run_inside(call)

        def inputs() -> dict[str, Any]:
            cuda.wait(model)
            replay = ReplayedCall(watched, function, args, kwargs, _run_replay)
            return replay.copy_inputs(recorder)

        def action() -> Any:
            span = cuda.begin(model)
            try:
                return _run_inside(call)
            finally:
                cuda.end(span)

        cuda.collect()
        watched.note_call(recorder, args)
        return recorder.call(model, action, inputs, functools.partial(self._outputs, model))

    def _wrap_method(self, owner: type, name: str) -> None:
        original = vars(owner).get(name)
        if (owner, name) in self._methods or not inspect.isfunction(original):
            return

        @functools.wraps(original)
        def method(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _thread.is_inside or _thread.paths or not self._is_recording():
                return original(module, *args, **kwargs)
            watched = self._models.watch(module)
            if not watched.model:
                return original(module, *args, **kwargs)
            return self._infer(watched, original.__get__(module), args, kwargs)

        self._methods[owner, name] = original, method
        self._skip_compiling(method)
        setattr(owner, name, method)

    def _enclosing_method(self, module: Any, depth: int) -> tuple[FrameType, Any] | None:
        """Returns the outermost running inference method of a model that holds the module."""
        found, frame = None, sys._getframe(3)
        while frame and depth:
            code = frame.f_code
            if _is_inference_method(code.co_name) and not code.co_flags & _SUSPENDS:
                owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
                if isinstance(owner, torch.nn.Module) and module in owner.modules():
                    found = frame, owner
            frame, depth = frame.f_back, depth - 1  # type: ignore[assignment]
        return found

    def _join_running_method(self, frame: FrameType, owner: Any) -> bool:
        """Records a method that has already begun as an inference, and hooks its later calls.

        Only a trace function can see the method return. A debugger's trace function is left alone.
        """
        name, watched = frame.f_code.co_name, self._models.watch(owner)
        self._wrap_method(next((c for c in type(owner).__mro__ if name in vars(c)), object), name)
        if sys.gettrace() or not (model := watched.model) or self._cuda.is_capturing:
            return False
        self._cuda.collect()
        watched.note_call(self._recorder)
        running, span = self._recorder.begin_call(model), self._cuda.begin(model)

        def on_event(_frame: FrameType, event: str, result: Any) -> Any:
            if event == "return":
                sys.settrace(None)
                _thread.is_inside = False
                self._cuda.end(span)
                self._recorder.frames.leave(model.name)
                self._recorder.finish_call(running, result, functools.partial(self._outputs, model))
            return on_event

        _thread.is_inside = True
        frame.f_trace, frame.f_trace_lines = on_event, False
        sys.settrace(_trace_nothing)
        return True

    def call_outermost(
        self, module: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Handles the call of a module that no known inference encloses."""
        if _thread.paths and id(module) in _thread.paths:
            with module_span(_thread.paths[id(module)]):
                return _pass_on(module, function, args, kwargs)
        # DataParallel runs its replicas on other threads, inside its own call.
        if not self._is_recording() or vars(module).get("_is_replica"):
            return _pass_on(module, function, args, kwargs)
        watched = self._models.known(module)
        if not watched or watched.model:
            enclosing = self._enclosing_method(module, _NEARBY_FRAMES if watched else -1)
            if enclosing and self._join_running_method(*enclosing):
                return function(*args, **kwargs)
        watched = watched or self._models.watch(module)
        if not watched.model:
            return _pass_on(module, function, args, kwargs)
        return self._infer(watched, function, args, kwargs)

    def hook_modules(self) -> None:
        original, call_outermost = torch.nn.Module.__call__, self.call_outermost
        # Since PyTorch 2.1 the original only forwards the call, so the hook can take its place.
        only_forwards = original.__name__ == "_wrapped_call_impl"

        @functools.wraps(original)
        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not _thread.is_inside:
                return call_outermost(module, original.__get__(module), args, kwargs)
            if only_forwards and module._compiled_call_impl is None:
                return module._call_impl(*args, **kwargs)
            return original(module, *args, **kwargs)

        self._skip_compiling(call)
        torch.nn.Module.__call__ = call

    def hook_torchscript(self) -> None:
        original_call = torch._C.ScriptMethod.__call__
        recursive = torch.jit._recursive
        original_create = recursive.create_script_module

        def call(method: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _thread.is_inside or _thread.paths or not self._is_recording():
                return original_call(method, *args, **kwargs)
            watched = self._models.watch_method(method)
            if not watched.model:
                return original_call(method, *args, **kwargs)
            return self._infer(watched, functools.partial(original_call, method), args, kwargs)

        @functools.wraps(original_create)
        def create(*args: Any, **kwargs: Any) -> Any:
            # TorchScript compiles a method's source, and needs the method's own global names.
            for (owner, name), (method, _) in self._methods.items():
                setattr(owner, name, method)
            try:
                return original_create(*args, **kwargs)
            finally:
                for (owner, name), (_, wrapper) in self._methods.items():
                    setattr(owner, name, wrapper)

        self._skip_compiling(call)
        torch._C.ScriptMethod.__call__, recursive.create_script_module = call, create

    def _skip_compiling(self, *wrappers: Any) -> None:
        self._wrapper_code.update(wrapper.__code__ for wrapper in wrappers)
        # Importing the compiler takes seconds, so this waits until the program has imported it.
        skip = getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None)
        while skip and self._wrapper_code:
            skip(self._wrapper_code.pop())

    def _wrap_compiled(self, function: Any, compiled: Any) -> Any:
        """Wraps a compiled function, whose graph runs its modules without calling them."""

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if _thread.is_inside:
                return compiled(*args, **kwargs)
            if self._is_recording():
                if not modules:
                    modules.append(self._models.first_model(_modules_used_by(function, args)))
                if modules[0]:
                    return self._infer(modules[0], compiled, args, kwargs)
            return _run_inside(functools.partial(compiled, *args, **kwargs))

        modules: list[WatchedModule | None] = []
        self._skip_compiling(call)
        return call

    def hook_compile(self) -> None:
        original = torch.compile

        @functools.wraps(original)
        def compile_(model: Any = None, *args: Any, **kwargs: Any) -> Any:
            compiled = original(model, *args, **kwargs)
            self._skip_compiling()
            is_function = model is not None and inspect.isfunction(compiled)
            return self._wrap_compiled(model, compiled) if is_function else compiled

        torch.compile = compile_

    def timed_loader(self, original: Any, loads_into_first_argument: bool = False) -> Any:
        """Wraps a function that loads a model or its weights."""

        @functools.wraps(original)
        def load(*args: Any, **kwargs: Any) -> Any:
            if _thread.is_inside or not self._is_recording():
                return original(*args, **kwargs)
            began = time.perf_counter_ns()
            result = _run_inside(functools.partial(original, *args, **kwargs))
            module = args[0] if loads_into_first_argument else result
            if isinstance(module, torch.nn.Module):
                self._recorder.add_opening(began - _thread.reading_ns * loads_into_first_argument)
                _thread.reading_ns = 0
                self._models.note_loaded(module)
            else:
                # The file may hold weights or an input. Only `load_state_dict` shows which.
                _thread.reading_ns = time.perf_counter_ns() - began
            return result

        return load

    def hook_loading(self) -> None:
        torch.load = self.timed_loader(torch.load)
        for name in ("load", "trace", "trace_module"):
            setattr(torch.jit, name, self.timed_loader(getattr(torch.jit, name)))
        module_class, timed_loader = torch.nn.Module, self.timed_loader
        module_class.load_state_dict = timed_loader(module_class.load_state_dict, True)

        def on_subclass(subclass: Any, /, **kwargs: Any) -> None:
            # Hugging Face's libraries read weights without `torch.load`.
            super(module_class, subclass).__init_subclass__(**kwargs)
            if isinstance(loader := vars(subclass).get("from_pretrained"), classmethod):
                subclass.from_pretrained = classmethod(timed_loader(loader.__func__))

        if "__init_subclass__" not in vars(module_class):
            module_class.__init_subclass__ = classmethod(on_subclass)

    def hook_cuda_graphs(self) -> None:
        if torch.version.cuda or getattr(torch.version, "hip", None):
            self._cuda.hook_graphs(lambda: not _thread.is_inside and self._is_recording())


def _trace_nothing(_frame: FrameType, _event: str, _value: Any) -> None:
    """Turns tracing on without tracing any new frame."""


def install_hooks(recorder: ModelRecorder) -> None:
    # PyTorch runs without NumPy, but the copies of its tensors need NumPy.
    if not importlib.util.find_spec("numpy"):
        return
    hooks = _TorchHooks(recorder)
    hooks.hook_modules()
    hooks.hook_torchscript()
    hooks.hook_loading()
    hooks.hook_cuda_graphs()
    if hasattr(torch, "compile"):
        hooks.hook_compile()
