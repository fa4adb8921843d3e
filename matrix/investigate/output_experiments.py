"""Lets the search for causes work on outputs, by treating differing outputs as a gap of 1."""

from matrix.compare.intervals import ConfidenceInterval
from matrix.compare.verdict import INTERIM_ANALYSES, Judgement, Verdict
from matrix.investigate.cause_search import CandidateNames
from matrix.investigate.experimenter import Experimenter
from matrix.investigate.mixed_environments import MixedEnvironment, TimingExperiments
from matrix.progress import Progress


def _as_verdict(differs: bool | None, verdict: Verdict) -> Judgement | None:
    if differs is None:
        return None
    return Judgement(
        verdict if differs else "same", ConfidenceInterval(float(differs), 0), INTERIM_ANALYSES[0]
    )


OUTPUTS_CHANGED = Judgement("slower", ConfidenceInterval(1, 0), INTERIM_ANALYSES[0])


class OutputExperiments:
    """Implements `Experiments` by comparing the outputs of mixed environments."""

    def __init__(
        self, experimenter: Experimenter, timing: TimingExperiments, progress: Progress
    ) -> None:
        self._experimenter = experimenter
        self._timing = timing
        self._progress = progress
        self._cache: dict[tuple[MixedEnvironment, MixedEnvironment], bool | None] = {}
        experimenter.follow_outputs()

    def _differ(self, base: MixedEnvironment, others: list[MixedEnvironment]) -> list[bool | None]:
        self._cache[base, base] = False
        if new := [other for other in dict.fromkeys(others) if (base, other) not in self._cache]:
            self._progress.note(f"Comparing outputs: {', '.join(other.name for other in new)[:80]}")
            outcomes = self._timing.attempt(
                [base, *new], lambda environments: self._experimenter.screen(environments, 1)
            )
            for other, outcome in zip(new, outcomes, strict=True):
                self._cache[base, other] = (
                    outcome[0].outputs_differ(outcome[1]) if outcome else None
                )
        return [self._cache[base, other] for other in others]

    def _differs_when_moved(self, origin: int, names: CandidateNames) -> bool | None:
        context = self._timing.required_context(origin, names)
        return self._differ(
            MixedEnvironment(origin, context), [MixedEnvironment(origin, context | names)]
        )[0]

    def estimate(
        self, base: CandidateNames, others: list[CandidateNames], launches: int
    ) -> list[float | None]:
        mixtures = [MixedEnvironment(0, names) for names in (base, *others)]
        base_differs, *others_differ = self._differ(MixedEnvironment(0, frozenset()), mixtures)
        return [
            None if base_differs is None or other is None else other - base_differs
            for other in others_differ
        ]

    def measure_added(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        return [_as_verdict(self._differs_when_moved(0, names), "slower") for names in sets]

    def rule_out(self, names: CandidateNames, enough: float) -> Judgement | None:
        return self.measure_added([names])[0]

    def measure_removed(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        return [_as_verdict(self._differs_when_moved(1, names), "faster") for names in sets]
