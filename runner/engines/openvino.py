"""Compiles and runs a model with OpenVINO, and reads the devices and layer times."""

from __future__ import annotations

import collections
import functools
import re
import sys
from typing import Any, Callable, Sequence

from ..channel import RunnerError
from ..protocol import DescriptionReply, ModelJob, WorkerJob
from . import openvino_devices as devices
from .base import (
    InputTensors,
    LayerTime,
    LazyOutputs,
    bfloat16_to_float32,
    fallback_fact,
    is_enabled,
)

# Otherwise OpenVINO would send telemetry on import, from a process that is being timed.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

if not hasattr(ov, "Core"):
    import openvino.runtime as ov  # type: ignore[no-redef,unused-ignore]

_PRECISION = "INFERENCE_PRECISION_HINT"
_FLOATS = {"fp32": "f32", "fp16": "f16"}
_RECORDED = ("PERFORMANCE_HINT", "EXECUTION_MODE_HINT", "NUM_STREAMS", "ENABLE_CPU_PINNING")
_NON_COMPUTE_TYPES = ("Const", "Input", "Output", "Parameter", "Result")
_SWITCHES = ("on", "off", "true", "false", "yes", "no")
# By default, AUTO runs on the CPU while it compiles for the device, and again after an error.
_NO_AUTO_FALLBACK = {"ENABLE_STARTUP_FALLBACK": "NO", "ENABLE_RUNTIME_FALLBACK": "NO"}
# HETERO adds this prefix to the name of each layer in the performance counters.
_SUBGRAPH = re.compile(r"subgraph\d+: ")


def _properties(job: WorkerJob, profiling: bool) -> dict[str, str]:
    properties = {"PERF_COUNT": "YES"} if profiling else {}
    if job["device"].upper().startswith("AUTO"):
        properties.update(_NO_AUTO_FALLBACK)
    if job["threads"]:
        properties["INFERENCE_NUM_THREADS"] = str(job["threads"])
    if kind := _FLOATS.get(job["precision"] or ""):
        properties[_PRECISION] = kind
    for name, value in job["options"].items():
        name = name.upper()
        if name == "GRAPH_OPTIMIZATION_LEVEL":
            # The code generator for fused subgraphs is the only optimization that can be turned
            # off.
            properties.update({"SNIPPETS_MODE": "DISABLE"} if value.lower() == "basic" else {})
        elif value.lower() in _SWITCHES:
            properties[name] = "YES" if is_enabled(value) else "NO"
        elif name == _PRECISION:
            properties[name] = value.lower()
        else:
            properties[name] = value.upper() if name.endswith(("_HINT", "_STREAMS")) else value
    return properties


def error_reason(error: RuntimeError) -> str:
    """Returns the message of an OpenVINO error on one line, without the source locations."""
    # The lines before the reason only name OpenVINO's own source files.
    lines = [line for line in str(error).splitlines() if not line.startswith("Exception f")]
    return " ".join(" ".join(lines).split())[:500]


def device_of_each_node(core: Any, source: Any, device: str) -> dict[str, str]:
    """Returns the device that HETERO assigns to each node. `source` is a path or an `ov.Model`."""
    model = source if isinstance(source, ov.Model) else core.read_model(source)
    info = {node.get_friendly_name(): node.get_rt_info() for node in model.get_ops()}
    affinities = {
        name: _text(node_info["affinity"])
        for name, node_info in info.items()
        if "affinity" in node_info
    }
    return affinities or dict(core.query_model(model, device))


def _text(value: Any) -> str:
    if hasattr(value, "get_type_name"):
        return str(value.get_type_name())
    if hasattr(value, "astype"):
        return str(value.astype(str))
    return ", ".join(value) if isinstance(value, list) else str(getattr(value, "name", value))


def _kernel(layer: dict[str, str]) -> str:
    """Returns a layer's kernel name with the precision, in one spelling for all releases."""
    precision = layer.get("runtimePrecision", "").lower().replace("fp", "f")
    name = layer.get("primitiveType", "").lower().replace("_fp", "_f")
    return "_".join(filter(None, [re.sub(f"_{precision}$", "", name), precision]))


class CompiledOpenVINOModel:
    """Reads facts and layer times from a compiled model, using a separate inference request."""

    def __init__(
        self, model: Any, device: str, node_devices: Callable[[], dict[str, str]] = dict
    ) -> None:
        """`node_devices` returns the device of each node, if the model runs on several devices."""
        self._model, self._device, self._node_devices = model, device, node_devices
        self._request = model.create_infer_request()
        self._counters: list[dict[str, float]] = []

    def _raw_property(self, name: str) -> Any:
        try:
            return self._model.get_property(name)
        except (RuntimeError, TypeError):
            return None

    def _property(self, name: str) -> str | None:
        if (value := self._raw_property(name)) is not None:
            return _text(value)
        # AUTO and HETERO do not have most properties themselves, so ask the devices that they use.
        device_properties = (self._raw_property("DEVICE_PROPERTIES") or {}).values()
        return (
            ", ".join(
                dict.fromkeys(
                    _text(properties[name])
                    for properties in device_properties
                    if name in properties
                )
            )
            or None
        )

    def _executed_layers(self) -> dict[str, dict[str, str]]:
        """Returns OpenVINO's details of each layer in the optimized graph that really runs."""
        try:
            graph = self._model.get_runtime_model()
        except RuntimeError:
            return {}
        keys = ("layerType", "originalLayersNames", "runtimePrecision", "primitiveType")
        layers = {}
        for node in graph.get_ordered_ops():
            info = node.get_rt_info()
            layer = {key: _text(info[key]) if key in info else "" for key in keys}
            # An NPU gives a dummy graph, whose nodes have no type.
            if layer["layerType"] not in ("", *_NON_COMPUTE_TYPES):
                layers[node.get_friendly_name()] = layer
        return layers

    def _ran_on(self) -> list[str]:
        # Some plugins return one name instead of a list.
        return (self._property("EXECUTION_DEVICES") or self._device).split(", ")

    def fallback(self, core: Any) -> str | None:
        """Returns the `fallback` fact if the CPU ran the model although an accelerator was
        preferred.
        """
        if not (accelerator := devices.skipped_accelerator(self._device, self._ran_on())):
            return None
        if "(CPU)" in self._ran_on():
            return fallback_fact(
                accelerator, "AUTO was still compiling. Turn ENABLE_STARTUP_FALLBACK off"
            )
        reason = devices.unavailable_reason(accelerator, core.available_devices)
        return fallback_fact(
            accelerator, reason or f"OpenVINO's {accelerator} took no part of the model"
        )

    def facts(self) -> dict[str, str]:
        precisions = collections.Counter(
            layer["runtimePrecision"] for layer in self._executed_layers().values()
        )
        facts = {
            "runtime": f"openvino {ov.get_version().partition('-')[0]}",
            "provider": ", ".join(self._ran_on()),
            "threads.runtime": self._property("INFERENCE_NUM_THREADS"),
            "provider.precision": self._property(_PRECISION),
            "layer_precisions": ", ".join(
                f"{n} {kind}" for kind, n in precisions.most_common() if kind
            ),
            **{f"provider.{name.lower()}": self._property(name) for name in _RECORDED},
        }
        return {key: value for key, value in facts.items() if value}

    def note_run(self) -> None:
        counters = self._request.profiling_info
        self._counters.append({i.node_name: i.real_time.total_seconds() * 1e3 for i in counters})

    def _times(self, counter: str, is_mean: bool) -> list[float]:
        """Returns a counter's time for each run.

        If `is_mean` is true, each reading is the mean of all runs so far, truncated to whole
        microseconds.
        """
        readings = [counters.get(counter, 0) for counters in self._counters]
        if not is_mean:
            return readings
        totals = [0, *(mean * runs for runs, mean in enumerate(readings, start=1))]
        return [after - before for before, after in zip(totals, totals[1:])]

    def _device_of_subgraphs(self, nodes: dict[str, tuple[str, ...]]) -> dict[str, str]:
        """Returns the device of each HETERO subgraph.

        `nodes` maps each counter to its model nodes.
        """
        node_devices = self._node_devices() if self._device.startswith("HETERO") else {}
        return {
            prefix[0]: node_devices[node]
            for counter, covered in nodes.items()
            if (prefix := _SUBGRAPH.match(counter))
            for node in covered
            if node in node_devices
        }

    def profiled_runs(self) -> list[list[LayerTime]]:
        executed, ran_on = self._executed_layers(), [name.strip("()") for name in self._ran_on()]
        layers: dict[str, LayerTime] = {}
        # Layers that the GPU plugin adds, such as reorders, have counters named TYPE:NAME, which
        # cover only the last run.
        additions = set()
        for measurement in self._request.profiling_info:
            name = _SUBGRAPH.sub("", measurement.node_name, count=1)
            if name not in executed and name.partition(":")[2] in executed:
                name = name.partition(":")[2]
                additions.add(measurement.node_name)
            info = executed.get(name) if executed else {"layerType": measurement.node_type}
            if info and info["layerType"] not in _NON_COMPUTE_TYPES:
                covers = tuple(filter(None, info.get("originalLayersNames", "").split(",")))
                layer = LayerTime(name, info["layerType"], "", 0, covers, kernel=_kernel(info))
                layers[measurement.node_name] = layer
        nodes = {counter: layer.covers for counter, layer in layers.items()}
        subgraphs = self._device_of_subgraphs(nodes) if len(ran_on) > 1 else {}
        order = {name: position for position, name in enumerate(executed)}
        columns = []
        for counter, layer in sorted(layers.items(), key=lambda pair: order.get(pair[1].name, 0)):
            prefix = _SUBGRAPH.match(counter)
            device = subgraphs.get(prefix[0] if prefix else "", "+".join(ran_on))
            # An NPU's counters also cover only the last run.
            is_mean = counter not in additions and not device.startswith("NPU")
            times = self._times(counter, is_mean)
            columns.append([layer._replace(provider=device, ms=ms) for ms in times])
        return [[column[run] for column in columns] for run in range(len(self._counters))]


class OpenVINOModel(CompiledOpenVINOModel):
    """A model that the worker compiles with OpenVINO from the job's settings."""

    def __init__(self, job: WorkerJob, model: ModelJob, profiling: bool) -> None:
        core, self._device = ov.Core(), job["device"].upper()
        self._option_names = {*job["options"], *map(str.lower, (*_RECORDED, _PRECISION))}
        for name in devices.physical_devices(self._device):
            if reason := devices.unavailable_reason(name, core.available_devices):
                raise RunnerError(f"{reason}.")
        properties = _properties(job, profiling)
        try:
            compiled = core.compile_model(model["path"], self._device, properties)
        except RuntimeError as error:
            raise RunnerError(
                f"OpenVINO cannot compile the model: {error_reason(error)}"
            ) from error
        node_devices = functools.partial(device_of_each_node, core, model["path"], self._device)
        super().__init__(compiled, self._device, node_devices)
        if fallback := self.fallback(core):
            raise RunnerError(f"the model {fallback}")
        requested, actual = properties.get(_PRECISION), self._property(_PRECISION)
        if requested in ("f32", "f16", "bf16") and actual not in (requested, None):
            raise RunnerError(
                f"OpenVINO's {self._device} has no {requested} here, and would compute in {actual}."
            )
        self.output_names = [
            min(port.get_names(), default=f"output_{index}")
            for index, port in enumerate(self._model.outputs)
        ]

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        request, count = self._request, len(self.output_names)
        tensors = []
        for index, port in enumerate(self._model.inputs):
            name = next(iter(feed.keys() & port.get_names()), port.get_node().get_friendly_name())
            if feed[name].dtype.kind == "U" or _text(port.get_element_type()) == "bf16":
                raise RunnerError(
                    f"input '{name}' is text or bfloat16, which this engine cannot feed."
                )
            shared = feed[name].ndim > 0 and feed[name].flags.c_contiguous
            tensors.append((index, ov.Tensor(feed[name], shared_memory=shared)))

        # OpenVINO returns the bits of a bfloat16 output in an array of type float16.
        types = [_text(port.get_element_type()) for port in self._model.outputs]
        bfloat16_outputs = {index for index, kind in enumerate(types) if kind == "bf16"}

        def read(output: tuple[int, Any]) -> Any:
            return bfloat16_to_float32(output[1]) if output[0] in bfloat16_outputs else output[1]

        def infer() -> Sequence[Any]:
            for index, tensor in tensors:
                request.set_input_tensor(index, tensor)
            results = request.infer()
            outputs = [results[index] for index in range(count)]
            return LazyOutputs(list(enumerate(outputs)), read) if bfloat16_outputs else outputs

        return infer

    def describe(self) -> DescriptionReply:
        in_use = {f"options.{name}": self._property(name.upper()) for name in self._option_names}
        read_back = {key: value for key, value in in_use.items() if value}
        note = f"OpenVINO's {self._device} ran the model on {' and '.join(self._ran_on())}."
        notes = [note] if devices.is_virtual(self._device) else []
        return {"facts": self.facts(), "witnesses": read_back, "notes": notes}


open_engine = OpenVINOModel
PINS_AT_LOAD = True
