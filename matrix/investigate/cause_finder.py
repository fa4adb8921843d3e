"""Confirms the causes that the search suggests, and searches again while a gap remains.

A is the baseline and B is the candidate environment. A cause is confirmed if adding it to A creates
the gap and removing it from B removes the gap.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.program_verdict import LARGE_GAP
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, Verdict
from matrix.investigate.cause_search import CandidateNames, CauseSearch, TargetGap
from matrix.investigate.experimenter import OutOfBudget

_MAX_SEARCHES = 3
_MAX_SUSPECTS = 3
_OPPOSITE_VERDICTS: dict[Verdict, Verdict] = {"slower": "faster", "faster": "slower"}


class Experiments(Protocol):
    """The measurements that the finder needs, on either speed or outputs."""

    def estimate(
        self, base: CandidateNames, others: list[CandidateNames], launches: int
    ) -> list[float | None]: ...

    def measure_added(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        """Judges A with each set against A.

        None means that the set could not run or had no effect.
        """

    def rule_out(self, names: CandidateNames, enough: float) -> Judgement | None:
        """Like `measure_added`, for a set that should have no effect.

        A gap in this experiment is not enough to report the set as a cause. Measuring may stop once
        the log ratio is known to be within `enough`.
        """

    def measure_removed(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        """Judges B without each set against B."""


@dataclass(frozen=True)
class CandidateOutcome:
    """The results of adding a set of candidates to A and of removing the set from B."""

    names: CandidateNames
    added: Judgement | None = None
    removed: Judgement | None = None
    reason: str | None = None


@dataclass
class CauseConclusions:
    """The candidates sorted into causes, ruled out and unresolved."""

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


def conclusions_for_only_difference(name: str, gap: Judgement) -> CauseConclusions:
    """Names the only difference between A and B as the cause of their gap.

    A with the setting is B, and B without the setting is A, so `gap` judges both experiments.
    """
    assert gap.interval
    removed = Judgement(
        _OPPOSITE_VERDICTS[gap.verdict],
        ConfidenceInterval(-gap.interval.centre, gap.interval.half_width),
        gap.launches,
    )
    return CauseConclusions(
        causes=[CandidateOutcome(frozenset([name]), gap, removed)],
        unexplained=ConfidenceInterval(0, 0),
    )


def _merge_overlapping(sets: Sequence[CandidateNames]) -> list[CandidateNames]:
    merged: list[CandidateNames] = []
    for names in sets:
        merged = [
            *(m for m in merged if not m & names),
            names.union(*(m for m in merged if m & names)),
        ]
    return merged


def _why_removal_failed(removed: Judgement | None) -> str:
    if not removed:
        return "the setting cannot be removed from the candidate"
    if removed.verdict == "inconclusive":
        return "the effect of removing the setting is not yet confirmed"
    return "the candidate keeps the gap without the setting"


class CauseFinder:
    """Runs the experiments that sort candidate causes into `CauseConclusions`."""

    def __init__(
        self,
        candidates: Sequence[str],
        # The candidates that can be tested without building an environment.
        without_build: CandidateNames,
        gap: Judgement,
        tolerance: float,
        experiments: Experiments,
        suspects: Sequence[str] = (),
        is_brief: bool = False,
        # This is called with each cause as soon as the cause is confirmed.
        on_cause: Callable[[CandidateNames], None] = lambda _: None,
    ) -> None:
        """`suspects` are tried first.

        With `is_brief`, effects much smaller than a cause are ruled out.
        """
        self._suspects = suspects if len(suspects) <= _MAX_SUSPECTS < len(candidates) else ()
        self._is_brief = is_brief
        self._on_cause = on_cause
        self._candidates = candidates
        self._without_build = without_build
        self._gap = gap
        self._tolerance = tolerance
        self._experiments = experiments
        self._opposite_verdict = _OPPOSITE_VERDICTS[gap.verdict]
        # The sets that an experiment has pointed to, and the suspects that none has tested.
        self._unconfirmed: list[CandidateNames] = []
        self._untested_suspects = frozenset(self._suspects)
        self.conclusions = CauseConclusions(unexplained=gap.interval)

    def _shows_gap(self, judgement: Judgement | None) -> bool:
        return bool(judgement and judgement.verdict == self._gap.verdict)

    def _removes_gap(self, judgement: Judgement | None) -> bool:
        return bool(judgement and judgement.verdict == self._opposite_verdict)

    def _search(self, candidates: Sequence[str], gap: Judgement) -> CauseSearch:
        target = TargetGap.from_judgement(gap, self._tolerance)
        return CauseSearch(
            candidates,
            len(self._without_build.intersection(candidates)),
            target,
            self._experiments.estimate,
        )

    def _try_suspects(self) -> Judgement | None:
        """Tests the suspects and returns the remaining gap.

        Several suspects are screened first, to choose the sets that are worth confirming. The full
        search, which follows if a gap remains, finds causes that act only together.
        """
        sets = [frozenset(self._suspects)]
        if len(self._suspects) > 1:
            sets = self._search(self._candidates, self._gap).screen_suspects(self._suspects)
            self._unconfirmed, self._untested_suspects = sets, frozenset()
        added = self._experiments.measure_added(sets) if sets else []
        results = zip(sets, added, strict=True)
        showing_gap = {
            names: judgement for names, judgement in results if self._shows_gap(judgement)
        }
        self._unconfirmed, self._untested_suspects = list(showing_gap), frozenset()
        return self._classify_candidates(showing_gap) if showing_gap else self._gap

    def _record_non_cause(self, names: CandidateNames, added: Judgement | None) -> None:
        """Records a set that does not give A the gap, as ruled out or as unresolved."""
        if added and added.verdict == "same":
            self.conclusions.ruled_out.append(CandidateOutcome(names, added))
            return
        reason = "the setting could not be added to the baseline, or did not take effect there"
        if added:
            opposite = added.verdict == self._opposite_verdict
            reason = (
                "the setting works against the gap"
                if opposite
                else "too noisy to confirm or rule out"
            )
        self.conclusions.unresolved.append(CandidateOutcome(names, added, reason=reason))

    def _confirm_removal(
        self, showing: dict[CandidateNames, Judgement | None]
    ) -> list[CandidateNames]:
        """Records each set's outcome.

        Returns smaller sets to try if some settings were not needed.
        """
        singles = [frozenset([name]) for names in showing for name in sorted(names)]
        sets = list(dict.fromkeys([*showing, *singles]))
        removed = dict(zip(sets, self._experiments.measure_removed(sets), strict=True))
        smaller = []
        for names, added in showing.items():
            alone = {name: removed[frozenset([name])] for name in names}
            needed = frozenset(
                n for n, without in alone.items() if not without or self._removes_gap(without)
            )
            if needed and needed != names:
                smaller.append(needed)
            elif self._removes_gap(removed[names]):
                self.conclusions.causes.append(CandidateOutcome(names, added, removed[names]))
                self._on_cause(names)
            else:
                reason = (
                    "adding the setting gives the baseline the gap, but "
                    f"{_why_removal_failed(removed[names])}"
                )
                self.conclusions.unresolved.append(
                    CandidateOutcome(names, added, removed[names], reason)
                )
        return smaller

    def _confirm(self, suggested: list[CandidateNames]) -> Judgement | None:
        """Tests the sets. Returns the judgement of the other candidates if they have a gap."""
        self._unconfirmed = suggested
        return self._classify_candidates(
            dict(zip(suggested, self._experiments.measure_added(suggested), strict=True))
        )

    def _classify_candidates(
        self, added: dict[CandidateNames, Judgement | None]
    ) -> Judgement | None:
        rest = frozenset(self._candidates).difference(self.conclusions.decided, *added)
        showing = {names: added[names] for names in added if self._shows_gap(added[names])}
        for names in added:
            if names not in showing:
                self._record_non_cause(names, added[names])
        if showing and (smaller := self._confirm_removal(showing)):
            return self._confirm(smaller)
        return self._rule_out_rest(rest)

    def _rule_out_rest(self, rest: CandidateNames) -> Judgement | None:
        """Tests all the remaining candidates together, in one more experiment.

        The experiment is separate, because the verdict `same` needs much longer launches than a
        gap.
        """
        if not rest:
            return None
        enough = self._negligible_effect if self._is_brief and self.conclusions.causes else 0
        others = self._experiments.rule_out(rest, enough)
        if self._shows_gap(others):
            return others
        if others and others.launches >= INTERIM_ANALYSES[0] and others.largest_log_gap <= enough:
            self.conclusions.ruled_out.append(CandidateOutcome(rest, others))
        else:
            self._record_non_cause(rest, others)
        return None

    @property
    def _negligible_effect(self) -> float:
        """The largest effect that is not a second cause: a third of the gap, or half up to 10%."""
        gap = abs(self._gap.interval.centre) if self._gap.interval else 0
        return max(gap / 3, min(gap / 2, LARGE_GAP))

    def _measure_unexplained(self) -> None:
        causes = self.conclusions.causes
        if not causes or not self._gap.interval:
            return
        together = causes[0].added
        if len(causes) > 1:
            self.conclusions.unexplained = None
            [together] = self._experiments.measure_added(
                [frozenset().union(*(c.names for c in causes))]
            )
        if together and together.interval:
            whole, part = self._gap.interval, together.interval
            self.conclusions.unexplained = ConfidenceInterval(
                whole.centre - part.centre, (whole.half_width**2 + part.half_width**2) ** 0.5
            )

    def run(self) -> CauseConclusions:
        gap: Judgement | None = self._gap
        reason = "together these settings cause a gap, but no small set of them does"
        try:
            gap = self._try_suspects() if self._suspects else gap
            for _ in range(_MAX_SEARCHES):
                candidates = [
                    name for name in self._candidates if name not in self.conclusions.decided
                ]
                if candidates and gap:
                    gap = self._confirm(
                        _merge_overlapping(list(self._search(candidates, gap).causes()))
                    )
            self._measure_unexplained()
        except (OutOfBudget, KeyboardInterrupt) as stop:
            self.conclusions.interrupted = isinstance(stop, KeyboardInterrupt)
            self.conclusions.can_resume = True
            ending = (
                "the run was interrupted" if self.conclusions.interrupted else "the budget ran out"
            )
            reason, gap = ending, None
            if self._untested_suspects:
                self.conclusions.unresolved.append(
                    CandidateOutcome(
                        self._untested_suspects, reason=f"not tested yet, because {ending}"
                    )
                )
            for suggested in self._unconfirmed:
                if not suggested & self.conclusions.decided:
                    explanation = (
                        f"the search points here, but {ending} before the cause was confirmed"
                    )
                    self.conclusions.unresolved.append(
                        CandidateOutcome(suggested, reason=explanation)
                    )
            self.conclusions.unexplained = None if self.conclusions.causes else self._gap.interval
        if undecided := frozenset(self._candidates) - self.conclusions.decided:
            self.conclusions.unresolved.append(CandidateOutcome(undecided, gap, reason=reason))
        return self.conclusions
