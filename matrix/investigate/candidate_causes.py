"""The differences between two environments that an experiment can carry from one to the other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from matrix.compare.differences import comparable_facts, differing_facts
from matrix.compare.summary import Difference
from matrix.engines import engine_of_distribution
from matrix.investigate.findings.explanation import UntestedDifference
from matrix.requirements import markers_resolve_alike
from matrix.results import fingerprint_keys
from matrix.results.manifest import EnvironmentFingerprint
from matrix.secrets import HIDDEN
from matrix.spec.environment import Environment
from matrix.spec.flat_settings import display_value, top_level_setting, without_verification_keys
from matrix.spec.launchers.base import Launcher
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait

CandidateChanges = dict[str, Any]
PROGRAM_FILES = "program.files"
_SETS_THREADS = re.compile(r"cpus|cpuset|affinity|env\..*THREAD.*")


@dataclass(frozen=True)
class CandidateCause:
    name: str
    # The leaves that give it A's value, and B's. None removes a leaf.
    sides: tuple[CandidateChanges, CandidateChanges]
    values: tuple[str | None, str | None]
    readback_key: str | None = None
    needs_build: bool = False
    needs_container: bool = False
    is_installation: bool = False
    # A program may not run in its container without it.
    supports_other_settings: bool = False
    # Seen only in the fingerprints. It then comes along with its carriers, unless it is pinned.
    hidden: bool = False
    required_by: frozenset[str] = frozenset()

    def applies_under(self, launcher: Launcher) -> bool:
        """Returns whether this setting can take effect in an environment with that launcher."""
        return launcher.supports(
            SettingTrait.NEEDS_CONTAINER if self.needs_container else SettingTrait.NONE
        )


def _from_leaves(
    name: str, leaves: list[str], pair: tuple[Environment, ...], **more: Any
) -> CandidateCause:
    a, b = ({leaf: side.leaves.get(leaf) for leaf in leaves} for side in pair)
    old, new = (
        None if side.get(name) is None else display_value(name, side[name]) for side in (a, b)
    )
    return CandidateCause(name, (a, b), (old, new), **more)


def _pin(key: str, value: str | None, overlay: bool) -> tuple[str, CandidateChanges] | None:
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


def _why_untested(key: str) -> str:
    is_a_file = fingerprint_keys.is_program_file_key(key)
    return "the two sides have different files" if is_a_file else "the program chooses it"


class EnvironmentDifferences:
    def __init__(
        self,
        pair: tuple[Environment, Environment],
        seen: tuple[EnvironmentFingerprint, EnvironmentFingerprint],
    ) -> None:
        self.pair = pair
        self.facts = comparable_facts(seen[0]), comparable_facts(seen[1])
        self._loaded = {*seen[0].loaded, *seen[1].loaded}
        self._differing = differing_facts(*self.facts)
        # An image or a host that matrix did not build can only be taken whole.
        self._opaque = any(s.used_as_it_is for s in pair)
        self.untested: list[UntestedDifference] = []
        asked = list(self._asked())
        self.candidates = self._in_order([*asked, *self._hidden(asked), *self._own_files(asked)])

    def _asked(self) -> Iterator[CandidateCause]:
        a, b = (without_verification_keys(side.leaves) for side in self.pair)
        leaves = [str(leaf) for leaf in {**a, **b} if a.get(leaf) != b.get(leaf)]
        whole = SETTINGS.having(SettingTrait.LOCATION)
        if self._opaque:
            whole += SETTINGS.having(SettingTrait.INSTALLS)
        if place := [leaf for leaf in leaves if top_level_setting(leaf) in whole]:
            name = min(place, key=lambda leaf: whole.index(top_level_setting(leaf)))
            yield _from_leaves(name, place, self.pair, is_installation=True)
        for leaf in leaves:
            setting = top_level_setting(leaf)
            written = (a.get(leaf), b.get(leaf))
            if setting in whole or markers_resolve_alike(leaf, written, self.facts):
                continue
            inside = self._only_inside(leaf, written)
            candidate = _from_leaves(
                leaf,
                [leaf],
                self.pair,
                readback_key=SETTINGS.readback_key_of(leaf),
                needs_build=SETTINGS.has_trait(leaf, SettingTrait.INSTALLS) or setting == "overlay",
                needs_container=SETTINGS.has_trait(leaf, SettingTrait.NEEDS_CONTAINER)
                or inside is not None,
                supports_other_settings=SETTINGS.has_trait(leaf, SettingTrait.PROGRAM_MAY_NEED)
                or (inside or "").startswith("/"),
            )
            if setting == "packages" and ";" in str(written):
                # Of a package's lines, only the one that held is of interest.
                old, new = (facts.get(leaf) for facts in self.facts)
                candidate = replace(candidate, values=(old, new))
            if reason := self._untestable(candidate):
                old, new = candidate.values
                self.untested.append(
                    UntestedDifference(settings=[leaf], baseline=old, candidate=new, reason=reason)
                )
            else:
                yield candidate

    def _only_inside(self, leaf: str, values: tuple[str | None, str | None]) -> str | None:
        """The value of a container's variable that must not be tried outside it.

        There the program sees the user's files, and the variable may name a path or a service.
        """
        sides = [side.launcher.supports(SettingTrait.NEEDS_CONTAINER) for side in self.pair]
        is_asked = top_level_setting(leaf) == "env" and any(
            side.settings.program for side in self.pair
        )
        return values[sides.index(True)] if is_asked and sides.count(True) == 1 else None

    def _untestable(self, candidate: CandidateCause) -> str | None:
        kind, _, package = (candidate.readback_key or "").partition(".")
        if kind == "packages" and self._loaded and package not in self._loaded:
            return "it was never loaded"
        return SETTINGS.info(candidate.name).untestable

    def _hidden(self, asked: list[CandidateCause]) -> Iterator[CandidateCause]:
        covered = {c.readback_key for c in asked} | {c.name for c in asked}
        everything = frozenset(c.name for c in asked if c.is_installation or c.name == "setup")
        for difference in self._differing:
            key, values = difference.key, (difference.baseline, difference.candidate)
            is_package = key.startswith("packages.")
            if key in covered or (
                is_package and engine_of_distribution(key[9:]) and not self._opaque
            ):
                continue
            old, new = (_pin(key, value, self._opaque) for value in values)
            if is_package and key[9:] not in self._loaded:
                if old and new:
                    self.untested.append(
                        UntestedDifference(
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
                yield CandidateCause(
                    old[0],
                    (old[1], new[1]),
                    values,
                    readback_key=key,
                    needs_build=is_package,
                    needs_container=SETTINGS.has_trait(old[0], SettingTrait.NEEDS_CONTAINER)
                    or self._only_inside(old[0], values) is not None,
                    hidden=True,
                    required_by=everything.union(carriers),
                )

    @property
    def _differing_files(self) -> list[Difference]:
        return [own for own in self._differing if fingerprint_keys.is_program_file_key(own.key)]

    def _own_files(self, asked: list[CandidateCause]) -> Iterator[CandidateCause]:
        """One side ran the user's folder, and the other its image's different copy of it."""
        sources = [facts.get("program_source") for facts in self.facts]
        is_asked = any(candidate.name == "program.use_folder" for candidate in asked)
        if is_asked or not self._differing_files or set(sources) != {"folder", "image"}:
            return
        a, b = ({"program.use_folder": "true" if own == "folder" else None} for own in sources)
        yield CandidateCause(
            PROGRAM_FILES,
            (a, b),
            (sources[0], sources[1]),
            readback_key=self._differing_files[0].key,
            needs_container=True,
            hidden=True,
            required_by=frozenset(
                candidate.name for candidate in asked if candidate.is_installation
            ),
        )

    def program_files_advice(self, good: int) -> tuple[str, str]:
        """The origin and the fix, where those files are the cause. `good` is the better side."""
        keys = (own.key for own in self._differing_files)
        names = ", ".join(
            key.removeprefix("program.files.").removeprefix("hashes.") for key in keys
        )
        if self.facts[good]["program_source"] == "folder":
            origin = f"the image's own {names}, which differs from yours"
            return origin, f"Build the image again with your {names}"
        origin = f"your {names}, which differs from the image's"
        return origin, f"Compare your {names} with the image's, and undo the change"

    def needs_container_first(self, candidate: CandidateCause) -> bool:
        """A container's setting can reach a host only together with the container."""
        return not candidate.applies_under(self.pair[0].launcher)

    def _in_order(self, candidates: list[CandidateCause]) -> dict[str, CandidateCause]:
        def rank(c: CandidateCause) -> tuple[bool, ...]:
            waits = self.needs_container_first(c)
            return (
                waits,
                waits and not c.supports_other_settings,
                c.is_installation,
                c.needs_build,
                c.hidden,
            )

        return {candidate.name: candidate for candidate in sorted(candidates, key=rank)}

    @property
    def without_build(self) -> frozenset[str]:
        """Those at the start of the row whose hybrids need no build."""
        if not any(c.needs_build for c in self.candidates.values()):
            return frozenset(self.candidates)
        return frozenset(
            name
            for name, c in self.candidates.items()
            if not (c.needs_build or c.is_installation or self.needs_container_first(c))
        )

    @property
    def likely(self) -> list[str]:
        """Those that are known to change speed."""
        return [
            name
            for name, c in self.candidates.items()
            if c.readback_key
            and fingerprint_keys.is_known_to_affect_speed(c.readback_key)
            and not self.reason_for_no_effect(c)
        ]

    def reason_for_no_effect(self, candidate: CandidateCause) -> str | None:
        """Why a `same` would say nothing about this candidate."""
        flag = candidate.name.partition(".flags.")[2]
        if flag and any(f"ignored_flags.{flag}" in facts for facts in self.facts):
            return "CMake ignored it"
        old, new = (facts.get(candidate.readback_key or "") for facts in self.facts)
        return (
            "the fingerprints show no effect of it"
            if candidate.readback_key and old == new
            else None
        )

    def untested_differences(self, place_matters: bool) -> list[UntestedDifference]:
        """Differences that no experiment separated."""
        listed = {c.readback_key for c in self.candidates.values()} | {
            s.settings[0] for s in self.untested
        }
        found = []
        for difference in self._differing:
            fixed = fingerprint_keys.is_machine_key(difference.key)
            is_the_programs = fingerprint_keys.is_program_key(difference.key)
            if difference.key not in listed and (fixed or place_matters or is_the_programs):
                reason = "no setting can vary it" if fixed else "it cannot be varied by itself"
                found.append(
                    UntestedDifference(
                        settings=[difference.key],
                        baseline=difference.baseline,
                        candidate=difference.candidate,
                        reason=_why_untested(difference.key) if is_the_programs else reason,
                    )
                )
        return [*found, *self.untested]
