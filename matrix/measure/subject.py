"""What the schedule needs of an environment. Tests give it simulated ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from matrix.engines.formats import Node
from matrix.launch.resident import Seen
from matrix.protocol import (
    BlockSize,
    BlockTimes,
    FreeRun,
    Loaded,
    Located,
    Profile,
    Status,
    Stops,
)
from matrix.spec.settings import Settings


class Worker(Protocol):
    always_frozen: bool

    @property
    def log(self) -> str: ...
    def status(self) -> Status: ...
    def compile(self) -> None: ...
    def spawn(self, shared_core: int | None, layout: int) -> None: ...
    def renew(self) -> None: ...
    def run_freely(
        self, frames: int, seconds: float, lead: str | None, keeps_calls: bool
    ) -> FreeRun: ...
    def stop(self) -> None: ...
    def await_spawn(self) -> None: ...
    def load(self) -> list[Loaded]: ...
    def block(self, size: BlockSize, alone: int | None = None) -> list[BlockTimes]: ...
    def request_description(self) -> None: ...
    def description(self) -> Seen: ...
    def sample(self, size: BlockSize) -> Stops: ...
    def locate(self, addresses: list[int]) -> Located: ...
    def start_profiling(self) -> bool: ...
    def layer_block(self, seconds: float, settle: bool) -> None: ...
    def layers(self) -> Profile: ...
    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Subject:
    """One environment on one workload."""

    name: str
    settings: Settings
    open: Callable[[], Worker]
    # The model of each lane: the first replica's streams, then the next one's.
    models: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    untested_dimensions: tuple[str, ...] = ()
    nodes: tuple[Node, ...] = ()
    # The physical machine. Only environments on one are paired.
    machine: str = ""
