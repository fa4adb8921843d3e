"""Expands a spec into named environments.

Each environment combines the top-level settings, one row of `matrix:` and one entry of
`environments:`.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matrix.spec.deployments.base import deployment_of
from matrix.spec.document import error_at
from matrix.spec.environment import Environment, error_at_key, make_environment
from matrix.spec.flat_settings import (
    FlatSettings,
    SettingChanges,
    apply_changes,
    display_value,
    flatten,
    top_level_setting,
    without_verification_keys,
)
from matrix.spec.git.commit_settings import CommitKey, commit_layer, with_pinned_commit
from matrix.spec.launchers import launcher_named
from matrix.spec.run_settings import RunSettings
from matrix.spec.settings import MACHINE

MAX_ENVIRONMENTS = 2000
WHOLE_RUN_KEYS = ("models", "baseline", *RunSettings.model_fields)


def flatten_entry(
    where: str, value: Any, folder: Path, also_valid: tuple[str, ...] = ()
) -> SettingChanges:
    """Returns the flat settings of one mapping below the top level of the spec."""
    if value is None:
        return []
    if not isinstance(value, dict):
        raise error_at(where, f"{where}: must be a mapping of settings, such as {{threads: 1}}.")
    for key in value:
        if key.lower() in WHOLE_RUN_KEYS:
            raise error_at(key, f"'{key}' is for the whole run. Move the key to the top level.")
    return flatten(value, folder, also_valid)


def matches(flat_settings: FlatSettings, required: SettingChanges) -> bool:
    """Returns whether every key in `required` has the same value in the flat settings."""
    return all(flat_settings.get(key) == value for key, value in required)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_size(where: str, count: int) -> None:
    if count > MAX_ENVIRONMENTS:
        raise error_at(
            where,
            f"{count:,} environments are more than the limit of {MAX_ENVIRONMENTS:,}. "
            "Shorten an axis, or split the spec.",
        )


def _check_distinct(axes: Iterable[str]) -> None:
    seen_axes = set()
    for axis in axes:
        name, _, rest = axis.partition(".")
        if (name.lower(), rest) in seen_axes:
            raise error_at(axis, f"'{axis}' is given twice. Keep one.")
        seen_axes.add((name.lower(), rest))


def combinations(where: str, matrix: Any, folder: Path, entries: int) -> list[SettingChanges]:
    """Returns all combinations of the axes, with `exclude` and `include` as in GitHub Actions."""
    if not isinstance(matrix, dict | None):
        raise error_at(where, "matrix: must map settings to lists, such as {threads: [1, 2]}.")
    lists = {key: _as_list(values) for key, values in (matrix or {}).items()}
    _check_distinct(lists)
    rules = {
        key.lower(): [flatten_entry(key, entry, folder) for entry in lists.pop(key) if entry]
        for key in list(lists)
        if key.lower() in ("include", "exclude")
    }
    included = rules.get("include", [])
    for rule in included:
        _check_launcher_accepts(rule)
    _check_size(where, entries * (math.prod(map(len, lists.values())) + len(included)))
    axes = []
    for key, values in lists.items():
        if not values:
            raise error_at(
                key, f"matrix.{key}: the list is empty. Add a value, or remove the axis."
            )
        axes.append(
            [flatten_entry(key, {key: value}, folder, ("include", "exclude")) for value in values]
        )
    rows = [list(itertools.chain(*row)) for row in itertools.product(*axes)]
    if included and not axes:
        return included
    varied = {
        top_level_setting(flat_key) for axis in axes for value in axis for flat_key, _ in value
    }
    all_rows = rows
    for rule in rules.get("exclude", []):
        for flat_key, _ in rule:
            if top_level_setting(flat_key) not in varied:
                raise error_at(flat_key, f"exclude: '{flat_key}' is not an axis of the matrix.")
        if rule and not any(matches(dict(row), rule) for row in all_rows):
            raise error_at(
                rule[0][0], "exclude: no combination has these values. Check the values."
            )
        rows = [row for row in rows if not matches(dict(row), rule)]
    rows = _with_included(rows, included)
    if not rows:
        raise error_at(where, "exclude removes every combination.")
    return rows


def _with_included(
    rows: list[SettingChanges], included: list[SettingChanges]
) -> list[SettingChanges]:
    originals = [dict(row) for row in rows]
    extended: list[tuple[SettingChanges, set[int]]] = []
    added = []
    for rule in included:
        matching_rows = {
            position
            for position, original in enumerate(originals)
            if all(original.get(key, value) == value for key, value in rule)
        }
        # GitHub Actions would let this rule overwrite an earlier rule in every row. No user wants
        # that, so such a rule adds new rows instead.
        replaces = any(
            earlier_rows <= matching_rows and not matches({**dict(earlier), **dict(rule)}, earlier)
            for earlier, earlier_rows in extended
        )
        if replaces:
            added += [[*originals[position].items(), *rule] for position in sorted(matching_rows)]
        elif matching_rows:
            extended.append((rule, matching_rows))
            for position in matching_rows:
                rows[position].extend(rule)
        else:
            added.append(rule)
    return rows + added


def _check_launcher_accepts(rule: SettingChanges) -> None:
    """Refuses an `include` rule that names a launcher and a setting that the launcher ignores.

    The setting would be dropped, and the rows that differ in it would become one environment.
    """
    flat_settings = apply_changes({}, rule)
    if "launcher" in flat_settings:
        launcher = launcher_named(flat_settings["launcher"])
        for key in (key for key in flat_settings if top_level_setting(key) in launcher.ignored):
            message = f"cannot be set here: {launcher.why_ignored}, or remove this setting."
            raise error_at_key(flat_settings, key, message)


def _merge(
    layers: list[SettingChanges], folder: Path, default_launcher: Callable[..., str]
) -> tuple[FlatSettings, tuple[str, ...]]:
    """Merges the top level, a matrix row and a named entry.

    Inherited settings that the launcher cannot use are dropped, and their names are returned too.
    """
    given = apply_changes({}, itertools.chain(*layers))
    implied = commit_layer(given, folder, default_launcher)
    flat_settings = apply_changes({}, itertools.chain(implied, *layers))
    level = {key: -2 for key, _ in implied}
    level |= {key: rank for rank, layer in enumerate(layers) for key, _ in layer}
    if "launcher" not in flat_settings:
        machine = flat_settings.get("machine")
        is_named = isinstance(machine, str) and MACHINE.fullmatch(machine)
        flat_settings["launcher"] = (
            default_launcher(str(machine)) if is_named else default_launcher()
        )
        level["launcher"] = -1
    deciding_key, unusable, reason = launcher_named(flat_settings["launcher"]).unusable_settings(
        flat_settings
    )
    dropped = [key for key in flat_settings if top_level_setting(key) in unusable]
    for key in dropped:
        crossed_axes = level[key] == level[deciding_key] == 1
        if level[key] >= level[deciding_key] and not crossed_axes:
            raise error_at_key(
                flat_settings, key, f"cannot be set here: {reason}, or remove this setting."
            )
    usable = {key: value for key, value in flat_settings.items() if key not in dropped}
    return usable, tuple(dict.fromkeys(map(top_level_setting, dropped)))


def _without_commit_keys(flat_settings: FlatSettings) -> FlatSettings:
    return {key: value for key, value in flat_settings.items() if not isinstance(key, CommitKey)}


def _part_of_name(flat_key: str, flat_settings: FlatSettings) -> str:
    """Returns KEY=VALUE, or the deployment's name for a key that came from a deployment."""
    key = next(key for key in flat_settings if key == flat_key)
    deployment = deployment_of([key])
    return (
        deployment.name
        if deployment
        else f"{flat_key}={display_value(flat_key, flat_settings[flat_key])}"
    )


def expand_environments(
    top_level: SettingChanges,
    rows: list[SettingChanges],
    named_entries: dict[str, SettingChanges],
    folder: Path,
    default_launcher: Callable[..., str],
) -> list[Environment]:
    """Returns an environment for each named entry and matrix row, named after the varied keys."""
    by_row = [apply_changes({}, row) for row in rows]
    for flat_key in varied_keys(by_row):
        if all(flat_key in dict(entry) for entry in named_entries.values()):
            message = (
                "every environment sets this key, so the axis varies nothing. Remove the key "
                "from the matrix or from the environments."
            )
            raise error_at_key(next(row for row in by_row if flat_key in row), flat_key, message)
    environments: dict[str, Environment] = {}
    for key, entry in named_entries.items():
        merged = (_merge([top_level, row, entry], folder, default_launcher) for row in rows)
        unique = {
            json.dumps(flat_settings, sort_keys=True): (flat_settings, dropped)
            for flat_settings, dropped in merged
        }
        chosen = [_without_commit_keys(flat_settings) for flat_settings, _ in unique.values()]
        varied = varied_keys(chosen)
        for flat_settings, ignored in unique.values():
            parts = dict.fromkeys(
                _part_of_name(flat_key, flat_settings)
                for flat_key in varied
                if flat_key in flat_settings
            )
            name = base_name = ",".join([key, *parts] if key else parts) or "default"
            # Names can collide, because different credentials look the same once hidden.
            for number in itertools.count(2):
                if name not in environments:
                    break
                name = f"{base_name}#{number}"
            environments[name] = make_environment(
                name, with_pinned_commit(flat_settings, folder), folder, ignored
            )
    return list(environments.values())


def varied_keys(all_flat_settings: list[FlatSettings]) -> list[str]:
    """Returns the keys whose value is not the same in all the environments."""
    names = dict.fromkeys(
        str(key)
        for flat_settings in all_flat_settings
        for key in without_verification_keys(flat_settings)
    )
    first = all_flat_settings[0]
    return [
        key for key in names if any(other.get(key) != first.get(key) for other in all_flat_settings)
    ]
