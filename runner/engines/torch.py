"""Loads and runs a model with PyTorch, and turns PyTorch's profile into layer times.

A model is a torch.export file, a TorchScript file, or a Python function that returns a module.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator, Sequence

import torch
from torch.autograd.profiler import profile, record_function

from .. import cuda_driver
from ..channel import Json, RunnerError
from ..protocol import DescriptionReply, ModelJob, WorkerJob
from ..user_code import load_file, report_errors_as
from . import torch_tf32
from .base import InputTensors, LayerTime, copy_layer_time, is_enabled

# The labels of the spans that this module adds to the profile.
_RUN, _COPY_IN, _COPY_OUT, _MODULE = "matrix run", "matrix in", "matrix out", "matrix module "
# TorchScript specialises a graph over its first calls.
_WARM_UP_CALLS = 3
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


def _exported_as(operator: str) -> tuple[str, ...]:
    matches = (
        onnx_operators
        for pattern, onnx_operators in _EXPORTED_AS.items()
        if re.fullmatch(pattern, operator)
    )
    return next(matches, (operator.title().replace("_", ""),))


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


def _tensors_in(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, (dict, list, tuple))
    return [tensor for part in parts for tensor in _tensors_in(part)] if is_nested else []


def _as_array(tensor: Any) -> Any:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _build_module(path: Path, function: str) -> Any:
    """Calls the user's function, and returns the module that the function creates.

    The call runs in the file's folder, so that the function finds its imports and weight files.
    """
    scratch = os.getcwd()
    sys.path.insert(0, str(path.parent))
    os.chdir(path.parent)
    try:
        make = getattr(load_file("model", str(path)), function)
        # Every launch must get the same weights, even if the weights are random.
        torch.manual_seed(0)
        parameters = inspect.signature(make).parameters.values()
        needs_arguments = any(
            p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters
        )
        with report_errors_as(
            f"model: {path.name}:{function}",
            "The function is called with no arguments." * needs_arguments,
        ):
            module = make()
    finally:
        os.chdir(scratch)
    if not isinstance(module, torch.nn.Module):
        raise RunnerError(
            f"model: {function}() returns {type(module).__name__}, not a torch.nn.Module."
            + " Pass the dict to the module's load_state_dict, and return that module."
            * isinstance(module, dict)
        )
    return module


class _LabellingInterpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs an exported graph with each node inside a span that names its module."""

    def run_node(self, node: Any) -> Any:
        stack = list(node.meta.get("nn_module_stack", {}).values())
        with record_function(_MODULE + (stack[-1][0] if stack else "")):
            return super().run_node(node)


def _label_modules(root: Any) -> None:
    spans: list[Any] = []

    def leave(*_: Any) -> None:
        spans.pop().__exit__(None, None, None)

    for path, module in root.named_modules():

        def enter(*_: Any, label: str = _MODULE + path) -> None:
            spans.append(record_function(label))
            spans[-1].__enter__()

        if not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(enter)
            module.register_forward_hook(leave)


def _outermost_events(events: list[Json]) -> Iterator[tuple[Json, str]]:
    """Yields this module's spans and the top-level operators, each with its PyTorch module path."""
    modules: list[Json] = []
    busy_until = 0.0
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        name, start = event["name"], event["ts"]
        modules = [span for span in modules if start < span["ts"] + span["dur"]]
        if name.startswith(_MODULE):
            modules.append(event)
        elif name == _RUN:
            yield event, ""
        elif start >= busy_until and (name in (_COPY_IN, _COPY_OUT) or re.match(r"\w+::", name)):
            busy_until = start + event["dur"]
            scripted = re.findall(r"\.(?!SELF)(\w+)\(", event["args"].get("Module Hierarchy", ""))
            yield (
                event,
                ".".join(scripted) or (modules[-1]["name"][len(_MODULE) :] if modules else ""),
            )


class TorchModel:
    """A model that is loaded in PyTorch."""

    def __init__(self, job: WorkerJob, model: ModelJob, profiling: bool) -> None:
        self._options, self._name = job["options"], Path(model["path"]).name
        self._on_gpu = job["device"].lower().startswith("cuda")
        self._device = torch.device(f"cuda:{job['gpu_number']}" if self._on_gpu else "cpu")
        self._is_half, self._profiling = job["precision"] == "fp16", profiling
        mode = self._options.get("compile", "off").lower()
        is_off = mode in ("0", "off", "false", "no")
        self._compile_mode = None if is_off else "default" if is_enabled(mode) else mode
        self._profiler: Any = None
        self._call_spec: Any = None
        self.output_names: list[str] = []
        if job["threads"]:
            torch.set_num_threads(job["threads"])
        if self._on_gpu:
            self._start_cuda(job["gpu_number"])
        self._module = self._apply_options(self._load(model))
        # TF32 is set last, because the model's code may have set TF32 too.
        if "allow_tf32" in self._options:
            torch_tf32.allow(is_enabled(self._options["allow_tf32"]))

    def _start_cuda(self, number: int) -> None:
        if not torch.version.cuda:
            raise RunnerError(
                f"torch {torch.__version__} was built without CUDA. Install a build with CUDA."
            )
        if not torch.cuda.is_available():
            driver_error = cuda_driver.probe(number).get(
                "fault", "the driver is too old for its CUDA"
            )
            raise RunnerError(
                f"torch has CUDA {torch.version.cuda} but no usable GPU: {driver_error}."
            )
        torch.cuda.set_device(self._device)
        torch.backends.cudnn.benchmark = is_enabled(self._options.get("cudnn_benchmark", "off"))

    def _load(self, model: ModelJob) -> Any:
        path = Path(model["path"])
        if model["function"]:
            return _build_module(path, model["function"]).eval().to(self._device)
        advice = f"The file may have been saved by a release other than torch {torch.__version__}."
        with report_errors_as(f"model: {path.name}", advice):
            if path.suffix.lower() != ".pt2":
                return torch.jit.load(str(path), map_location=self._device).eval()
            program = torch.export.load(str(path))
            if self._on_gpu:
                from torch.export.passes import move_to_device_pass

                program = move_to_device_pass(program, self._device)
            self._call_spec = program.call_spec.in_spec
            return program.module()

    def _apply_options(self, module: Any) -> Any:
        if is_enabled(self._options.get("channels_last", "off")):
            module = module.to(memory_format=torch.channels_last)
        if self._compile_mode:
            if isinstance(module, torch.jit.ScriptModule):
                raise RunnerError(
                    "torch.compile cannot see into TorchScript. Remove options.compile."
                )
            # Keep the cache between launches, and leave no compiler processes running during
            # timing.
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", os.path.abspath("inductor"))
            os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
            return torch.compile(module, mode=self._compile_mode)
        if self._profiling and self._call_spec:
            interpreter = _LabellingInterpreter(module)
            self._call_spec = None
            return lambda *tensors: interpreter.run(*tensors, enable_io_processing=False)
        if self._profiling:
            _label_modules(module)
        return module

    def _span(self, label: str) -> ContextManager[Any]:
        return record_function(label) if self._profiler else contextlib.nullcontext()

    def _forward(self, tensors: list[Any]) -> list[Any]:
        arguments, keywords = tensors, {}
        if self._call_spec:
            arguments, keywords = torch.utils._pytree.tree_unflatten(tensors, self._call_spec)
        if not self._is_half:
            return _tensors_in(self._module(*arguments, **keywords))
        with torch.autocast(self._device.type, torch.float16):
            return _tensors_in(self._module(*arguments, **keywords))

    def _infer(self, tensors: list[Any]) -> Sequence[Any]:
        with torch.inference_mode():
            if self._on_gpu:
                with self._span(_COPY_IN):
                    tensors = [tensor.to(self._device) for tensor in tensors]
            outputs = self._forward(tensors)
            # A copy from the device waits until the device has finished.
            with self._span(_COPY_OUT):
                return [_as_array(output.cpu()) for output in outputs]

    def _infer_first(self, tensors: list[Any]) -> Sequence[Any]:
        """Runs the first inference, which names the outputs and explains any error to the user."""
        input_summary = ", ".join(f"{str(t.dtype)[6:]} {list(t.shape)}" for t in tensors)
        with report_errors_as(
            f"model: {self._name}", f"The model was given {input_summary}: check `inputs`."
        ):
            outputs = self._infer(tensors)
        if not outputs:
            raise RunnerError(
                f"model: {self._name} returns no tensor, nor a tuple or dict of them."
            )
        if self._compile_mode and not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise RunnerError(
                "torch.compile compiled nothing of the model. Remove options.compile."
            )
        self.output_names[:] = [f"output {number}" for number in range(1, len(outputs) + 1)]
        return outputs

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        tensors = [torch.from_numpy(array) for array in feed.values()]
        if is_enabled(self._options.get("channels_last", "off")):
            last = torch.channels_last
            tensors = [t.contiguous(memory_format=last) if t.ndim == 4 else t for t in tensors]

        def infer() -> Sequence[Any]:
            return self._infer(tensors) if self.output_names else self._infer_first(tensors)

        def profiled() -> Sequence[Any]:
            if not self._profiler:
                self._profiler = profile(use_kineto=True, with_modules=True).__enter__()
            with record_function(_RUN):
                return infer()

        for _ in range(_WARM_UP_CALLS if self._profiling else 0):
            infer()
        return profiled if self._profiling else infer

    def describe(self) -> DescriptionReply:
        facts = {
            "runtime": f"torch {torch.__version__}",
            "provider": self._device.type.upper(),
            "provider.compile": self._compile_mode or "off",
            "provider.simd": torch.backends.cpu.get_cpu_capability()
            if hasattr(torch.backends, "cpu")
            else "unknown",
            "threads.runtime": str(torch.get_num_threads()),
        }
        if self._on_gpu:
            facts["provider.cuda"] = str(torch.version.cuda)
            facts["provider.cudnn"] = str(torch.backends.cudnn.version())
            facts["provider.tf32"] = "on" if any(torch_tf32.allowed()) else "off"
        weights = self._module.parameters() if hasattr(self._module, "parameters") else ()
        read_back = {
            "options.compile": facts["provider.compile"],
            "options.channels_last": str([w.stride() for w in weights if w.ndim == 4][:4]),
            "options.cudnn_benchmark": str(torch.backends.cudnn.benchmark),
            "options.allow_tf32": str(self._on_gpu and all(torch_tf32.allowed())),
        }
        return {"facts": facts, "witnesses": read_back}

    def note_run(self) -> None:
        """Does nothing, because the profiler collects every run."""

    def _events(self) -> list[Json]:
        self._profiler.__exit__(None, None, None)
        path = Path(f"profile-{os.getpid()}.json")
        self._profiler.export_chrome_trace(str(path))
        events = json.loads(path.read_bytes())["traceEvents"]
        path.unlink()
        return [event for event in events if event.get("cat") in ("cpu_op", "user_annotation")]

    def profiled_runs(self) -> list[list[LayerTime]]:
        runs: list[tuple[float, list[LayerTime]]] = []
        label_counts: collections.Counter[str] = collections.Counter()
        provider = self._device.type.upper()
        for event, module in _outermost_events(self._events()):
            name, ms = event["name"], event["dur"] / 1e3
            if name == _RUN:
                runs.append((ms, []))
                label_counts.clear()
            elif name in (_COPY_IN, _COPY_OUT):
                is_in = name == _COPY_IN
                if self._on_gpu:
                    runs[-1][1].append(copy_layer_time(is_in, "inputs" if is_in else "outputs", ms))
            elif runs:
                operator = name.partition("::")[2].strip("_")
                onnx_operators = _exported_as(operator)
                label = f"{module}: {onnx_operators[0]}" if module else onnx_operators[0]
                label_counts[label] += 1
                label += f" #{label_counts[label]}" if label_counts[label] > 1 else ""
                guesses = _node_guesses(module, onnx_operators)
                runs[-1][1].append(
                    LayerTime(label, onnx_operators[0], provider, ms, guesses, onnx_operators)
                )
        for wall, layers in runs if self._compile_mode else ():
            # The profiler does not report the kernels that torch.compile generated.
            rest = wall - sum(layer.ms for layer in layers)
            layers.append(LayerTime("compiled code", "", provider, rest))
        return [layers for _, layers in runs]


open_engine = TorchModel
