"""Lists the files of a work tree that git does not track, such as models and input images."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from matrix.file_caches import cached_for_run
from matrix.spec.git.repository import Repository
from matrix.spec.project import MAX_PROJECT_BYTES, MAX_PROJECT_FILES, is_generated_folder


@dataclass
class UntrackedFiles:
    """The untracked and ignored files, by their paths from the top of the work tree."""

    # The size and modification time of each file that is copied into the cache.
    copied: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The files and folders that are too large to copy, and the user's own symbolic links.
    linked: list[str] = field(default_factory=list)
    # A program may expect a folder for its results, even an empty one.
    folders: list[str] = field(default_factory=list)


def _walk(path: Path) -> Iterator[Path]:
    """Yields a path and everything below it, except for virtualenvs, caches and results."""
    if path.is_symlink() or not path.is_dir():
        if path.name != ".git" and not (path.is_dir() and is_generated_folder(path)):
            yield path
    elif os.access(path, os.R_OK | os.X_OK) and not is_generated_folder(path):
        yield path
        # The metadata of an installed project describes the work tree, and not the commit.
        for child in sorted(path.iterdir()):
            yield from () if child.suffix == ".egg-info" else _walk(child)


def _list_within(root: Path, name: str, size: int, count: int) -> UntrackedFiles | None:
    """Lists a file or a folder. Returns None if it has more than `size` bytes or `count` files."""
    found = UntrackedFiles()
    for path in _walk(root / name):
        relative = path.relative_to(root).as_posix()
        if path.is_symlink():
            found.linked.append(relative)
        elif path.is_dir():
            found.folders.append(relative)
        elif path.is_file() and os.access(path, os.R_OK):
            stat = path.stat()
            found.copied[relative] = stat.st_size, stat.st_mtime_ns
            size -= stat.st_size
        if size < 0 or len(found.copied) > count:
            return None
    return found


@cached_for_run
def untracked_files(repository: Repository) -> UntrackedFiles:
    """Lists the files once, so that every commit of an investigation gets the same files."""
    files, size_left = UntrackedFiles(), MAX_PROJECT_BYTES
    for name in (path.rstrip("/") for path in repository.untracked_paths()):
        if name.endswith((".egg-info", ".pyc")):
            continue
        count_left = MAX_PROJECT_FILES - len(files.copied)
        found = _list_within(repository.root, name, size_left, count_left)
        found = found or UntrackedFiles(linked=[name])
        files.copied |= found.copied
        files.linked += found.linked
        files.folders += found.folders
        size_left -= sum(size for size, _ in found.copied.values())
    return files
