"""Lists the differences between two environments that an experiment can test as causes.

A is the baseline and B is the candidate environment. In this file, a "candidate" is a candidate
cause.
"""

import re
import shlex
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
from matrix.spec.annotated_string import abbreviate_list
from matrix.spec.container_settings import DEPENDS_ON
from matrix.spec.environment import Environment
from matrix.spec.flat_settings import (
    display_value,
    redact_tree,
    top_level_setting,
    without_verification_keys,
)
from matrix.spec.git.python_project import project_name
from matrix.spec.git.repository import short_id
from matrix.spec.launchers.base import Launcher
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait

CandidateChanges = dict[str, Any]
PROGRAM_FILES = "program.files"
_SETS_THREADS = re.compile(r"cpus|cpuset|affinity|env\..*THREAD.*")


@dataclass(frozen=True)
class CandidateCause:
    """One difference that an experiment can move from one environment to the other."""

    name: str
    # The flat settings that give A's value and B's value. None removes a key.
    sides: tuple[CandidateChanges, CandidateChanges]
    values: tuple[str | None, str | None]
    # The key of the fingerprint's fact that shows whether the setting took effect.
    readback_key: str | None = None
    needs_build: bool = False
    needs_container: bool = False
    # The candidate stands for all the settings that say where the software is installed, such as
    # the image or the host. These settings can only change together.
    is_installation: bool = False
    # A program may fail to run in its container without this setting, so the setting is applied
    # before the container's other settings.
    supports_other_settings: bool = False
    # The difference appears only in the fingerprints. Unless it is pinned, it changes together with
    # the candidates in `required_by`.
    hidden: bool = False
    required_by: frozenset[str] = frozenset()

    def applies_under(self, launcher: Launcher) -> bool:
        """Returns whether this setting can take effect in an environment with that launcher."""
        return launcher.supports(
            SettingTrait.NEEDS_CONTAINER if self.needs_container else SettingTrait.NONE
        )


def _candidate_from_keys(
    name: str, keys: list[str], pair: tuple[Environment, ...], **fields: Any
) -> CandidateCause:
    a, b = ({key: side.flat_settings.get(key) for key in keys} for side in pair)
    old, new = (
        None if side.get(name) is None else display_value(name, side[name]) for side in (a, b)
    )
    return CandidateCause(name, (a, b), (old, new), **fields)


def _pin(key: str, value: str | None, overlay: bool) -> tuple[str, CandidateChanges] | None:
    """Returns the name and the flat settings that reproduce a fact, or None if no setting can."""
    if key.startswith("env.") and not key.startswith("env.LD_") and value != HIDDEN:
        return key, {key: value, **({"unset": [key[4:]]} if value is None else {})}
    if value is None:
        return None
    # A key with a colon, such as `packages.conda:mkl`, does not name a Python package. The
    # `overlay` setting imports a package in place of the installed version.
    if key.startswith("packages.") and ":" not in key:
        return key, {key.replace("packages", "overlay", 1) if overlay else key: value}
    pins: dict[str, tuple[str, Any, bool]] = {
        "ssbd": ("ssbd", value, value in ("on", "off")),
        "threads.runtime": ("threads", value, value.isdecimal()),
        "affinity": ("affinity", value.split(","), True),
        "cgroup.cpus": ("cpus", None if value == "unlimited" else value, True),
        "seccomp": ("seccomp", "unconfined" if value == "off" else None, True),
    }
    setting, setting_value, usable = pins.get(key, ("", None, False))
    return (setting, {setting: setting_value}) if usable else None


def _command_text(environment: Environment) -> str | None:
    """Returns a server's command as a user would type it, without credentials."""
    server = environment.settings.server
    return shlex.join(redact_tree(server.run)) if server else None


def _why_untested(key: str) -> str:
    is_a_file = fingerprint_keys.is_program_file_key(key)
    return "the two sides have different files" if is_a_file else "the program chooses this value"


class EnvironmentDifferences:
    """The candidate causes between two environments, and the differences that cannot be tested."""

    def __init__(
        self,
        pair: tuple[Environment, Environment],
        fingerprints: tuple[EnvironmentFingerprint, EnvironmentFingerprint],
    ) -> None:
        self.pair = pair
        self.facts = comparable_facts(fingerprints[0]), comparable_facts(fingerprints[1])
        self._loaded = {*fingerprints[0].loaded, *fingerprints[1].loaded}
        self._differing = differing_facts(*self.facts)
        # An image or a host that matrix did not build can only be swapped as a whole.
        self._is_prebuilt = any(s.is_prebuilt for s in pair)
        self.untested: list[UntestedDifference] = []
        from_settings = list(self._from_settings())
        self.candidates = self._in_order(
            [
                *from_settings,
                *self._from_fingerprints(from_settings),
                *self._from_program_files(from_settings),
            ]
        )

    def _from_settings(self) -> Iterator[CandidateCause]:
        a, b = (without_verification_keys(side.flat_settings) for side in self.pair)
        keys = [str(key) for key in {**a, **b} if a.get(key) != b.get(key)]
        installation_settings = SETTINGS.having(SettingTrait.LOCATION)
        if self._is_prebuilt:
            installation_settings += SETTINGS.having(SettingTrait.INSTALLS)
        if installation_keys := [
            key for key in keys if top_level_setting(key) in installation_settings
        ]:
            name = min(
                installation_keys,
                key=lambda key: installation_settings.index(top_level_setting(key)),
            )
            yield _candidate_from_keys(name, installation_keys, self.pair, is_installation=True)
        if service_keys := self._inseparable_service_keys(keys):
            old, new = (", ".join(s.name for s in side.dependencies) or None for side in self.pair)
            yield replace(
                _candidate_from_keys(DEPENDS_ON, service_keys, self.pair),
                values=(old, new),
                needs_container=True,
                supports_other_settings=True,
            )
        for key in (key for key in keys if key not in service_keys):
            setting = top_level_setting(key)
            written = (a.get(key), b.get(key))
            if setting in installation_settings or markers_resolve_alike(key, written, self.facts):
                continue
            container_value = self._container_only_value(key, written)
            candidate = _candidate_from_keys(
                key,
                [key],
                self.pair,
                readback_key=SETTINGS.readback_key_of(key),
                needs_build=SETTINGS.has_trait(key, SettingTrait.INSTALLS) or setting == "overlay",
                needs_container=SETTINGS.has_trait(key, SettingTrait.NEEDS_CONTAINER)
                or container_value is not None,
                supports_other_settings=SETTINGS.has_trait(key, SettingTrait.PROGRAM_MAY_NEED)
                or (container_value or "").startswith("/"),
            )
            if setting == "packages" and ";" in str(written):
                # A package may have several lines with markers. Only the installed version matters.
                old, new = (facts.get(key) for facts in self.facts)
                candidate = replace(candidate, values=(old, new))
            if key == "server":
                old, new = (_command_text(side) for side in self.pair)
                candidate = replace(candidate, values=(old, new))
            if reason := self._why_untestable(candidate):
                old, new = candidate.values
                self.untested.append(
                    UntestedDifference(settings=[key], baseline=old, candidate=new, reason=reason)
                )
            else:
                yield candidate

    def _inseparable_service_keys(self, keys: list[str]) -> list[str]:
        """Returns the differing keys of `depends_on` if they can only change all together.

        One key can change alone only if both sides have the same services, from the same kind of
        source and in the same order.
        """
        a, b = (
            {s.name: (bool(s.settings.image), s.start.after) for s in side.dependencies}
            for side in self.pair
        )
        return [key for key in keys if top_level_setting(key) == DEPENDS_ON and a != b]

    def _container_only_value(self, key: str, values: tuple[str | None, str | None]) -> str | None:
        """Returns the value of a container's variable that must not be tested on the host.

        On the host the program sees the user's files, and the variable may name a path or service.
        """
        sides = [side.launcher.supports(SettingTrait.NEEDS_CONTAINER) for side in self.pair]
        is_program_variable = top_level_setting(key) == "env" and any(
            side.settings.application for side in self.pair
        )
        return values[sides.index(True)] if is_program_variable and sides.count(True) == 1 else None

    def _why_untestable(self, candidate: CandidateCause) -> str | None:
        kind, _, package = (candidate.readback_key or "").partition(".")
        if kind == "packages" and self._loaded and package not in self._loaded:
            return "the package was never loaded"
        return SETTINGS.info(candidate.name).untestable

    @property
    def _changing_the_software(self) -> set[str]:
        """The settings that bring packages or variables of their own, as an installation does."""
        builds_commit = any(side.commit and side.settings.dockerfile for side in self.pair)
        return {"setup", "git"} if builds_commit else {"setup"}

    def _from_fingerprints(self, from_settings: list[CandidateCause]) -> Iterator[CandidateCause]:
        covered = {cause.readback_key for cause in from_settings} | {
            cause.name for cause in from_settings
        }
        installations = frozenset(
            cause.name
            for cause in from_settings
            if cause.is_installation or cause.name in self._changing_the_software
        )
        # The project's own package comes from a commit. An index may have another of that name.
        commits = filter(None, (side.commit for side in self.pair))
        covered |= {f"packages.{project_name(commit.project)}" for commit in commits}
        for difference in self._differing:
            key, values = difference.key, (difference.baseline, difference.candidate)
            is_package = key.startswith("packages.")
            if key in covered or (
                is_package and engine_of_distribution(key[9:]) and not self._is_prebuilt
            ):
                continue
            old, new = (_pin(key, value, self._is_prebuilt) for value in values)
            if is_package and key[9:] not in self._loaded:
                if old and new:
                    self.untested.append(
                        UntestedDifference(
                            settings=[key],
                            baseline=values[0],
                            candidate=values[1],
                            reason="the package was never loaded",
                        )
                    )
            elif old and new and old[0] not in covered:
                dependents = [
                    cause.name
                    for cause in from_settings
                    if (is_package and cause.needs_build)
                    or (old[0] == "threads" and _SETS_THREADS.fullmatch(cause.name))
                ]
                yield CandidateCause(
                    old[0],
                    (old[1], new[1]),
                    values,
                    readback_key=key,
                    needs_build=is_package,
                    needs_container=SETTINGS.has_trait(old[0], SettingTrait.NEEDS_CONTAINER)
                    or self._container_only_value(old[0], values) is not None,
                    hidden=True,
                    required_by=installations.union(dependents),
                )

    @property
    def _differing_files(self) -> list[Difference]:
        return [
            difference
            for difference in self._differing
            if fingerprint_keys.is_program_file_key(difference.key)
        ]

    @property
    def _keys_of_commit_files(self) -> list[str]:
        """The keys of the differing files, if they differ because the setting `git` does."""
        is_from_commit = "git" in self.candidates and PROGRAM_FILES not in self.candidates
        return [difference.key for difference in self._differing_files] if is_from_commit else []

    def _from_program_files(self, from_settings: list[CandidateCause]) -> Iterator[CandidateCause]:
        """Yields a candidate if one side ran the user's files and the other a different copy."""
        sources = [facts.get("program_source") for facts in self.facts]
        key = f"{'server' if self.pair[0].settings.server else 'program'}.use_folder"
        is_in_spec = any(candidate.name == key for candidate in from_settings)
        if is_in_spec or not self._differing_files or set(sources) != {"folder", "image"}:
            return
        a, b = ({key: "true" if source == "folder" else None} for source in sources)
        yield CandidateCause(
            PROGRAM_FILES,
            (a, b),
            (sources[0], sources[1]),
            readback_key=self._differing_files[0].key,
            needs_container=True,
            hidden=True,
            required_by=frozenset(
                candidate.name for candidate in from_settings if candidate.is_installation
            ),
        )

    def program_files_advice(self, good: int) -> tuple[str, str]:
        """Returns the origin and the fix when program files are the cause.

        `good` is the better side.
        """
        keys = (difference.key for difference in self._differing_files)
        names = ", ".join(
            key.removeprefix("program.files.").removeprefix("hashes.") for key in keys
        )
        if self.facts[good]["program_source"] == "folder":
            origin = f"the image's own {names}, which differs from yours"
            return origin, f"Build the image again with your {names}"
        origin = f"your {names}, which differs from the image's"
        return origin, f"Compare your {names} with the image's, and undo the change"

    def commit_advice(self, good: int) -> tuple[str, str]:
        """Returns the origin and the fix when the commit's files are the cause."""
        old, new = (
            side.commit and side.commit.export for side in (self.pair[good], self.pair[not good])
        )
        keys = (difference.key for difference in self._differing_files)
        names = [key.removeprefix("program.files.") for key in keys if "files." in key]
        if old and new and not names:
            names = new.repository.changed_paths(old.commit, new.commit)
        origin = f"the code of commit {short_id(new.commit)}" if new else "the code in your folder"
        origin += f", which differs in {abbreviate_list(names)}" if names else ""
        commits = [short_id(side.commit) for side in (old, new) if side]
        if old and new:
            is_reversed = new.repository.is_ancestor(new.commit, old.commit)
            ends = "..".join(reversed(commits) if is_reversed else commits)
            return origin, f"Find the commit with `matrix bisect --git {ends}` and your program"
        return origin, f"Compare the two versions with `git diff {commits[0]}`"

    def needs_container_first(self, candidate: CandidateCause) -> bool:
        """Returns whether the setting can be added to A only together with B's container."""
        return not candidate.applies_under(self.pair[0].launcher)

    def _in_order(self, candidates: list[CandidateCause]) -> dict[str, CandidateCause]:
        def rank(cause: CandidateCause) -> tuple[bool, ...]:
            waits = self.needs_container_first(cause)
            return (
                waits,
                waits and not cause.supports_other_settings,
                cause.is_installation,
                cause.needs_build,
                cause.hidden,
            )

        return {candidate.name: candidate for candidate in sorted(candidates, key=rank)}

    @property
    def without_build(self) -> frozenset[str]:
        """The candidates that can be tested without a build. They come first in the order."""
        if not any(cause.needs_build for cause in self.candidates.values()):
            return frozenset(self.candidates)
        return frozenset(
            name
            for name, cause in self.candidates.items()
            if not (cause.needs_build or cause.is_installation or self.needs_container_first(cause))
        )

    @property
    def likely(self) -> list[str]:
        """The candidates that are known to affect speed."""
        return [
            name
            for name, cause in self.candidates.items()
            if cause.readback_key
            and fingerprint_keys.is_known_to_affect_speed(cause.readback_key)
            and not self.reason_for_no_effect(cause)
        ]

    @property
    def only_difference(self) -> str | None:
        """The name of the setting, if B is exactly A with one setting that was read back.

        The value is None if anything else differs in the settings or in the fingerprints.
        """
        if len(self.candidates) != 1 or self.untested:
            return None
        [cause] = self.candidates.values()
        is_one_setting = not (cause.hidden or cause.is_installation)
        differing_keys = [difference.key for difference in self._differing]
        is_read_back = differing_keys == (self._keys_of_commit_files or [cause.readback_key or ""])
        has_effect = not self.reason_for_no_effect(cause)
        return cause.name if is_one_setting and is_read_back and has_effect else None

    def reason_for_no_effect(self, candidate: CandidateCause) -> str | None:
        """Returns why the setting did not take effect, or None.

        The verdict `same` does not rule out a setting that did not take effect.
        """
        flag = candidate.name.partition(".flags.")[2]
        if flag and any(f"ignored_flags.{flag}" in facts for facts in self.facts):
            return "CMake ignored the flag"
        old, new = (facts.get(candidate.readback_key or "") for facts in self.facts)
        return (
            "the fingerprints show no effect of the setting"
            if candidate.readback_key and old == new
            else None
        )

    def untested_differences(self, installation_matters: bool) -> list[UntestedDifference]:
        """Returns the differences that no experiment tested separately."""
        listed = {cause.readback_key for cause in self.candidates.values()} | {
            untested.settings[0] for untested in self.untested
        }
        listed.update(self._keys_of_commit_files)
        unlisted = []
        for difference in self._differing:
            is_machine_fact = fingerprint_keys.is_machine_key(difference.key)
            is_program_fact = fingerprint_keys.is_program_key(difference.key)
            if difference.key not in listed and (
                is_machine_fact or installation_matters or is_program_fact
            ):
                reason = (
                    "no setting can change this value"
                    if is_machine_fact
                    else "this value cannot be varied by itself"
                )
                unlisted.append(
                    UntestedDifference(
                        settings=[difference.key],
                        baseline=difference.baseline,
                        candidate=difference.candidate,
                        reason=_why_untested(difference.key) if is_program_fact else reason,
                    )
                )
        return [*unlisted, *self.untested]
