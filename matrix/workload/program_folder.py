"""Copies a program's folder so that it can be sent to an environment that cannot access the
original.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from matrix.errors import MatrixError
from matrix.file_caches import cached_for_run
from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.file_set import FileSet, file_set_of
from matrix.machine.writable import require_writable_cache
from matrix.spec.project import MAX_PROJECT_BYTES, MAX_PROJECT_FILES, is_generated_folder
from matrix.spec.work_settings import ProgramConfig, ServerConfig


def project_files(folder: Path) -> Iterator[str]:
    """Yields the relative paths of a project's files, except for virtualenvs, caches and
    results.
    """
    for root, folders, files in os.walk(folder):
        relative = Path(root).relative_to(folder)
        folders[:] = sorted(name for name in folders if not is_generated_folder(Path(root, name)))
        yield from ((relative / n).as_posix() for n in sorted(files) if Path(root, n).is_file())


def _files_within_limits(folder: Path) -> list[str] | None:
    """Returns the project's files, or None if they are too many or too large to copy."""
    names, size = [], 0
    for name in project_files(folder):
        names.append(name)
        size += (folder / name).stat().st_size
        if size > MAX_PROJECT_BYTES or len(names) > MAX_PROJECT_FILES:
            return None
    return names


@cached_for_run
def _snapshot(folder: Path) -> FileSet | None:
    """Copies the folder into the cache, because the program may write to its folder while
    it runs.
    """
    names = _files_within_limits(folder)
    if not names:
        return None
    require_writable_cache(cache_folder("files"))
    cache_folder("files").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder("files")) as scratch:
        copy = Path(scratch, "program")
        for name in names:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / name, copy / name)
        files = file_set_of(copy)
        cached = cache_folder("files") / files.digest / copy.name
        cached.parent.mkdir(exist_ok=True)
        if not cached.exists():
            copy.rename(cached)
        elif file_set_of(cached).hashes != files.hashes:
            shutil.copytree(copy, cached, dirs_exist_ok=True)
    return FileSet(cached, files.hashes)


def folder_to_send(program: ProgramConfig | ServerConfig, may_be_in_image: bool) -> FileSet | None:
    """Returns a copy of the program's folder.

    If the folder is empty or too large, returns None when the image may already contain the
    program, and raises MatrixError otherwise.
    """
    snapshot = _snapshot(Path(program.folder))
    if not snapshot and not may_be_in_image:
        setting = "server" if isinstance(program, ServerConfig) else "program"
        raise MatrixError(
            f"{program.folder} is empty, or past the limit of {MAX_PROJECT_FILES:,} files and "
            f"{MAX_PROJECT_BYTES // 2**20:,} MiB that can be sent. Set {setting}.folder to a "
            "smaller folder."
        )
    return snapshot


def files_needed(program: ProgramConfig) -> list[str]:
    """Returns the files in the program's folder that the program's command line names."""
    line = program.line
    module = line.target.partition(".")[0]
    words = (
        [f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py"]
        if line.is_module
        else [line.target]
    )
    words += [word.rpartition("=")[2] for word in line.arguments]
    return [
        word
        for word in words
        if word and not os.path.isabs(word) and os.path.exists(os.path.join(program.folder, word))
    ]


def server_files_needed(command: Sequence[str], folder: str) -> list[str]:
    """Returns the files in the folder that a server's command names, also as in `app.main:app`."""
    names = []
    for word in (word.rpartition("=")[2] for part in command for word in part.split()):
        module = word.partition(":")[0].replace(".", "/")
        names += [word, f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py"]
    return [
        name
        for name in dict.fromkeys(names)
        if not os.path.isabs(name) and os.path.isfile(os.path.join(folder, name))
    ]


def script_path(program: ProgramConfig) -> str:
    """Returns the local path of the program's script. The path does not exist for a module."""
    return os.path.join(program.folder, program.line.target)
