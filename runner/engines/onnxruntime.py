"""Loads and runs a model with onnxruntime, and checks that the requested provider is in use."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import io
import os
import re
import sys
from typing import Any, Callable, Sequence

import onnxruntime as ort

from .. import cuda_driver
from ..channel import RunnerError
from ..protocol import DescriptionReply, ModelJob, WorkerJob
from ..user_code import report_errors_as
from . import ort_bfloat16, ort_profile
from .base import InputTensors, LayerTime, is_enabled
from .ort_binding import IoBindings
from .ort_options import (
    GRAPH_OPTIONS,
    READ_BACK,
    RECORDED,
    SHRINKAGE,
    SWITCHES,
    TENSORRT_SWITCHES,
    pool_size,
)

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
_LEVELS = {"off": "DISABLE_ALL", "disable": "DISABLE_ALL", "on": "ENABLE_ALL"}
_SPINNING = "session.intra_op.allow_spinning"
_CONFIG_PREFIXES = ("session.", "optimization.", "ep.", "mlas.", "memory.")
# These providers have separate thread pools, which the session's thread count does not control.
_THREAD_OPTIONS = {
    "OpenVINOExecutionProvider": "num_of_threads",
    "XnnpackExecutionProvider": "intra_op_num_threads",
}


def _can_load(on_linux: str, on_windows: str) -> bool:
    try:
        # With this mode Windows searches PATH, as it does for onnxruntime.
        ctypes.CDLL(on_windows if sys.platform == "win32" else on_linux, winmode=0)
    except OSError:
        return False
    return True


def _preload_cuda_wheels() -> None:
    """Loads CUDA and cuDNN from NVIDIA's wheels, as `onnxruntime-gpu[cuda,cudnn]` installs them.

    A library that the loader finds is skipped, because a wheel would hide the environment's CUDA.
    """
    major = str(getattr(ort, "cuda_version", "")).partition(".")[0]
    if not (major and hasattr(ort, "preload_dlls")):
        return
    has_cuda = all(
        _can_load(f"lib{name}.so.{major}", f"{name}64_{major}.dll")
        for name in ("cublasLt", "cudart")
    )
    has_cudnn = _can_load("libcudnn.so.9", "cudnn64_9.dll")
    if not (has_cuda and has_cudnn):
        ort.preload_dlls(cuda=not has_cuda, cudnn=not has_cudnn)


def _as_digit(value: str) -> str:
    is_switch = value.lower() in ("on", "off", "true", "false", "yes", "no")
    return str(int(is_enabled(value))) if is_switch else value


def _session_options(job: WorkerJob) -> tuple[Any, dict[str, str]]:
    """Returns the session options, and the remaining options for the execution provider."""
    session = ort.SessionOptions()
    session.intra_op_num_threads = job["threads"] or 0
    provider_options = {}
    for name, value in job["options"].items():
        word = value.lower().replace("ort_enable_", "").replace("ort_", "").replace("_all", "")
        if name == "graph_optimization_level":
            level = _LEVELS.get(word, f"ENABLE_{word.upper()}")
            session.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
        elif name == "execution_mode":
            session.execution_mode = getattr(ort.ExecutionMode, f"ORT_{word.upper()}")
        elif name in (*SWITCHES, "use_deterministic_compute"):
            setattr(session, name, is_enabled(value))
        elif name.endswith("_op_num_threads"):
            setattr(session, name, int(value))
        elif name == SHRINKAGE:
            continue
        elif name.startswith(_CONFIG_PREFIXES):
            session.add_session_config_entry(name, _as_digit(value))
        else:
            provider_options[name] = value
    for library in job["custom_ops"]:
        _register_custom_ops(session, library)
    return session, provider_options


def _register_custom_ops(session: Any, library: str) -> None:
    """Registers custom operators. `library` is a path, or a MODULE:FUNCTION that returns a path."""
    match = re.fullmatch(r"([\w.]+):(\w+)", library)
    with report_errors_as(
        f"custom_ops: {os.path.basename(library)}", "Build the library for this environment."
    ):
        path = getattr(importlib.import_module(match[1]), match[2])() if match else library
        session.register_custom_ops_library(path)


def _run_options(job: WorkerJob) -> Any:
    entries = {name: value for name, value in job["options"].items() if name == SHRINKAGE}
    entries.update(job["run_options"])
    if not entries:
        return None
    options = ort.RunOptions()
    for name, value in entries.items():
        if name == "only_execute_path_to_fetches":
            options.only_execute_path_to_fetches = is_enabled(value)
        else:
            options.add_run_config_entry(name, value)
    return options


def _provider(device: str) -> str:
    available: list[str] = ort.get_available_providers()
    for provider in available:
        if provider.lower() in (device.lower(), f"{device.lower()}executionprovider"):
            return provider
    build = "onnxruntime-gpu" if device.lower() in ("cuda", "tensorrt") else "a build that has it"
    raise RunnerError(
        f"device '{device}' is not in this onnxruntime {ort.__version__}, which has "
        f"{', '.join(available)}. Install {build}."
    )


def _provider_value(name: str, value: str) -> str:
    """Returns a provider option's value in the form that the provider accepts.

    TensorRT's boolean options accept only True and False, while CUDA's accept digits.
    """
    if name in TENSORRT_SWITCHES or (name.startswith("trt_") and name.endswith("_enable")):
        return str(is_enabled(value))
    return value if name.startswith("trt_") else _as_digit(value)


def _tensorrt_cache(job: WorkerJob, model: ModelJob) -> dict[str, str]:
    if not job["tensorrt_cache"]:
        return {}
    from .. import tensorrt_cache

    return {
        "trt_engine_cache_enable": "True",
        "trt_timing_cache_enable": "True",
        "trt_engine_cache_path": tensorrt_cache.folder_for(model["digest"]),
    }


def _ignored_options(requested: dict[str, str], in_use: dict[str, str]) -> list[str]:
    """Returns the requested options that the CUDA provider did not apply.

    The provider reports all of its options, but only numbers are sure to be reported exactly as
    they were given.
    """
    return [
        f"{name}: {value}"
        for name, value in requested.items()
        if name not in in_use
        or (value.isdigit() and in_use[name].isdigit() and int(value) != int(in_use[name]))
    ]


class OnnxRuntimeModel:
    """A model that is loaded in an onnxruntime session."""

    def __init__(self, job: WorkerJob, model: ModelJob, profiling: bool) -> None:
        device, _, number = job["device"].partition(":")
        self._provider = _provider(device)
        self._gpu = job["gpu_number"] if self._provider in (CUDA, TENSORRT) else None
        self._options, provider_options = _session_options(job)
        self._run_options = _run_options(job)
        self._resident = is_enabled(provider_options.pop("io_binding", "off"))
        if job["threads"] and self._provider in _THREAD_OPTIONS:
            provider_options.setdefault(_THREAD_OPTIONS[self._provider], str(job["threads"]))
        if self._gpu is not None:
            _preload_cuda_wheels()
            # A replayed CUDA graph runs no individual nodes, so there would be nothing to profile.
            names = provider_options.keys() - (GRAPH_OPTIONS if profiling else ())
            provider_options = {
                **_tensorrt_cache(job, model),
                **{name: _provider_value(name, provider_options[name]) for name in names},
            }
        self._uses_cuda_graph = any(
            is_enabled(provider_options.get(name, "off")) for name in GRAPH_OPTIONS
        )
        self._options.enable_profiling = profiling
        self._options.profile_file_prefix = f"profile-{os.getpid()}"
        self._open(model["path"], {**({"device_id": number} if number else {}), **provider_options})
        self.output_names = [output.name for output in self._session.get_outputs()]
        self._has_bfloat16_output = ort_bfloat16.has_bfloat16_output(self._session)
        self._bindings = None
        if self._resident or self._uses_cuda_graph:
            location = ("cpu", 0) if self._gpu is None else ("cuda", self._gpu)
            self._bindings = IoBindings(
                self._session, location, self._resident, self._uses_cuda_graph, self._run_options
            )

    def _driver_error(self) -> str | None:
        return None if self._gpu is None else cuda_driver.probe(self._gpu).get("fault")

    def _open(self, model: str, options: dict[str, str]) -> None:
        providers: list[Any] = [(self._provider, options)]
        if self._provider == TENSORRT:
            providers.append((CUDA, {"device_id": str(self._gpu)}))
        if self._provider != CPU:
            providers.append((CPU, {}))
        # When a provider fails, onnxruntime prints why and tries again with default options.
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                self._session = ort.InferenceSession(model, self._options, providers=providers)
            except RuntimeError as error:
                # Before 1.19 the second attempt fails too, and the error is pages of C++ detail.
                if driver_error := self._driver_error():
                    raise RunnerError(f"{self._provider} did not start: {driver_error}.") from error
                raise
        print(printed.getvalue(), end="")
        self._session.disable_fallback()
        running = self._session.get_providers()[0]
        match = re.search(r"EP Error ([^*].*?) when using", printed.getvalue(), re.DOTALL)
        reason = " ".join(match[1].split())[-400:] if match else None
        if running != self._provider:
            driver_error = self._driver_error()
            raise RunnerError(
                f"{self._provider} did not start, and onnxruntime would have run on {running} "
                + (
                    f"instead: {driver_error or reason}."
                    if driver_error or reason
                    else "instead. The reason is in the log."
                )
            )
        if self._provider == CUDA and not reason:
            reason = ", ".join(
                _ignored_options(options, self._session.get_provider_options()[CUDA])
            )
        if reason:
            raise RunnerError(
                f"{self._provider} did not accept its options ({reason}). Check `options`."
            )

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        feed = dict(feed)
        for model_input in self._session.get_inputs():
            if model_input.type == ort_bfloat16.TYPE:
                feed[model_input.name] = ort_bfloat16.to_bfloat16(feed[model_input.name])
        if self._bindings:
            return self._bindings.bind(feed)
        if self._has_bfloat16_output:
            return ort_bfloat16.bind(self._session, self.output_names, feed, self._run_options)
        return functools.partial(self._session.run, self.output_names, feed, self._run_options)

    def _options_in_use(self, provider_options: dict[str, str]) -> dict[str, str]:
        session = self._session.get_session_options()
        values = {**provider_options, "io_binding": str(self._resident)}
        values.update(
            {name: str(getattr(session, name)) for name in READ_BACK if hasattr(session, name)}
        )
        # onnxruntime returns a configuration entry even if this release ignores the entry. Only the
        # entry that every supported release obeys is therefore read back.
        with contextlib.suppress(RuntimeError):
            values[_SPINNING] = session.get_session_config_entry(_SPINNING)
        return {f"options.{name}": value for name, value in values.items()}

    def describe(self) -> DescriptionReply:
        in_use = self._session.get_provider_options()
        provider_options = {**in_use.get(CUDA, {}), **in_use.get(self._provider, {})}
        threads = pool_size(self._options, "intra_op_num_threads", ort.__version__)
        facts = {
            "runtime": f"onnxruntime {ort.__version__}",
            "provider": ", ".join(self._session.get_providers()),
            "threads.runtime": str(threads or "default"),
            **{
                f"provider.{name}": provider_options[name]
                for name in RECORDED
                if name in provider_options
            },
        }
        if self._bindings:
            facts["provider.tensors"] = (
                "stay on the device" if self._resident else "bound and copied"
            )
        notes = ["The layers are timed without the CUDA graph."] if self._uses_cuda_graph else []
        information = ort.get_build_info() if hasattr(ort, "get_build_info") else ""
        return {
            "facts": facts,
            "build_information": information,
            "notes": notes,
            # The read-back values, which show that each option took effect.
            "witnesses": self._options_in_use(provider_options),
        }

    def note_run(self) -> None:
        """Does nothing, because the session collects the profile."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        events = ort_profile.end_profile(self._session)
        requested_provider = None if self._provider == CPU else self._provider
        return ort_profile.parse_runs(
            events, requested_provider, self._gpu is not None and not self._resident
        )


open_engine = OnnxRuntimeModel
