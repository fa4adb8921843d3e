"""Runs inferences under PyTorch's profiler, and turns the profile into layer times."""

from __future__ import annotations

import collections
import functools
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from torch.autograd.profiler import profile, record_function

from ..channel import Json
from .base import LayerTime, copy_layer_time

# The labels of the spans that are added to the profile.
_RUN, COPY_IN, COPY_OUT, _MODULE = "matrix run ", "matrix in", "matrix out", "matrix module "
# Generating text calls many modules, and a larger profile would take a long time to read.
_MAX_MODULE_SPANS = 30_000
# The ONNX operators that an ATen operator is exported as, for operators whose name changes.
_EXPORTED_AS = {
    r"(mkldnn_|cudnn_)?(conv\dd|convolution.*)": ("Conv", "ConvTranspose"),
    r"conv_transpose\dd": ("ConvTranspose",),
    r"linear.*|mkl_linear|addmm": ("Gemm", "MatMul"),
    r"matmul|mm|bmm": ("MatMul",),
    r"(native_|cudnn_)?batch_norm.*": ("BatchNormalization",),
    r"(native_)?layer_norm": ("LayerNormalization",),
    r"instance_norm|group_norm": ("InstanceNormalization", "GroupNormalization"),
    r"max_pool\dd.*": ("MaxPool",),
    r"avg_pool\dd": ("AveragePool",),
    r"adaptive_avg_pool\dd|mean": ("GlobalAveragePool", "AveragePool", "ReduceMean"),
    r"upsample_.*": ("Resize",),
    r"flatten|view|reshape": ("Reshape", "Flatten"),
    r"permute|transpose|t": ("Transpose",),
    r"hardtanh|relu6|clamp": ("Clip",),
    r"silu": ("Sigmoid",),
    r"hardswish": ("HardSwish",),
    r"hardsigmoid": ("HardSigmoid",),
    r"cat": ("Concat",),
    r"chunk|split.*": ("Split", "Slice"),
    r"embedding|select": ("Gather",),
}


@functools.lru_cache(maxsize=None)
def _exported_as(operator: str) -> tuple[str, ...]:
    matches = (
        onnx_operators
        for pattern, onnx_operators in _EXPORTED_AS.items()
        if re.fullmatch(pattern, operator)
    )
    return next(matches, (operator.title().replace("_", ""),))


@functools.lru_cache(maxsize=None)
def _node_guesses(module: str, onnx_operators: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names that a module's node may have in an ONNX export.

    One of PyTorch's exporters keeps the names of weights, and the other names nodes after their
    modules.
    """
    segments = module.split(".")
    nested = [f"{segments[i - 1]}.{a}" if i and a.isdigit() else a for i, a in enumerate(segments)]
    flat = re.findall(r"[^.]+(?:\.\d+)*", module)
    scopes = {"/".join(["", *filter(None, parts), ""]) for parts in (nested, flat)}
    return (
        f"{module}.weight",
        *(scope + kind for scope in sorted(scopes) for kind in onnx_operators),
    )


def _outermost_events(events: list[Json]) -> Iterator[tuple[Json, str]]:
    """Yields this module's spans and the top-level operators, each with its PyTorch module path."""
    modules: list[Json] = []
    busy_until = 0.0
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        name, start = event["name"], event["ts"]
        modules = [span for span in modules if start < span["ts"] + span["dur"]]
        if name.startswith(_MODULE):
            modules.append(event)
        elif name.startswith(_RUN):
            yield event, ""
        elif start >= busy_until and (name in (COPY_IN, COPY_OUT) or re.match(r"\w+::", name)):
            busy_until = start + event["dur"]
            scripted = re.findall(r"\.(?!SELF)(\w+)\(", event["args"].get("Module Hierarchy", ""))
            yield (
                event,
                ".".join(scripted) or (modules[-1]["name"][len(_MODULE) :] if modules else ""),
            )


class _SharedProfiler:
    """The profiler of this process. PyTorch runs only one at a time, so all models share it."""

    def __init__(self) -> None:
        self.module_spans = 0
        self._is_full = False
        self._profiler: Any = None
        self._events: list[tuple[Json, str]] = []

    def start(self) -> None:
        if not self._profiler:
            self.module_spans, self._is_full = 0, False
            self._profiler = profile(use_kineto=True, with_modules=True).__enter__()

    def events(self) -> list[tuple[Json, str]]:
        """Stops the profiler, and returns its outermost events."""
        if profiler := self._profiler:
            self._profiler = None
            profiler.__exit__(None, None, None)
            with tempfile.TemporaryDirectory(dir=os.environ.get("MATRIX_SCRATCH")) as folder:
                path = Path(folder, "profile.json")
                profiler.export_chrome_trace(str(path))
                events = json.loads(path.read_bytes())["traceEvents"]
            kept = [event for event in events if event.get("cat") in ("cpu_op", "user_annotation")]
            self._events = list(_outermost_events(kept))
        return self._events

    def stop_if_full(self) -> bool:
        """Returns whether the profile is full. The profiler then records nothing more."""
        if self.module_spans > _MAX_MODULE_SPANS and not self._is_full:
            self._is_full = True
            if hasattr(self._profiler, "toggle_collection_dynamic"):
                self._profiler.toggle_collection_dynamic(False, self._profiler.kineto_activities)
        return self._is_full


_shared = _SharedProfiler()


def module_span(path: str) -> Any:
    """Returns a context manager that assigns the operators inside it to a module."""
    _shared.module_spans += 1
    return record_function(_MODULE + path)


class TorchProfile:
    """The profiled inferences of one model.

    With `sums_repeats`, the repeats of an operator in one module are one layer. A model that
    generates text would otherwise have new layers for every token.
    """

    def __init__(self, sums_repeats: bool = False) -> None:
        self._label = f"{_RUN}{id(self)}"
        self._sums_repeats = sums_repeats

    def run(self, infer: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        _shared.start()
        if self._sums_repeats and _shared.stop_if_full():
            return infer()
        with record_function(self._label):
            return infer()

    def _own_events(self) -> Iterator[tuple[Json, str]]:
        end = 0.0
        for event, module in _shared.events():
            if event["name"] == self._label:
                end = event["ts"] + event["dur"]
            if event["ts"] < end:
                yield event, module

    def layer_times(self, device_type: str, is_compiled: bool) -> list[list[LayerTime]]:
        runs: list[tuple[float, list[LayerTime]]] = []
        label_counts: collections.Counter[str] = collections.Counter()
        provider = device_type.upper()
        for event, module in self._own_events():
            name, ms = event["name"], event["dur"] / 1e3
            if name == self._label:
                runs.append((ms, []))
                label_counts.clear()
            elif name in (COPY_IN, COPY_OUT):
                is_in = name == COPY_IN
                if device_type != "cpu":
                    runs[-1][1].append(copy_layer_time(is_in, "inputs" if is_in else "outputs", ms))
            else:
                onnx_operators = _exported_as(name.partition("::")[2].strip("_"))
                label = f"{module}: {onnx_operators[0]}" if module else onnx_operators[0]
                label_counts[label] += not self._sums_repeats
                label += f" #{label_counts[label]}" if label_counts[label] > 1 else ""
                guesses = _node_guesses(module, onnx_operators)
                runs[-1][1].append(
                    LayerTime(label, onnx_operators[0], provider, ms, guesses, onnx_operators)
                )
        for wall, layers in runs if is_compiled else ():
            # The profiler does not report the kernels that torch.compile generated.
            rest = wall - sum(layer.ms for layer in layers)
            layers.append(LayerTime("compiled code", "", provider, rest))
        return [layers for _, layers in runs]
