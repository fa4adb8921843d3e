"""Measures energy: first the idle power with all workers paused, then one long block of each."""

import time
from collections.abc import Callable

from matrix.compare.verdict import INTERIM_ANALYSES
from matrix.machine.base import Machine
from matrix.machine.energy import EnergyCounterValues, EnergyUnavailable, MachineEnergyMeter
from matrix.machine.lookup import machine_of
from matrix.metrics import METRICS
from matrix.probes.base import Probe, ProbedGroup, ProbeStage
from matrix.results.samples import EnergyReading, StreamTimes
from matrix.spec.settings import Settings
from matrix.work import work_kind
from matrix.work.recorder import WorkerRecorder

# A block must be long, because NVML's counter updates only about ten times a second.
BLOCK_SECONDS = 3.0
IDLE_SECONDS = 2.0
# Clock speeds stay high for a moment after the work ends.
COOLING_SECONDS = 1.0


def _required_counter(settings: Settings) -> str:
    """Returns `cpu` or `gpu`, whichever does the work. Other counters would show only idle time."""
    if not (kind := work_kind(settings)).counts_inferences:
        raise EnergyUnavailable(f"the inferences of a {kind.name} cannot be counted")
    if settings.wants_cuda:
        return "gpu"
    if not settings.runtime.runs_on_cpu(settings):
        raise EnergyUnavailable(f"no counter is known to cover device {settings.device}")
    return "cpu"


class EnergyMeters:
    """Opens an energy meter on each machine at first use, and caches the machine's idle power."""

    def __init__(self) -> None:
        self._meters: dict[Machine, MachineEnergyMeter] = {}
        self._idle_watts: dict[Machine, float] = {}

    def new_launch(self) -> None:
        self._idle_watts.clear()

    def _measure_idle_watts(self, machine: Machine) -> float:
        if machine not in self._idle_watts:
            time.sleep(COOLING_SECONDS)
            before = self._meters[machine].read()
            time.sleep(IDLE_SECONDS)
            joules, seconds = self._meters[machine].read().since(before)
            self._idle_watts[machine] = sum(joules.values()) / seconds
        return self._idle_watts[machine]

    def _prepare_meter(
        self, settings: Settings
    ) -> tuple[MachineEnergyMeter, float, EnergyCounterValues]:
        part, machine = _required_counter(settings), machine_of(settings)
        if machine not in self._meters:
            self._meters[machine] = MachineEnergyMeter(machine)
        meter = self._meters[machine]
        if reason := meter.read().missing[part]:
            raise EnergyUnavailable(f"on {machine.name}, {reason}")
        return meter, self._measure_idle_watts(machine), meter.read()

    def measure(self, settings: Settings, work: Callable[[float], int]) -> EnergyReading:
        """Measures the energy that `work` uses.

        `work` runs for the given number of seconds, and returns the number of inferences.
        """
        try:
            meter, idle_watts, before = self._prepare_meter(settings)
            inferences = work(BLOCK_SECONDS)
            joules, seconds = meter.read().since(before)
            for name in (name for name, used in joules.items() if not used and "dram" not in name):
                raise EnergyUnavailable(
                    f"the {name} counter does not move, as in a virtual machine"
                )
        except EnergyUnavailable as reason:
            return EnergyReading(not_measured=str(reason))
        return EnergyReading(
            joules=joules, seconds=seconds, inferences=inferences, idle_watts=idle_watts
        )

    def close(self) -> None:
        while self._meters:
            self._meters.popitem()[1].close()


def asks_for_energy(metric: str, settings: Settings) -> bool:
    return METRICS[metric].needs_energy_pass or settings.energy


class EnergyProbe(Probe):
    """Records the energy of each launch. Energy is a metric, so matrix/metrics.py compares it."""

    key = "energy"
    stage = ProbeStage.BEFORE_DESCRIPTION

    def __init__(self) -> None:
        self._meters = EnergyMeters()

    def is_due(self, group: ProbedGroup) -> bool:
        metric = group.run.manifest.metric
        return any(
            asks_for_energy(metric, recorder.target.settings) for recorder in group.recorders
        )

    def record(self, group: ProbedGroup) -> None:
        self._meters.new_launch()
        group.each(lambda recorder: self._measure(group, recorder), shuffled=True)

    def _measure(self, group: ProbedGroup, recorder: WorkerRecorder) -> None:
        settings = recorder.target.settings
        # The pass costs seconds in each launch. After the first interim analysis, the pass goes on
        # only if the verdict is about energy.
        is_requested = (
            settings.energy and not recorder.control and group.launches_begun <= INTERIM_ANALYSES[0]
        )
        if not (is_requested or METRICS[group.run.manifest.metric].needs_energy_pass):
            return
        size = group.block_size(recorder)

        def run_for(seconds: float) -> int:
            replies = recorder.work.time_block({**size, "seconds": max(seconds, size["seconds"])})
            # `lanes` has the times of each stream, which is one loop of inferences.
            streams = [StreamTimes(**stream) for reply in replies for stream in reply["lanes"]]
            # The counters see the untimed inferences too.
            return sum(
                len(stream.times_ns) + stream.settled + stream.uncounted for stream in streams
            )

        self.store(recorder, self._meters.measure(settings, run_for))

    def close(self) -> None:
        self._meters.close()
