"""Loads and runs a model with PyTorch.

A model is a torch.export file, a TorchScript file, or a Python function that returns a module.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any, Callable, ContextManager, Sequence

import torch
from torch.autograd.profiler import record_function

from .. import cuda_driver
from ..channel import RunnerError
from ..protocol import DescriptionReply, ModelJob, WorkerJob
from ..user_code import load_file, report_errors_as
from . import torch_facts, torch_tf32
from .base import InputTensors, LayerTime, is_enabled
from .torch_profile import COPY_IN, COPY_OUT, TorchProfile, module_span

# TorchScript specialises a graph over its first calls.
_WARM_UP_CALLS = 3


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
        with module_span(stack[-1][0] if stack else ""):
            return super().run_node(node)


def _label_modules(root: Any) -> None:
    spans: list[Any] = []

    def leave(*_: Any) -> None:
        spans.pop().__exit__(None, None, None)

    for path, module in root.named_modules():

        def enter(*_: Any, path: str = path) -> None:
            spans.append(module_span(path))
            spans[-1].__enter__()

        if not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(enter)
            module.register_forward_hook(leave)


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
        self._profile = TorchProfile()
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
        return record_function(label) if self._profiling else contextlib.nullcontext()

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
                with self._span(COPY_IN):
                    tensors = [tensor.to(self._device) for tensor in tensors]
            outputs = self._forward(tensors)
            # A copy from the device waits until the device has finished.
            with self._span(COPY_OUT):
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

        for _ in range(_WARM_UP_CALLS if self._profiling else 0):
            infer()
        return (lambda: self._profile.run(infer)) if self._profiling else infer

    def describe(self) -> DescriptionReply:
        facts = {
            **torch_facts.device_facts(self._device.type),
            "provider.compile": self._compile_mode or "off",
            "threads.runtime": str(torch.get_num_threads()),
        }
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

    def profiled_runs(self) -> list[list[LayerTime]]:
        return self._profile.layer_times(self._device.type, bool(self._compile_mode))


open_engine = TorchModel
