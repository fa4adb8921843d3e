"""What every launcher is given, and what it gives back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from matrix.machine.file_set import FileSet
from matrix.machine.lookup import machine_of
from matrix.provision.builds.base import BuildResult
from matrix.spec.environment import Environment
from matrix.spec.settings import Settings
from matrix.workload.work_files import WorkFiles


@dataclass(frozen=True, eq=False)
class LaunchTarget:
    """An environment that is built, and the work that it is to do."""

    environment: Environment
    provisioned: BuildResult
    work_files: WorkFiles

    @property
    def name(self) -> str:
        return self.environment.name

    @property
    def settings(self) -> Settings:
        return self.environment.settings

    @cached_property
    def machine_identity(self) -> str:
        """Identifies the physical machine. Only launches on the same machine are paired."""
        return machine_of(self.settings).identity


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
