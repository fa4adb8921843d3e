"""Hooks that record the onnxruntime sessions that a program opens and runs."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import tempfile
from typing import Any, Callable, Iterator, Sequence

import onnxruntime as ort

from ... import cuda_driver, cuda_libraries, cuda_support
from ...engines import ort_profile
from ...engines.base import InputTensors, LayerTime, fallback_fact
from ...engines.ort_options import READ_BACK, RECORDED, SHRINKAGE, pool_size
from ..models import ModelRecorder, ProgramModel
from . import wrap_method

_MODEL_ATTRIBUTE = "_matrix_model"
_ON_CUDA = ("CUDA", "Tensorrt", "NvTensorRTRTX")


@contextlib.contextmanager
def _overridden(options: Any, values: dict[str, Any]) -> Iterator[None]:
    """Sets attributes of the session options, and restores the old values afterwards.

    The program may open more sessions with the same options, and SessionOptions cannot be copied.
    """
    before = {name: getattr(options, name) for name in values}
    try:
        for name, value in values.items():
            setattr(options, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(options, name, value)


class _ProfiledSession:
    """A second session for a program's model, with the same options and with profiling on."""

    def __init__(
        self,
        model: ProgramModel,
        source: Any,
        options: Any,
        original_values: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        options = options or ort.SessionOptions()
        folder = os.environ.get("MATRIX_SCRATCH") or tempfile.gettempdir()
        for_profile = {
            "enable_profiling": True,
            "optimized_model_filepath": "",
            "profile_file_prefix": os.path.join(folder, f"profile-{os.getpid()}-{id(self)}"),
        }
        if not (source and os.path.isfile(source)):
            source = model.content[:] if model.content else source
        with _overridden(options, {**original_values, **for_profile}):
            self._session = ort.InferenceSession(source, options, *args, **kwargs)

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        return functools.partial(self._session.run, None, feed)

    def note_run(self) -> None:
        """Does nothing, because the session collects the profile."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        on_gpu = _first_provider(self._session.get_providers()) in _ON_CUDA
        return ort_profile.parse_runs(ort_profile.end_profile(self._session), None, on_gpu)


def _first_provider(providers: Any) -> str:
    """Returns the short name of the provider that is offered the nodes first.

    The Azure provider is skipped, because that provider only calls a remote service.
    """
    names = (provider if isinstance(provider, str) else provider[0] for provider in providers or ())
    short = (name.replace("ExecutionProvider", "") for name in names)
    return next((name for name in short if name != "Azure"), "CPU")


def _fallback_reason(provider: str) -> str:
    is_cuda = provider in _ON_CUDA
    if f"{provider}ExecutionProvider" not in ort.get_available_providers():
        build = "onnxruntime-gpu, and no other onnxruntime" if is_cuda else "a build that has it"
        return f"this onnxruntime {ort.__version__} has no such provider. Install {build}"
    if is_cuda and (driver_error := cuda_driver.probe(0).get("fault")):
        return f"{driver_error}. Give the environment a GPU, and run `matrix doctor --gpu`"
    library = cuda_libraries.missing_library("onnxruntime") if is_cuda else None
    cause = f"{library} cannot be loaded" if library else "the provider failed; the log says why"
    if provider == "CUDA" and importlib.util.find_spec("nvidia"):
        return f"{cause}. NVIDIA's wheels need `preload_dlls()`"
    return f"{cause}. Install that library, or add it to LD_LIBRARY_PATH" if library else cause


class _SessionState:
    """The providers and options of the latest session that was opened for a model."""

    def __init__(self, entries: dict[str, str]) -> None:
        self.read_back = dict(entries)
        self.requested = self._running = "CPU"

    def read(self, session: Any, model: ProgramModel) -> None:
        options, providers = session.get_session_options(), session.get_providers()
        self._running = _first_provider(providers)
        provider_options = session.get_provider_options().get(
            f"{self._running}ExecutionProvider", {}
        )
        model.gpu = int(provider_options.get("device_id", 0)) if self._running in _ON_CUDA else None
        values = _session_option_values(options)
        for name in ("intra_op_num_threads", "inter_op_num_threads"):
            values[name] = pool_size(options, name, ort.__version__)
        self.read_back = {
            **{key: value for key, value in self.read_back.items() if key not in RECORDED},
            "runtime": f"onnxruntime {ort.__version__}",
            "provider": ", ".join(providers),
            **{name: str(value).rpartition(".")[2] for name, value in values.items()},
            **{name: provider_options[name] for name in RECORDED if name in provider_options},
        }

    def facts(self) -> dict[str, str]:
        requested, running = self.requested, self._running
        facts = dict(self.read_back)
        if running == "CPU":
            facts["cuda_support"] = cuda_support.onnxruntime_support(ort)
        if requested in ("CPU", running):
            return facts
        ran_on = "the CPU" if running == "CPU" else running
        return {
            **facts,
            "fallback": fallback_fact(requested, _fallback_reason(requested), ran_on),
        }


def _session_option_values(options: Any) -> dict[str, Any]:
    return {name: getattr(options, name) for name in READ_BACK if hasattr(options, name)}


def _requested_provider(providers: Any = None, *_: Any, **__: Any) -> str:
    """Returns the provider that the program asked for.

    Among the providers listed before the CPU, the first that this build has is preferred.
    """
    listed = [
        _first_provider([provider]) for provider in providers or () if "Azure" not in str(provider)
    ]
    before_cpu = listed[: listed.index("CPU")] if "CPU" in listed else listed
    available = [_first_provider([provider]) for provider in ort.get_available_providers()]
    return next((name for name in before_cpu if name in available), next(iter(before_cpu), "CPU"))


class _OnnxRuntimeHooks:
    """The hooks for onnxruntime. Each public method wraps a method of the runtime."""

    def __init__(self, recorder: ModelRecorder) -> None:
        self._recorder = recorder
        # The configuration entries of each SessionOptions, by id. onnxruntime cannot list them.
        self._entries: dict[int, dict[str, str]] = {}
        self._sessions: dict[str, _SessionState] = {}

    def new_options(self, original: Any, options: Any) -> None:
        original(options)
        self._entries.pop(id(options), None)

    def add_entry(self, original: Any, options: Any, name: str, value: str) -> None:
        original(options, name, value)
        self._entries.setdefault(id(options), {})[name] = value

    def open(
        self,
        original: Any,
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self._recorder.open(lambda: original(session, path_or_bytes, sess_options, *args, **kwargs))
        model = self._recorder.model(path_or_bytes)
        setattr(session, _MODEL_ATTRIBUTE, model)
        state = self._sessions[model.name] = _SessionState(self._entries.get(id(sess_options), {}))
        state.requested = _requested_provider(*args, **kwargs)
        state.read(session, model)
        path = None if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        model.facts = state.facts
        model.build_information = getattr(ort, "get_build_info", str)
        session_arguments = model, path, sess_options, _session_option_values(sess_options)
        model.profiled = functools.partial(_ProfiledSession, *session_arguments, *args, **kwargs)

    def set_providers(self, original: Any, session: Any, *args: Any, **kwargs: Any) -> None:
        self._recorder.open(lambda: original(session, *args, **kwargs))
        if model := getattr(session, _MODEL_ATTRIBUTE, None):
            state = self._sessions[model.name]
            # When a provider fails during a run, onnxruntime itself calls set_providers with a
            # fallback list, which is not the program's request.
            if not (args and args[0] is getattr(session, "_fallback_providers", ())):
                state.requested = _requested_provider(*args, **kwargs)
            state.read(session, model)
            model.profiled = functools.partial(
                _ProfiledSession, *model.profiled.args[:4], *args, **kwargs
            )

    def run(
        self,
        original: Any,
        session: Any,
        output_names: Any,
        input_feed: Any,
        run_options: Any = None,
    ) -> Any:
        def inputs() -> InputTensors:
            if run_options:
                self._note_shrinkage(model, run_options)
            return self._recorder.copied(input_feed)

        def outputs(result: Any) -> dict[str, Any]:
            return dict(zip(output_names or [port.name for port in session.get_outputs()], result))

        action = functools.partial(original, session, output_names, input_feed, run_options)
        model = getattr(session, _MODEL_ATTRIBUTE, None)
        return self._recorder.call(model, action, inputs, outputs) if model else action()

    def _note_shrinkage(self, model: Any, run_options: Any) -> None:
        try:
            entry = run_options.get_run_config_entry(SHRINKAGE)
            self._sessions[model.name].read_back[SHRINKAGE] = entry
        except RuntimeError:
            return

    def run_bound(self, original: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
        action = functools.partial(original, session, *args, **kwargs)
        model = getattr(session, _MODEL_ATTRIBUTE, None)
        return self._recorder.call(model, action) if model else action()

    def run_async(self, *arguments: Any, **kwargs: Any) -> Any:
        self._recorder.is_asynchronous = True
        return self.run_bound(*arguments, **kwargs)


def install_hooks(recorder: ModelRecorder) -> None:
    hooks = _OnnxRuntimeHooks(recorder)
    wrap_method(ort.SessionOptions, "__init__", recorder, hooks.new_options)
    wrap_method(ort.SessionOptions, "add_session_config_entry", recorder, hooks.add_entry)
    hooks_by_method: dict[str, Callable[..., Any]] = {
        "__init__": hooks.open,
        "set_providers": hooks.set_providers,
        "run": hooks.run,
        "run_with_iobinding": hooks.run_bound,
        "run_with_ort_values": hooks.run_bound,
        "run_async": hooks.run_async,
    }
    for name, hook in hooks_by_method.items():
        wrap_method(ort.InferenceSession, name, recorder, hook)
