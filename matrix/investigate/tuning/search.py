"""Finds the fastest combination of changes by successive halving. docs/tune.md gives the reasons.

A race measures several candidates on top of the changes that are chosen so far. After each launch
round, the slower half of the candidates is dropped. The winner is added to the chosen changes, and
the next race begins. A gain is the logarithm of a speed-up.

The search only proposes. Its estimates favour lucky candidates, so they are never reported as the
result.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from matrix.compare.program_verdict import LARGE_GAP
from matrix.investigate.tuning.candidate import Combination, TuningCandidate, with_candidate

_MAX_ROUNDS = 6
# Two values of one option race for this many launch rounds, unless one is clearly faster.
_ROUNDS_FOR_RIVALS = 3
# A gain that is certainly below this is not worth more launches.
_SMALL_GAIN = math.log(1.05)
# Multiples of the standard error. The confirmation, not these margins, prevents false results.
_LIKELY, _CLEAR = 1.5, 3.0
# The assumed noise counts as much as this many measured differences.
_PRIOR_WEIGHT = 2


class Trials(Protocol):
    """The measurements that the search needs."""

    @property
    def expected_noise(self) -> float:
        """The usual standard deviation of one measured gain."""

    def candidates(self, base: Combination) -> list[TuningCandidate]:
        """Returns what to try on top of `base`. Of two equal candidates, the earlier is better."""

    def launches_left(self) -> int:
        """Returns the number of launches that the search can still afford."""

    def run_round(self, base: Combination, others: list[Combination]) -> Sequence[float | None]:
        """Launches each combination once, and returns the gains over `base`.

        None means that a combination cannot be used, for example because its outputs differ.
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


class HalvingSearch:
    """Chooses changes one at a time, and then removes those that add nothing."""

    def __init__(self, trials: Trials, tolerance: float) -> None:
        self._trials = trials
        self._min_gain = math.log1p(tolerance)
        self._histories: list[list[float]] = []
        self._rejected: set[TuningCandidate] = set()
        self.outcome = SearchOutcome()

    def _error(self, gains: list[float]) -> float:
        """Returns the standard error of a mean gain, from the noise in all races so far."""
        repeated = [history for history in self._histories if history[1:]]
        squares = sum(statistics.variance(history) * (len(history) - 1) for history in repeated)
        squares += _PRIOR_WEIGHT * self._trials.expected_noise**2
        degrees = sum(len(history) - 1 for history in repeated) + _PRIOR_WEIGHT
        return math.sqrt(squares / degrees / len(gains))

    def _is_gain(self, gains: list[float], margin: float) -> bool:
        return statistics.fmean(gains) > max(self._min_gain, margin * self._error(gains))

    def _upper_bound(self, gains: list[float]) -> float:
        return statistics.fmean(gains) + _LIKELY * self._error(gains)

    def _is_hopeless(self, gains: list[float]) -> bool:
        return statistics.fmean(gains) < self._min_gain and self._upper_bound(gains) < _SMALL_GAIN

    def _new_histories(
        self, candidates: Sequence[TuningCandidate]
    ) -> dict[TuningCandidate, list[float]]:
        histories: dict[TuningCandidate, list[float]] = {candidate: [] for candidate in candidates}
        self._histories += histories.values()
        return histories

    def _run_rung(
        self, alive: list[TuningCandidate], gains: dict[TuningCandidate, list[float]]
    ) -> list[TuningCandidate]:
        """Measures the candidates once more, and returns the better half, with the best first."""
        base, estimates = self.outcome.chosen, self.outcome.estimates
        results = self._trials.run_round(base, [with_candidate(base, c) for c in alive])
        promising = []
        for candidate, gain in zip(alive, results, strict=True):
            if gain is None:
                self._rejected.add(candidate)
                continue
            gains[candidate].append(gain)
            estimates[candidate] = statistics.fmean(gains[candidate])
            if self._upper_bound(gains[candidate]) < 0:
                self._rejected.add(candidate)
            elif not self._is_hopeless(gains[candidate]):
                promising.append(candidate)
        promising.sort(key=lambda candidate: -estimates[candidate])
        close = [c for c in promising if self._upper_bound(gains[c]) >= estimates[promising[0]]]
        return close[: max(2, len(alive) // 2)]

    def _race(self, candidates: list[TuningCandidate]) -> TuningCandidate | None:
        gains, outcome = self._new_histories(candidates), self.outcome
        # If the budget is short, the candidates that did best in earlier races come first.
        alive = sorted(candidates, key=lambda candidate: -outcome.estimates.get(candidate, 0))
        for number in range(1, _MAX_ROUNDS + 1):
            affordable = self._trials.launches_left() - 1
            outcome.ran_out |= affordable < len(alive)
            if affordable < 1:
                break
            alive = self._run_rung(alive[:affordable], gains)
            if not alive:
                return None
            has_rival = any(alive[0].competes_with(other) for other in alive[1:])
            if number >= _ROUNDS_FOR_RIVALS or not has_rival:
                if self._is_gain(gains[alive[0]], _CLEAR):
                    break
                alive = alive[:1] if number >= _ROUNDS_FOR_RIVALS else alive
        winners = [c for c in alive if gains[c] and self._is_gain(gains[c], _LIKELY)]
        if not winners:
            outcome.is_noisy |= any(
                self._upper_bound(gains[c]) > LARGE_GAP for c in alive if gains[c]
            )
            return None
        # Among equally fast candidates, the simplest change wins.
        least = outcome.estimates[winners[0]] - self._min_gain / 2
        return next(c for c in candidates if c in winners and outcome.estimates[c] >= least)

    def _add_changes(self) -> None:
        outcome = self.outcome
        raced: set[TuningCandidate] = set()
        while waiting := [
            candidate
            for candidate in self._trials.candidates(outcome.chosen)
            if candidate not in raced | self._rejected
            and all(candidate.controls != chosen.controls for chosen in outcome.chosen)
        ]:
            # A candidate that the counters point to goes first, because its gain hides small gains.
            entrants = [candidate for candidate in waiting if candidate.is_indicated] or waiting
            raced.update(entrants)
            if winner := self._race(entrants):
                self._rejected.update(c for c in entrants if c.competes_with(winner))
                outcome.chosen, raced = with_candidate(outcome.chosen, winner), set()

    def _measure_own_gains(self) -> dict[TuningCandidate, list[float]]:
        """Measures the chosen changes against themselves without each change, in new launches."""
        chosen = self.outcome.chosen
        gains, undecided = self._new_histories(chosen), list(chosen)
        for number in range(_ROUNDS_FOR_RIVALS):
            if not undecided or (number and self._trials.launches_left() <= len(undecided)):
                break
            others = [tuple(c for c in chosen if c != left_out) for left_out in undecided]
            results = self._trials.run_round(chosen, others)
            for candidate, gain in zip(undecided, results, strict=True):
                gains[candidate] += [] if gain is None else [-gain]
            undecided = [c for c in undecided if gains[c] and not self._is_gain(gains[c], _CLEAR)]
        # If the other changes do not work without a change, that change has no figure and stays.
        return {candidate: history for candidate, history in gains.items() if history}

    def _remove_useless_changes(self) -> None:
        outcome = self.outcome
        while len(outcome.chosen) > 1:
            gains = self._measure_own_gains()
            outcome.own_gains = {c: statistics.fmean(history) for c, history in gains.items()}
            useless = [c for c in gains if not self._is_gain(gains[c], _LIKELY)]
            if not useless:
                return
            # Two changes can each make the other useless, so only the weakest is removed at first.
            weakest = min(useless, key=outcome.own_gains.__getitem__)
            outcome.chosen = tuple(c for c in outcome.chosen if c != weakest)
            if len(useless) == 1:
                return

    def run(self) -> SearchOutcome:
        self._add_changes()
        self._remove_useless_changes()
        return self.outcome
