"""Takes a group through its launches, each as long as the doubt needs and the budget allows."""

import math
import statistics
from dataclasses import replace

from matrix.compare.verdict import LEAST_FOR_SAME, LOOKS, rounds_for_same
from matrix.measure import blocks, rounds, slow_loads
from matrix.measure.effort import Effort, counted_clock, starting
from matrix.measure.forecast import Cost, Forecast, layer_seconds, loading_seconds
from matrix.measure.group import Group, has_one_survivor
from matrix.measure.member import Member
from matrix.metrics import METRICS
from matrix.progress import Progress
from matrix.results.run import Run

# Launches vary, and the one that reaches a look must still fit.
_OF_WHAT_IS_LEFT = 0.9
_SLOW_LOAD_SECONDS = 5
_CHEAP_LAYER_SECONDS = 1
# In tolerances.
_SUSPECT_LEAN = 0.5


class Pacer:
    def __init__(
        self, run: Run, group: Group, effort: Effort, forecast: Forecast, progress: Progress
    ) -> None:
        self._run = run
        self._group = group
        self._effort = effort
        self._forecast = forecast
        self._progress = progress
        self._metric = METRICS[run.manifest.metric]
        self._layer_passes = 0
        # Expected before the first launch, and then as the last one went.
        self._cost = Cost()
        # What a round took, over what its blocks were expected to.
        self._lag = 1.0
        # What the budget would count of another launch, at the least.
        self.shortest_seconds = 0.0

    def _round_seconds(self, members: list[Member]) -> float:
        return max(1e-6, self._lag * sum(map(self._group.block_seconds, members)))

    def _allowance(self, number: int, left: float) -> rounds.Allowance:
        look = next(look for look in LOOKS if look >= number)
        last = look if self._run.manifest.not_slower else max(look, LEAST_FOR_SAME)
        other = self._cost.besides + self._cost.starting * self._metric.is_of_the_start
        to_look, to_same = (_OF_WHAT_IS_LEFT * left / (end - number + 1) for end in (look, last))
        # The layer pass gives no verdict, so it must not starve the rounds.
        other += min(self._cost.layers, max(0, to_look / 2)) * (number <= LOOKS[0])
        at_most = to_look - other if number <= LOOKS[0] else math.inf
        return rounds.Allowance(to_look - other, to_same - other, at_most)

    def _rounds(
        self,
        members: list[Member],
        needs: list[rounds.Need] | None,
        number: int,
        allowance: rounds.Allowance,
    ) -> int:
        if not members or has_one_survivor(self._run, self._group.workload):
            return rounds.FEWEST
        usual = rounds_for_same(max(member.start.cycle_ms for member in members))
        if not self._metric.of_block:
            return min(usual, rounds.USUAL) if self._metric.needs_blocks else rounds.FEWEST
        if self._effort.rounds:
            return self._effort.rounds
        if needs is None:
            usual = min(usual, rounds.USUAL)
        return rounds.rounds_for(
            needs or [], usual, self._round_seconds(members), self._cost.starting, allowance
        )

    def _expect(self, loaded: list[Member], to_start: float, left: float) -> None:
        """The cost of a first launch, taking the members that have yet to load to be like these."""
        members = self._group.members
        profiled = sum(not member.control for member in members) * self._effort.layers
        layers = statistics.fmean(
            layer_seconds(
                m.start, len(m.subject.nodes), not blocks.is_never_cold(m.subject.settings, m.start)
            )
            for m in loaded
        )
        reloading = statistics.fmean(loading_seconds(member.start) for member in loaded)
        self._cost = Cost(to_start + profiled * reloading, 0, profiled * layers)
        alike = (loaded * len(members))[: len(members)]
        count = self._rounds(alike, [], 1, self._allowance(1, left))
        self._cost = replace(self._cost, rounds=count * self._round_seconds(alike))

    def _slowdown_looms(self) -> bool:
        needs = self._group.needs()
        return needs is None or any(need.lean > _SUSPECT_LEAN for need in needs)

    def _wants_layers(self, number: int, left: float) -> bool:
        if not self._effort.layers or has_one_survivor(self._run, self._group.workload):
            return False
        needs = self._group.needs()
        # A gate that passes needs only to see that a device other than the CPU took its layers.
        if self._run.manifest.not_slower:
            on_device = any(s.settings.device.lower() != "cpu" for s in self._group.subjects)
            return (number == 1 and on_device) or (
                self._slowdown_looms() and self._layer_passes < LOOKS[0]
            )
        names = [subject.name for subject in self._group.subjects]
        is_due = self._group.loads_slowly and 1 < number <= LOOKS[0] and needs
        if is_due and slow_loads.layers_are_clear(self._run, self._group.workload, names):
            return False
        to_come = self._cost.layers * (LOOKS[0] - number + 1)
        to_come += self._cost.rounds * (LEAST_FOR_SAME - number)
        fits = to_come < left or self._cost.layers < _CHEAP_LAYER_SECONDS
        looms = needs is None or any(abs(need.lean) > _SUSPECT_LEAN for need in needs)
        return number == 1 or (number <= LOOKS[0] and (fits or looms))

    def _begin(self, title: str, is_first: bool, left: float, groups: float) -> None:
        group, clock = self._group, self._effort.clock
        began, loaded = clock(), list[Member]()

        def on_load(member: Member) -> None:
            loaded.append(member)
            self._progress.status(f"{title}, {len(loaded)} of {len(group.members)} loaded")
            if is_first and len(loaded) == 1 and clock() - began > _SLOW_LOAD_SECONDS:
                self._expect(loaded, (clock() - began) * len(group.members), left)
                self._forecast.announce(self._cost, groups)

        self._progress.status(f"{title}, starting workers")
        with starting(self._run, self._effort):
            group.begin(on_load)
        if is_first and group.members:
            self._expect(group.members, clock() - began, left)
            self._forecast.announce(self._cost, groups)

    def _time_layers(self, title: str) -> tuple[float, float]:
        """Gives the seconds of loading for the profiler, and those of the pass."""
        self._layer_passes += 1
        self._progress.status(f"{title}, timing layers")
        began = self._effort.clock()
        with starting(self._run, self._effort):
            self._group.start_profiling()
        loaded = self._effort.clock()
        self._group.time_layers()
        return loaded - began, self._effort.clock() - loaded

    def launch(self, number: int, deadline: float, groups: float) -> None:
        """`deadline` is on the budget's clock, and `groups` like this one share what is left."""
        group, clock, run = self._group, self._effort.clock, self._run
        look = next(look for look in LOOKS if look >= number)
        title = f"Measuring {group.workload}: launch {number} of {look}"
        left = deadline - counted_clock(run, self._effort)
        began = clock()
        self._begin(title, number == 1, left, groups)
        started, allowance = clock(), self._allowance(number, left)
        expected = self._round_seconds(group.members)
        count = group.time_rounds(
            lambda: self._rounds(group.members, group.needs(), number, allowance),
            lambda done: self._progress.status(f"{title}, round {done}"),
        )
        timed = clock()
        group.finish()
        if self._effort.layers:
            group.sample()
        finished, reloading, layers = clock(), 0.0, self._cost.layers
        if self._wants_layers(number, deadline - counted_clock(run, self._effort)):
            reloading, layers = self._time_layers(title)
        if run.manifest.not_slower and number == 1 and not self._slowdown_looms():
            # It has shown that the outputs repeat, and a gate that passes does not rest on it.
            group.dismiss_control()
        if number == 1 and group.loads_slowly and slow_loads.gaps_are_large(group.needs()):
            group.dismiss_control()
        self._lag *= (timed - started) / max(count, 1) / expected or 1
        besides = finished - timed
        self._cost = Cost(started - began + reloading, timed - started, layers, besides)
        fewest = self._rounds(group.members, group.needs(), number + 1, rounds.NO_SPARE)
        self.shortest_seconds = (
            fewest * self._round_seconds(group.members)
            + besides
            + self._cost.starting * self._metric.is_of_the_start
        )
        if number == 1 and group.members:
            # Only the first is described, and a gate seldom times layers again.
            layers /= LOOKS[0] if run.manifest.not_slower else 1
            usual = replace(self._cost, layers=layers, besides=besides / LOOKS[0])
            self._forecast.announce(usual, groups)
