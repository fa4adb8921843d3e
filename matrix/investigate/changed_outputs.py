"""Experiments on outputs, in the terms of those on speed: outputs that differ are a gap of 1."""

from matrix.compare.intervals import Interval
from matrix.compare.verdict import LOOKS, Judgement, Verdict
from matrix.investigate.experimenter import Experimenter
from matrix.investigate.hybrids import Hybrid, RealExperiments
from matrix.investigate.search import Names
from matrix.progress import Progress


def _as_verdict(differs: bool | None, verdict: Verdict) -> Judgement | None:
    if differs is None:
        return None
    return Judgement(verdict if differs else "same", Interval(float(differs), 0), LOOKS[0])


CHANGED = Judgement("slower", Interval(1, 0), LOOKS[0])


class OutputExperiments:
    def __init__(
        self, experimenter: Experimenter, real: RealExperiments, progress: Progress
    ) -> None:
        self._experimenter = experimenter
        self._real = real
        self._progress = progress
        self._known: dict[tuple[Hybrid, Hybrid], bool | None] = {}
        experimenter.follow_outputs()

    def _differ(self, base: Hybrid, others: list[Hybrid]) -> list[bool | None]:
        self._known[base, base] = False
        if new := [other for other in dict.fromkeys(others) if (base, other) not in self._known]:
            self._progress.note(f"Comparing outputs: {', '.join(other.name for other in new)[:80]}")
            tried = self._real.attempt(
                [base, *new], lambda all_: self._experimenter.screen(all_, 1)
            )
            for other, item in zip(new, tried, strict=True):
                self._known[base, other] = item[0].outputs_differ(item[1]) if item else None
        return [self._known[base, other] for other in others]

    def _moved(self, origin: int, names: Names) -> bool | None:
        context = self._real.context(origin, names)
        return self._differ(Hybrid(origin, context), [Hybrid(origin, context | names)])[0]

    def estimate(self, base: Names, others: list[Names], launches: int) -> list[float | None]:
        hybrids = [Hybrid(0, names) for names in (base, *others)]
        own, *found = self._differ(Hybrid(0, frozenset()), hybrids)
        return [None if own is None or other is None else other - own for other in found]

    def added(self, sets: list[Names]) -> list[Judgement | None]:
        return [_as_verdict(self._moved(0, names), "slower") for names in sets]

    def cleared(self, names: Names, enough: float) -> Judgement | None:
        return self.added([names])[0]

    def removed(self, sets: list[Names]) -> list[Judgement | None]:
        return [_as_verdict(self._moved(1, names), "faster") for names in sets]
