"""What provisioning and launching need of a machine, whether it is this one or another."""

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
    """What to start here so that a command runs there."""

    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    # Bytes, since on Windows a pipe for text would send CRLF to a remote sh.
    input: bytes = b""


class Machine(abc.ABC):
    name: str
    daemon: DockerDaemon
    is_windows = False

    @property
    @abc.abstractmethod
    def identity(self) -> str:
        """The same for every way to reach one running kernel."""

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
        """The command and the whole environment for a program whose input stays open."""

    @abc.abstractmethod
    def upload(self, file_set: FileSet) -> str:
        """Sends the files unless they are there already, and gives their path there."""

    @abc.abstractmethod
    def paths_exist(self, *paths: PurePath) -> bool: ...

    @abc.abstractmethod
    def remove(self, folder: PurePath) -> None: ...

    @abc.abstractmethod
    def make_empty(self, folder: PurePath) -> None: ...

    @abc.abstractmethod
    def timing_lock(self, progress: Progress) -> AbstractContextManager[None]:
        """Held to build and to measure: either would spoil another run's timings."""

    def command_output(self, command: CommandWords) -> str | None:
        """None if the command is missing or fails."""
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
        # JetPack has an nvidia-smi too, which knows next to nothing.
        return (
            (JETSON,)
            if self.paths_exist(PurePath(JETSON_RELEASE))
            else list_gpus(self.command_output)
        )
