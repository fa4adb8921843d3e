"""Implements `Machine` for a WSL distribution used from Windows, and for Windows used from WSL.

Windows and WSL share one processor, so they use one timing lock and their timings are paired.
"""

import subprocess
from contextlib import AbstractContextManager

from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.file_set import FileSet
from matrix.machine.local_machine import LocalMachine
from matrix.machine.shell import ShellMachine, sh_command
from matrix.progress import Progress

# wsl.exe exits with -1 when it fails itself. The exit code of a Linux program is at most 255.
_WSL_FAILURE_CODE = 2**32 - 1


class WslMachine(ShellMachine):
    """A WSL distribution, used from Windows.

    Files are copied to the distribution's disk, because reading through /mnt/c would slow loading.
    """

    def __init__(self, name: str, windows: Machine) -> None:
        """An empty `name` selects the default distribution."""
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
                f"wsl.exe cannot start: {outcome.strerror}. Run matrix on Windows, after `wsl "
                "--install`."
            )
        if outcome.returncode != _WSL_FAILURE_CODE:
            return None
        # wsl.exe writes UTF-16 unless WSL_UTF8 is set.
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
    """Windows, used from inside WSL.

    WSL starts Windows programs directly, and they read the files of WSL as a network share.
    """

    name = "Windows"

    def upload(self, file_set: FileSet) -> str:
        if path := self.command_output(["wslpath", "-w", file_set.path]):
            return path.rstrip("\n")
        raise EnvironmentFailure(
            f"wslpath cannot convert {file_set.path} to a Windows path. wslpath works only inside "
            "WSL."
        )
