"""Defines what a launcher is given, and the connection that the launcher returns."""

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
    """A built environment, together with the files of one workload to run there."""

    environment: Environment
    build_result: BuildResult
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
    """Tells where files are, as a worker sees them."""

    # The folder of the environment's `python`, for a command whose PATH may lack that folder.
    program_folder: str | None
    # A worker in a container adds no sandbox, because the container is already a sandbox.
    in_container: bool

    def path_of(self, file_set: FileSet) -> str:
        """Returns the path of a file inside the environment."""


class SupervisorConnection(WorkerPaths, Protocol):
    """The connection to a running supervisor, in a container or a process on any machine."""

    # The connection was lost although the supervisor did not fail. `ending` sets this flag.
    was_cut_off: bool

    def write(self, data: bytes) -> None: ...

    def read(self) -> Iterator[bytes]:
        """Yields the supervisor's standard output in pieces, until the output ends."""

    def errors(self) -> str:
        """Returns the last part of the supervisor's standard error."""

    def ending(self) -> str:
        """Returns a sentence on how the supervisor ended. Call this after `read` has finished."""

    def close(self) -> None:
        """Stops the supervisor and all its workers."""
