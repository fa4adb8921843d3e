"""Recognises the files of a user's project: virtualenvs, Dockerfiles and package lists."""

import json
import os
import re
import shlex
from pathlib import Path

from matrix.spec.document import read_limited
from matrix.spec.package_files import detect_package_file_format, has_package_file_name

# matrix copies a project's files only up to these limits.
MAX_PROJECT_BYTES, MAX_PROJECT_FILES = 2**30, 20_000
_GENERATED_FOLDERS = re.compile(
    r"\.(git|hg|svn|tox|nox|idea|cache|\w+_cache)|__pycache__|node_modules"
)
# A folder that contains one of these names is a virtualenv, a conda environment or a run folder.
_GENERATED_FOLDER_MARKERS = ("pyvenv.cfg", "conda-meta", "samples.jsonl", "run.json")
_INTERPRETER_PATHS = ("bin/python", "Scripts/python.exe", "python.exe")
_USUAL_VIRTUALENVS = (".venv", "venv", "env")
_USUAL_PACKAGE_FILES = (
    *("requirements.txt", "uv.lock", "poetry.lock", "pylock.toml"),
    *("environment.yml", "environment.yaml", "pyproject.toml"),
)


def _read_text(path: Path) -> str:
    return read_limited(path).decode("utf-8-sig", "replace")


def is_generated_folder(folder: Path) -> bool:
    """Returns whether a folder is a virtualenv, a cache or a run folder."""
    return bool(_GENERATED_FOLDERS.fullmatch(folder.name)) or any(
        os.path.exists(folder / name) for name in _GENERATED_FOLDER_MARKERS
    )


def find_python_in(folder: Path) -> Path | None:
    """Returns the interpreter of a virtualenv or a conda environment, or None."""
    return next((folder / name for name in _INTERPRETER_PATHS if (folder / name).is_file()), None)


def find_project_python(project: Path) -> Path | None:
    return next(filter(None, (find_python_in(project / name) for name in _USUAL_VIRTUALENVS)), None)


def is_dockerfile(path: Path) -> bool:
    name_match = re.search(r"(^|\.)(docker|container)file($|[._-])", path.name.lower())
    return bool(name_match) and path.suffix.lower() not in (".yml", ".yaml", ".txt")


def lists_packages(path: Path) -> bool:
    """Returns whether a file lists packages. A YAML file without `dependencies` is a
    compose file.
    """
    if path.suffix.lower() in (".yml", ".yaml"):
        return bool(re.search(r"(?m)^dependencies\s*:", _read_text(path)))
    return has_package_file_name(path.name)


def find_package_files(project: Path) -> list[Path]:
    """Returns the files that list a project's packages, with the preferred file first."""
    paths = (project / name for name in _USUAL_PACKAGE_FILES)
    return [path for path in paths if path.is_file() and detect_package_file_format(path)]


def dockerfile_command(dockerfile: Path) -> list[str]:
    """Returns the command that a Dockerfile's image runs: the last ENTRYPOINT and then the last
    CMD.
    """
    text = re.sub(r"\\\r?\n", " ", _read_text(dockerfile)) if dockerfile.is_file() else ""
    words: list[str] = []
    for instruction in ("ENTRYPOINT", "CMD"):
        for line in re.findall(rf"(?im)^\s*{instruction}\s+(.*\S)", text)[-1:]:
            try:
                words += map(str, json.loads(line) if line[0] == "[" else shlex.split(line))
            except ValueError:
                return []
    return words
