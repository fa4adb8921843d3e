"""Derives rates and shares from the operating system counters of timed blocks."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from matrix.compare.summary import CounterFigures
from matrix.metrics import inference_count
from matrix.protocol import COPY_PROVIDER
from matrix.results.samples import BlockCounters, LayerProfile, RecordedLaunch, TimedBlock


def _total(values: Iterable[int | None]) -> int | None:
    return sum(present) if (present := [value for value in values if value is not None]) else None


def _divide(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


@dataclass(frozen=True)
class CounterUsage:
    """The counters of some blocks. A property is None if the system lacks its counter."""

    blocks: list[TimedBlock]

    def _counter_total(self, read: Callable[[BlockCounters], int | None]) -> int | None:
        return _total(read(block.counters) for block in self.blocks if block.counters)

    @property
    def _idle_ns(self) -> int:
        return sum(block.lanes[0].idle_ns or 0 for block in self.blocks)

    def _share_of_active_time(self, ns: int | None) -> float | None:
        """Returns `ns` as a share of the wall time, without the waits between paced inferences."""
        return _divide(
            ns,
            max(0, (self._counter_total(lambda counters: counters.wall_ns) or 0) - self._idle_ns),
        )

    def per_inference(
        self, read: Callable[[BlockCounters], int | None], unit: float = 1
    ) -> float | None:
        """Returns a counter per inference. The counters also cover the warm-up (`settled`)."""
        count = sum(
            inference_count(block) + sum(stream.settled for stream in block.lanes)
            for block in self.blocks
        )
        return _divide(self._counter_total(read), count * unit)

    @property
    def page_faults(self) -> float | None:
        faults = _total(block.page_faults for block in self.blocks)
        return _divide(faults, sum(map(inference_count, self.blocks)))

    @property
    def kernel_share(self) -> float | None:
        """The share of the CPU time that was spent in the operating system."""
        system = self._counter_total(lambda counters: counters.system_ns)
        return _divide(
            system, (system or 0) + (self._counter_total(lambda counters: counters.user_ns) or 0)
        )

    @property
    def cores(self) -> float | None:
        """The mean number of busy cores during the inferences."""
        cpu_ns = _total(block.cpu_ns for block in self.blocks)
        idle_cpu_ns = sum(block.lanes[0].idle_cpu_ns or 0 for block in self.blocks)
        wall_ns = sum(max(stream.wall_ns for stream in block.lanes) for block in self.blocks)
        return _divide(cpu_ns - idle_cpu_ns, max(0, wall_ns - self._idle_ns)) if cpu_ns else None

    @property
    def waiting_share(self) -> float | None:
        """The share of time in which a thread was ready to run but waited for a free core."""
        return self._share_of_active_time(self._counter_total(lambda counters: counters.waiting_ns))

    @property
    def throttled_share(self) -> float:
        """The share of time throttled. It is summed over the cores, so it can exceed 1."""
        return self._share_of_active_time(_total(block.throttled_ns for block in self.blocks)) or 0

    @property
    def throttled_periods(self) -> float | None:
        periods = self._counter_total(lambda counters: counters.periods)
        return _divide(self._counter_total(lambda counters: counters.throttled_periods), periods)

    @property
    def spinning_cores(self) -> float | None:
        """The number of cores that other threads keep busy in a short rest after each block."""
        return _divide(
            self._counter_total(lambda counters: counters.rest_cpu_ns),
            self._counter_total(lambda counters: counters.rest_ns),
        )

    @property
    def idle_cpu_share(self) -> float | None:
        """The share of a paced run's CPU time that was used between inferences."""
        idle_cpu_ns = _total(block.lanes[0].idle_cpu_ns for block in self.blocks)
        return _divide(idle_cpu_ns, _total(block.cpu_ns for block in self.blocks))


def copies_and_kernels_ms(profile: LayerProfile) -> tuple[float, float]:
    totals = [0.0, 0.0]
    for layer in profile.layers:
        totals[layer.provider != COPY_PROVIDER] += statistics.fmean(layer.ms or [0])
    return totals[0], totals[1]


def counter_figures(launches: list[RecordedLaunch]) -> CounterFigures | None:
    usage = CounterUsage(
        [block for launch in launches for block in launch.blocks if block.counters]
    )
    if not usage.blocks:
        return None
    figures = CounterFigures(
        page_faults=usage.page_faults,
        user_ms=usage.per_inference(lambda counters: counters.user_ns, 1e6),
        system_ms=usage.per_inference(lambda counters: counters.system_ns, 1e6),
        waiting_ms=usage.per_inference(lambda counters: counters.waiting_ns, 1e6),
        involuntary_switches=usage.per_inference(lambda counters: counters.switches),
        throttled_periods=usage.throttled_periods,
        spinning_cores=usage.spinning_cores,
    )
    split = [copies_and_kernels_ms(launch.profile) for launch in launches if launch.profile]
    if any(copies for copies, _ in split):
        figures.copies_ms, figures.kernels_ms = map(statistics.fmean, zip(*split, strict=True))
    return figures
