"""Experiments on outputs, in the terms of those on speed: outputs that differ are a gap of 1."""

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
    def __init__(
        self, experimenter: Experimenter, real: TimingExperiments, progress: Progress
    ) -> None:
        self._experimenter = experimenter
        self._real = real
        self._progress = progress
        self._known: dict[tuple[MixedEnvironment, MixedEnvironment], bool | None] = {}
        experimenter.follow_outputs()

    def _differ(self, base: MixedEnvironment, others: list[MixedEnvironment]) -> list[bool | None]:
        self._known[base, base] = False
        if new := [other for other in dict.fromkeys(others) if (base, other) not in self._known]:
            self._progress.note(f"Comparing outputs: {', '.join(other.name for other in new)[:80]}")
            tried = self._real.attempt(
                [base, *new], lambda all_: self._experimenter.screen(all_, 1)
            )
            for other, item in zip(new, tried, strict=True):
                self._known[base, other] = item[0].outputs_differ(item[1]) if item else None
        return [self._known[base, other] for other in others]

    def _moved(self, origin: int, names: CandidateNames) -> bool | None:
        context = self._real.required_context(origin, names)
        return self._differ(
            MixedEnvironment(origin, context), [MixedEnvironment(origin, context | names)]
        )[0]

    def estimate(
        self, base: CandidateNames, others: list[CandidateNames], launches: int
    ) -> list[float | None]:
        hybrids = [MixedEnvironment(0, names) for names in (base, *others)]
        own, *found = self._differ(MixedEnvironment(0, frozenset()), hybrids)
        return [None if own is None or other is None else other - own for other in found]

    def measure_added(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        return [_as_verdict(self._moved(0, names), "slower") for names in sets]

    def rule_out(self, names: CandidateNames, enough: float) -> Judgement | None:
        return self.measure_added([names])[0]

    def measure_removed(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        return [_as_verdict(self._moved(1, names), "faster") for names in sets]
