"""Converts between nested settings and flat settings.

Flat settings have dotted keys, such as `opencv.flags.WITH_IPP`, and are the form in which settings
are merged and varied.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError

from matrix import secrets
from matrix.engines import ENGINES
from matrix.errors import suggest_or_list_choices
from matrix.spec.cmake import parse_cmake_flags
from matrix.spec.deployments import DEPLOYMENTS, read_deployment, setting_for_docker_term
from matrix.spec.deployments.base import deployment_of, deployment_settings
from matrix.spec.document import error_at, located_string, to_plain_data
from matrix.spec.file_names import escape_invalid_utf8, require_utf8
from matrix.spec.packages import flatten_package_setting
from matrix.spec.settings import SETTINGS, Settings
from matrix.spec.traits import SettingTrait, parts_class
from matrix.spec.values import CompoundSetting

FlatSettings = dict[str, Any]
# Changes apply in order. A value of None unsets the key and every key under it.
SettingChanges = list[tuple[str, Any]]
_PACKAGE_LISTS = ("packages", "overlay", "constraints")
_COMMAND_LINES = ("command", "command.build", "program", "entrypoint", "browser.arguments")
Parsed = TypeVar("Parsed", bound=BaseModel)


@cache
def nested_keys(model: type[BaseModel]) -> dict[str, Any]:
    """Returns the kind of each key of a Pydantic model.

    The kind is a class for a compound setting, `dict` for a mapping, and None for a single value.
    """
    parts: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        parts[field.alias or name] = (
            dict if get_origin(field.annotation) is dict else parts_class(field)
        )
    return parts


def top_level_setting(leaf: str) -> str:
    return leaf.partition(".")[0]


def flatten(
    mapping: dict[str, Any], folder: Path, also_valid: Iterable[str] = ()
) -> SettingChanges:
    """Returns nested settings as changes to dotted keys, and reads the files that they name.

    `also_valid` lists more keys to suggest when a key is unknown.
    """
    typed: SettingChanges = []
    from_files: SettingChanges = []
    for key, value in mapping.items():
        if key.lower() in DEPLOYMENTS:
            from_files += _deployed(key, value, folder, from_files)
            continue
        for leaf, item in _part(Settings, "", key, value, folder, (*also_valid, *DEPLOYMENTS)):
            is_typed = top_level_setting(leaf) == top_level_setting(key).lower()
            (typed if is_typed else from_files).append(
                (located_string(leaf, getattr(key, "place", "")), item)
            )
    given = set()
    for leaf, value in typed:
        # A later package or flag may replace one that a file lists.
        replaceable = top_level_setting(leaf) in _PACKAGE_LISTS or ".flags." in leaf
        if value is not None and leaf in given and not replaceable:
            raise error_at(leaf, f"'{leaf}' is given twice. Keep one.")
        if value is not None:
            given.add(leaf)
        remember_secrets(leaf, value)
        require_utf8(*value if isinstance(value, list) else [value])
    # A value written in the spec overrides a value from a file, whichever comes first.
    return _with_sources_joined(from_files + typed)


def _deployed(key: str, value: Any, folder: Path, earlier: SettingChanges) -> SettingChanges:
    if value is None:
        return []
    if other := deployment_of(leaf for leaf, _ in earlier):
        raise error_at(
            key,
            f"{key}: this environment is already {other.title}. Give each deployment its own "
            "environment.",
        )
    return deployment_settings(read_deployment(key, value, folder), getattr(key, "place", ""))


def _with_sources_joined(changes: SettingChanges) -> SettingChanges:
    """Appends the indexes, channels, pip options and wheels of a package file to the spec's own."""
    earlier: dict[str, list[Any]] = {}
    joined = []
    for leaf, value in changes:
        if leaf in ("indexes", "channels", "pip_options", "wheels") and isinstance(
            value, str | list
        ):
            items = value if isinstance(value, list) else value.replace(",", " ").split()
            value = items + earlier[leaf] if leaf in earlier else value
            earlier[leaf] = items + earlier.get(leaf, [])
        joined.append((leaf, value))
    return joined


def _part(
    model: type[BaseModel],
    prefix: str,
    key: str,
    value: Any,
    folder: Path,
    also_valid: tuple[str, ...] = (),
) -> Iterator[tuple[str, Any]]:
    parts = nested_keys(model)
    name, dot, rest = key.partition(".")
    name = name.lower()
    if name not in parts or (dot and parts[name] is None):
        hint = suggest_or_list_choices(key, [*parts, *also_valid])
        if not prefix and any(name in engine.options for engine in ENGINES.values()):
            hint = "This key is an engine's option: put it under 'options:'."
        if not prefix and (meant := setting_for_docker_term(name)):
            hint = f"Did you mean {meant!r}?"
        raise error_at(key, f"unknown key '{prefix}{key}'. {hint}")
    if dot:
        value = {located_string(rest, getattr(key, "place", "")): value}
    kind = parts[name]
    is_head = issubclass(model, CompoundSetting) and name == model.head
    leaf = prefix.rstrip(".") if is_head else prefix + name
    if is_head and value is None:
        raise error_at(key, f"{leaf}.{name} has no value. Give a value, or unset all of {leaf}.")
    if value is None or kind is None:
        yield leaf, value
    elif kind is dict:
        yield from _keyed(leaf, key, value, folder)
    elif isinstance(value, dict):
        for part, item in value.items():
            yield from _part(kind, f"{leaf}.", part, item, folder)
    else:
        yield leaf, value


def _keyed(leaf: str, key: str, value: Any, folder: Path) -> Iterator[tuple[str, Any]]:
    if leaf in _PACKAGE_LISTS:
        yield from flatten_package_setting(leaf, key, value, folder)
        return
    if leaf.endswith(".flags") and not isinstance(value, dict):
        value = parse_cmake_flags(key, value, folder, top_level_setting(leaf))
    elif isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value):
        value = dict(item.split("=", 1) for item in value)
    if not isinstance(value, dict):
        raise error_at(key, f"{leaf}: must be a mapping, such as {{NAME: value}}.")
    for name, item in value.items():
        if isinstance(item, dict):
            yield from _keyed(f"{leaf}.{name}", key, item, folder)
        else:
            yield f"{leaf}.{name}", item


def apply_changes(leaves: FlatSettings, changes: Iterable[tuple[str, Any]]) -> FlatSettings:
    """Returns a copy of the flat settings with the changes applied in order."""
    merged = dict(leaves)
    for leaf, value in changes:
        # Remove the old key first, so that the dict keeps the new key and the new key's line
        # number.
        merged.pop(leaf, None)
        if value is None:
            merged = {key: item for key, item in merged.items() if not key.startswith(leaf + ".")}
        else:
            merged[leaf] = value
    return merged


def without_verification_keys(leaves: FlatSettings) -> FlatSettings:
    """Returns the settings that distinguish environments, without keys such as `hashes`."""
    return {
        leaf: v
        for leaf, v in leaves.items()
        if not SETTINGS.has_trait(leaf, SettingTrait.ONLY_VERIFIES)
    }


def holds_secret(leaf: str, value: object) -> bool:
    """Returns whether a key, such as `env.HF_TOKEN`, has a credential as its value."""
    is_entry = (
        isinstance(value, str) and "." in leaf and SETTINGS.has_trait(leaf, SettingTrait.SECRET)
    )
    is_label = secrets.HIDDEN_LABEL_PATTERN.fullmatch(str(value))
    return is_entry and not is_label and secrets.is_secret(leaf, str(value))


def remember_secrets(leaf: str, value: Any) -> None:
    """Registers the credentials in a setting's value, so that all later output hides them."""
    if holds_secret(leaf, value):
        secrets.register_secret(str(value))
    elif leaf in _COMMAND_LINES and isinstance(value, list):
        secrets.register_argument_secrets([str(word) for word in value])
    elif leaf in _COMMAND_LINES and isinstance(value, str):
        secrets.register_command_line_secrets(value)


def redact_tree(value: Any) -> Any:
    """Returns a copy of any nested dicts and lists, with credentials hidden."""
    if isinstance(value, dict):
        return {
            key: secrets.HIDDEN if holds_secret(key, item) else redact_tree(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            secrets.HIDDEN if secrets.is_short_secret(before, item) else redact_tree(item)
            for before, item in zip([None, *value], value, strict=False)
        ]
    return escape_invalid_utf8(secrets.redact(value)) if isinstance(value, str) else value


def display_value(leaf: str, value: Any) -> str:
    """Returns a value as it appears in environment names and reports."""
    if holds_secret(leaf, value):
        return secrets.HIDDEN
    # Redact first, because a credential is no longer recognised after JSON has escaped it.
    clean = redact_tree(value)
    if isinstance(clean, str):
        return str(clean)
    return json.dumps(clean, separators=(",", ":")).replace('"', "")


def _nest(leaves: FlatSettings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for leaf, value in leaves.items():
        name, _, rest = leaf.partition(".")
        kind = nested_keys(Settings)[name]
        if kind is None:
            tree[name] = value
        elif kind is dict:
            tree.setdefault(name, {})[rest] = value
        else:
            part, dot, key = (rest or kind.head).partition(".")
            if dot:
                tree.setdefault(name, {}).setdefault(part, {})[key] = value
            else:
                tree.setdefault(name, {})[part] = value
    return tree


def to_settings(leaves: FlatSettings, folder: Path) -> Settings:
    return validate_settings(Settings, _nest(leaves), leaves, folder)


def validate_settings(
    model: type[Parsed], tree: dict[str, Any], leaves: FlatSettings, folder: Path
) -> Parsed:
    """Parses nested settings, and reports the first error at the line of the key that caused it."""
    try:
        return model.model_validate(to_plain_data(tree), context={"folder": folder})
    except ValidationError as error:
        fault = error.errors()[0]
        path = ".".join(map(str, fault["loc"]))
        holders = [leaf for leaf in leaves if f"{path}.".startswith(f"{leaf}.")]
        related = [leaf for leaf in leaves if top_level_setting(leaf) == top_level_setting(path)]
        leaf = max(holders, key=len) if holders else related[0]
        value = leaves[leaf]
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "missing":
            message = f"{path} is needed too."
        elif fault["type"] in ("string_type", "int_type", "float_type", "bool_type"):
            message = "must be one value. To compare several, list the values under 'matrix:'."
        elif fault["type"] == "tuple_type":
            message = "must be a list, such as [a, b]."
        elif fault["type"] != "value_error":
            message = (
                f"{message.replace('Input should', 'must')}; found '{display_value(leaf, value)}'."
            )
        where = value if getattr(value, "place", "") else leaf
        raise error_at(where, f"{leaf}: {message}") from error
