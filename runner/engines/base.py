from __future__ import annotations

from typing import Any, Callable, NamedTuple, Protocol, Sequence

from ..channel import Message


class LayerTime(NamedTuple):
    name: str
    op: str
    provider: str
    ms: float


class Engine(Protocol):
    """A loaded model. Opening one fails unless it runs on the device that was asked for."""

    output_names: list[str]

    def bind(self, feed: Message) -> Callable[[], Sequence[Any]]:
        """One inference. It returns only when the outputs are in host memory."""

    def describe(self) -> Message:
        """`facts` for the fingerprint, and the runtime's own `build_information` if it has any."""

    def note_run(self) -> None:
        """Called after every inference while profiling."""

    def profiled_runs(self) -> list[list[LayerTime]]:
        """The layers of each inference since the model was opened for profiling."""


def is_on(value: str) -> bool:
    return value.lower() in ("1", "on", "true", "yes")
