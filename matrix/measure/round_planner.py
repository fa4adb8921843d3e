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

# Launches vary, and the one that reaches a look must still fit.
_OF_WHAT_IS_LEFT = 0.9
_CHEAP_LAYER_SECONDS = 1


class RoundPlanner:
    def __init__(
        self,
        group: EnvironmentGroup,
        effort: MeasureOptions,
        block_seconds: Callable[[WorkerRecorder], float],
    ) -> None:
        """`block_seconds` gives the expected time of one member's block."""
        self._run = group.run
        self._group = group
        self._effort = effort
        self._block_seconds = block_seconds
        self._metric = METRICS[group.run.manifest.metric]
        # Expected before the first launch, and then as the last one went.
        self.cost = LaunchCost()
        # What a round took, over what its blocks were expected to.
        self._lag = 1.0
        # What the budget would count of another launch, at the least.
        self.shortest_seconds = 0.0

    def round_seconds(self, members: list[WorkerRecorder]) -> float:
        return max(1e-6, self._lag * sum(map(self._block_seconds, members)))

    def time_budget(self, number: int, left: float) -> TimeBudget:
        look = next(look for look in INTERIM_ANALYSES if look >= number)
        last = look if self._run.manifest.not_slower else max(look, MIN_LAUNCHES_FOR_SAME)
        other = self.cost.other + self.cost.starting * self._metric.is_startup_metric
        to_look, to_same = (_OF_WHAT_IS_LEFT * left / (end - number + 1) for end in (look, last))
        # The layer pass gives no verdict, so it must not starve the rounds.
        other += min(self.cost.layers, max(0, to_look / 2)) * (number <= INTERIM_ANALYSES[0])
        at_most = to_look - other if number <= INTERIM_ANALYSES[0] else math.inf
        return TimeBudget(to_look - other, to_same - other, at_most)

    def round_count(
        self,
        members: list[WorkerRecorder],
        needs: list[RoundsEstimate] | None,
        allowance: TimeBudget,
    ) -> int:
        if not members or self._group.has_one_survivor:
            return MIN_ROUNDS
        usual = min_rounds_for_same(max(member.start.cycle_ms for member in members))
        if not self._metric.block_value:
            return min(usual, DEFAULT_ROUNDS) if self._metric.needs_blocks else MIN_ROUNDS
        if self._effort.rounds:
            return self._effort.rounds
        if needs is None:
            usual = min(usual, DEFAULT_ROUNDS)
        return choose_round_count(
            needs or [], usual, self.round_seconds(members), self.cost.starting, allowance
        )

    def estimate_first_launch(
        self, loaded: list[WorkerRecorder], to_start: float, left: float
    ) -> None:
        """The cost of a first launch, taking the members that have yet to load to be like these."""
        members = self._group.members
        profiled = sum(not member.control for member in members) * self._effort.layers
        layers = statistics.fmean(
            expected_layer_pass_seconds(
                m.start,
                len(m.graph_nodes),
                not block_sizes.warm_up_is_negligible(m.subject.settings, m.start),
            )
            for m in loaded
        )
        reloading = statistics.fmean(loading_seconds(member.start) for member in loaded)
        self.cost = LaunchCost(to_start + profiled * reloading, 0, profiled * layers)
        alike = (loaded * len(members))[: len(members)]
        count = self.round_count(alike, [], self.time_budget(1, left))
        self.cost = replace(self.cost, rounds=count * self.round_seconds(alike))

    def can_afford_layers(self, number: int, left: float) -> bool:
        """Returns whether a layer pass fits in every launch up to the first interim analysis."""
        to_come = self.cost.layers * (INTERIM_ANALYSES[0] - number + 1)
        to_come += self.cost.rounds * (MIN_LAUNCHES_FOR_SAME - number)
        return to_come < left or self.cost.layers < _CHEAP_LAYER_SECONDS

    def update_from_launch(
        self, cost: LaunchCost, lag: float, needs: list[RoundsEstimate] | None
    ) -> None:
        """Takes in a finished launch. `lag` is the real time of a round over its expected time."""
        self._lag *= lag or 1
        self.cost, members = cost, self._group.members
        self.shortest_seconds = (
            self.round_count(members, needs, TIGHT_BUDGET) * self.round_seconds(members)
            + cost.other
            + cost.starting * self._metric.is_startup_metric
        )
