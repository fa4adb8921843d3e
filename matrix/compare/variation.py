"""Whether the settings that were meant to differ did, by what the workers read back."""

from dataclasses import dataclass, field

from matrix.compare.differences import comparable_facts, differing_facts
from matrix.results import fingerprint_keys
from matrix.results.manifest import EnvironmentFingerprint
from matrix.spec.flat_settings import top_level_setting
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait


@dataclass(frozen=True)
class SettingVariation:
    # The settings differ, and everything that could show it is the same.
    nothing_varied: bool = False
    # The settings that differ with no sign of it in the workers.
    not_read_back: list[str] = field(default_factory=list)


def _changed(old: EnvironmentFingerprint, new: EnvironmentFingerprint) -> set[str]:
    """The facts and witnesses that differ, less the packages that neither side loaded."""
    loaded = {f"packages.{name}" for name in (*old.loaded, *new.loaded)}
    facts = {
        key
        for key in (
            item.key for item in differing_facts(comparable_facts(old), comparable_facts(new))
        )
        if not fingerprint_keys.is_incidental(key)
        if not (loaded and key.startswith("packages.")) or key in loaded
    }
    keys = old.witnesses.keys() | new.witnesses.keys()
    return facts | {key for key in keys if old.witnesses.get(key) != new.witnesses.get(key)}


def _is_seen(
    leaf: str, changed: set[str], sides: tuple[EnvironmentFingerprint, EnvironmentFingerprint]
) -> bool | None:
    """Whether its witness differs. None where nothing could be read back."""
    setting = top_level_setting(leaf)
    read_back = {key for side in sides for key in side.witnesses}
    if (
        SETTINGS.has_trait(leaf, SettingTrait.INSTALLS)
        or SETTINGS.has_trait(leaf, SettingTrait.LOCATION)
        or setting == "overlay"
    ):
        # A command is another process, whose libraries the worker cannot see.
        if "installation" not in read_back:
            return bool(changed) or None
        if not leaf.startswith(("packages.", "overlay.")) or ":" in leaf:
            return bool(changed)
    facts = SETTINGS.readback_key_of(leaf) or SETTINGS.info(setting).affected_facts
    if facts:
        return any(key == facts or key.startswith(f"{facts}.") for key in changed)
    own = next((key for key in (leaf, setting) if key in read_back), None)
    return own in changed if own else None


def check_variation(
    settings: tuple[dict[str, str], dict[str, str]],
    sides: tuple[EnvironmentFingerprint, EnvironmentFingerprint],
) -> SettingVariation:
    """Results from before there were witnesses say nothing either way."""
    old, new = settings
    meant = [leaf for leaf in {**old, **new} if old.get(leaf) != new.get(leaf)]
    if not meant or not all(side.witnesses for side in sides):
        return SettingVariation()
    changed = _changed(*sides)
    seen = {leaf: _is_seen(leaf, changed, sides) for leaf in meant}
    return SettingVariation(
        nothing_varied=not changed and None not in seen.values(),
        not_read_back=[leaf for leaf in meant if not seen[leaf]],
    )
