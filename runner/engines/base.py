"""The interfaces between the worker and an engine, and helpers that all engines share."""

from __future__ import annotations

import abc
from typing import Any, Callable, Dict, NamedTuple, Protocol, Sequence, runtime_checkable

from ..protocol import COPY_PROVIDER, BlockReply, BlockSize, DescriptionReply, ModelJob, WorkerJob

# The input tensors of one inference, by name.
InputTensors = Dict[str, Any]


class LayerTime(NamedTuple):
    """The time that one layer took in one profiled inference."""

    name: str
    op: str
    provider: str
    ms: float
    # The graph nodes that this layer executes, if the runtime reports them.
    covers: tuple[str, ...] = ()
    # For a model that is not an ONNX graph: the ONNX operators that an export would turn this layer
    # into. `covers` then holds guesses at the name of the exported node.
    stands_for: tuple[str, ...] = ()
    # The name of the kernel that ran the layer, if the runtime reports kernels.
    kernel: str = ""


def copy_layer_time(to_device: bool, label: str, ms: float) -> LayerTime:
    """Returns a LayerTime for a copy between host and device. `label` says what was copied."""
    return LayerTime(
        f"copy {'to' if to_device else 'from'} device ({label})", "Memcpy", COPY_PROVIDER, ms
    )


class SelfTimedStep(abc.ABC):
    """An inference that is timed in another process, so the time excludes the communication."""

    @abc.abstractmethod
    def timed_ms(self) -> float: ...


class ProfiledModel(Protocol):
    """A model that the layer pass can profile."""

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        """Returns a function that runs one inference on `feed` and waits for the device."""

    def note_run(self) -> None:
        """Collects the profile of the latest inference. Called after each profiled inference."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        """Returns the layer times of each inference since the model was opened for profiling."""


class LoadedModel(ProfiledModel, Protocol):
    """A loaded model. Loading fails unless the model runs on the requested device."""

    output_names: list[str]

    def describe(self) -> DescriptionReply:
        """Returns the facts for the fingerprint, and any build information and notes."""


@runtime_checkable
class SelfTimedEngine(Protocol):
    """An engine that runs in other processes, and so measures its time and memory itself."""

    warm_up_ms: int

    def block(self, size: BlockSize) -> BlockReply: ...

    def resident_bytes(self) -> tuple[int | None, int | None]: ...


class EngineModule(Protocol):
    """The interface of an engine's module.

    A module may also define `prepare(job)`, whose time counts as part of the import. A module sets
    `PINS_AT_LOAD = True` if the runtime's threads stay on the cores that the process had while the
    model was loaded.
    """

    def open_engine(self, job: WorkerJob, model: ModelJob, profiling: bool) -> LoadedModel: ...


class LazyOutputs(Sequence[Any]):
    """Outputs that are converted only when they are read, so that the conversion is not timed."""

    def __init__(self, values: Sequence[Any], read: Callable[[Any], Any]) -> None:
        self._values, self._read = values, read

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: Any) -> Any:
        return self._read(self._values[position])


def bfloat16_to_float32(bits: Any) -> Any:
    """Converts an array of raw bfloat16 bits to float32 values."""
    return (bits.view("uint16").astype("uint32") << 16).astype("uint32").view("float32")


def is_enabled(value: str) -> bool:
    return value.lower() in ("1", "on", "true", "yes")


def fallback_fact(requested: str, reason: str, ran_on: str = "the CPU") -> str:
    """Returns the text of the `fallback` fact.

    A report shows it as a warning after the model's name.
    """
    return f"asked for {requested} and ran on {ran_on}: {reason}."
