"""Converts between nested settings and flat settings.

Flat settings have dotted keys, such as `opencv.flags.WITH_IPP`, and are the form in which settings
are merged and varied.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError

from matrix import secrets
from matrix.engines import ENGINES
from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.spec.cmake import parse_cmake_flags
from matrix.spec.container_settings import unscoped_key
from matrix.spec.curl import CURL_LINE_KEYS
from matrix.spec.curl.private_values import stored_curl_line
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
_COMMAND_LINES = (
    "command",
    "command.build",
    "program",
    "server",
    "entrypoint",
    "healthcheck",
    "browser.arguments",
)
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


def top_level_setting(key: str) -> str:
    return key.partition(".")[0]


def flatten(
    mapping: dict[str, Any], folder: Path, also_valid: Iterable[str] = ()
) -> SettingChanges:
    """Returns nested settings as changes to dotted keys, and reads the files that they name.

    `also_valid` lists more keys to suggest when a key is unknown.
    """
    explicit: SettingChanges = []
    from_files: SettingChanges = []
    for key, value in mapping.items():
        if key.lower() in DEPLOYMENTS:
            from_files += _flatten_deployment(key, value, folder, from_files)
            continue
        for flat_key, child in _flatten_key(
            Settings, "", key, value, folder, (*also_valid, *DEPLOYMENTS)
        ):
            is_explicit = top_level_setting(flat_key) == top_level_setting(key).lower()
            (explicit if is_explicit else from_files).append(
                (located_string(flat_key, getattr(key, "place", "")), child)
            )
    seen_keys = set()
    for flat_key, value in explicit:
        # A later package or flag may replace one that a file lists.
        replaceable = top_level_setting(flat_key) in _PACKAGE_LISTS or ".flags." in flat_key
        if value is not None and flat_key in seen_keys and not replaceable:
            raise error_at(flat_key, f"'{flat_key}' is given twice. Keep one.")
        if value is not None:
            seen_keys.add(flat_key)
        remember_secrets(flat_key, value)
        require_utf8(*value if isinstance(value, list) else [value])
    # A value written in the spec overrides a value from a file, whichever comes first.
    return _with_sources_joined(from_files + explicit)


def _flatten_deployment(
    key: str, value: Any, folder: Path, earlier: SettingChanges
) -> SettingChanges:
    if value is None:
        return []
    if other := deployment_of(flat_key for flat_key, _ in earlier):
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
    for key, value in changes:
        if key in ("indexes", "channels", "pip_options", "wheels") and isinstance(
            value, str | list
        ):
            items = value if isinstance(value, list) else value.replace(",", " ").split()
            value = items + earlier[key] if key in earlier else value
            earlier[key] = items + earlier.get(key, [])
        joined.append((key, value))
    return joined


def _flatten_key(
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
        if not prefix and (suggestion := setting_for_docker_term(name)):
            hint = f"Did you mean {suggestion!r}?"
        raise error_at(key, f"unknown key '{prefix}{key}'. {hint}")
    if dot:
        value = {located_string(rest, getattr(key, "place", "")): value}
    kind = parts[name]
    is_head = issubclass(model, CompoundSetting) and name == model.head
    flat_key = prefix.rstrip(".") if is_head else prefix + name
    if is_head and value is None:
        raise error_at(
            key, f"{flat_key}.{name} has no value. Give a value, or unset all of {flat_key}."
        )
    if flat_key in CURL_LINE_KEYS:
        yield flat_key, _stored_curl_lines(flat_key, key, value, folder)
    elif value is None or kind is None:
        yield flat_key, value
    elif kind is dict:
        yield from _flatten_mapping(flat_key, key, value, folder)
    elif isinstance(value, dict):
        for part, child in value.items():
            yield from _flatten_key(kind, f"{flat_key}.", part, child, folder)
    else:
        yield flat_key, value


def _stored_curl_lines(flat_key: str, key: str, value: Any, folder: Path) -> Any:
    """Returns the curl lines without their credentials, which then cannot reach any output."""
    if isinstance(value, list):
        return [
            _stored_curl_lines(f"{flat_key}, request {number}", key, line, folder)
            for number, line in enumerate(value, start=1)
        ]
    if not isinstance(value, str):
        return value
    place = getattr(value, "place", "")
    try:
        return located_string(stored_curl_line(value, folder), place)
    except MatrixError as error:
        raise error_at(value if place else key, f"{flat_key}: {error}") from error


def _flatten_mapping(
    flat_key: str, key: str, value: Any, folder: Path
) -> Iterator[tuple[str, Any]]:
    if flat_key in _PACKAGE_LISTS:
        yield from flatten_package_setting(flat_key, key, value, folder)
        return
    if flat_key.endswith(".flags") and not isinstance(value, dict):
        value = parse_cmake_flags(key, value, folder, top_level_setting(flat_key))
    elif isinstance(value, list) and all(
        isinstance(child, str) and "=" in child for child in value
    ):
        value = dict(child.split("=", 1) for child in value)
    if not isinstance(value, dict):
        raise error_at(key, f"{flat_key}: must be a mapping, such as {{NAME: value}}.")
    for name, child in value.items():
        if isinstance(child, dict):
            yield from _flatten_mapping(f"{flat_key}.{name}", key, child, folder)
        else:
            yield f"{flat_key}.{name}", child


def apply_changes(flat_settings: FlatSettings, changes: Iterable[tuple[str, Any]]) -> FlatSettings:
    """Returns a copy of the flat settings with the changes applied in order."""
    merged = dict(flat_settings)
    for flat_key, value in changes:
        # Remove the old key first, so that the dict keeps the new key and the new key's line
        # number.
        merged.pop(flat_key, None)
        if value is None:
            merged = {
                key: child for key, child in merged.items() if not key.startswith(flat_key + ".")
            }
        else:
            merged[flat_key] = value
    return merged


def without_verification_keys(flat_settings: FlatSettings) -> FlatSettings:
    """Returns the settings that distinguish environments, without keys such as `hashes`."""
    return {
        key: value
        for key, value in flat_settings.items()
        if not SETTINGS.has_trait(key, SettingTrait.ONLY_VERIFIES)
    }


def holds_secret(key: str, value: object) -> bool:
    """Returns whether a key, such as `env.HF_TOKEN`, has a credential as its value."""
    key = unscoped_key(key)
    if secrets.is_declared_secret(key, value):
        return True
    is_entry = (
        isinstance(value, str) and "." in key and SETTINGS.has_trait(key, SettingTrait.SECRET)
    )
    is_label = secrets.HIDDEN_LABEL_PATTERN.fullmatch(str(value))
    return is_entry and not is_label and secrets.is_secret(key, str(value))


def remember_secrets(key: str, value: Any) -> None:
    """Registers the credentials in a setting's value, so that all later output hides them."""
    key = unscoped_key(key)
    if holds_secret(key, value):
        secrets.register_secret(str(value))
    elif top_level_setting(key) == "files" and isinstance(value, str):
        secrets.register_file_secrets(value)
    elif key in _COMMAND_LINES and isinstance(value, list):
        secrets.register_argument_secrets([str(word) for word in value])
    elif key in _COMMAND_LINES and isinstance(value, str):
        secrets.register_command_line_secrets(value)


def redact_tree(value: Any) -> Any:
    """Returns a copy of any nested dicts and lists, with credentials hidden."""
    if isinstance(value, dict):
        return {
            key: secrets.HIDDEN if holds_secret(key, child) else redact_tree(child)
            for key, child in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            secrets.HIDDEN if secrets.is_short_secret(previous, child) else redact_tree(child)
            for previous, child in zip([None, *value], value, strict=False)
        ]
    return escape_invalid_utf8(secrets.redact(value)) if isinstance(value, str) else value


def display_value(key: str, value: Any) -> str:
    """Returns a value as it appears in environment names and reports."""
    if holds_secret(key, value):
        return secrets.HIDDEN
    # Redact first, because a credential is no longer recognised after JSON has escaped it.
    redacted = redact_tree(value)
    if isinstance(redacted, str) and "\n" in redacted and key.startswith("files."):
        # A file's content is too long to show, so a digest tells two contents apart.
        return f"text with SHA-256 {hashlib.sha256(redacted.encode()).hexdigest()[:8]}"
    if isinstance(redacted, str):
        return str(redacted)
    return json.dumps(redacted, separators=(",", ":")).replace('"', "")


def _nest(flat_settings: FlatSettings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for flat_key, value in flat_settings.items():
        name, _, rest = flat_key.partition(".")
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


def to_settings(flat_settings: FlatSettings, folder: Path) -> Settings:
    return validate_settings(Settings, _nest(flat_settings), flat_settings, folder)


def validate_settings(
    model: type[Parsed], tree: dict[str, Any], flat_settings: FlatSettings, folder: Path
) -> Parsed:
    """Parses nested settings, and reports the first error at the line of the key that caused it."""
    try:
        return model.model_validate(to_plain_data(tree), context={"folder": folder})
    except ValidationError as error:
        first_error = error.errors()[0]
        path = ".".join(map(str, first_error["loc"]))
        parent_keys = [key for key in flat_settings if f"{path}.".startswith(f"{key}.")]
        related = [
            key for key in flat_settings if top_level_setting(key) == top_level_setting(path)
        ]
        key = max(parent_keys, key=len) if parent_keys else related[0]
        value = flat_settings[key]
        message = first_error["msg"].removeprefix("Value error, ")
        if first_error["type"] == "missing":
            message = f"{path} is needed too."
        elif first_error["type"] in ("string_type", "int_type", "float_type", "bool_type"):
            message = "must be one value. To compare several, list the values under 'matrix:'."
        elif first_error["type"] == "tuple_type":
            message = "must be a list, such as [a, b]."
        elif first_error["type"] != "value_error":
            message = (
                f"{message.replace('Input should', 'must')}; found '{display_value(key, value)}'."
            )
        where = value if getattr(value, "place", "") else key
        raise error_at(where, f"{key}: {message}") from error
