"""Finds the fastest combination of changes by successive halving. docs/tune.md gives the reasons.

A race measures several candidates on top of the changes that are chosen so far. After each launch
round, only the more promising half is launched again. The winner is added to the chosen changes,
and the next race begins. A gain is the logarithm of a speed-up.

The search only proposes. Its estimates favour lucky candidates, so they are never reported as the
result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Protocol

from matrix.compare.program_verdict import LARGE_GAP
from matrix.investigate.tuning.candidate import Combination, TuningCandidate, with_candidate

_MAX_ROUNDS = 8
# Two values of one option race for this many launch rounds, unless one is clearly faster.
_ROUNDS_FOR_RIVALS = 3
# A gain that is certainly below this is not worth more launches.
_SMALL_GAIN = math.log(1.05)
# Multiples of the standard error. The confirmation, not these margins, prevents false results.
_LIKELY, _CLEAR = 1.5, 3.0
# The assumed noise counts as much as this many measured differences.
_PRIOR_WEIGHT = 2
# After these kinds of change, a slow candidate may be fast. More threads slow down the opening of a
# model, for example, and speed up its inference.
_CHANGE_THE_WORK = ("reload", "device")
# The gains of each candidate in one race, one for each launch round.
GainHistories = dict[TuningCandidate, list[float]]


class ChangesFailed(Exception):
    """Raised when the chosen changes, which have worked before, fail in a later launch."""


class Trials(Protocol):
    """The measurements that the search needs."""

    @property
    def expected_noise(self) -> float:
        """The usual standard deviation of one measured gain."""

    def candidates(self, base: Combination) -> list[TuningCandidate]:
        """Returns what to try on top of `base`. Of two equal candidates, the earlier is better."""

    def launches_left(self, is_essential: bool) -> int:
        """Returns the number of launches that the search can still afford.

        An essential step finds the first gain, or tries a change that the counters point to. Such a
        step may get more time than a search for further gains.
        """

    def run_round(self, base: Combination, others: list[Combination]) -> Sequence[float | None]:
        """Launches each combination once, and returns the gains over `base`.

        None means that a combination cannot be used, for example because its outputs differ.
        Raises ChangesFailed if `base` has changes and fails.
        """


@dataclass
class SearchOutcome:
    """The changes that the search chose, and what the search could not settle."""

    chosen: Combination = ()
    # The gain of each chosen change with the other changes in place, if there are several.
    own_gains: dict[TuningCandidate, float] = field(default_factory=dict)
    # The mean gain of each measured candidate, in its last race.
    estimates: dict[TuningCandidate, float] = field(default_factory=dict)
    # The budget ended before every candidate was measured often enough.
    ran_out: bool = False
    # The noise could hide a large gain.
    is_noisy: bool = False


def _may_follow(candidate: TuningCandidate, chosen: TuningCandidate) -> bool:
    """Returns whether a candidate leaves a chosen change in place, or includes all of it.

    Any other candidate would undo a part of the change, and describe itself against settings that
    the user does not have.
    """
    includes_it = candidate.kind != chosen.kind and candidate.controls > chosen.controls
    return includes_it or not candidate.competes_with(chosen)


class HalvingSearch:
    """Chooses changes in races, and then removes those that add nothing."""

    def __init__(self, trials: Trials, tolerance: float) -> None:
        self._trials = trials
        self._min_gain = math.log1p(tolerance)
        self._histories: list[list[float]] = []
        self._rejected: set[TuningCandidate] = set()
        # The rivals of each winner. They race again only if the winner fails later.
        self._beaten: dict[TuningCandidate, set[TuningCandidate]] = {}
        # The gains of the change that won the latest race.
        self._latest_winner: GainHistories = {}
        self.outcome = SearchOutcome()

    def _error(self, gains: list[float]) -> float:
        """Returns the standard error of a mean gain, from the noise in all races so far."""
        repeated = [(history, fmean(history)) for history in self._histories if history[1:]]
        squares = sum((gain - mean) ** 2 for history, mean in repeated for gain in history)
        squares += _PRIOR_WEIGHT * self._trials.expected_noise**2
        degrees = sum(len(history) - 1 for history, _ in repeated) + _PRIOR_WEIGHT
        return math.sqrt(squares / degrees / len(gains))

    def _is_gain(self, gains: list[float], margin: float) -> bool:
        return bool(gains) and fmean(gains) > max(self._min_gain, margin * self._error(gains))

    def _upper_bound(self, gains: list[float]) -> float:
        return fmean(gains) + _LIKELY * self._error(gains) if gains else math.inf

    def _is_hopeless(self, gains: list[float]) -> bool:
        is_small = self._upper_bound(gains) < max(_SMALL_GAIN, self._min_gain)
        return is_small and fmean(gains) < self._min_gain

    def _new_histories(self, candidates: Sequence[TuningCandidate]) -> GainHistories:
        histories: GainHistories = {candidate: [] for candidate in candidates}
        self._histories += histories.values()
        return histories

    def _undecided(self, gains: GainHistories) -> list[TuningCandidate]:
        """Returns the candidates that need more launches, with the most promising first."""
        alive = [candidate for candidate in gains if not self._is_hopeless(gains[candidate])]
        clear = [candidate for candidate in alive if self._is_gain(gains[candidate], _CLEAR)]
        if not clear:
            return sorted(alive, key=lambda candidate: -self._upper_bound(gains[candidate]))
        leader = max(clear, key=lambda candidate: fmean(gains[candidate]))
        rivals = (other for other in alive if other.competes_with(leader))
        close = [c for c in rivals if self._upper_bound(gains[c]) >= fmean(gains[leader])]
        if close[1:] and min(len(gains[c]) for c in close) < _ROUNDS_FOR_RIVALS:
            return close
        # The noise is only assumed until a launch is repeated, so an unexpected gain is repeated.
        return [] if leader.is_indicated or gains[leader][1:] else [leader]

    def _run_round(self, entrants: list[TuningCandidate], gains: GainHistories) -> None:
        base = self.outcome.chosen
        results = self._trials.run_round(base, [with_candidate(base, c) for c in entrants])
        for candidate, gain in zip(entrants, results, strict=True):
            if gain is None:
                self._rejected.add(candidate)
                del gains[candidate]
            else:
                gains[candidate].append(gain)
                self.outcome.estimates[candidate] = fmean(gains[candidate])

    def _affordable_entrants(self, are_indicated: bool) -> int:
        """Leaves one launch for the base, and one round for measuring each change's own effect."""
        count = len(self.outcome.chosen)
        left = self._trials.launches_left(is_essential=are_indicated or not count)
        return left - 1 - (count + 1 if count > 1 else 0)

    def _race(self, candidates: list[TuningCandidate]) -> GainHistories:
        outcome, width = self.outcome, len(candidates)
        # If the budget is short, the candidates that did best in earlier races come first.
        gains = self._new_histories(sorted(candidates, key=lambda c: -outcome.estimates.get(c, 0)))
        for number in range(_MAX_ROUNDS):
            undecided = self._undecided(gains)
            if number == 1 and not outcome.chosen and all(map(self._is_hopeless, gains.values())):
                # One lucky launch of the deployment makes every candidate look slow.
                undecided = sorted(gains, key=lambda candidate: -fmean(gains[candidate]))[:1]
            affordable = self._affordable_entrants(all(c.is_indicated for c in candidates))
            entrants = undecided[: max(0, min(width, affordable))]
            if not entrants:
                break
            self._run_round(entrants, gains)
            width = max(2, math.ceil(width / 2))
        outcome.ran_out |= not all(gains.values())
        return {candidate: gains[candidate] for candidate in candidates if gains.get(candidate)}

    def _winner(self, gains: GainHistories) -> TuningCandidate | None:
        """Returns only one candidate.

        All gains of a round are measured against one launch, so one slow launch makes every
        candidate look fast. Two changes also often cure the same fault.
        """
        likely = {c: fmean(gains[c]) for c in gains if self._is_gain(gains[c], _LIKELY)}
        # Among equally fast candidates, the simplest change wins.
        least = max(likely.values(), default=0) - self._min_gain / 2
        return next((candidate for candidate in likely if likely[candidate] >= least), None)

    def _add_changes(self) -> None:
        outcome = self.outcome
        raced: set[TuningCandidate] = set()
        while waiting := [
            candidate
            for candidate in self._trials.candidates(outcome.chosen)
            if candidate not in raced.union(self._rejected, *self._beaten.values())
            and all(_may_follow(candidate, chosen) for chosen in outcome.chosen)
        ]:
            # The candidates that the counters point to go first, because a large gain hides small
            # gains.
            indicated = [candidate for candidate in waiting if candidate.is_indicated]
            gains = self._race(indicated or waiting)
            raced.update(indicated or waiting)
            winner = self._winner(gains)
            if not (winner and winner.kind in _CHANGE_THE_WORK):
                self._rejected.update(c for c in gains if self._upper_bound(gains[c]) < 0)
            if not winner:
                large = max(LARGE_GAP, self._min_gain)
                outcome.is_noisy |= any(self._upper_bound(g) > large for g in gains.values())
                continue
            self._beaten[winner] = {c for c in gains if c.competes_with(winner)}
            outcome.chosen = with_candidate(outcome.chosen, winner)
            self._latest_winner = {winner: gains[winner]}
            promising = {c for c in gains if fmean(gains[c]) > self._min_gain}
            raced = set() if indicated else raced - promising

    def _adds_something(self, change: TuningCandidate, gains: list[float], margin: float) -> bool:
        """`gains` are new. A change's own race counts too, unless other changes came after it."""
        earlier = self._latest_winner.get(change, [])
        # A change that the counters do not point to may have won its race by luck.
        is_repeated = (change.is_indicated and bool(earlier)) or fmean(gains) > self._min_gain
        return is_repeated and self._is_gain(gains + earlier, margin)

    def _measure_own_gains(self) -> GainHistories:
        """Measures the chosen changes against themselves without each change, in new launches."""
        chosen = self.outcome.chosen
        gains, undecided = self._new_histories(chosen), list(chosen)
        for number in range(_ROUNDS_FOR_RIVALS):
            left = self._trials.launches_left(any(c.is_indicated for c in undecided))
            if not undecided or (number and left <= len(undecided)):
                break
            others = [tuple(c for c in chosen if c != left_out) for left_out in undecided]
            results = self._trials.run_round(chosen, others)
            for candidate, gain in zip(undecided, results, strict=True):
                gains[candidate] += [] if gain is None else [-gain]
            undecided = [
                c for c in undecided if gains[c] and not self._adds_something(c, gains[c], _CLEAR)
            ]
        # If the other changes do not work without a change, that change has no figure and stays.
        return {candidate: history for candidate, history in gains.items() if history}

    def remove_useless_changes(self) -> None:
        outcome = self.outcome
        while len(outcome.chosen) > 1:
            gains = self._measure_own_gains()
            outcome.own_gains = {change: fmean(history) for change, history in gains.items()}
            useless = [c for c in gains if not self._adds_something(c, gains[c], _LIKELY)]
            if not useless:
                return
            # Two changes can each make the other useless, so only the weakest is removed at first.
            weakest = min(useless, key=outcome.own_gains.__getitem__)
            outcome.chosen = tuple(c for c in outcome.chosen if c != weakest)
            if len(useless) == 1:
                return

    def run(self) -> SearchOutcome:
        outcome = self.outcome
        while True:
            try:
                self._add_changes()
                self.remove_useless_changes()
                return outcome
            except ChangesFailed:
                # The earlier changes have been launched more often, so the latest is suspected.
                self._rejected.add(outcome.chosen[-1])
                self._beaten.pop(outcome.chosen[-1], None)
                outcome.chosen = outcome.chosen[:-1]
