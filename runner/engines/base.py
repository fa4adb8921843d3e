"""What the worker asks of an engine."""

from __future__ import annotations

import abc
from typing import Any, Callable, Dict, NamedTuple, Protocol, Sequence, runtime_checkable

from ..protocol import COPY_PROVIDER, BlockReply, BlockSize, DescriptionReply, ModelJob, WorkerJob

# The input tensors of one inference, by name.
InputTensors = Dict[str, Any]


class LayerTime(NamedTuple):
    name: str
    op: str
    provider: str
    ms: float
    # The graph's nodes that it stands for, where the runtime says.
    covers: tuple[str, ...] = ()
    # For a model that is not the graph itself: the operators that an export would make of it.
    # `covers` then holds guesses at the name of that node.
    stands_for: tuple[str, ...] = ()
    # The implementation that ran it, where the runtime says.
    kernel: str = ""


def copy_layer_time(to_device: bool, of: str, ms: float) -> LayerTime:
    return LayerTime(
        f"copy {'to' if to_device else 'from'} device ({of})", "Memcpy", COPY_PROVIDER, ms
    )


class SelfTimedStep(abc.ABC):
    """An inference in another process. The way there and back is no part of its time."""

    @abc.abstractmethod
    def timed_ms(self) -> float: ...


class ProfiledModel(Protocol):
    """What the layer pass asks of a loaded model."""

    def bind(self, feed: InputTensors) -> Callable[[], Sequence[Any]]:
        """One inference. It returns only when the device has finished."""

    def note_run(self) -> None:
        """Called after every inference while profiling."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        """The layers of each inference since the model was opened for profiling."""


class LoadedModel(ProfiledModel, Protocol):
    """A loaded model. Opening one fails unless it runs on the device that was asked for."""

    output_names: list[str]

    def describe(self) -> DescriptionReply:
        """Its facts for the fingerprint, and any build information and notes."""


@runtime_checkable
class SelfTimedEngine(Protocol):
    """An engine in other processes, which times its own blocks and counts its own memory."""

    warm_up_ms: int

    def block(self, size: BlockSize) -> BlockReply: ...

    def resident_bytes(self) -> tuple[int | None, int | None]: ...


class EngineModule(Protocol):
    """What an engine's file provides.

    It may also have `prepare(job)`, a part of the import, and `PINS_AT_LOAD = True` if its threads
    keep to the cores that the process had while the model loaded.
    """

    def open_engine(self, job: WorkerJob, model: ModelJob, profiling: bool) -> LoadedModel: ...


class LazyOutputs(Sequence[Any]):
    """Outputs whose conversion is no part of an inference, and waits until someone looks."""

    def __init__(self, values: Sequence[Any], read: Callable[[Any], Any]) -> None:
        self._values, self._read = values, read

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: Any) -> Any:
        return self._read(self._values[position])


def bfloat16_to_float32(bits: Any) -> Any:
    """An array of its 16 bits, as the float32 of the same value."""
    return (bits.view("uint16").astype("uint32") << 16).astype("uint32").view("float32")


def is_enabled(value: str) -> bool:
    return value.lower() in ("1", "on", "true", "yes")


def fallback_fact(asked: str, why: str, ran_on: str = "the CPU") -> str:
    """The fact `fallback`, which a report shows as a warning after the model's name."""
    return f"asked for {asked} and ran on {ran_on}: {why}."
