"""Finds and rewrites the file paths in a run's resolved spec."""

import re
from collections.abc import Callable
from typing import Any

from matrix.engines.formats import split_model_reference
from matrix.errors import MatrixError
from matrix.results.run_folder import SPEC_FILE, RunFolder
from matrix.results.run_setup import read_stored_spec_document
from matrix.spec.document import to_plain_data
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


def read_resolved_spec(run: RunFolder) -> dict[str, Any]:
    """Returns the run's spec as plain data, so the files that the spec names need not exist."""
    document = to_plain_data(read_stored_spec_document(run))
    is_mapping = isinstance(document, dict) and isinstance(document.get("environments"), dict)
    groups = [document["environments"], document.get("models", {})] if is_mapping else [None]
    if not all(
        isinstance(g, dict) and all(isinstance(v, dict) for v in g.values()) for g in groups
    ):
        raise MatrixError(
            f"{run.folder / SPEC_FILE} is damaged: it does not list its environments."
        )
    return dict(document)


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


def map_paths(document: dict[str, Any], change: PathMapper) -> dict[str, Any]:
    """Returns a copy of the spec in which `change` has been applied to every path."""

    def map_setting(key: str, value: Any) -> Any:
        kind = SETTINGS.info(key).files
        return _map_value(key, kind, value, change) if kind else value

    def with_program_folder(flat_settings: dict[str, Any]) -> dict[str, Any]:
        return (
            {"program.folder": ".", **flat_settings}
            if "program" in flat_settings
            else flat_settings
        )

    return document | {
        group: {
            name: {
                key: map_setting(key, value)
                for key, value in with_program_folder(flat_settings).items()
            }
            for name, flat_settings in document[group].items()
        }
        for group in ("models", "environments")
        if group in document
    }
