"""Reads the energy counters of a machine, on that machine."""

import contextlib
import json
import os
import subprocess
from dataclasses import dataclass
from importlib import resources

from matrix.errors import EnvironmentFailure
from matrix.machine.base import Machine
from matrix.machine.file_set import store_in_cache

_POWERCAP = "/sys/class/powercap"


class EnergyUnavailable(Exception):
    """Why there is no figure. None is ever estimated."""


@dataclass(frozen=True)
class EnergyCounterValues:
    # By counter, such as package-0 or gpu-0, since the meter was opened.
    joules: dict[str, float | None]
    seconds: float
    # For `cpu` and `gpu`, why it has no counter.
    missing: dict[str, str]

    def since(self, earlier: "EnergyCounterValues") -> tuple[dict[str, float], float]:
        """The joules of each counter, and the seconds that they took."""
        used = {}
        for name, now in self.joules.items():
            before = earlier.joules[name]
            if now is None or before is None:
                raise EnergyUnavailable(f"the {name} counter was reset or could no longer be read")
            used[name] = now - before
        return used, self.seconds - earlier.seconds


class MachineEnergyMeter:
    def __init__(self, machine: Machine) -> None:
        source = resources.files("matrix.runner").joinpath("probes", "energy.py")
        root = os.environ.get("MATRIX_POWERCAP") or _POWERCAP
        try:
            script = machine.upload(store_in_cache(source.name, source.read_bytes()))
            command, variables = machine.interactive_command(
                [machine.python, script, root], without=()
            )
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=variables,
                bufsize=0,
            )
        except (EnvironmentFailure, OSError) as error:
            raise EnergyUnavailable(str(error).rstrip(".")) from error

    def read(self) -> EnergyCounterValues:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(OSError):
            self._process.stdin.write(b"\n")
            # A login script may print first.
            for line in self._process.stdout:
                if line.startswith(b'{"joules"'):
                    return EnergyCounterValues(**json.loads(line))
        raise EnergyUnavailable("the program that reads the counters stopped")

    def close(self) -> None:
        with self._process:
            self._process.kill()
