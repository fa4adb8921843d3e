"""Writes a commit's files into the cache, together with the work tree's untracked files.

`git archive` is not used, because it drops the files that are marked `export-ignore`, and runs the
user's filters. The cache keeps each distinct file once, and the exports share it by hard links.
"""

import contextlib
import functools
import hashlib
import importlib.util
import io
import os
import py_compile
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from matrix.cache_root import cache_root
from matrix.errors import MatrixError, UnwritablePathError
from matrix.file_caches import cached_for_run
from matrix.spec.annotated_string import abbreviate_list
from matrix.spec.git.python_project import write_project_metadata
from matrix.spec.git.repository import Repository, TreeEntry, short_id
from matrix.spec.git.untracked import UntrackedFiles, untracked_files
from matrix.spec.project import is_generated_folder

# The dates of stored files are in this range of seconds, which is in the past.
_STORED_SECONDS = range(1_000_000_000, 1_600_000_000)
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\n.*?oid sha256:([0-9a-f]{64})\n", re.S)
_MAX_POINTER_BYTES = 1024
_COMPILED_CODE = re.compile(r".*\.(so(\.[\d.]+)?|pyd|dll|dylib|exe)")


def commits_folder() -> Path:
    return cache_root() / "commits"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class CommitExport:
    """A folder in the cache that looks like the work tree at one commit."""

    repository: Repository
    commit: str
    folder: Path
    # The paths of the commit's own files, from the top of the repository.
    tracked: frozenset[str]
    notes: tuple[str, ...]

    def exported_path(self, path: str | Path) -> Path | None:
        """Returns the export's counterpart of an absolute path.

        Returns None for a path outside the work tree, or inside a virtualenv or a run folder.
        """
        return _counterpart(Path(path), self.repository.root, self.folder)

    def work_tree_path(self, path: Path) -> Path:
        """Returns the work tree's counterpart of a path in the export, or else the path itself."""
        is_exported = path.is_relative_to(self.folder)
        return self.repository.root / path.relative_to(self.folder) if is_exported else path

    def is_tracked(self, path: Path) -> bool:
        return path.relative_to(self.folder).as_posix() in self.tracked


def _counterpart(path: Path, root: Path, export: Path) -> Path | None:
    path = Path(os.path.normpath(path))
    # The work tree may be reached through a link. Links inside the work tree are not followed.
    for top in reversed([path, *path.parents]):
        if (resolved := Path(os.path.realpath(top))).is_relative_to(root):
            relative = resolved.relative_to(root) / path.relative_to(top)
            folders = (root / part for part in (relative, *relative.parents) if part.parts)
            return None if any(map(is_generated_folder, folders)) else export / relative
    return None


def _stored_file(name: str, write: Callable[[IO[bytes]], object], is_executable: bool) -> Path:
    """Returns the cache's only copy of a file, and writes the copy if it is missing or changed."""
    path = commits_folder() / "files" / (name + "x" * is_executable)
    # A file that a program has changed is recognised by its date. Each version gets its own date,
    # because BuildKit reuses a file of an earlier build that has the same path, size and date.
    seconds = _STORED_SECONDS[int(_digest(name), 16) % len(_STORED_SECONDS)]
    if not (path.is_file() and path.stat().st_mtime == seconds):
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            write(partial)
        os.chmod(partial.name, 0o755 if is_executable else 0o644)
        os.utime(partial.name, (seconds, seconds))
        os.replace(partial.name, path)
    return path


def _stored_copy(name: str, source: Path) -> Path:
    with source.open("rb") as file:
        write = functools.partial(shutil.copyfileobj, file)
        return _stored_file(name, write, os.access(source, os.X_OK))


class _ExportPlan:
    """Collects what an export will hold. The commit's files take priority over untracked files."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._root = repository.root
        # For each path, the stored file or the target of the symbolic link.
        self.files: dict[str, Path] = {}
        self.links: dict[str, str] = {}
        self.folders: set[str] = set()
        self.notes: list[str] = []
        self._pointers: list[str] = []
        repositories = self._add_commit(repository, commit, "")
        self.tracked = frozenset([*self.files, *self.links])
        self._tracked_folders = {str(up) for path in self.tracked for up in Path(path).parents}
        for prefix, source in repositories.items():
            self._add_untracked(untracked_files(source), prefix)
        if self._pointers:
            self.notes.append(
                f"Git LFS has not downloaded {abbreviate_list(self._pointers)}, so the program "
                f"sees only a pointer. Run `git lfs fetch origin {short_id(commit)}`."
            )
        if compiled := sorted(filter(self._is_compiled, self.files.keys() - self.tracked)):
            self.notes.append(
                f"Every commit runs the work tree's {abbreviate_list(compiled)}, which git does "
                "not track. To compile each commit's own code, use a Dockerfile."
            )

    def _is_compiled(self, path: str) -> bool:
        if self.files[path].name.endswith("x"):
            with self.files[path].open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    return True
        return bool(_COMPILED_CODE.fullmatch(path))

    def _add_commit(
        self, repository: Repository, commit: str, prefix: str
    ) -> dict[str, Repository]:
        """Adds a commit's files. Returns its repository and its submodules, by their folders."""
        repositories = {prefix: repository}
        with repository.object_reader() as copy:
            for entry in repository.tree(commit):
                path = prefix + entry.path
                if entry.is_submodule:
                    repositories |= self._add_submodule(path, entry.object_id)
                elif entry.is_link:
                    copy(entry, target := io.BytesIO())
                    self.links[path] = os.fsdecode(target.getvalue())
                else:
                    write = functools.partial(copy, entry)
                    stored = _stored_file(entry.object_id, write, entry.mode == "100755")
                    self.files[path] = self._without_pointer(repository, entry, stored)
        return repositories

    def _add_submodule(self, path: str, commit: str) -> dict[str, Repository]:
        submodule = Repository(self._root / path)
        self.folders.add(path)
        if not (submodule.root / ".git").exists():
            self.notes.append(
                f"The submodule {path} is empty. If the program needs it, run `git submodule "
                "update --init --recursive`."
            )
            return {}
        if not submodule.find_commit(commit):
            raise MatrixError(
                f"the submodule {path} lacks commit {short_id(commit)}. Run `git fetch` there."
            )
        return self._add_commit(submodule, commit, f"{path}/")

    def _without_pointer(self, repository: Repository, entry: TreeEntry, stored: Path) -> Path:
        """Returns the large file if `stored` is a pointer of Git LFS, and otherwise `stored`."""
        is_small = stored.stat().st_size <= _MAX_POINTER_BYTES
        if not (is_small and (pointer := _LFS_POINTER.match(stored.read_bytes()))):
            return stored
        name = pointer[1].decode()
        if (large := repository.lfs_folder / name[:2] / name[2:4] / name).is_file():
            return _stored_copy(name, large)
        self._pointers.append(entry.path)
        return stored

    def _is_free(self, path: str) -> bool:
        is_below_a_file = any(up.as_posix() in self.tracked for up in Path(path).parents)
        return not (is_below_a_file or path in self.tracked)

    def _add_untracked(self, untracked: UntrackedFiles, prefix: str) -> None:
        self.folders.update(filter(self._is_free, (prefix + name for name in untracked.folders)))
        for name, stamp in untracked.copied.items():
            source = self._root / (path := prefix + name)
            if self._is_free(path) and str(Path(path)) not in self._tracked_folders:
                # An editor's temporary file may be gone by now.
                with contextlib.suppress(FileNotFoundError):
                    self.files[path] = _stored_copy(_digest((source, stamp)), source)
        for name in untracked.linked:
            self._link_untracked(prefix + name)

    def _link_untracked(self, path: str) -> None:
        source = self._root / path
        if not self._is_free(path):
            return
        if str(Path(path)) not in self._tracked_folders:
            self.links[path] = os.readlink(source) if source.is_symlink() else str(source)
        elif source.is_dir():
            for name in os.listdir(source):
                self._link_untracked(f"{path}/{name}")

    def sources_with_bytecode(self) -> list[str]:
        """Returns the Python files for which the work tree has bytecode of this Python.

        The sandbox discards new bytecode. Without these files, a commit would compile its modules
        in every launch, and start more slowly than the work tree does.
        """
        return [
            path
            for path in self.files
            if path.endswith(".py")
            and os.path.exists(importlib.util.cache_from_source(str(self._root / path)))
        ]

    def _link_target(self, path: str, export: Path) -> str:
        """Returns a target that means the same in the export as it does in the work tree."""
        absolute = Path(os.path.normpath((self._root / path).parent / self.links[path]))
        inside = _counterpart(absolute, self._root, export)
        if not inside or absolute == self._root / path:
            return str(absolute)
        return os.path.relpath(inside, (export / path).parent)

    def write(self, folder: Path) -> None:
        for path in self.folders | {os.path.dirname(path) for path in (*self.files, *self.links)}:
            (folder / path).mkdir(parents=True, exist_ok=True)
        for path, stored in self.files.items():
            try:
                os.link(stored, folder / path)
            except OSError:
                # The file system has no hard links, or ignores the case of two similar names.
                (folder / path).unlink(missing_ok=True)
                shutil.copy2(stored, folder / path)
        for path in self.sources_with_bytecode():
            py_compile.compile(str(folder / path), dfile=path, quiet=2)
        for path in self.tracked & self.files.keys():
            if os.path.basename(path) == "pyproject.toml":
                write_project_metadata((folder / path).parent)
        # Links come last, so that nothing is ever written through a link.
        for path in self.links:
            os.symlink(self._link_target(path, folder), folder / path)


def _signature(folder: Path) -> str:
    """Returns a value that changes when a program with `allow_writes` changes the export."""
    paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return _digest(
        sorted((str(path.relative_to(folder)), path.lstat().st_mtime_ns) for path in paths)
    )


def _export(repository: Repository, commit: str) -> CommitExport:
    import filelock

    # Untracked files may be private, so only this user may open the folder.
    commits_folder().mkdir(0o700, parents=True, exist_ok=True)
    (commits_folder() / "files").mkdir(exist_ok=True)
    with filelock.FileLock(commits_folder() / "lock"):
        plan = _ExportPlan(repository, commit)
        contents = plan.files, plan.links, plan.sources_with_bytecode(), sorted(plan.folders)
        home = commits_folder() / f"{short_id(commit)}-{_digest((repository.root, contents))}"
        folder, marker = home / (repository.root.name or "root"), home / ".signature"
        if not (marker.is_file() and marker.read_text() == _signature(folder)):
            shutil.rmtree(home, ignore_errors=True)
            folder.mkdir(parents=True)
            plan.write(folder)
            marker.write_text(_signature(folder))
    return CommitExport(repository, commit, folder, plan.tracked, tuple(plan.notes))


@cached_for_run
def export_commit(repository: Repository, ref: str) -> CommitExport:
    """Returns the export of a commit, and writes the export unless the cache has it intact."""
    commit = repository.commit_of(ref)
    if commit != ref:
        return export_commit(repository, commit)
    try:
        return _export(repository, commit)
    except OSError as error:
        raise UnwritablePathError(
            f"cannot export commit {short_id(commit)} to {commits_folder()}: "
            f"{error.strerror or error}. Set MATRIX_CACHE to a folder that you can write to."
        ) from error
