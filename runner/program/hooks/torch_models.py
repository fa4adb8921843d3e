"""Decides which PyTorch modules are models, names them, and reads their facts."""

from __future__ import annotations

import contextlib
import re
import weakref
from typing import Any, Callable

import torch

from ...cuda_support import torch_support
from ...engines import torch_facts
from ..models import ModelRecorder, ProgramModel

# A frozen TorchScript module holds its weights as constants, so only its operators reveal them.
_USES_WEIGHTS = re.compile(r"(aten|prim)::\w*(conv|linear|addmm|lstm|gru|embedding)|quantized::")
# A program that makes up new weights for every frame must not add a record each time.
_MAX_MODELS_OF_A_CLASS = 16
_SAMPLED_VALUES = 4


def _unwrapped(module: Any) -> Any:
    """Returns the program's own module, if torch.compile or DataParallel has wrapped it."""
    while True:
        is_parallel = type(module).__name__.endswith("DataParallel")
        name = "module" if is_parallel else "_orig_mod"
        if name not in getattr(module, "_modules", ()):
            return module
        module = getattr(module, name)


def is_compiled(module: Any) -> bool:
    in_place = getattr(module, "_compiled_call_impl", None)
    return in_place is not None or "_orig_mod" in getattr(module, "_modules", ())


def _class_name(module: Any) -> str:
    is_script = isinstance(module, torch.jit.ScriptModule)
    original = getattr(module, "original_name", None) if is_script else None
    return str(original or type(module).__name__)


def _has_weights(module: Any) -> bool:
    """Returns False for a transform, a loss or an activation, which must not mark the frames."""
    if next(module.parameters(), None) is not None:
        return True
    if isinstance(module, torch.jit.ScriptModule):
        with contextlib.suppress(AttributeError, RuntimeError):
            return bool(_USES_WEIGHTS.search(str(module.inlined_graph)))
    return any(".quantized." in type(inner).__module__ for inner in module.modules())


def _weight_sample(module: Any) -> str:
    """Returns a few of the weights, which tell two models of one class apart."""
    weights = list(module.parameters())
    try:
        values = [
            w.detach().flatten()[:_SAMPLED_VALUES].tolist() for w in weights[:1] + weights[-1:]
        ]
        return str([len(weights), values])
    except (RuntimeError, ValueError, TypeError):
        # A lazy, offloaded or sharded weight has no values here.
        return str(len(weights))


def _autocast_type(device_type: str) -> str:
    try:
        is_on, dtype = torch.is_autocast_enabled(device_type), torch.get_autocast_dtype(device_type)
    except (TypeError, AttributeError):
        # Before PyTorch 2.4, each device has its own functions.
        is_cpu = device_type == "cpu"
        is_on = torch.is_autocast_cpu_enabled() if is_cpu else torch.is_autocast_enabled()
        dtype = torch.get_autocast_cpu_dtype() if is_cpu else torch.get_autocast_gpu_dtype()
    except RuntimeError:
        return "off"
    return str(dtype).rpartition(".")[2] if is_on else "off"


class WatchedModule:
    """A module that the program has called. `model` is None if the module is not a model."""

    def __init__(self, module: Any, model: ProgramModel | None) -> None:
        self.model = model
        self.reference: Callable[[], Any] = weakref.ref(module)
        self.device_type = "cpu"
        self.is_compiled = False
        self.facts: dict[str, str] = {}
        self._calls = 0

    def note_call(self, recorder: ModelRecorder, arguments: tuple[Any, ...] = ()) -> None:
        """Reads the facts at calls 1, 2, 4, 8 and so on, since a warm-up may use other modes."""
        self._calls += 1
        if self._calls & (self._calls - 1) or (module := self.reference()) is None:
            return
        assert self.model
        if self._calls <= 2:
            with recorder.untimed():
                self._read_weights(module, arguments)
            recorder.is_asynchronous |= self.device_type not in ("cpu", "cuda")
        is_grad = torch.is_grad_enabled()
        self.facts.update(
            num_threads=str(torch.get_num_threads()),
            num_interop_threads=str(torch.get_num_interop_threads()),
            grad="inference mode"
            if torch.is_inference_mode_enabled()
            else "on"
            if is_grad
            else "off",
            mode="train" if getattr(_unwrapped(module), "training", False) else "eval",
            autocast=_autocast_type(self.device_type),
        )
        self.model.facts = self._described

    def _described(self) -> dict[str, str]:
        is_on_cpu = self.device_type == "cpu"
        return {**self.facts, **({"cuda_support": torch_support(torch)} if is_on_cpu else {})}

    def _read_weights(self, module: Any, arguments: tuple[Any, ...]) -> None:
        assert self.model
        weights = [w for w in module.parameters() if not torch.nn.parameter.is_lazy(w)]
        tensors = weights or [value for value in arguments if isinstance(value, torch.Tensor)]
        devices = (tensor.device for tensor in tensors if tensor.device.type not in ("cpu", "meta"))
        device = next(devices, torch.device("cpu"))
        self.device_type = device.type
        self.model.gpu = device.index if device.type == "cuda" else None
        forward = vars(module).get("forward")
        self.is_compiled |= is_compiled(module) or hasattr(forward, "_torchdynamo_orig_callable")
        is_script = isinstance(module, torch.jit.ScriptModule)
        dtypes = sorted({str(weight.dtype).rpartition(".")[2] for weight in weights})
        self.facts = {
            **torch_facts.device_facts(device.type),
            "execution": "compiled"
            if self.is_compiled
            else "TorchScript"
            if is_script
            else "eager",
            "dtype": ", ".join(dtypes) or "unknown",
            "parameters": str(sum(weight.numel() for weight in weights)),
        }
        if device.type == "cuda":
            self.facts["cudnn_benchmark"] = str(torch.backends.cudnn.benchmark)
        self.model.build_information = torch.__config__.show


class TorchModels:
    """The modules that the program has loaded or called. No module is kept alive."""

    def __init__(self, recorder: ModelRecorder) -> None:
        self._recorder = recorder
        self._by_id: dict[int, tuple[weakref.ref[Any], WatchedModule, Any]] = {}
        # For each class, the weight samples of its models in the order of their names.
        self._samples: dict[str, list[str]] = {}

    def _model_of(self, module: Any) -> ProgramModel | None:
        """Returns the module's record. A model that is loaded again keeps its record."""
        module = _unwrapped(module)
        with self._recorder.untimed():
            if not _has_weights(module):
                return None
            name = _class_name(module)
            samples = self._samples.setdefault(name, [])
            # Reading a weight would invalidate a CUDA graph that is being captured.
            is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
            sample = "" if is_capturing else _weight_sample(module)
            if sample not in samples and len(samples) < _MAX_MODELS_OF_A_CLASS:
                samples.append(sample)
        number = samples.index(sample) + 1 if sample in samples else len(samples)
        return self._recorder.model(None, name if number == 1 else f"{name} #{number}")

    def _add(self, key: Any, watched: WatchedModule, kept: Any = None) -> WatchedModule:
        identity, by_id = id(key), self._by_id
        by_id[identity] = weakref.ref(key, lambda _: by_id.pop(identity, None)), watched, kept
        return watched

    def known(self, module: Any) -> WatchedModule | None:
        entry = self._by_id.get(id(module))
        return entry[1] if entry else None

    def watch(self, module: Any) -> WatchedModule:
        if watched := self.known(module):
            return watched
        inner = _unwrapped(module)
        model = self._model_of(module) if inner is module else self.watch(inner).model
        return self._add(module, WatchedModule(module, model))

    def note_loaded(self, module: Any) -> None:
        """Names the model that has just been loaded."""
        watched = self.known(module)
        if watched and watched.model:
            self._recorder.model(None, watched.model.name)
        else:
            self._add(module, WatchedModule(module, self._model_of(module)))

    def watch_method(self, method: Any) -> WatchedModule:
        """Returns the module of a TorchScript method that the program calls directly."""
        if watched := self.known(method):
            return watched
        module = torch.jit._recursive.wrap_cpp_module(method.owner)
        return self._add(method, WatchedModule(module, self._model_of(module)), kept=module)

    def first_model(self, modules: list[Any]) -> WatchedModule | None:
        """Returns the first model among the modules of a compiled function."""
        watched = next((watched for watched in map(self.watch, modules) if watched.model), None)
        if watched:
            watched.is_compiled = True
        return watched
