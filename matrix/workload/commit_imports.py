"""Makes Python import a commit's own modules, and never those of the work tree.

A virtualenv with an editable install, or the user's PYTHONPATH, leads to the work tree. Every
commit would then run the same code, and wrongly get the verdict `same`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from matrix.errors import EnvironmentFailure
from matrix.file_caches import cached_for_run
from matrix.machine.file_set import text_hash, write_atomically
from matrix.spec.environment import Environment
from matrix.spec.git import python_project
from matrix.spec.git.commit_settings import CommitFiles
from matrix.spec.git.export import commits_folder

_TIMEOUT_SECONDS = 60
# Prints each top-level module that comes from below sys.argv[1], with the folder that holds it. It
# also prints the import hooks of editable installs that take priority over PYTHONPATH.
_LIST_MODULES = """
import importlib.machinery, json, os, pkgutil, sys
from importlib import metadata
def is_inside(path):
    return (os.path.realpath(path) + os.sep).startswith(sys.argv[1] + os.sep)
folders = [path for path in sys.path if path and is_inside(path) and "-packages" not in path]
folders = [path for path in folders if os.path.isdir(path)]
modules = [[name, path] for path in folders for _, name, _ in pkgutil.iter_modules([path])]
position, early = sys.meta_path.index(importlib.machinery.PathFinder), []
for package in metadata.distributions():
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if not origin.get("dir_info", {}).get("editable"):
        continue
    from urllib.request import url2pathname
    if not is_inside(url2pathname(origin["url"][len("file://"):])):
        continue
    if any("editable" in type(finder).__module__ for finder in sys.meta_path[:position]):
        early.append(package.metadata["Name"])
    names = (package.read_text("top_level.txt") or package.metadata["Name"]).replace("-", "_")
    for name in names.split():
        for finder in sys.meta_path[position + 1:]:
            spec = finder.find_spec(name, None)
            if spec and spec.origin:
                path = os.path.dirname(spec.origin)
                is_package = spec.submodule_search_locations
                modules.append([name, os.path.dirname(path) if is_package else path])
print(json.dumps([folders, modules, early]))
"""


@cached_for_run
def _work_tree_imports(
    python: tuple[str, ...], root: Path
) -> tuple[list[str], list[tuple[str, str]]]:
    """Returns the work tree's folders on a Python's path, and each module with its folder."""
    try:
        with tempfile.TemporaryDirectory() as empty:
            output = subprocess.run(
                [*python, "-B", "-c", _LIST_MODULES, str(root)],
                cwd=empty,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=True,
            ).stdout
        folders, modules, early = json.loads(output.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise EnvironmentFailure(
            f"cannot check whether {python[-1]} imports the work tree. Check that it runs."
        ) from error
    if early:
        raise EnvironmentFailure(
            f"{python[-1]} has an editable install of {early[0]}, which would run the work tree's "
            "code at every commit. Use a Python without that install, or `launcher: venv`."
        )
    return folders, modules


def _folder_that_hides(names: list[str]) -> Path:
    """Returns a folder of modules that fail to import, as they would in a clone at the commit."""
    folder = commits_folder() / f"missing-{text_hash(*names)[:16]}"
    for name in names:
        code = f"raise ModuleNotFoundError({f'No module named {name!r}'!r}, name={name!r})\n"
        write_atomically(folder / f"{name}.py", code.encode())
    return folder


@cached_for_run
def _local_import_folders(commit: CommitFiles, python: tuple[str, ...]) -> list[Path]:
    export = commit.export
    on_path, modules = _work_tree_imports(python, export.repository.root)
    exported = filter(None, map(export.exported_path, [*on_path, *(up for _, up in modules)]))
    folders = list(dict.fromkeys([*python_project.import_folders(commit.project), *exported]))
    missing = {
        name
        for name, parent in modules
        if export.exported_path(parent) and name not in sys.stdlib_module_names
        if not any(any(up.glob(f"{name}.*")) or (up / name).is_dir() for up in folders)
    }
    return [*folders, *([_folder_that_hides(sorted(missing))] if missing else [])]


def commit_import_folders(
    environment: Environment, python: tuple[str, ...], sent_folder: str | None
) -> list[str]:
    """Returns the folders to put first on the path of the environment's Python.

    `sent_folder` is the worker's copy of the program's folder, if the worker cannot see the cache.
    """
    commit, settings = environment.commit, environment.settings
    if not commit:
        return []
    if environment.launcher.shares_local_system(settings):
        return list(map(str, _local_import_folders(commit, python)))
    # The commit's own Dockerfile decides how the project is installed.
    if not (sent_folder and settings.application and settings.application.use_folder):
        return []
    return [
        f"{sent_folder}/{folder.relative_to(commit.working_folder).as_posix()}"
        for folder in python_project.import_folders(commit.project)
        if folder.is_relative_to(commit.working_folder)
    ]
