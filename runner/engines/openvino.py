from __future__ import annotations

import collections
import re
import sys
from typing import Any, Callable, Sequence

from ..channel import Refusal
from ..protocol import Described, Job, Model
from .base import Feed, LayerTime, ReadLater, is_on, widened_bfloat16

# Importing OpenVINO would report the import to its makers, from a process that is being timed.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

if not hasattr(ov, "Core"):
    import openvino.runtime as ov  # type: ignore[no-redef,unused-ignore]

_PRECISION = "INFERENCE_PRECISION_HINT"
_FLOATS = {"fp32": "f32", "fp16": "f16"}
_RECORDED = ("PERFORMANCE_HINT", "EXECUTION_MODE_HINT", "NUM_STREAMS", "ENABLE_CPU_PINNING")
_NOT_WORK = ("Const", "Input", "Output", "Parameter", "Result")
_SWITCHES = ("on", "off", "true", "false", "yes", "no")


def _properties(job: Job, profiling: bool) -> dict[str, str]:
    properties = {"PERF_COUNT": "YES"} if profiling else {}
    if job["threads"]:
        properties["INFERENCE_NUM_THREADS"] = str(job["threads"])
    if kind := _FLOATS.get(job["precision"] or ""):
        properties[_PRECISION] = kind
    for name, value in job["options"].items():
        name = name.upper()
        if name == "GRAPH_OPTIMIZATION_LEVEL":
            # The code generator for fused subgraphs is the one pass that OpenVINO lets go.
            properties.update({"SNIPPETS_MODE": "DISABLE"} if value.lower() == "basic" else {})
        elif value.lower() in _SWITCHES:
            properties[name] = "YES" if is_on(value) else "NO"
        elif name == _PRECISION:
            properties[name] = value.lower()
        else:
            properties[name] = value.upper() if name.endswith(("_HINT", "_STREAMS")) else value
    return properties


def _require(core: Any, device: str) -> None:
    first, _, rest = device.partition(":")
    present = list(core.available_devices)
    is_virtual = first in ("AUTO", "HETERO", "MULTI", "BATCH")
    for name in filter(None, rest.split(",") if is_virtual else [first]):
        if not any(name in (other, f"{other}.0", other.partition(".")[0]) for other in present):
            raise Refusal(
                f"OpenVINO finds no device '{name}' here, only {', '.join(present)}. Check its "
                "driver, and in a container `devices`."
            )


def _text(value: Any) -> str:
    if hasattr(value, "get_type_name"):
        return str(value.get_type_name())
    if hasattr(value, "astype"):
        return str(value.astype(str))
    return ", ".join(value) if isinstance(value, list) else str(getattr(value, "name", value))


def _kernel(layer: dict[str, str]) -> str:
    """Releases spell a precision differently."""
    precision = layer.get("runtimePrecision", "").lower().replace("fp", "f")
    name = layer.get("primitiveType", "").lower().replace("_fp", "_f")
    return "_".join(filter(None, [re.sub(f"_{precision}$", "", name), precision]))


class Compiled:
    """What can be read from a compiled model, and from a request of its own."""

    def __init__(self, model: Any, device: str) -> None:
        self._model, self._device = model, device
        self._request = model.create_infer_request()
        self._totals: list[dict[str, float]] = [{}]

    def _property(self, name: str) -> str | None:
        try:
            return _text(self._model.get_property(name))
        except (RuntimeError, TypeError):
            return None

    def _executed(self) -> dict[str, dict[str, str]]:
        """What OpenVINO says of each layer of the graph that it really runs."""
        try:
            graph = self._model.get_runtime_model()
        except RuntimeError:
            return {}
        keys = ("layerType", "originalLayersNames", "runtimePrecision", "primitiveType")
        layers = {}
        for node in graph.get_ordered_ops():
            about = node.get_rt_info()
            layer = {key: _text(about[key]) if key in about else "" for key in keys}
            if layer["layerType"] not in _NOT_WORK:
                layers[node.get_friendly_name()] = layer
        return layers

    def _ran_on(self) -> str:
        return self._property("EXECUTION_DEVICES") or self._device

    def facts(self) -> dict[str, str]:
        used = collections.Counter(layer["runtimePrecision"] for layer in self._executed().values())
        facts = {
            "runtime": f"openvino {ov.get_version().partition('-')[0]}",
            "provider": self._ran_on(),
            "threads.runtime": self._property("INFERENCE_NUM_THREADS"),
            "provider.precision": self._property(_PRECISION),
            "layer_precisions": ", ".join(f"{n} {kind}" for kind, n in used.most_common() if kind),
            **{f"provider.{name.lower()}": self._property(name) for name in _RECORDED},
        }
        return {key: value for key, value in facts.items() if value}

    def note_run(self) -> None:
        # The counters are means over all runs so far, cut to whole microseconds.
        runs = len(self._totals)
        means = {i.node_name: i.real_time.total_seconds() for i in self._request.profiling_info}
        self._totals.append({name: mean * 1e3 * runs for name, mean in means.items()})

    def profiled_runs(self) -> list[list[LayerTime]]:
        layers = self._executed() or {
            item.node_name: {"layerType": item.node_type, "originalLayersNames": ""}
            for item in self._request.profiling_info
            if item.node_type not in _NOT_WORK
        }
        device = self._ran_on()
        return [
            [
                LayerTime(
                    name,
                    about["layerType"],
                    device,
                    after.get(name, 0) - before.get(name, 0),
                    tuple(filter(None, about["originalLayersNames"].split(","))),
                    kernel=_kernel(about),
                )
                for name, about in layers.items()
            ]
            for before, after in zip(self._totals, self._totals[1:])
        ]


class OpenVINO(Compiled):
    def __init__(self, job: Job, model: Model, profiling: bool) -> None:
        core, self._device = ov.Core(), job["device"].upper()
        self._option_names = {*job["options"], *map(str.lower, (*_RECORDED, _PRECISION))}
        _require(core, self._device)
        properties = _properties(job, profiling)
        try:
            compiled = core.compile_model(model["path"], self._device, properties)
        except RuntimeError as error:
            # The lines before the reason only name OpenVINO's own source files.
            lines = [line for line in str(error).splitlines() if not line.startswith("Exception f")]
            reason = " ".join(" ".join(lines).split())[:500]
            raise Refusal(f"OpenVINO cannot compile the model: {reason}") from error
        super().__init__(compiled, self._device)
        asked, given = properties.get(_PRECISION), self._property(_PRECISION)
        if asked in ("f32", "f16", "bf16") and given not in (asked, None):
            raise Refusal(
                f"OpenVINO's {self._device} has no {asked} here, and would compute in {given}."
            )
        self.output_names = [
            min(port.get_names(), default=f"output_{index}")
            for index, port in enumerate(self._model.outputs)
        ]

    def bind(self, feed: Feed) -> Callable[[], Sequence[Any]]:
        request, count = self._request, len(self.output_names)
        tensors = []
        for index, port in enumerate(self._model.inputs):
            name = next(iter(feed.keys() & port.get_names()), port.get_node().get_friendly_name())
            if feed[name].dtype.kind == "U" or _text(port.get_element_type()) == "bf16":
                raise Refusal(f"input '{name}' is text or bfloat16, which this engine cannot feed.")
            shared = feed[name].ndim > 0 and feed[name].flags.c_contiguous
            tensors.append((index, ov.Tensor(feed[name], shared_memory=shared)))

        # OpenVINO hands over the bits of a bfloat16 as if they were a float16's.
        types = [_text(port.get_element_type()) for port in self._model.outputs]
        halves = {index for index, kind in enumerate(types) if kind == "bf16"}

        def read(output: tuple[int, Any]) -> Any:
            return widened_bfloat16(output[1]) if output[0] in halves else output[1]

        def infer() -> Sequence[Any]:
            for index, tensor in tensors:
                request.set_input_tensor(index, tensor)
            results = request.infer()
            outputs = [results[index] for index in range(count)]
            return ReadLater(list(enumerate(outputs)), read) if halves else outputs

        return infer

    def describe(self) -> Described:
        in_use = {f"options.{name}": self._property(name.upper()) for name in self._option_names}
        witnesses = {key: value for key, value in in_use.items() if value}
        return {"facts": self.facts(), "witnesses": witnesses}


open_engine = OpenVINO
PINS_AT_LOAD = True
