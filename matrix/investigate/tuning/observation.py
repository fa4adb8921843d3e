"""Holds what the launches of one environment showed, in the form that proposing changes needs."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from matrix.compare.series import ResultSeries
from matrix.compare.summary import CounterFigures, Measurement
from matrix.engines import PYTHON_ENGINES
from matrix.engines.tuning import ModelValues
from matrix.investigate.patches.changes import SetFlag
from matrix.investigate.patches.command_words import flag_edit
from matrix.metrics import times_ms
from matrix.results.samples import ModelOpenings
from matrix.spec.settings import Settings

# A program's fact about one model is `program.MODEL.NAME`. Both parts may contain dots.
_MODEL_FACT = re.compile(r"program\.(.+?)\.((?:session|provider|threads|memory|ep)\..*|\w+)")
# Above this share of throttled periods, the CPU limit costs a noticeable amount of time.
_OFTEN_THROTTLED = 0.2


@dataclass(frozen=True)
class Observation:
    """The settings, the read-back values and the counters of one measured environment."""

    settings: Settings
    series: ResultSeries

    @property
    def measurement(self) -> Measurement:
        return self.series.measurement

    @cached_property
    def facts(self) -> dict[str, str]:
        return self.series.fingerprint.witnesses | self.series.fingerprint.facts

    @property
    def counters(self) -> CounterFigures:
        return self.measurement.counters or CounterFigures()

    @cached_property
    def models(self) -> dict[str, ModelValues]:
        """The read-back values of each model, by the model's name."""
        models: dict[str, ModelValues] = defaultdict(dict)
        for key, value in self.facts.items():
            match = _MODEL_FACT.fullmatch(key)
            if not self.settings.application:
                models[self.series.workload][re.sub(r"^(options|provider)\.", "", key)] = value
            elif match and not key.startswith("program.files."):
                models[match[1]][match[2].removeprefix("provider.")] = value
        return dict(models)

    def models_of(self, engine: str) -> dict[str, ModelValues]:
        tuning = PYTHON_ENGINES[engine].tuning
        return {name: model for name, model in self.models.items() if tuning and tuning.owns(model)}

    @property
    def engines(self) -> list[str]:
        """The names of the engines that ran a model."""
        return [engine for engine in PYTHON_ENGINES if self.models_of(engine)]

    def _openings(self, model: str) -> list[ModelOpenings]:
        program_run = self.series.launches[0].start.free
        openings = program_run.openings if program_run else self.series.fingerprint.openings
        return [opening for opening in openings if opening.model == model]

    def opened_at(self, model: str) -> list[ModelOpenings]:
        """Returns the user's lines that opened a model, directly or through a library."""
        openings = self._openings(model)
        return openings if all(opening.file for opening in openings) else []

    def is_reloaded(self, model: str) -> bool:
        """Returns whether a model is opened again for most frames or requests."""
        units = len(times_ms(self.series.launches[0].blocks))
        return sum(opening.later for opening in self._openings(model)) >= max(2, units / 2)

    def starts(self, flag: SetFlag) -> bool:
        """Returns whether the server's command runs the program that has this flag."""
        return bool(self.settings.server and flag_edit(self.settings.server.run, flag))

    def flag_value(self, flag: SetFlag) -> str | None:
        """Returns the number that the server's command gives a flag."""
        command = " ".join(self.settings.server.run if self.settings.server else ())
        names = "|".join(map(re.escape, (flag.flag, *flag.aliases)))
        return next(reversed(re.findall(rf" (?:{names})[ =]?(\d+)\b", command)), None)

    @property
    def pools(self) -> dict[str, int]:
        """The size of each thread pool that a whole process shares, such as that of OpenMP."""
        return {
            key.removeprefix("pools."): int(size)
            for key, size in self.facts.items()
            if key.startswith("pools.")
        }

    @property
    def cpu_limit(self) -> float | None:
        limit = self.facts.get("cgroup.cpus", "unlimited")
        return None if limit == "unlimited" else float(limit)

    @property
    def machine_cores(self) -> int:
        count = self.facts.get("cpu.count", "")
        return int(count) if count.isdecimal() else 1

    @property
    def allowed_cores(self) -> int:
        """The number of cores that the cpuset and the affinity leave."""
        affinity = self.facts.get("affinity")
        # A worker with one thread is pinned by matrix, and not by the user's deployment.
        is_pinned_by_user = self.settings.cpuset or self.settings.affinity
        if not affinity or (self.settings.threads == 1 and not is_pinned_by_user):
            return self.machine_cores
        return len(affinity.split(","))

    @property
    def cpus(self) -> float:
        """The number of CPUs that the work can keep busy."""
        return min(self.cpu_limit or math.inf, self.allowed_cores)

    @property
    def cores(self) -> int:
        """The number of threads that can run all the time."""
        return max(1, math.floor(self.cpus))

    @property
    def concurrency(self) -> int:
        """The number of inferences or requests that the work is given at once."""
        if server := self.settings.server:
            at_rate = math.ceil((server.rate or 0) * self.measurement.mean_ms / 1e3)
            return server.concurrency or max(1, at_rate)
        return len(self.settings.streams) * len(self.settings.replicas)

    @property
    def is_throttled(self) -> bool:
        return (self.counters.throttled_periods or 0) > _OFTEN_THROTTLED

    @property
    def limit_sentence(self) -> str:
        """The sentence that says how many CPUs the work has."""
        cpus = f"{self.cpus:g} CPU{'s' * (self.cpus != 1)}"
        if self.cpu_limit == self.cpus:
            return f"The container is limited to {cpus}."
        if self.allowed_cores < self.machine_cores:
            return f"The process may use only {cpus} of {self.machine_cores}."
        return f"The machine has {cpus}."
