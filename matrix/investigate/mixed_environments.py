"""Builds environments that mix the settings of A and B, and runs timing experiments on them.

A is the baseline and B is the candidate environment.
"""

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
    """Environment A or B, with some settings taken from the other environment."""

    # The environment to start from: 0 for A and 1 for B.
    origin: int
    # The candidate causes that take the other environment's value.
    moved: CandidateNames

    def side(self, name: str) -> int:
        """Returns whose value a candidate cause has here: 0 for A and 1 for B."""
        return self.origin ^ (name in self.moved)

    @property
    def name(self) -> str:
        joined = "".join(f"{'+-'[self.origin]}{name}" for name in sorted(self.moved))
        return "AB"[self.origin] + joined


def _must_be_set(candidate: CandidateCause, mixed: MixedEnvironment) -> bool:
    # A hidden candidate is in neither spec, and follows the candidates in `required_by`. So the
    # hidden candidate must be set only where it takes another side than they do.
    if candidate.hidden and candidate.required_by:
        return any(mixed.side(name) != mixed.side(candidate.name) for name in candidate.required_by)
    return candidate.name in mixed.moved


def resolve_mixed_environment(
    mixed: MixedEnvironment,
    pair: tuple[Environment, Environment],
    candidates: dict[str, CandidateCause],
) -> Environment | None:
    """Returns the environment to measure, or None if the mixed settings conflict."""
    origin = pair[mixed.origin]
    changes: CandidateChanges = {}
    unset: list[str] = []
    for name, candidate in candidates.items():
        if _must_be_set(candidate, mixed):
            candidate_changes = dict(candidate.sides[mixed.side(name)])
            unset += candidate_changes.pop("unset", []) if candidate.hidden else []
            changes |= candidate_changes
    flat_settings = {**origin.flat_settings, **changes}
    if unset:
        changes["unset"] = [*(flat_settings.get("unset") or []), *unset]
    launcher = launcher_named(flat_settings["launcher"])
    for key in flat_settings:
        traits = SETTINGS.traits_of(key)
        if not launcher.supports(traits) and SettingTrait.LOCATION not in traits:
            changes[key] = None
    for candidate in (cause for cause in candidates.values() if not cause.applies_under(launcher)):
        # A container's variable keeps the value that it has on the side without the container.
        outside = candidate.sides[int(candidate.applies_under(pair[0].launcher))]
        changes |= {key: value for key, value in outside.items() if top_level_setting(key) == "env"}
    if pair[0].settings.engine == pair[1].settings.engine:
        changes["engine"] = origin.settings.engine
    try:
        return origin.with_changes(mixed.name, changes)
    except MatrixError:
        return None


class TimingExperiments:
    """Implements `Experiments` by timing mixed environments."""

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

    def _took_effect(self, mixed: MixedEnvironment, experiment: ExperimentResult) -> bool:
        series = experiment.series.get(mixed.name)
        if not series:
            return False
        facts = comparable_facts(series.fingerprint)
        launcher = launcher_named(series.settings["launcher"])
        for name, candidate in self._candidates.items():
            expected = [side.get(candidate.readback_key or "") for side in self._differences.facts]
            applies = candidate.applies_under(launcher)
            watched = applies and _must_be_set(candidate, mixed) and expected[0] != expected[1]
            # Another setting may also change the fact, so only an unchanged value counts as a
            # failure.
            if (
                watched
                and facts.get(candidate.readback_key or "") == expected[1 - mixed.side(name)]
            ):
                self._progress.note(
                    f"  {name} did not take effect, so this experiment does not count."
                )
                return False
        return True

    def attempt(
        self,
        mixtures: list[MixedEnvironment],
        measure: Callable[[list[Environment]], ExperimentResult | None],
    ) -> list[tuple[ExperimentResult, str] | None]:
        """Measures the mixed environments against the first one.

        Returns the result and the name for each, or None if its settings did not take effect.
        """
        environments = {
            mixed: resolve_mixed_environment(mixed, self._pair, self._candidates)
            for mixed in mixtures
        }
        experiment = (
            measure(list(filter(None, environments.values())))
            if environments[mixtures[0]]
            else None
        )
        if not experiment or not self._took_effect(mixtures[0], experiment):
            return [None] * (len(mixtures) - 1)
        return [
            (experiment, mixed.name) if self._took_effect(mixed, experiment) else None
            for mixed in mixtures[1:]
        ]

    def estimate(
        self, base: CandidateNames, others: list[CandidateNames], launches: int
    ) -> list[float | None]:
        self._progress.note(
            f"Screening: {len(base or others[0])} of {len(self._candidates)} differences applied"
        )
        context = (
            frozenset[str]() if base else self.required_context(0, frozenset[str]().union(*others))
        )
        mixtures = [MixedEnvironment(0, context | names) for names in (base, *others)]
        outcomes = self.attempt(
            mixtures, lambda environments: self._experimenter.screen(environments, launches)
        )
        return [outcome[0].estimate(outcome[1]) if outcome else None for outcome in outcomes]

    def required_context(self, origin: int, names: CandidateNames) -> CandidateNames:
        """Returns the candidates that must also move, so that a container's setting applies.

        The container's packages move with it, because pinning them would need a build.
        """
        container_candidates = frozenset(
            name
            for name, candidate in self._candidates.items()
            if candidate.is_installation
            or candidate.supports_other_settings
            or (candidate.hidden and candidate.needs_build)
        )
        launcher = self._pair[origin].launcher
        all_apply = all(self._candidates[name].applies_under(launcher) for name in names)
        has_installation = any(self._candidates[name].is_installation for name in names)
        return frozenset() if all_apply or has_installation else container_candidates - names

    def _judge(
        self,
        origin: int,
        sets: list[CandidateNames],
        confirm: Callable[[list[Environment]], ExperimentResult | None],
    ) -> list[Judgement | None]:
        judgements: dict[CandidateNames, Judgement | None] = {}
        for context in dict.fromkeys(self.required_context(origin, names) for names in sets):
            alike = [names for names in sets if self.required_context(origin, names) == context]
            mixtures = [
                MixedEnvironment(origin, context | names) for names in (frozenset[str](), *alike)
            ]
            for names, outcome in zip(alike, self.attempt(mixtures, confirm), strict=True):
                judgements[names] = outcome[0].judgement(outcome[1]) if outcome else None
        return [judgements[names] for names in sets]

    def measure_added(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        self._progress.note(f"Confirming: giving {self._pair[0].name} the suspected settings")
        return self._judge(0, sets, self._experimenter.confirm)

    def rule_out(self, names: CandidateNames, enough: float) -> Judgement | None:
        """Measures A with `names` added, until a log ratio larger than `enough` is ruled out."""
        self._progress.note("Ruling out the other differences")
        return self._judge(0, [names], functools.partial(self._experimenter.rule_out, enough))[0]

    def measure_removed(self, sets: list[CandidateNames]) -> list[Judgement | None]:
        self._progress.note(
            f"Confirming: running {self._pair[1].name} without the suspected settings"
        )
        return self._judge(1, sets, self._experimenter.confirm)
