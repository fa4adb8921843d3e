"""Finds the upgrades in a run: pairs of environments that differ only in newer versions."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait

# An overlay is a package that is imported in place of the installed version.
_PACKAGE_PREFIXES = ("packages.", "overlay.")
# These settings decide the versions without stating them.
_WHOLE_INSTALLATIONS = ("image", "dockerfile", "interpreter", "packages")


@dataclass(frozen=True)
class InstalledVersions:
    """An environment's settings, and the runtime that its worker reported, such as `opencv 4.9`."""

    name: str
    settings: Mapping[str, str]
    runtime: str = ""

    @property
    def versions(self) -> dict[str, Version]:
        """The versions by package, runtime first. The worker's report resolves `latest`."""
        runtime, _, reported = self.runtime.partition(" ")
        versions = {runtime: _parsed(reported)}
        for key, value in self.settings.items():
            if _names_a_package(key):
                name = _package_name(key)
                versions[name] = versions.get(name) or _parsed(value)
        return {name: version for name, version in versions.items() if version}


@dataclass(frozen=True)
class Upgrade:
    """An environment with newer package versions, and the environment to compare it with."""

    candidate: str
    # The environment with the old versions and otherwise the same settings, if the run has one.
    reference: str | None
    # Only the packages that change.
    old_versions: dict[str, Version]
    new_versions: dict[str, Version]
    # If there is no reference: the other settings that differ from the baseline's.
    confounders: tuple[str, ...] = ()


def _parsed(text: str | None) -> Version | None:
    try:
        return Version((text or "").lstrip("="))
    except InvalidVersion:
        return None


def _package_name(key: str) -> str:
    is_entry = key.startswith(_PACKAGE_PREFIXES)
    return key.partition(".")[2] if is_entry else key.removesuffix(".version")


def _names_a_package(key: str) -> bool:
    name = key.removesuffix(".version")
    is_setting = "." not in name and name in SETTINGS.having(SettingTrait.INSTALLS)
    return is_setting or key.startswith(_PACKAGE_PREFIXES)


def _installs(key: str) -> bool:
    return SETTINGS.has_trait(key, SettingTrait.INSTALLS) or key.startswith(
        ("overlay", "interpreter")
    )


def runtime_only_settings(settings: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    """Returns the settings that install nothing.

    These must be equal on both sides of an upgrade.
    """
    return frozenset(entry for entry in settings.items() if not _installs(entry[0]))


def differing_keys(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]


def _upgraded_keys(baseline: InstalledVersions, candidate: InstalledVersions) -> set[str]:
    def may_be_newer(key: str) -> bool:
        values = baseline.settings.get(key), candidate.settings.get(key)
        old, new = map(_parsed, values)
        if not _names_a_package(key) or not (old or new or "latest" in values):
            return key in _WHOLE_INSTALLATIONS or key.startswith("dockerfile.")
        return not (old and new and new < old)

    return set(filter(may_be_newer, differing_keys(baseline.settings, candidate.settings)))


def _reference(
    baseline: InstalledVersions, candidate: InstalledVersions, peers: list[InstalledVersions]
) -> InstalledVersions | None:
    """Returns the closest environment with the old versions. `peers` share the runtime settings."""
    upgraded = _upgraded_keys(baseline, candidate)
    older = [
        peer
        for peer in peers
        if peer is not candidate
        and upgraded.isdisjoint(differing_keys(peer.settings, baseline.settings))
    ]
    return (
        min(
            older,
            key=lambda peer: len(differing_keys(peer.settings, candidate.settings)),
            default=None,
        )
        if upgraded
        else None
    )


def find_upgrades(environments: list[InstalledVersions], baseline_name: str) -> list[Upgrade]:
    """Returns an upgrade for each environment with a newer version and no older one."""
    baseline = next(
        (environment for environment in environments if environment.name == baseline_name), None
    )
    if not baseline:
        return []
    peers: dict[frozenset[tuple[str, str]], list[InstalledVersions]] = {}
    for environment in environments:
        peers.setdefault(runtime_only_settings(environment.settings), []).append(environment)
    upgrades = []
    for environment in environments:
        environment_peers = peers[runtime_only_settings(environment.settings)]
        # Two results with equal settings, as in `diff`, differ only in what their workers report.
        is_alike = not differing_keys(environment.settings, baseline.settings)
        reference = baseline if is_alike else _reference(baseline, environment, environment_peers)
        before = reference or baseline
        runtimes = {
            side.runtime.partition(" ")[0] for side in (before, environment) if side.runtime
        }
        old, versions = before.versions, environment.versions
        new = {name: versions[name] for name in old if versions.get(name, old[name]) != old[name]}
        if len(runtimes) < 2 and new and all(new[name] > old[name] for name in new):
            others = [] if reference else differing_keys(environment.settings, baseline.settings)
            upgrades.append(
                Upgrade(
                    environment.name,
                    reference.name if reference else None,
                    {name: old[name] for name in new},
                    new,
                    tuple(key for key in others if not _installs(key)),
                )
            )
    return upgrades
