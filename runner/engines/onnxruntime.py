from __future__ import annotations

import functools
import json
import os
from typing import Any, Callable, Sequence

import numpy as np
import onnxruntime as ort

from ..channel import Message, Refusal
from . import ort_profile
from .base import LayerTime, is_on

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_LEVELS = {"off": "DISABLE_ALL", "disable": "DISABLE_ALL", "on": "ENABLE_ALL"}
_CONFIG_PREFIXES = ("session.", "optimization.", "ep.", "mlas.", "memory.")
_SWITCHES = ("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse")
_RECORDED = ("use_tf32", "cudnn_conv_algo_search", "trt_fp16_enable", "trt_int8_enable")
_BFLOAT16 = 16
# These providers keep threads of their own, which the session's count does not reach.
_THREAD_OPTIONS = {
    "OpenVINOExecutionProvider": "num_of_threads",
    "XnnpackExecutionProvider": "intra_op_num_threads",
}


def _as_digit(value: str) -> str:
    is_switch = value.lower() in ("on", "off", "true", "false", "yes", "no")
    return str(int(is_on(value))) if is_switch else value


def _session_options(job: Message) -> tuple[Any, dict[str, str]]:
    """The session's options, and those left over for the execution provider."""
    session = ort.SessionOptions()
    session.intra_op_num_threads = job["threads"] or 0
    left = {}
    for name, value in job["options"].items():
        word = value.lower().replace("ort_enable_", "").replace("ort_", "").replace("_all", "")
        if name == "graph_optimization_level":
            level = _LEVELS.get(word, f"ENABLE_{word.upper()}")
            session.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
        elif name == "execution_mode":
            session.execution_mode = getattr(ort.ExecutionMode, f"ORT_{word.upper()}")
        elif name in (*_SWITCHES, "use_deterministic_compute"):
            setattr(session, name, is_on(value))
        elif name.endswith("_op_num_threads"):
            setattr(session, name, int(value))
        elif name.startswith(_CONFIG_PREFIXES):
            session.add_session_config_entry(name, _as_digit(value))
        else:
            left[name] = value
    return session, left


def _provider(device: str) -> str:
    available: list[str] = ort.get_available_providers()
    for provider in available:
        if provider.lower() in (device.lower(), f"{device.lower()}executionprovider"):
            return provider
    raise Refusal(
        f"device '{device}' is not in this onnxruntime {ort.__version__}, which has "
        f"{', '.join(available)}. Install a build that has it."
    )


class OnnxRuntime:
    def __init__(self, job: Message, model: str, profiling: bool) -> None:
        device, _, number = job["device"].partition(":")
        self._provider = _provider(device)
        self._options, provider_options = _session_options(job)
        if job["threads"] and self._provider in _THREAD_OPTIONS:
            provider_options.setdefault(_THREAD_OPTIONS[self._provider], str(job["threads"]))
        self._options.enable_profiling = profiling
        self._options.profile_file_prefix = f"profile-{os.getpid()}"
        on_device = {"device_id": number} if number else {}
        providers: list[Any] = [(self._provider, {**on_device, **provider_options})]
        if self._provider == "TensorrtExecutionProvider":
            providers.append((CUDA, on_device))
        if self._provider != CPU:
            providers.append((CPU, {}))
        self._session = ort.InferenceSession(model, self._options, providers=providers)
        self._session.disable_fallback()
        if self._session.get_providers()[0] != self._provider:
            raise Refusal(
                f"{self._provider} did not start, and onnxruntime would have run on "
                f"{self._session.get_providers()[0]} instead. Its reason is in the log."
            )
        self.output_names = [output.name for output in self._session.get_outputs()]

    def bind(self, feed: Message) -> Callable[[], Sequence[Any]]:
        feed = dict(feed)
        for wanted in self._session.get_inputs():
            if wanted.type == "tensor(bfloat16)":
                bits = (feed[wanted.name].view(np.uint32) >> 16).astype(np.uint16)
                feed[wanted.name] = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _BFLOAT16)
        return functools.partial(self._session.run, self.output_names, feed)

    def describe(self) -> Message:
        in_use = self._session.get_provider_options()
        chosen = {**in_use.get(CUDA, {}), **in_use.get(self._provider, {})}
        facts = {
            "runtime": f"onnxruntime {ort.__version__}",
            "provider": ", ".join(self._session.get_providers()),
            "threads.runtime": str(self._options.intra_op_num_threads or "default"),
            **{f"provider.{name}": chosen[name] for name in _RECORDED if name in chosen},
        }
        information = ort.get_build_info() if hasattr(ort, "get_build_info") else ""
        return {"facts": facts, "build_information": information}

    def note_run(self) -> None:
        """The session keeps its own profile."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        path = self._session.end_profiling()
        with open(path, encoding="utf-8") as file:
            events = json.load(file)
        os.remove(path)
        return ort_profile.runs_of(events, None if self._provider == CPU else self._provider)


open_engine = OnnxRuntime
