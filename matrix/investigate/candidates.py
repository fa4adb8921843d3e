"""The differences between two environments that an experiment can carry from one to the other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from matrix.compare.differences import differing_facts, facts_of
from matrix.investigate.findings import Suspect
from matrix.provision.versions.recipe import PROVIDERS
from matrix.results.manifest import Description
from matrix.secrets import HIDDEN
from matrix.spec.environment import Environment
from matrix.spec.leaves import setting_of, shown
from matrix.spec.settings import CONTAINER_SETTINGS, IMAGE_SETTINGS

Changes = dict[str, Any]
_PLACE = ("launcher", "interpreter", "image", "dockerfile")
ONLY_IN_CONTAINERS = ("base", "apt", *CONTAINER_SETTINGS)
# The fact that shows whether a setting took effect.
_WITNESSES = {
    **{name: name for name in ("ssbd", "shm", "affinity")},
    "threads": "threads.runtime",
    "cpus": "cgroup.cpus",
    "memory": "cgroup.memory",
    "cpuset": "affinity",
    "python": "python.version",
}
_SETS_THREADS = re.compile(r"cpus|cpuset|affinity|env\..*THREAD.*")
_UNVARIABLE = re.compile(r"kernel|wsl|huge_pages|(cpu|gpu|jetson|speculation)\..*")


@dataclass(frozen=True)
class Candidate:
    name: str
    # The leaves that give it A's value, and B's. None removes a leaf.
    sides: tuple[Changes, Changes]
    values: tuple[str | None, str | None]
    witness: str | None = None
    needs_build: bool = False
    needs_container: bool = False
    is_place: bool = False
    # Seen only in the fingerprints. It then comes along with its carriers, unless it is pinned.
    hidden: bool = False
    carriers: frozenset[str] = frozenset()


def _from_leaves(
    name: str, leaves: list[str], pair: tuple[Environment, ...], **more: Any
) -> Candidate:
    a, b = ({leaf: side.leaves.get(leaf) for leaf in leaves} for side in pair)
    old, new = (None if side.get(name) is None else shown(name, side[name]) for side in (a, b))
    return Candidate(name, (a, b), (old, new), **more)


def _pin(key: str, value: str | None, overlay: bool) -> tuple[str, Changes] | None:
    """The setting that reproduces a fact, and its leaves."""
    if key.startswith("env.") and not key.startswith("env.LD_") and value != HIDDEN:
        return key, {key: value, **({"unset": [key[4:]]} if value is None else {})}
    if value is None:
        return None
    if key.startswith("packages.") and ":" not in key:
        return key, {key.replace("packages", "overlay", 1) if overlay else key: value}
    pins: dict[str, tuple[str, Any, bool]] = {
        "ssbd": ("ssbd", value, value in ("on", "off")),
        "threads.runtime": ("threads", value, value.isdecimal()),
        "affinity": ("affinity", value.split(","), True),
        "cgroup.cpus": ("cpus", None if value == "unlimited" else value, True),
        "seccomp": ("seccomp", "unconfined" if value == "off" else None, True),
    }
    setting, leaf, usable = pins.get(key, ("", None, False))
    return (setting, {setting: leaf}) if usable else None


class Differences:
    def __init__(
        self, pair: tuple[Environment, Environment], seen: tuple[Description, Description]
    ) -> None:
        self._pair = pair
        self.facts = facts_of(seen[0]), facts_of(seen[1])
        self._loaded = {*seen[0].loaded, *seen[1].loaded}
        self._differing = differing_facts(*self.facts)
        # An image or a host that matrix did not build can only be taken whole.
        self._opaque = any(s.settings.used_as_it_is for s in pair)
        self.untested: list[Suspect] = []
        asked = list(self._asked())
        self.candidates = self._in_order([*asked, *self._hidden(asked)])

    def _asked(self) -> Iterator[Candidate]:
        a, b = (side.leaves for side in self._pair)
        leaves = [str(leaf) for leaf in {**a, **b} if a.get(leaf) != b.get(leaf)]
        whole = (*_PLACE, *IMAGE_SETTINGS) if self._opaque else _PLACE
        if place := [leaf for leaf in leaves if setting_of(leaf) in whole]:
            name = min(place, key=lambda leaf: whole.index(setting_of(leaf)))
            yield _from_leaves(name, place, self._pair, is_place=True)
        for leaf in leaves:
            setting = setting_of(leaf)
            if setting in whole:
                continue
            is_named = setting in ("env", "packages", "overlay") and ":" not in leaf
            candidate = _from_leaves(
                leaf,
                [leaf],
                self._pair,
                witness=leaf.replace("overlay.", "packages.") if is_named else _WITNESSES.get(leaf),
                needs_build=setting in (*IMAGE_SETTINGS, "overlay"),
                needs_container=setting in ONLY_IN_CONTAINERS,
            )
            if reason := self._untestable(candidate):
                old, new = candidate.values
                self.untested.append(
                    Suspect(settings=[leaf], baseline=old, candidate=new, reason=reason)
                )
            else:
                yield candidate

    def _untestable(self, candidate: Candidate) -> str | None:
        kind, _, package = (candidate.witness or "").partition(".")
        if kind == "packages" and self._loaded and package not in self._loaded:
            return "it was never loaded"
        return (
            "another machine cannot take turns with this one"
            if candidate.name == "machine"
            else None
        )

    def _hidden(self, asked: list[Candidate]) -> Iterator[Candidate]:
        covered = {c.witness for c in asked} | {c.name for c in asked}
        providers = {f"packages.{name}" for names in PROVIDERS.values() for name in names}
        everything = frozenset(c.name for c in asked if c.is_place or c.name == "setup")
        for difference in self._differing:
            key, values = difference.key, (difference.baseline, difference.candidate)
            is_package = key.startswith("packages.")
            if key in covered or (key in providers and not self._opaque):
                continue
            old, new = (_pin(key, value, self._opaque) for value in values)
            if is_package and key[9:] not in self._loaded:
                if old and new:
                    self.untested.append(
                        Suspect(
                            settings=[key],
                            baseline=values[0],
                            candidate=values[1],
                            reason="it was never loaded",
                        )
                    )
            elif old and new and old[0] not in covered:
                carriers = [
                    c.name
                    for c in asked
                    if (is_package and c.needs_build)
                    or (old[0] == "threads" and _SETS_THREADS.fullmatch(c.name))
                ]
                yield Candidate(
                    old[0],
                    (old[1], new[1]),
                    values,
                    witness=key,
                    needs_build=is_package,
                    needs_container=old[0] in ONLY_IN_CONTAINERS,
                    hidden=True,
                    carriers=everything.union(carriers),
                )

    def waits_for_place(self, candidate: Candidate) -> bool:
        """A container's setting can reach a host only together with the container."""
        return candidate.needs_container and self._pair[0].settings.launcher != "docker"

    def _in_order(self, candidates: list[Candidate]) -> dict[str, Candidate]:
        def rank(c: Candidate) -> tuple[bool, ...]:
            return self.waits_for_place(c), c.is_place, c.needs_build, c.hidden

        return {candidate.name: candidate for candidate in sorted(candidates, key=rank)}

    @property
    def free(self) -> frozenset[str]:
        """Those at the start of the row whose hybrids need no build."""
        if not any(c.needs_build for c in self.candidates.values()):
            return frozenset(self.candidates)
        return frozenset(
            name
            for name, c in self.candidates.items()
            if not (c.needs_build or c.is_place or self.waits_for_place(c))
        )

    def without_effect(self, candidate: Candidate) -> str | None:
        """Why a `same` would say nothing about this candidate."""
        flag = candidate.name.partition(".flags.")[2]
        if flag and any(f"ignored_flags.{flag}" in facts for facts in self.facts):
            return "CMake ignored it"
        old, new = (facts.get(candidate.witness or "") for facts in self.facts)
        return "the fingerprints show no effect of it" if candidate.witness and old == new else None

    def suspects(self, place_matters: bool) -> list[Suspect]:
        """Differences that no experiment separated."""
        listed = {c.witness for c in self.candidates.values()} | {
            s.settings[0] for s in self.untested
        }
        found = []
        for difference in self._differing:
            fixed = bool(_UNVARIABLE.fullmatch(difference.key))
            if difference.key not in listed and (fixed or place_matters):
                found.append(
                    Suspect(
                        settings=[difference.key],
                        baseline=difference.baseline,
                        candidate=difference.candidate,
                        reason="no setting can vary it"
                        if fixed
                        else "it cannot be varied by itself",
                    )
                )
        return [*found, *self.untested]
