"""Confirms what the search suggests, both ways, and searches again in whatever still has a gap."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.program_verdict import LARGE_GAP
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement
from matrix.investigate.cause_search import CandidateNames, CauseSearch, TargetGap
from matrix.investigate.experimenter import OutOfBudget

_ROUNDS = 3
_MOST_SUSPECTS = 3


class Experiments(Protocol):
    def estimate(
        self, base: CandidateNames, others: list[CandidateNames], launches: int
    ) -> list[float | None]: ...

    def measure_added(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        """A with each set, against A. None where that cannot be run or did not take effect."""

    def rule_out(self, names: CandidateNames, enough: float) -> Judgement | None:
        """As `added`, for a set that is expected to do nothing. Its gap alone names no cause.

        Measuring may stop once the log ratio is known to be within `enough`.
        """

    def measure_removed(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        """B without each set, against B."""


@dataclass(frozen=True)
class CandidateOutcome:
    names: CandidateNames
    added: Judgement | None = None
    removed: Judgement | None = None
    reason: str | None = None


@dataclass
class CauseConclusions:
    causes: list[CandidateOutcome] = field(default_factory=list)
    ruled_out: list[CandidateOutcome] = field(default_factory=list)
    unresolved: list[CandidateOutcome] = field(default_factory=list)
    unexplained: ConfidenceInterval | None = None
    interrupted: bool = False
    # The search was interrupted or ran out of budget, so --resume would continue it.
    can_resume: bool = False

    @property
    def decided(self) -> CandidateNames:
        outcomes = (*self.causes, *self.ruled_out, *self.unresolved)
        return frozenset().union(*(outcome.names for outcome in outcomes))


def _merged(sets: Sequence[CandidateNames]) -> list[CandidateNames]:
    merged: list[CandidateNames] = []
    for names in sets:
        merged = [
            *(m for m in merged if not m & names),
            names.union(*(m for m in merged if m & names)),
        ]
    return merged


def _why_not(removed: Judgement | None) -> str:
    if not removed:
        return "it cannot be removed from the candidate"
    if removed.verdict == "inconclusive":
        return "the effect of removing it is not yet confirmed"
    return "the candidate keeps the gap without it"


class CauseFinder:
    def __init__(
        self,
        row: Sequence[str],
        free: CandidateNames,
        gap: Judgement,
        tolerance: float,
        experiments: Experiments,
        suspects: Sequence[str] = (),
        is_brief: bool = False,
    ) -> None:
        """`suspects` are tried first. With `is_brief`, what is small beside a cause is cleared."""
        self._suspects = suspects if len(suspects) <= _MOST_SUSPECTS < len(row) else ()
        self._is_brief = is_brief
        self._row = row
        self._free = free
        self._gap = gap
        self._tolerance = tolerance
        self._experiments = experiments
        self._healing = {"slower": "faster", "faster": "slower"}[gap.verdict]
        self._leads: list[CandidateNames] = []
        self.found = CauseConclusions(unexplained=gap.interval)

    def _shows_gap(self, judgement: Judgement | None) -> bool:
        return bool(judgement and judgement.verdict == self._gap.verdict)

    def _heals(self, judgement: Judgement | None) -> bool:
        return bool(judgement and judgement.verdict == self._healing)

    def _search(self, row: Sequence[str], gap: Judgement) -> CauseSearch:
        sought = TargetGap.from_judgement(gap, self._tolerance)
        return CauseSearch(
            row, len(self._free.intersection(row)), sought, self._experiments.estimate
        )

    def _try_suspects(self) -> Judgement | None:
        """Gives the gap that is left. A suspect that needs a partner is left to the search."""
        self._leads = [frozenset(self._suspects)]
        if len(self._suspects) > 1:
            self._leads = self._search(self._row, self._gap).screen_suspects(self._suspects)
        added = self._experiments.measure_added(self._leads) if self._leads else []
        tried = zip(self._leads, added, strict=True)
        alone = {names: own for names, own in tried if self._shows_gap(own)}
        return self._classify_candidates(alone) if alone else self._gap

    def _file(self, names: CandidateNames, added: Judgement | None) -> None:
        """For a set that does not give A the gap."""
        if added and added.verdict == "same":
            self.found.ruled_out.append(CandidateOutcome(names, added))
            return
        reason = "it could not be added to the baseline, or did not take effect there"
        if added:
            opposite = added.verdict == self._healing
            reason = "it works against the gap" if opposite else "too noisy to confirm or to clear"
        self.found.unresolved.append(CandidateOutcome(names, added, reason=reason))

    def _confirm_removal(
        self, showing: dict[CandidateNames, Judgement | None]
    ) -> list[CandidateNames]:
        """Files each set. Gives smaller ones to try, where a member turned out not to matter."""
        members = [frozenset([name]) for names in showing for name in sorted(names)]
        sets = list(dict.fromkeys([*showing, *members]))
        removed = dict(zip(sets, self._experiments.measure_removed(sets), strict=True))
        smaller = []
        for names, added in showing.items():
            alone = {name: removed[frozenset([name])] for name in names}
            needed = frozenset(
                n for n, without in alone.items() if not without or self._heals(without)
            )
            if needed and needed != names:
                smaller.append(needed)
            elif self._heals(removed[names]):
                self.found.causes.append(CandidateOutcome(names, added, removed[names]))
            else:
                reason = f"adding it gives the baseline the gap, but {_why_not(removed[names])}"
                self.found.unresolved.append(CandidateOutcome(names, added, removed[names], reason))
        return smaller

    def _confirm(self, suggested: list[CandidateNames]) -> Judgement | None:
        """Gives the verdict on all the other candidates together, if they still have a gap."""
        self._leads = suggested
        return self._classify_candidates(
            dict(zip(suggested, self._experiments.measure_added(suggested), strict=True))
        )

    def _classify_candidates(
        self, added: dict[CandidateNames, Judgement | None]
    ) -> Judgement | None:
        rest = frozenset(self._row).difference(self.found.decided, *added)
        showing = {names: added[names] for names in added if self._shows_gap(added[names])}
        for names in added:
            if names not in showing:
                self._file(names, added[names])
        if showing and (smaller := self._confirm_removal(showing)):
            return self._confirm(smaller)
        return self._clear(rest)

    def _clear(self, rest: CandidateNames) -> Judgement | None:
        """By itself, since a `same` takes far longer launches than a gap does."""
        if not rest:
            return None
        enough = self._small if self._is_brief and self.found.causes else 0
        others = self._experiments.rule_out(rest, enough)
        if self._shows_gap(others):
            return others
        if others and others.launches >= INTERIM_ANALYSES[0] and others.largest_log_gap <= enough:
            self.found.ruled_out.append(CandidateOutcome(rest, others))
        else:
            self._file(rest, others)
        return None

    @property
    def _small(self) -> float:
        """The largest effect that is no second cause: a third of the gap, or up to 10%."""
        gap = abs(self._gap.interval.centre) if self._gap.interval else 0
        return max(gap / 3, min(gap / 2, LARGE_GAP))

    def _account(self) -> None:
        causes = self.found.causes
        if not causes or not self._gap.interval:
            return
        together = causes[0].added
        if len(causes) > 1:
            self.found.unexplained = None
            [together] = self._experiments.measure_added(
                [frozenset().union(*(c.names for c in causes))]
            )
        if together and together.interval:
            whole, part = self._gap.interval, together.interval
            self.found.unexplained = ConfidenceInterval(
                whole.centre - part.centre, (whole.half_width**2 + part.half_width**2) ** 0.5
            )

    def run(self) -> CauseConclusions:
        gap: Judgement | None = self._gap
        reason = "together they have a gap that no small set of them makes"
        try:
            gap = self._try_suspects() if self._suspects else gap
            for _ in range(_ROUNDS):
                row = [name for name in self._row if name not in self.found.decided]
                if row and gap:
                    gap = self._confirm(_merged(list(self._search(row, gap).causes())))
            self._account()
        except (OutOfBudget, KeyboardInterrupt) as stop:
            self.found.interrupted = isinstance(stop, KeyboardInterrupt)
            self.found.can_resume = True
            ending = "it was interrupted" if self.found.interrupted else "the budget ran out"
            reason, gap = ending, None
            for lead in self._leads:
                if not lead & self.found.decided:
                    why = f"the search points here, but {ending} before it was confirmed"
                    self.found.unresolved.append(CandidateOutcome(lead, reason=why))
            self.found.unexplained = None if self.found.causes else self._gap.interval
        if left := frozenset(self._row) - self.found.decided:
            self.found.unresolved.append(CandidateOutcome(left, gap, reason=reason))
        return self.found
