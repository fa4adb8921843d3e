"""Applies the `git` setting to the other settings of an environment.

Flat settings keep the paths of the work tree, and are stored that way. The paths are moved into the
commit's export only when the settings are parsed.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matrix.errors import MatrixError, UnwritablePathError
from matrix.spec.annotated_string import with_notes
from matrix.spec.container_settings import EMPTY, TMPFS, VOLUME
from matrix.spec.deployments.base import require_one_line
from matrix.spec.document import LocatedString, error_at, located_string
from matrix.spec.flat_settings import FlatSettings, SettingChanges, flatten, top_level_setting
from matrix.spec.git import python_project
from matrix.spec.git.export import CommitExport, export_commit
from matrix.spec.git.repository import Repository, repository_of, short_id
from matrix.spec.launchers import DOCKER_LAUNCHER, HOST_LAUNCHER, VENV_LAUNCHER, launcher_named
from matrix.spec.package_files import read_package_file
from matrix.spec.project import find_package_files, find_project_python
from matrix.spec.setting_paths import map_setting_paths
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait
from matrix.spec.values import resolve_path
from matrix.spec.work_settings import split_command_line

_APPLICATIONS = ("program", "server")


class CommitKey(LocatedString):
    """A flat key that follows from an environment's commit. It is no part of a name."""


@dataclass(frozen=True)
class CommitFiles:
    """The files that an environment with `git` runs."""

    export: CommitExport
    # The export's counterpart of the program's working folder.
    working_folder: Path

    def _folders_upwards(self) -> list[Path]:
        folders = (self.working_folder, *self.working_folder.parents)
        return [folder for folder in folders if folder.is_relative_to(self.export.folder)]

    def _nearest(self, find: Callable[[Path], list[Path]]) -> Path | None:
        files = (file for folder in self._folders_upwards() for file in find(folder))
        return next(filter(self.export.is_tracked, files), None)

    @property
    def project(self) -> Path:
        """The nearest folder that defines a Python package, or else the working folder."""
        file = self._nearest(lambda up: [up / name for name in python_project.PROJECT_FILES])
        return file.parent if file else self.working_folder

    @property
    def package_file(self) -> Path | None:
        """The commit's nearest requirements, lock file or pyproject.toml that lists a package."""
        return self._nearest(lambda up: list(filter(self._lists_a_package, find_package_files(up))))

    def _lists_a_package(self, file: Path) -> bool:
        listed = (
            read_package_file(file, [], "").flat_settings if self.export.is_tracked(file) else {}
        )
        return any(key.startswith("packages.") for key in listed)

    @property
    def dockerfile(self) -> Path | None:
        return self._nearest(lambda up: [up / "Dockerfile"])

    @property
    def project_python(self) -> Path | None:
        """The Python of the work tree's nearest virtualenv."""
        folders = map(self.export.work_tree_path, self._folders_upwards())
        return next(filter(None, map(find_project_python, folders)), None)


def _working_folder(flat_settings: FlatSettings, folder: Path) -> Path:
    written = (flat_settings.get(f"{name}.folder") for name in _APPLICATIONS)
    return resolve_path(str(next(filter(None, written), ".")), folder)


def program_repository(flat_settings: FlatSettings, folder: Path) -> Repository:
    """Returns the repository that holds the program's folder, which may exist only at a commit."""
    working = _working_folder(flat_settings, folder)
    return repository_of(next(filter(os.path.isdir, (working, *working.parents))))


def commit_files(flat_settings: FlatSettings, folder: Path) -> CommitFiles | None:
    """Exports the commit that `git` names. Returns None for an environment without `git`."""
    if (ref := flat_settings.get("git")) is None:
        return None
    try:
        repository = program_repository(flat_settings, folder)
        export = export_commit(repository, str(require_one_line(ref, "v1.2")))
    except UnwritablePathError:
        raise
    except MatrixError as error:
        raise error_at(ref, f"git: {error}") from error
    working = export.exported_path(_working_folder(flat_settings, folder))
    return CommitFiles(export, working or export.folder)


@contextlib.contextmanager
def errors_naming_commit(commit: CommitFiles | None) -> Iterator[None]:
    """Makes an error name a file as git does, COMMIT:PATH, and not by its path in the cache."""
    try:
        yield
    except MatrixError as error:
        if not commit or (folder := f"{commit.export.folder}{os.sep}") not in str(error):
            raise
        message = str(error).replace(folder, f"{short_id(commit.export.commit)}:")
        advice = (
            "The program sees the files of that commit and your untracked files, but no file that "
            "was committed later. To use a newer file, make an untracked copy of it."
        )
        raise MatrixError(f"{message} {advice}") from error


def _installation(
    commit: CommitFiles, given: FlatSettings, folder: Path, default_launcher: Callable[[], str]
) -> SettingChanges:
    """Returns the settings that install the commit's requirements, or build its Dockerfile."""
    if not launcher_named(given.get("launcher")).builds_from(given):
        return []

    def is_given(trait: SettingTrait) -> bool:
        return any(SETTINGS.has_trait(key, trait) for key in given)

    def as_written(path: Path) -> str:
        return Path(
            os.path.relpath(commit.export.work_tree_path(path), folder.resolve())
        ).as_posix()

    installs, needs_container = map(is_given, (SettingTrait.INSTALLS, SettingTrait.NEEDS_CONTAINER))
    if (dockerfile := commit.dockerfile) and not installs:
        launcher = launcher_named(given.get("launcher") or default_launcher())
        if needs_container or launcher.supports(SettingTrait.NEEDS_CONTAINER):
            return [("launcher", DOCKER_LAUNCHER), ("dockerfile", as_written(dockerfile))]
    if file := commit.package_file:
        packages = flatten({"packages": file.name}, file.parent)
        return [("launcher", DOCKER_LAUNCHER if needs_container else VENV_LAUNCHER), *packages]
    if installs or needs_container or "launcher" in given:
        return []
    python = None if "machine" in given else commit.project_python
    return [("launcher", HOST_LAUNCHER), ("interpreter", str(python or "python3"))]


def commit_layer(
    given: FlatSettings, folder: Path, default_launcher: Callable[[], str]
) -> SettingChanges:
    """Returns the settings that follow from `git`. The `given` settings override them."""
    if not (commit := commit_files(given, folder)):
        return []
    changes = _installation(commit, given, folder, default_launcher)
    return [(CommitKey(key), value) for key, value in changes]


def with_pinned_commit(flat_settings: FlatSettings, folder: Path) -> FlatSettings:
    """Replaces the ref with its commit's id, so that a stored spec does not follow a branch."""
    if not (commit := commit_files(flat_settings, folder)):
        return flat_settings
    pinned = located_string(commit.export.commit, getattr(flat_settings["git"], "place", ""))
    return {**flat_settings, "git": with_notes(pinned, commit.export.notes)}


def _exported_words(commit: CommitFiles, text: str) -> str:
    """Moves each absolute path in an argument or a variable from the work tree into the export."""

    def move(match: re.Match[str]) -> str:
        exported = commit.export.exported_path(match[0])
        return str(exported) + "/" * match[0].endswith("/") if exported else match[0]

    return re.sub(r"(?:^|(?<=[=:,]))/[^:,]*", move, text)


def _command_line(commit: CommitFiles, line: Any, is_installed: bool, is_local: bool) -> Any:
    try:
        words = split_command_line(line)
    except ValueError:
        # Parsing the settings reports the error at its line.
        return line
    if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words)):
        return line
    # A command of the work tree's virtualenv would ignore the commit's requirements.
    command = commit.export.work_tree_path(commit.working_folder) / words[0]
    if os.path.dirname(words[0]) and (command.parent.parent / "pyvenv.cfg").is_file() and is_local:
        is_in_work_tree = command.parent.resolve().is_relative_to(commit.export.repository.root)
        words = [command.name if is_in_work_tree else words[0], *words[1:]]
    script = None if is_installed else python_project.console_script(commit.project, words[0])
    start = ["python", os.path.relpath(script, commit.working_folder)] if script else words[:1]
    return [_exported_words(commit, word) if is_local else word for word in (*start, *words[1:])]


def with_exported_paths(
    flat_settings: FlatSettings, commit: CommitFiles, folder: Path
) -> FlatSettings:
    """Returns the settings with every path into the work tree replaced by the commit's."""

    def move(path: str) -> str:
        return str(commit.export.exported_path(resolve_path(path, folder)) or path)

    dockerfile = flat_settings.get("dockerfile")
    builds_commit = isinstance(dockerfile, str) and move(dockerfile) != dockerfile
    # In a container, a path in an argument or a variable names a file of the container.
    is_local = not launcher_named(flat_settings.get("launcher")).needs_daemon
    exported = dict(flat_settings)
    for key, value in flat_settings.items():
        setting = top_level_setting(key)
        if key in _APPLICATIONS:
            exported[key] = _command_line(commit, value, builds_commit, is_local)
        elif setting == "mounts" and isinstance(value, str):
            is_path = value.lower() not in (TMPFS, EMPTY) and not value.startswith(VOLUME)
            exported[key] = move(value) if is_path else value
        elif setting == "env" and isinstance(value, str):
            exported[key] = _exported_words(commit, value) if is_local else value
        else:
            exported[key] = map_setting_paths(key, value, lambda _, path: move(path))
    for name in set(_APPLICATIONS) & set(map(top_level_setting, flat_settings)):
        exported[f"{name}.folder"] = str(commit.working_folder)
        if not builds_commit:
            # An image that was built from other files may hold another version of the program.
            exported[f"{name}.use_folder"] = "true"
    return exported
