"""Makes a temporary copy of the user's project with a patch applied, so that it can be measured."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from matrix.investigate.patches.changes import CannotPatch
from matrix.investigate.patches.patch import Patch
from matrix.investigate.patches.target import PatchTarget
from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.writable import require_writable_cache
from matrix.spec.project import MAX_PROJECT_FILES, is_generated_folder
from matrix.workload.program_folder import project_files

# A larger file, such as a model, is hard-linked if the file system allows it.
_MAX_COPIED_BYTES = 2**24
# A path such as ../../models still works from the copy, up to this many levels.
_LINKED_LEVELS = 2


@dataclass(frozen=True)
class ProjectCopy:
    original: Path
    folder: Path
    patch: Patch

    def is_patched(self, path: Path | str) -> bool:
        return Path(path).resolve() in self.patch.contents

    def path_of(self, path: Path | str) -> Path:
        """Returns the copy of a file or folder. A path outside the project stays as it is."""
        path = Path(path)
        # A link to a file keeps its place, because relative paths in the file start from there.
        link = path.parent.resolve() / path.name
        path = link if link.is_file() and link.is_relative_to(self.original) else path.resolve()
        is_inside = path.is_relative_to(self.original)
        return self.folder / path.relative_to(self.original) if is_inside else path


def _copy_file(source: Path, copy: Path) -> None:
    if source.stat().st_size > _MAX_COPIED_BYTES:
        with contextlib.suppress(OSError):
            os.link(source.resolve(), copy)
            return
    with contextlib.suppress(PermissionError):
        shutil.copy2(source, copy)


def _link_missing_entries(original: Path, copy: Path) -> None:
    """Links what was not copied, such as a virtualenv, so that relative paths still find it."""
    with contextlib.suppress(OSError):
        for entry in itertools.islice(original.iterdir(), MAX_PROJECT_FILES):
            if entry.name != ".git" and not os.path.lexists(copy / entry.name):
                (copy / entry.name).symlink_to(entry.resolve(), entry.is_dir())


def _subfolders(root: Path) -> Iterator[Path]:
    """Yields the relative paths of a project's folders, including empty folders and links."""
    for parent, names, _ in os.walk(root):
        names[:] = [name for name in names if not is_generated_folder(Path(parent, name))]
        yield from (Path(parent, name).relative_to(root) for name in names)


def _copy_project(root: Path, folder: Path, files: set[Path]) -> None:
    # A link to the user's own folder would hide the patch, and would be broken in an image.
    entries = sorted({*files, *_subfolders(root)})
    folders = {Path(), *(parent for entry in entries for parent in entry.parents)}
    for entry in entries:
        source, copy = root / entry, folder / entry
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() and source.resolve().is_relative_to(root):
            copy.symlink_to(os.path.relpath(source.resolve(), source.parent), source.is_dir())
        elif source.is_file():
            _copy_file(source, copy)
        elif source.is_dir() and not source.is_symlink():
            folders.add(entry)
    for relative in sorted(folders):
        (folder / relative).mkdir(parents=True, exist_ok=True)
    for relative in folders:
        if (root / relative).exists():
            (folder / relative).chmod((root / relative).stat().st_mode | 0o700)
        _link_missing_entries(root / relative, folder / relative)
    for original, copy in zip(root.parents[:_LINKED_LEVELS], folder.parents, strict=False):
        _link_missing_entries(original, copy)


@contextlib.contextmanager
def patched_copy(target: PatchTarget, patch: Patch) -> Iterator[ProjectCopy]:
    """Yields a patched copy of the project, and deletes the copy afterwards."""
    folders = [*target.folders(), *(file.parent for file in patch.contents)] or [patch.folder]
    root = Path(os.path.commonpath([folder.resolve() for folder in folders]))
    names = list(itertools.islice(project_files(root), MAX_PROJECT_FILES + 1))
    if len(names) > MAX_PROJECT_FILES:
        raise CannotPatch(
            f"{root} has more than the {MAX_PROJECT_FILES:,} files that can be copied."
        )
    require_writable_cache(cache_folder("files"))
    cache_folder("files").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="patched-", dir=cache_folder("files")) as scratch:
        # Compose names a project's volumes after its folder, so the copy keeps the folder's name.
        folder = Path(scratch, *root.parts[1:][-_LINKED_LEVELS - 1 :] or ["root"]).resolve()
        changed = (file.relative_to(root) for file in patch.contents)
        _copy_project(root, folder, {*map(Path, names), *changed})
        copy = ProjectCopy(root, folder, patch)
        for file, content in patch.contents.items():
            # The copy may be a hard link, so it is replaced and not written to.
            copy.path_of(file).unlink(missing_ok=True)
            copy.path_of(file).write_bytes(content)
            if file.exists():
                shutil.copymode(file, copy.path_of(file))
        yield copy
