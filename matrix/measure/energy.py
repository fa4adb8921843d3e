"""The energy pass: idle power while everyone is frozen, then one long block for each."""

import time
from collections.abc import Callable

from matrix.machine.base import Machine
from matrix.machine.energy import Meter, NotMeasured, Reading
from matrix.machine.lookup import machine_of
from matrix.results.samples import Energy
from matrix.spec.settings import Settings

# NVML's counter moves about ten times a second.
BLOCK_SECONDS = 3.0
IDLE_SECONDS = 2.0
# Clocks stay up for a moment after work.
COOLING_SECONDS = 1.0


def _worker_of(settings: Settings) -> str:
    """The part whose counter must be there: without it, the others would show only waiting."""
    if settings.command:
        raise NotMeasured("the inferences of a command cannot be counted")
    if settings.wants_cuda:
        return "gpu"
    if not settings.runtime.runs_on_cpu(settings):
        raise NotMeasured(f"no counter is known to cover device {settings.device}")
    return "cpu"


class Meters:
    """One meter on each machine that is asked about."""

    def __init__(self) -> None:
        self._meters: dict[Machine, Meter] = {}
        self._idle_watts: dict[Machine, float] = {}

    def new_launch(self) -> None:
        self._idle_watts.clear()

    def _idle(self, machine: Machine) -> float:
        if machine not in self._idle_watts:
            time.sleep(COOLING_SECONDS)
            before = self._meters[machine].read()
            time.sleep(IDLE_SECONDS)
            joules, seconds = self._meters[machine].read().since(before)
            self._idle_watts[machine] = sum(joules.values()) / seconds
        return self._idle_watts[machine]

    def _ready(self, settings: Settings) -> tuple[Meter, float, Reading]:
        part, machine = _worker_of(settings), machine_of(settings)
        if machine not in self._meters:
            self._meters[machine] = Meter(machine)
        meter = self._meters[machine]
        if why := meter.read().missing[part]:
            raise NotMeasured(f"on {machine.name}, {why}")
        return meter, self._idle(machine), meter.read()

    def measure(self, settings: Settings, work: Callable[[float], int]) -> Energy:
        """`work` runs for so many seconds, and gives the number of inferences that it made."""
        try:
            meter, idle_watts, before = self._ready(settings)
            inferences = work(BLOCK_SECONDS)
            joules, seconds = meter.read().since(before)
            for name in (name for name, used in joules.items() if not used and "dram" not in name):
                raise NotMeasured(f"the {name} counter does not move, as in a virtual machine")
        except NotMeasured as why:
            return Energy(not_measured=str(why))
        return Energy(joules=joules, seconds=seconds, inferences=inferences, idle_watts=idle_watts)

    def close(self) -> None:
        while self._meters:
            self._meters.popitem()[1].close()
