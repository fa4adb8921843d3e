"""Checks with the read-back values whether the settings that should differ really did."""

from dataclasses import dataclass, field

from matrix.compare.differences import comparable_facts, differing_facts
from matrix.results import fingerprint_keys
from matrix.results.manifest import EnvironmentFingerprint
from matrix.spec.flat_settings import top_level_setting
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait


@dataclass(frozen=True)
class SettingVariation:
    """Which of the intended differences between two environments took effect."""

    # The settings differ, but every read-back value is the same.
    nothing_varied: bool = False
    # The settings that differ in the spec but not in any read-back value.
    not_read_back: list[str] = field(default_factory=list)


def _changed_keys(old: EnvironmentFingerprint, new: EnvironmentFingerprint) -> set[str]:
    """Returns the facts and read-back values that differ, except packages that no side loaded."""
    loaded = {f"packages.{name}" for name in (*old.loaded, *new.loaded)}
    facts = {
        key
        for key in (
            difference.key
            for difference in differing_facts(comparable_facts(old), comparable_facts(new))
        )
        if not fingerprint_keys.is_incidental(key)
        if not (loaded and key.startswith("packages.")) or key in loaded
    }
    # `witnesses` holds the read-back values: the settings as read from inside the worker.
    keys = old.witnesses.keys() | new.witnesses.keys()
    return facts | {key for key in keys if old.witnesses.get(key) != new.witnesses.get(key)}


def _read_back_differs(
    key: str, changed: set[str], sides: tuple[EnvironmentFingerprint, EnvironmentFingerprint]
) -> bool | None:
    """Returns whether the setting's read-back value differs, or None if nothing was read back."""
    setting = top_level_setting(key)
    read_back = {other_key for side in sides for other_key in side.witnesses}
    if (
        SETTINGS.has_trait(key, SettingTrait.INSTALLS)
        or SETTINGS.has_trait(key, SettingTrait.LOCATION)
        # `overlay` lists packages that are imported in place of the installed versions.
        or setting == "overlay"
    ):
        # The read-back value `installation` is a hash of the worker's native code. A command has no
        # such value, because it runs in another process, whose libraries the worker cannot see.
        if "installation" not in read_back:
            return bool(changed) or None
        # Of these settings, only a Python package, such as `packages.numpy`, can be checked
        # separately. For the others, any changed read-back value counts. A key with a colon, such
        # as `packages.conda:mkl`, does not name a Python package.
        if not key.startswith(("packages.", "overlay.")) or ":" in key:
            return bool(changed)
    facts = SETTINGS.readback_key_of(key) or SETTINGS.info(setting).affected_facts
    if facts:
        return any(other_key == facts or other_key.startswith(f"{facts}.") for other_key in changed)
    readback_key = next((other_key for other_key in (key, setting) if other_key in read_back), None)
    return readback_key in changed if readback_key else None


def check_variation(
    settings: tuple[dict[str, str], dict[str, str]],
    sides: tuple[EnvironmentFingerprint, EnvironmentFingerprint],
) -> SettingVariation:
    """Returns which settings took effect. Old results without read-back values give no finding."""
    old, new = settings
    intended = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    if not intended or not all(side.witnesses for side in sides):
        return SettingVariation()
    changed = _changed_keys(*sides)
    differs = {key: _read_back_differs(key, changed, sides) for key in intended}
    return SettingVariation(
        nothing_varied=not changed and None not in differs.values(),
        not_read_back=[key for key in intended if not differs[key]],
    )
