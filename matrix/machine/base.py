"""Defines `Machine`, the interface through which builds and launches use any machine."""

import abc
import functools
import os
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import PurePath

from matrix.machine.daemon import DockerDaemon
from matrix.machine.file_set import FileSet
from matrix.machine.gpu import JETSON, JETSON_RELEASE, Gpu, list_gpus
from matrix.progress import Progress

BOOT_ID_PATH = "/proc/sys/kernel/random/boot_id"
CommandWords = Sequence[str | PurePath]


@dataclass(frozen=True)
class Invocation:
    """A local process to start in order to run a command on a machine."""

    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    # Standard input. It is bytes, because a text pipe on Windows would send CRLF to a remote sh.
    input: bytes = b""


class Machine(abc.ABC):
    """A local or remote computer on which environments are built and run."""

    name: str
    daemon: DockerDaemon
    is_windows = False

    @property
    @abc.abstractmethod
    def identity(self) -> str:
        """An id of the running kernel, which is equal for all addresses of one physical machine."""

    @property
    @abc.abstractmethod
    def python(self) -> str: ...

    @property
    @abc.abstractmethod
    def uv(self) -> str: ...

    @abc.abstractmethod
    def cache_folder(self, part: str) -> PurePath: ...

    @abc.abstractmethod
    def invocation(self, command: CommandWords, variables: dict[str, str]) -> Invocation: ...

    @abc.abstractmethod
    def interactive_command(
        self, command: CommandWords, without: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        """Returns the local command and its variables for a program whose input stays open.

        The variables are the complete set. `without` names those that the program must not inherit.
        """

    @abc.abstractmethod
    def upload(self, file_set: FileSet) -> str:
        """Copies the files unless the machine has them, and returns their path on the machine."""

    @abc.abstractmethod
    def paths_exist(self, *paths: PurePath) -> bool: ...

    @abc.abstractmethod
    def remove(self, folder: PurePath) -> None: ...

    @abc.abstractmethod
    def make_empty(self, folder: PurePath) -> None: ...

    @abc.abstractmethod
    def timing_lock(self, progress: Progress) -> AbstractContextManager[None]:
        """Returns the lock to hold while building or measuring, which would disturb other runs."""

    def command_output(self, command: CommandWords) -> str | None:
        """Returns the standard output of a command, or None if the command is missing or fails."""
        invocation = self.invocation(command, {})
        try:
            result = subprocess.run(
                invocation.command,
                input=invocation.input,
                env={**os.environ, **invocation.variables},
                capture_output=True,
                timeout=120,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return result.stdout.decode(errors="replace")

    @functools.cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        # A Jetson is detected first, because JetPack's nvidia-smi reports almost nothing.
        return (
            (JETSON,)
            if self.paths_exist(PurePath(JETSON_RELEASE))
            else list_gpus(self.command_output)
        )
