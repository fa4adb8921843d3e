"""What every launcher is given, and what it gives back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from matrix.machine.file_set import FileSet
from matrix.provision.builds.base import BuildResult
from matrix.spec.environment import Environment
from matrix.workload.work_files import WorkFiles


@dataclass(frozen=True)
class LaunchTarget:
    """An environment that is built, and the work that it is to do."""

    environment: Environment
    provisioned: BuildResult
    work_files: WorkFiles


class WorkerPaths(Protocol):
    """Where a worker finds things."""

    # Where a command finds the environment's own `python`, if PATH does not say so already.
    program_folder: str | None
    # The runner is told this, because a container is already a sandbox.
    in_container: bool

    def path_of(self, file_set: FileSet) -> str:
        """Where the supervisor finds a file."""


class SupervisorConnection(WorkerPaths, Protocol):
    """A started supervisor, wherever it runs."""

    # The way to it was lost, through no fault of its own. `ending` finds that out.
    was_cut_off: bool

    def write(self, data: bytes) -> None: ...

    def read(self) -> Iterator[bytes]:
        """The supervisor's standard output, in pieces, until it ends."""

    def errors(self) -> str:
        """The end of its standard error."""

    def ending(self) -> str:
        """How it ended, once `read` has."""

    def close(self) -> None:
        """Leaves nothing running."""
