"""Finds the files of a Compose project. Compose finds the same files, but does not list them."""

import os
import re
from pathlib import Path

from matrix.errors import MatrixError
from matrix.spec.deployments.compose_command import compose_config
from matrix.spec.values import resolve_path

# Both lists are in the order in which Compose searches.
DEFAULT_FILE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = (
    *("compose.override.yml", "compose.override.yaml"),
    *("docker-compose.override.yml", "docker-compose.override.yaml"),
)


def _first_existing(folder: Path, names: tuple[str, ...]) -> list[Path]:
    return [folder / name for name in names if (folder / name).is_file()][:1]


def _dotenv_sets_compose_file(folder: Path) -> bool:
    dotenv = folder / ".env"
    is_readable = dotenv.is_file() and os.access(dotenv, os.R_OK)
    return is_readable and bool(re.search(rb"(?m)^[^#\n]*\bCOMPOSE_FILE\b", dotenv.read_bytes()))


def _files_from_variable(folder: Path) -> list[Path] | None:
    """Returns the files in COMPOSE_FILE, which .env may set, or None if Compose is too old."""
    variables = dict(os.environ)
    if "COMPOSE_FILE" not in variables and _dotenv_sets_compose_file(folder):
        try:
            output = compose_config((), folder, "--environment").stdout
        except MatrixError:
            return None
        variables = dict(line.partition("=")[::2] for line in output.splitlines())
    names = variables.get("COMPOSE_FILE", "")
    parts = names.split(variables.get("COMPOSE_PATH_SEPARATOR") or os.pathsep)
    return [Path(os.path.normpath(resolve_path(name, folder))) for name in parts if name]


def find_compose_files(folder: Path) -> list[Path] | None:
    """Returns the files that `docker compose up` reads in a folder, or None if that is unknown."""
    if (listed := _files_from_variable(folder)) != []:
        return listed
    for directory in (folder, *folder.parents):
        if base := _first_existing(directory, DEFAULT_FILE_NAMES):
            return base + _first_existing(directory, _OVERRIDES)
    return []


def find_compose_project(folder: Path) -> Path | None:
    """Returns the path that names a folder's Compose project, if there is a project.

    The path is the Compose file, or the folder itself if COMPOSE_FILE lists the files.
    """
    default_file = next(iter(_first_existing(folder, DEFAULT_FILE_NAMES)), None)
    is_listed = _dotenv_sets_compose_file(folder) or (
        os.environ.get("COMPOSE_FILE") and default_file
    )
    return folder if is_listed else default_file
