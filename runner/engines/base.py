from __future__ import annotations

import abc
from typing import Any, Callable, NamedTuple, Protocol, Sequence, runtime_checkable

from ..channel import Message

# What stands for the provider in the row of a copy between host and device.
COPY = "copy"


class LayerTime(NamedTuple):
    name: str
    op: str
    provider: str
    ms: float
    # The graph's nodes that it stands for, where the runtime says.
    covers: tuple[str, ...] = ()


def copy_time(to_device: bool, of: str, ms: float) -> LayerTime:
    return LayerTime(f"copy {'to' if to_device else 'from'} device ({of})", "Memcpy", COPY, ms)


class SelfTimedStep(abc.ABC):
    """An inference in another process. The way there and back is no part of its time."""

    @abc.abstractmethod
    def timed_ms(self) -> float: ...


class Engine(Protocol):
    """A loaded model. Opening one fails unless it runs on the device that was asked for."""

    output_names: list[str]

    def bind(self, feed: Message) -> Callable[[], Sequence[Any]]:
        """One inference. It returns only when the device has finished."""

    def describe(self) -> Message:
        """`facts` for the fingerprint, and the runtime's own `build_information` if it has any.

        `notes` are sentences that the report must show.
        """

    def note_run(self) -> None:
        """Called after every inference while profiling."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        """The layers of each inference since the model was opened for profiling."""


@runtime_checkable
class SelfTimedEngine(Protocol):
    """An engine in other processes, which times its own blocks and counts its own memory."""

    warm_up_ms: int

    def block(self, request: Message) -> Message: ...

    def resident_bytes(self) -> tuple[int | None, int | None]: ...


def is_on(value: str) -> bool:
    return value.lower() in ("1", "on", "true", "yes")
