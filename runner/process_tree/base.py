"""What every system's process tree provides."""

from __future__ import annotations

from typing import NamedTuple, Protocol


class ProcessUsage(NamedTuple):
    """What some processes have used so far, and the memory that they hold now."""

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
        """The process ids of those that are alive now."""

    def pause(self) -> bool:
        """Returns whether every member could be stopped."""

    def resume(self) -> None: ...

    def kill(self) -> None: ...

    def outer_pid(self, pid: int) -> int:
        """Translates the id that a member sees for itself into the one that we see."""

    def exit_code(self, code: int) -> int:
        """Translates the first process's exit code into the worker's. A signal is negative."""
