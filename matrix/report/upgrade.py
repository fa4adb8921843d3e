"""Writes the Upgrade section, which says which version to move to, and under which settings."""

from dataclasses import dataclass

from packaging.version import Version

from matrix.compare.summary import Comparison, Summary
from matrix.compare.upgrades import InstalledVersions, Upgrade, differing_keys, find_upgrades
from matrix.metrics import METRICS
from matrix.report import verdicts, words
from matrix.report.sections import ReportSection, SectionLabel, optional_section

_MAX_REJECTED = 3
_UNDECIDED = "is inconclusive"


@dataclass(frozen=True)
class _UpgradeCheck:
    """The result of one upgrade under one choice of the other settings."""

    # The other settings, such as `threads=2`. The text is empty if they do not vary.
    condition: str
    # Why the upgrade is not safe, as a phrase that follows the release's name.
    objection: str = ""
    # More launches or another spec could remove the objection.
    is_open: bool = False
    # The worst ratio over the workloads, and whether the upgrade is faster on all of them.
    ratio: float = 1
    is_faster: bool = False


@dataclass(frozen=True)
class _NewRelease:
    name: str
    # The new version of every package that any upgrade changes, with the runtime first.
    order: tuple[Version, ...]
    checks: list[_UpgradeCheck]

    @property
    def is_safe(self) -> bool:
        return not any(check.objection for check in self.checks)

    @property
    def safe_conditions(self) -> list[str]:
        return [check.condition for check in self.checks if not check.objection]

    @property
    def worst_ratio(self) -> float:
        return max(check.ratio for check in self.checks)


def _objection(upgrade: Upgrade, compared: list[Comparison], failed: set[str]) -> tuple[str, bool]:
    """Returns the objection, and whether it is still open."""
    if upgrade.candidate in failed:
        return "failed to build or run", False
    if any(comparison.outputs == "differ" for comparison in compared):
        return "changes the outputs", False
    # The reference is the environment with the old versions and otherwise the same settings.
    if not upgrade.reference:
        return (
            "was not tested alone, since it also changes "
            f"{words.abbreviated_list(upgrade.confounders)}",
            True,
        )
    if slower := [comparison for comparison in compared if comparison.verdict == "slower"]:
        worst = max(slower, key=lambda comparison: comparison.ratio or 1)
        suffix = f" on {worst.workload}" if len(compared) > 1 else ""
        return f"is {words.brief_verdict(worst)}{suffix}", False
    if not compared:
        return "was not compared", True
    if not all(
        (verdicts.is_same_or_not_slower(comparison) or comparison.verdict == "faster")
        # A verdict is not trusted if no setting really differed, or if the layer times contradict
        # it.
        and not (comparison.nothing_varied or comparison.contradicting_layers_ratio)
        for comparison in compared
    ):
        return _UNDECIDED, True
    if any(comparison.outputs != "match" for comparison in compared):
        return "has unchecked outputs", True
    return "", False


def _label(versions: dict[str, Version]) -> str:
    return words.abbreviated_list(f"{name} {version}" for name, version in versions.items())


def _releases(summary: Summary, upgrades: list[Upgrade]) -> list[_NewRelease]:
    settings = {environment.name: environment.settings for environment in summary.environments}
    failed = {
        environment.name for environment in summary.environments if environment.status == "failed"
    }
    unfinished = {
        environment.name for environment in summary.environments if environment.status == "skipped"
    }
    compared: dict[tuple[str | None, str], list[Comparison]] = {}
    for comparison in (*summary.comparisons, *summary.upgrade_comparisons):
        if comparison.candidate not in unfinished:
            compared.setdefault((comparison.baseline, comparison.candidate), []).append(comparison)
    by_versions: dict[str, list[Upgrade]] = {}
    for upgrade in upgrades:
        by_versions.setdefault(_label(upgrade.new_versions), []).append(upgrade)
    oldest = {name: old for upgrade in upgrades for name, old in upgrade.old_versions.items()}
    releases = []
    for name, group in by_versions.items():
        sides = [settings[upgrade.candidate] for upgrade in group]
        if group[0].reference:
            sides.append(settings[group[0].reference])
        varied_keys = dict.fromkeys(k for side in sides for k in differing_keys(side, sides[0]))
        if group[0].reference:
            # Leave out the keys that the upgrade itself changes.
            varied_keys = {
                k: None for k in varied_keys if k not in differing_keys(sides[0], sides[-1])
            }
        # A release that ran with only one of several choices of settings is safe only with that
        # choice.
        if len(group) == 1 and group[0].reference not in (None, summary.baseline):
            varied_keys = dict.fromkeys(differing_keys(sides[-1], settings[summary.baseline]))
        checks = []
        for upgrade in group:
            comparisons = compared.get(
                (upgrade.reference or summary.baseline, upgrade.candidate), []
            )
            values = settings[upgrade.candidate]
            checks.append(
                _UpgradeCheck(
                    ", ".join(f"{key}={values.get(key, 'unset')}" for key in varied_keys),
                    *_objection(upgrade, comparisons, failed),
                    max((comparison.ratio or 1 for comparison in comparisons), default=1),
                    all(comparison.verdict == "faster" for comparison in comparisons),
                )
            )
        order = tuple({**oldest, **group[0].new_versions}.values())
        releases.append(_NewRelease(name, order, checks))
    return sorted(releases, key=lambda release: release.order, reverse=True)


def _objections(release: _NewRelease) -> str:
    conditions: dict[str, list[str]] = {}
    for check in release.checks:
        if check.objection:
            conditions.setdefault(check.objection, []).append(check.condition)
    # There are several checks, and all have the same objection, so no condition needs to be named.
    is_general = [*map(len, conditions.values())] == [len(release.checks)] != [1]
    return words.abbreviated_list(
        objection
        + (f" with {words.abbreviated_list(where)}" if any(where) and not is_general else "")
        for objection, where in conditions.items()
    )


def _rejection(release: _NewRelease) -> str:
    if release.safe_conditions:
        safe = words.abbreviated_list(release.safe_conditions)
        return f"{release.name} is safe only with {safe}. The release {_objections(release)}."
    return f"{release.name} {_objections(release)}."


def _recommendation(release: _NewRelease, metric: str) -> str:
    conditions = words.abbreviated_list(filter(None, release.safe_conditions))
    speed = f"no {words.direction(metric, 'slower')}"
    if all(check.is_faster for check in release.checks):
        speed = "at least " * (len(release.checks) > 1) + words.format_gap_size(
            release.worst_ratio, metric
        )
    noun = "This release" if METRICS[metric].is_warm_time else f"Its {METRICS[metric].title}"
    tested = f" with {conditions}" if conditions else ""
    return f"Move to {release.name}. {noun} is {speed}{tested}, and its outputs match."


def upgrade_sections(summary: Summary) -> list[ReportSection]:
    """Returns the Upgrade section, if the run has one baseline and a newer environment."""
    if {comparison.baseline for comparison in summary.comparisons} != {summary.baseline}:
        return []
    runtimes = {
        measurement.environment: measurement.runtime or "" for measurement in summary.measurements
    }
    installed = [
        InstalledVersions(
            environment.name, environment.settings, runtimes.get(environment.name, "")
        )
        for environment in summary.environments
    ]
    upgrades = find_upgrades(installed, summary.baseline)
    if not upgrades:
        return []
    releases = _releases(summary, upgrades)
    safe = [release for release in releases if release.is_safe]
    rejected = releases[: releases.index(safe[0])] if safe else releases
    # A release that is safe under some settings may be the one that the user wants.
    rejected = sorted(rejected, key=lambda release: not release.safe_conditions)
    reasons = list(map(_rejection, rejected[:_MAX_REJECTED]))
    if len(rejected) > _MAX_REJECTED:
        reasons.append(f"{len(rejected) - _MAX_REJECTED} more are not recommended either.")
    if not safe:
        current = _label({k: v for upgrade in upgrades for k, v in upgrade.old_versions.items()})
        is_open = any(
            all(check.is_open or not check.objection for check in release.checks)
            for release in releases
        )
        stay = f"Stay on {current}" + (" for now" if is_open else "")
        if rejected[0].safe_conditions:
            stay = "The choice depends on the settings"
        return optional_section(SectionLabel.UPGRADE, [f"{stay}. {reasons[0]}", *reasons[1:]])
    lines = [" ".join([_recommendation(safe[0], summary.metric), *reasons[:1]]), *reasons[1:]]
    near_best = min(release.worst_ratio for release in safe) * (1 + summary.tolerance)
    fastest = [
        release
        for release in safe
        if release.worst_ratio <= near_best and all(check.is_faster for check in release.checks)
    ]
    if fastest and safe[0] not in fastest:
        gain = words.format_gap_size(fastest[0].worst_ratio, summary.metric)
        lines.append(f"{fastest[0].name} is safe too, and is {gain}.")
    return optional_section(SectionLabel.UPGRADE, lines)
