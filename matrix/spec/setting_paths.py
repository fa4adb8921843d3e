"""Finds and rewrites the file paths in the value of a setting."""

import re
from collections.abc import Callable
from typing import Any

from matrix.engines.formats import split_model_reference
from matrix.spec.container_settings import unscoped_key
from matrix.spec.curl import CURL_LINE_KEYS
from matrix.spec.curl.line import map_files
from matrix.spec.inputs import FILL_MODES
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import FileKind

_NOT_A_PATH = re.compile(
    r"true|false|"
    rf"(builtin|hf):.*|(?=.*\d)[-+\d\s.,xX×e]*|[\d\s,xX×]*\d\.\.\d[\d\s.,xX×/]*|{'|'.join(FILL_MODES)}",
    re.IGNORECASE,
)
_SECCOMP_WORDS = ("default", "unconfined", "on", "off")
PathMapper = Callable[[FileKind, str], str]


def _map_value(setting: str, kind: FileKind, value: Any, change: PathMapper) -> Any:
    if isinstance(value, dict):
        return {key: _map_value(setting, kind, entry, change) for key, entry in value.items()}
    if isinstance(value, list):
        return [_map_value(setting, kind, entry, change) for entry in value]
    if not isinstance(value, str) or _NOT_A_PATH.fullmatch(value):
        return value
    if setting.startswith("stages."):
        path, _, function = value.rpartition(":")
        return f"{change(kind, path)}:{function}" if path else value
    if setting == "custom_ops" and re.fullmatch(r"[\w.]{2,}:\w+", value):
        return value
    if setting == "seccomp" and value.lower() in _SECCOMP_WORDS:
        return value
    path, entry_point = split_model_reference(value)
    return change(kind, path) + (f":{entry_point}" if entry_point else "")


def map_setting_paths(key: str, value: Any, change: PathMapper) -> Any:
    """Returns a copy of a flat setting's value in which `change` has been applied to every path."""
    if key in CURL_LINE_KEYS and isinstance(value, list):
        return [map_setting_paths(key, line, change) for line in value]
    if key in CURL_LINE_KEYS:
        return map_files(str(value), lambda path: change("inputs", path))
    key = unscoped_key(key)
    kind = SETTINGS.info(key).files
    return _map_value(key, kind, value, change) if kind else value
