"""Finds and rewrites the file paths in a run's resolved spec."""

from typing import Any

from matrix.errors import MatrixError
from matrix.results.run_folder import SPEC_FILE, RunFolder
from matrix.results.run_setup import read_stored_spec_document
from matrix.spec.document import to_plain_data
from matrix.spec.setting_paths import PathMapper, map_setting_paths

# For the key that marks each kind of work, the key of its working folder.
_WORKING_FOLDERS = {"program": "program.folder", "server.requests": "server.folder"}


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


def map_paths(document: dict[str, Any], change: PathMapper) -> dict[str, Any]:
    """Returns a copy of the spec in which `change` has been applied to every path."""

    def with_working_folder(flat_settings: dict[str, Any]) -> dict[str, Any]:
        folders = {key: "." for work, key in _WORKING_FOLDERS.items() if work in flat_settings}
        return folders | flat_settings

    return document | {
        group: {
            name: {
                key: map_setting_paths(key, value, change)
                for key, value in with_working_folder(flat_settings).items()
            }
            for name, flat_settings in document[group].items()
        }
        for group in ("models", "environments")
        if group in document
    }
