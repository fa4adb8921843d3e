"""Decides how many rounds each launch of a group gets, from the noise and the budget."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

from matrix.compare.verdict import INTERIM_ANALYSES, MIN_LAUNCHES_FOR_SAME, min_rounds_for_same
from matrix.measure import block_sizes
from matrix.measure.forecast import LaunchCost, loading_seconds
from matrix.measure.group import EnvironmentGroup
from matrix.measure.options import MeasureOptions
from matrix.measure.rounds import (
    DEFAULT_ROUNDS,
    MIN_ROUNDS,
    TIGHT_BUDGET,
    RoundsEstimate,
    TimeBudget,
    choose_round_count,
)
from matrix.metrics import METRICS
from matrix.probes.layers import expected_layer_pass_seconds
from matrix.work.recorder import WorkerRecorder

# Plan with this fraction of the remaining time, since launches vary and the last must still fit.
_USABLE_FRACTION = 0.9
_CHEAP_LAYER_SECONDS = 1


class RoundPlanner:
    """Tracks what a group's launches cost, and plans the rounds of the next launch."""

    def __init__(
        self,
        group: EnvironmentGroup,
        options: MeasureOptions,
        block_seconds: Callable[[WorkerRecorder], float],
    ) -> None:
        """`block_seconds` returns the expected time of one block in a recorder's environment."""
        self._run = group.run
        self._group = group
        self._options = options
        self._block_seconds = block_seconds
        self._metric = METRICS[group.run.manifest.metric]
        # An estimate before the first launch, and afterwards the cost of the latest launch.
        self.cost = LaunchCost()
        # The real time of a round, divided by the expected time of its blocks.
        self._time_ratio = 1.0
        # The least time that another launch would take from the budget.
        self.shortest_seconds = 0.0

    def round_seconds(self, recorders: list[WorkerRecorder]) -> float:
        return max(1e-6, self._time_ratio * sum(map(self._block_seconds, recorders)))

    def time_budget(self, number: int, seconds_left: float) -> TimeBudget:
        """Returns the time that launch `number` may spend on rounds."""
        analysis = next(analysis for analysis in INTERIM_ANALYSES if analysis >= number)
        last = analysis if self._run.manifest.not_slower else max(analysis, MIN_LAUNCHES_FOR_SAME)
        other = self.cost.other + self.cost.starting * self._metric.is_startup_metric
        to_analysis, to_same = (
            _USABLE_FRACTION * seconds_left / (end - number + 1) for end in (analysis, last)
        )
        # The layer pass gives no verdict, so the rounds must keep at least half of the time.
        other += min(self.cost.layers, max(0, to_analysis / 2)) * (number <= INTERIM_ANALYSES[0])
        at_most = to_analysis - other if number <= INTERIM_ANALYSES[0] else math.inf
        return TimeBudget(to_analysis - other, to_same - other, at_most)

    @property
    def uncounted_seconds(self) -> float:
        """The part of a launch round during which the budget's clock stands still."""
        return 0 if self._metric.is_startup_metric else self.cost.starting

    def round_count(
        self,
        recorders: list[WorkerRecorder],
        estimates: list[RoundsEstimate] | None,
        time_budget: TimeBudget,
    ) -> int:
        if not recorders or self._group.has_one_survivor:
            return MIN_ROUNDS
        usual = min_rounds_for_same(max(recorder.start.cycle_ms for recorder in recorders))
        if not self._metric.block_value:
            return min(usual, DEFAULT_ROUNDS) if self._metric.needs_blocks else MIN_ROUNDS
        if self._options.rounds:
            return self._options.rounds
        if estimates is None:
            usual = min(usual, DEFAULT_ROUNDS)
        return choose_round_count(
            estimates or [], usual, self.round_seconds(recorders), self.cost.starting, time_budget
        )

    def estimate_first_launch(
        self, loaded: list[WorkerRecorder], start_seconds: float, seconds_left: float
    ) -> None:
        """Estimates the first launch's cost, assuming that all workers resemble `loaded`."""
        recorders = self._group.recorders
        profiled = sum(not recorder.control for recorder in recorders) * self._options.layers
        layers = statistics.fmean(
            expected_layer_pass_seconds(
                recorder.start,
                len(recorder.graph_nodes),
                not block_sizes.warm_up_is_negligible(recorder.target.settings, recorder.start),
            )
            for recorder in loaded
        )
        reloading = statistics.fmean(loading_seconds(recorder.start) for recorder in loaded)
        self.cost = LaunchCost(start_seconds + profiled * reloading, 0, profiled * layers)
        stand_ins = (loaded * len(recorders))[: len(recorders)]
        count = self.round_count(stand_ins, [], self.time_budget(1, seconds_left))
        self.cost = replace(self.cost, rounds=count * self.round_seconds(stand_ins))

    def can_afford_layers(self, number: int, seconds_left: float) -> bool:
        """Returns whether a layer pass fits in every launch up to the first interim analysis."""
        seconds_needed = self.cost.layers * (INTERIM_ANALYSES[0] - number + 1)
        seconds_needed += self.cost.rounds * (MIN_LAUNCHES_FOR_SAME - number)
        return seconds_needed < seconds_left or self.cost.layers < _CHEAP_LAYER_SECONDS

    def update_from_launch(
        self, cost: LaunchCost, time_ratio: float, estimates: list[RoundsEstimate] | None
    ) -> None:
        """Learns from a finished launch.

        `time_ratio` is a round's real time over its expected time.
        """
        self._time_ratio *= time_ratio or 1
        self.cost, recorders = cost, self._group.recorders
        self.shortest_seconds = (
            self.round_count(recorders, estimates, TIGHT_BUDGET) * self.round_seconds(recorders)
            + cost.other
            + cost.starting * self._metric.is_startup_metric
        )
