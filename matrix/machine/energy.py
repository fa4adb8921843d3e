"""Reads the energy counters of a machine through a small program that runs on that machine."""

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
    """Energy cannot be measured, for the reason in the message. Energy is never estimated."""


@dataclass(frozen=True)
class EnergyCounterValues:
    """One reading of all the energy counters of a machine."""

    # The energy used since the meter was opened, by counter name, such as package-0 or gpu-0.
    joules: dict[str, float | None]
    seconds: float
    # For each of `cpu` and `gpu` that has no counter, the reason.
    missing: dict[str, str]

    def since(self, earlier: "EnergyCounterValues") -> tuple[dict[str, float], float]:
        """Returns the joules of each counter and the seconds since an earlier reading."""
        used = {}
        for name, now in self.joules.items():
            before = earlier.joules[name]
            if now is None or before is None:
                raise EnergyUnavailable(f"the {name} counter was reset or could no longer be read")
            used[name] = now - before
        return used, self.seconds - earlier.seconds


class MachineEnergyMeter:
    """Starts the program that reads the counters on a machine, and requests readings from it."""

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
            # Skip any lines that a login script printed.
            for line in self._process.stdout:
                if line.startswith(b'{"joules"'):
                    return EnergyCounterValues(**json.loads(line))
        raise EnergyUnavailable("the program that reads the counters stopped")

    def close(self) -> None:
        with self._process:
            self._process.kill()
