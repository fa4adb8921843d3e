"""Environments that are part A and part B, and real experiments on them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from matrix.compare.differences import comparable_facts
from matrix.compare.verdict import Judgement
from matrix.errors import MatrixError
from matrix.investigate.candidate_causes import (
    CandidateCause,
    CandidateChanges,
    EnvironmentDifferences,
)
from matrix.investigate.cause_search import CandidateNames
from matrix.investigate.experimenter import Experimenter, ExperimentResult
from matrix.progress import Progress
from matrix.spec.environment import Environment
from matrix.spec.flat_settings import top_level_setting
from matrix.spec.launchers import launcher_named
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait


@dataclass(frozen=True)
class MixedEnvironment:
    # 0 for A and 1 for B: whose settings it starts from.
    origin: int
    # The candidates that have the other one's value.
    moved: CandidateNames

    def side(self, name: str) -> int:
        return self.origin ^ (name in self.moved)

    @property
    def name(self) -> str:
        joined = "".join(f"{'+-'[self.origin]}{name}" for name in sorted(self.moved))
        return "AB"[self.origin] + joined


def _must_be_set(candidate: CandidateCause, hybrid: MixedEnvironment) -> bool:
    if candidate.hidden and candidate.required_by:
        return any(
            hybrid.side(name) != hybrid.side(candidate.name) for name in candidate.required_by
        )
    return candidate.name in hybrid.moved


def resolve_mixed_environment(
    hybrid: MixedEnvironment,
    pair: tuple[Environment, Environment],
    candidates: dict[str, CandidateCause],
) -> Environment | None:
    """None where the settings do not go together."""
    origin = pair[hybrid.origin]
    changes: CandidateChanges = {}
    unset: list[str] = []
    for name, candidate in candidates.items():
        if _must_be_set(candidate, hybrid):
            own = dict(candidate.sides[hybrid.side(name)])
            unset += own.pop("unset", []) if candidate.hidden else []
            changes |= own
    leaves = {**origin.leaves, **changes}
    if unset:
        changes["unset"] = [*(leaves.get("unset") or []), *unset]
    launcher = launcher_named(leaves["launcher"])
    for leaf in leaves:
        traits = SETTINGS.traits_of(leaf)
        if not launcher.supports(traits) and SettingTrait.LOCATION not in traits:
            changes[leaf] = None
    for candidate in (c for c in candidates.values() if not c.applies_under(launcher)):
        # Such a variable keeps the value that it has in the environment outside the container.
        outside = candidate.sides[int(candidate.applies_under(pair[0].launcher))]
        changes |= {
            leaf: value for leaf, value in outside.items() if top_level_setting(leaf) == "env"
        }
    if pair[0].settings.engine == pair[1].settings.engine:
        changes["engine"] = origin.settings.engine
    try:
        return origin.with_changes(hybrid.name, changes)
    except MatrixError:
        return None


class TimingExperiments:
    def __init__(
        self,
        experimenter: Experimenter,
        pair: tuple[Environment, Environment],
        differences: EnvironmentDifferences,
        progress: Progress,
    ) -> None:
        self._experimenter = experimenter
        self._pair = pair
        self._differences = differences
        self._candidates = differences.candidates
        self._progress = progress

    def _took_effect(self, hybrid: MixedEnvironment, trial: ExperimentResult) -> bool:
        series = trial.series.get(hybrid.name)
        if not series:
            return False
        facts = comparable_facts(series.fingerprint)
        launcher = launcher_named(series.settings["launcher"])
        for name, candidate in self._candidates.items():
            expected = [side.get(candidate.readback_key or "") for side in self._differences.facts]
            applies = candidate.applies_under(launcher)
            watched = applies and _must_be_set(candidate, hybrid) and expected[0] != expected[1]
            # Another setting may move it too, so only staying as it was is a failure.
            if (
                watched
                and facts.get(candidate.readback_key or "") == expected[1 - hybrid.side(name)]
            ):
                self._progress.note(f"  {name} did not take effect, so this hybrid does not count.")
                return False
        return True

    def attempt(
        self,
        hybrids: list[MixedEnvironment],
        measure: Callable[[list[Environment]], ExperimentResult | None],
    ) -> list[tuple[ExperimentResult, str] | None]:
        """For each hybrid after the first, the trial in which both of them count."""
        made = {
            hybrid: resolve_mixed_environment(hybrid, self._pair, self._candidates)
            for hybrid in hybrids
        }
        trial = measure(list(filter(None, made.values()))) if made[hybrids[0]] else None
        if not trial or not self._took_effect(hybrids[0], trial):
            return [None] * (len(hybrids) - 1)
        return [(trial, h.name) if self._took_effect(h, trial) else None for h in hybrids[1:]]

    def estimate(
        self, base: CandidateNames, others: list[CandidateNames], launches: int
    ) -> list[float | None]:
        self._progress.note(
            f"Screening: {len(base or others[0])} of {len(self._candidates)} applied"
        )
        context = (
            frozenset[str]() if base else self.required_context(0, frozenset[str]().union(*others))
        )
        hybrids = [MixedEnvironment(0, context | names) for names in (base, *others)]
        tried = self.attempt(
            hybrids, lambda environments: self._experimenter.screen(environments, launches)
        )
        return [item[0].estimate(item[1]) if item else None for item in tried]

    def required_context(self, origin: int, names: CandidateNames) -> CandidateNames:
        """A container's own setting is tested in the container, whichever side that is.

        Its packages come along, since pinning them would take a build.
        """
        place = frozenset(
            name
            for name, c in self._candidates.items()
            if c.is_installation or c.supports_other_settings or (c.hidden and c.needs_build)
        )
        launcher = self._pair[origin].launcher
        all_apply = all(self._candidates[name].applies_under(launcher) for name in names)
        has_place = any(self._candidates[name].is_installation for name in names)
        return frozenset() if all_apply or has_place else place - names

    def _judge(
        self,
        origin: int,
        sets: list[CandidateNames],
        confirm: Callable[[list[Environment]], ExperimentResult | None],
    ) -> list[Judgement | None]:
        found: dict[CandidateNames, Judgement | None] = {}
        for context in dict.fromkeys(self.required_context(origin, names) for names in sets):
            alike = [names for names in sets if self.required_context(origin, names) == context]
            hybrids = [
                MixedEnvironment(origin, context | names) for names in (frozenset[str](), *alike)
            ]
            for names, item in zip(alike, self.attempt(hybrids, confirm), strict=True):
                found[names] = item[0].judgement(item[1]) if item else None
        return [found[names] for names in sets]

    def measure_added(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        self._progress.note(f"Confirming: giving {self._pair[0].name} the suspected settings")
        return self._judge(0, sets, self._experimenter.confirm)

    def rule_out(self, names: CandidateNames, enough: float) -> Judgement | None:
        self._progress.note("Clearing the other differences")
        return self._judge(0, [names], functools.partial(self._experimenter.rule_out, enough))[0]

    def measure_removed(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        self._progress.note(
            f"Confirming: running {self._pair[1].name} without the suspected settings"
        )
        return self._judge(1, sets, self._experimenter.confirm)
