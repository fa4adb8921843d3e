"""Decides how many rounds each launch of a group gets, from the noise and the budget."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

from matrix.compare.verdict import LEAST_FOR_SAME, LOOKS, rounds_for_same
from matrix.measure import blocks
from matrix.measure.effort import Effort
from matrix.measure.forecast import Cost, loading_seconds
from matrix.measure.group import Group
from matrix.measure.rounds import FEWEST, NO_SPARE, USUAL, Allowance, Need, rounds_for
from matrix.metrics import METRICS
from matrix.probes.layers import layer_seconds
from matrix.work.member import Member

# Launches vary, and the one that reaches a look must still fit.
_OF_WHAT_IS_LEFT = 0.9
_CHEAP_LAYER_SECONDS = 1


class Pacer:
    def __init__(
        self, group: Group, effort: Effort, block_seconds: Callable[[Member], float]
    ) -> None:
        """`block_seconds` gives the expected time of one member's block."""
        self._run = group.run
        self._group = group
        self._effort = effort
        self._block_seconds = block_seconds
        self._metric = METRICS[group.run.manifest.metric]
        # Expected before the first launch, and then as the last one went.
        self.cost = Cost()
        # What a round took, over what its blocks were expected to.
        self._lag = 1.0
        # What the budget would count of another launch, at the least.
        self.shortest_seconds = 0.0

    def round_seconds(self, members: list[Member]) -> float:
        return max(1e-6, self._lag * sum(map(self._block_seconds, members)))

    def allowance(self, number: int, left: float) -> Allowance:
        look = next(look for look in LOOKS if look >= number)
        last = look if self._run.manifest.not_slower else max(look, LEAST_FOR_SAME)
        other = self.cost.besides + self.cost.starting * self._metric.is_of_the_start
        to_look, to_same = (_OF_WHAT_IS_LEFT * left / (end - number + 1) for end in (look, last))
        # The layer pass gives no verdict, so it must not starve the rounds.
        other += min(self.cost.layers, max(0, to_look / 2)) * (number <= LOOKS[0])
        at_most = to_look - other if number <= LOOKS[0] else math.inf
        return Allowance(to_look - other, to_same - other, at_most)

    def rounds(
        self,
        members: list[Member],
        needs: list[Need] | None,
        allowance: Allowance,
    ) -> int:
        if not members or self._group.has_one_survivor:
            return FEWEST
        usual = rounds_for_same(max(member.start.cycle_ms for member in members))
        if not self._metric.of_block:
            return min(usual, USUAL) if self._metric.needs_blocks else FEWEST
        if self._effort.rounds:
            return self._effort.rounds
        if needs is None:
            usual = min(usual, USUAL)
        return rounds_for(
            needs or [], usual, self.round_seconds(members), self.cost.starting, allowance
        )

    def expect(self, loaded: list[Member], to_start: float, left: float) -> None:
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
        self.cost = Cost(to_start + profiled * reloading, 0, profiled * layers)
        alike = (loaded * len(members))[: len(members)]
        count = self.rounds(alike, [], self.allowance(1, left))
        self.cost = replace(self.cost, rounds=count * self.round_seconds(alike))

    def can_afford_layers(self, number: int, left: float) -> bool:
        """Returns whether a layer pass fits in every launch up to the first interim analysis."""
        to_come = self.cost.layers * (LOOKS[0] - number + 1)
        to_come += self.cost.rounds * (LEAST_FOR_SAME - number)
        return to_come < left or self.cost.layers < _CHEAP_LAYER_SECONDS

    def learn(self, cost: Cost, lag: float, needs: list[Need] | None) -> None:
        """Takes in a finished launch. `lag` is the real time of a round over its expected time."""
        self._lag *= lag or 1
        self.cost, members = cost, self._group.members
        self.shortest_seconds = (
            self.rounds(members, needs, NO_SPARE) * self.round_seconds(members)
            + cost.besides
            + cost.starting * self._metric.is_of_the_start
        )
