"""The other side of one Windows computer: a WSL distribution, or Windows as seen from one.

Both sides have one processor, so they take turns under one lock and are paired.
"""

import subprocess
from contextlib import AbstractContextManager

from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.file_set import FileSet
from matrix.machine.local_machine import LocalMachine
from matrix.machine.shell import ShellMachine, sh_command
from matrix.progress import Progress

# wsl.exe's own failure is -1, where a Linux program has at most 255.
_WSL_FAILURE_CODE = 2**32 - 1


class WslMachine(ShellMachine):
    """Files are copied to its own disk: through /mnt/c, loading would seem slow."""

    def __init__(self, name: str, windows: Machine) -> None:
        """Without a name, it is the default distribution."""
        super().__init__()
        self.name = f"WSL's {name or 'default distribution'}"
        self.daemon = windows.daemon
        self._windows = windows
        self._distribution_options = ["--distribution", name] if name else []

    def _launch_command(self, script: str) -> list[str]:
        return ["wsl.exe", *self._distribution_options, "--exec", *sh_command(f"cd; {script}")]

    def _explain_unreachable(
        self, outcome: OSError | subprocess.CompletedProcess[bytes]
    ) -> str | None:
        if isinstance(outcome, OSError):
            return (
                f"wsl.exe cannot start: {outcome.strerror}. It needs Windows, and `wsl --install`."
            )
        if outcome.returncode != _WSL_FAILURE_CODE:
            return None
        # It speaks UTF-16, unless WSL_UTF8 is set.
        output = (outcome.stdout + outcome.stderr).replace(b"\0", b"").decode(errors="replace")
        cause = " ".join(output.split()).rstrip(".")
        return f"{self.name} cannot be reached: {cause}. `wsl --list` names the distributions."

    @property
    def identity(self) -> str:
        self._fact("identity")
        return self._windows.identity

    def timing_lock(self, progress: Progress) -> AbstractContextManager[None]:
        return self._windows.timing_lock(progress)


class WindowsHostMachine(LocalMachine):
    """WSL starts a Windows program itself, which then reads our files as a network share."""

    name = "Windows"

    def upload(self, file_set: FileSet) -> str:
        if path := self.command_output(["wslpath", "-w", file_set.path]):
            return path.rstrip("\n")
        raise EnvironmentFailure(
            f"wslpath cannot give Windows a name for {file_set.path}. It works only inside WSL."
        )
