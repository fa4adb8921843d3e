"""Whether the settings that were meant to differ did, by what the workers read back."""

from dataclasses import dataclass, field

from matrix.compare.differences import differing_facts, facts_of
from matrix.results import fact_keys
from matrix.results.manifest import Description
from matrix.spec.leaves import setting_of
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import Trait


@dataclass(frozen=True)
class Variation:
    # The settings differ, and everything that could show it is the same.
    nothing_varied: bool = False
    # The settings that differ with no sign of it in the workers.
    unwitnessed: list[str] = field(default_factory=list)


def _changed(old: Description, new: Description) -> set[str]:
    """The facts and witnesses that differ, less the packages that neither side loaded."""
    loaded = {f"packages.{name}" for name in (*old.loaded, *new.loaded)}
    facts = {
        key
        for key in (item.key for item in differing_facts(facts_of(old), facts_of(new)))
        if not fact_keys.is_incidental(key)
        if not (loaded and key.startswith("packages.")) or key in loaded
    }
    keys = old.witnesses.keys() | new.witnesses.keys()
    return facts | {key for key in keys if old.witnesses.get(key) != new.witnesses.get(key)}


def _is_seen(leaf: str, changed: set[str], sides: tuple[Description, Description]) -> bool | None:
    """Whether its witness differs. None where nothing could be read back."""
    setting = setting_of(leaf)
    read_back = {key for side in sides for key in side.witnesses}
    if (
        SETTINGS.has(leaf, Trait.INSTALLS)
        or SETTINGS.has(leaf, Trait.PLACE)
        or setting == "overlay"
    ):
        # A command is another process, whose libraries the worker cannot see.
        if "installation" not in read_back:
            return bool(changed) or None
        if not leaf.startswith(("packages.", "overlay.")) or ":" in leaf:
            return bool(changed)
    facts = SETTINGS.witness_of(leaf) or SETTINGS.of(setting).shown_by
    if facts:
        return any(key == facts or key.startswith(f"{facts}.") for key in changed)
    own = next((key for key in (leaf, setting) if key in read_back), None)
    return own in changed if own else None


def variation(
    settings: tuple[dict[str, str], dict[str, str]], sides: tuple[Description, Description]
) -> Variation:
    """Results from before there were witnesses say nothing either way."""
    old, new = settings
    meant = [leaf for leaf in {**old, **new} if old.get(leaf) != new.get(leaf)]
    if not meant or not all(side.witnesses for side in sides):
        return Variation()
    changed = _changed(*sides)
    seen = {leaf: _is_seen(leaf, changed, sides) for leaf in meant}
    return Variation(
        nothing_varied=not changed and None not in seen.values(),
        unwitnessed=[leaf for leaf in meant if not seen[leaf]],
    )
