"""Defines the interface that the process tree of every operating system provides."""

from __future__ import annotations

from typing import NamedTuple, Protocol


class ProcessUsage(NamedTuple):
    """The CPU time and page faults of some processes so far, and their current memory in bytes."""

    user_ns: int = 0
    system_ns: int = 0
    page_faults: int = 0
    resident: int = 0

    @property
    def cpu_ns(self) -> int:
        return self.user_ns + self.system_ns


class ProcessTree(Protocol):
    """A worker and all its descendants, including those that start late or detach themselves."""

    def members(self) -> set[int]:
        """Returns the ids of the tree's processes that are alive now."""

    def pause(self) -> bool:
        """Pauses every process of the tree, and returns whether all of them could be paused."""

    def resume(self) -> None: ...

    def kill(self) -> None: ...

    def outer_pid(self, pid: int) -> int:
        """Translates the id that a process sees for itself into the id that the supervisor sees."""

    def exit_code(self, code: int) -> int:
        """Translates the started process's exit code into the worker's. A signal is negative."""
