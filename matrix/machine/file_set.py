"""Identifies an environment's files by content, so that each file is uploaded only once."""

import contextlib
import hashlib
import os
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from matrix.errors import EnvironmentFailure
from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.writable import require_writable_cache

COMPLETE_MARKER = ".complete"


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()


def files_under(folder: Path) -> list[str]:
    """Returns the sorted relative paths of a folder's files, without .git and __pycache__."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if not {".git", "__pycache__"} & {*path.parts})


def _size_and_time(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_size, max(stat.st_mtime_ns, stat.st_ctime_ns)


@dataclass(frozen=True)
class FileSet:
    """A file or folder at `path`, together with any files that must stay next to it."""

    path: Path
    # The name and SHA-256 of each file. Names are relative to the parent of `path`.
    hashes: tuple[tuple[str, str], ...]

    # The size and last change time of each file when it was hashed. Empty for generated content.
    stamps: tuple[tuple[int, int], ...] = field(default=(), compare=False)

    def require_unchanged(self) -> None:
        """Raises if a file changed after hashing, so that timings of two versions never mix."""
        for (name, digest), stamp in zip(self.hashes, self.stamps, strict=False):
            path = self.path.parent / name
            if not path.is_file() or (_size_and_time(path) != stamp and file_hash(path) != digest):
                raise EnvironmentFailure(f"{path} changed during the run. Run again.")

    @property
    def digest(self) -> str:
        """A short hash of the names and contents of all the files."""
        return text_hash(*(part for pair in self.hashes for part in pair))[:24]

    @property
    def content_hash(self) -> str:
        """The SHA-256 of the first file's content, which does not depend on the file's name."""
        return self.hashes[0][1]


def file_set_of(path: Path, companions: Iterable[str] = ()) -> FileSet:
    """Hashes a file or folder, and the `companions`, which are named relative to its parent."""
    names = [f"{path.name}/{name}" for name in files_under(path)] if path.is_dir() else [path.name]
    paths = {name: path.parent / name for name in (*names, *companions)}
    stamps = tuple(map(_size_and_time, paths.values()))
    return FileSet(path, tuple((name, file_hash(file)) for name, file in paths.items()), stamps)


def write_atomically(path: Path, data: bytes) -> None:
    """Writes a file so that another run that shares the cache never reads it partly written."""
    require_writable_cache(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(data)
    try:
        os.replace(partial.name, path)
    except PermissionError:
        # Windows cannot replace an open file. That is harmless if another thread or run has just
        # written the same content.
        os.remove(partial.name)
        if not path.is_file() or path.read_bytes() != data:
            raise


def store_in_cache(name: str, data: bytes) -> FileSet:
    """Writes generated content to the cache, under its hash."""
    digest = hashlib.sha256(data).hexdigest()
    path = cache_folder("files") / digest[:24] / name
    if not path.is_file() or path.stat().st_size != len(data):
        write_atomically(path, data)
    return FileSet(path, ((name, digest),))


@contextlib.contextmanager
def pack_as_tar(file_set: FileSet) -> Iterator[IO[bytes]]:
    """Yields a tar file of the files.

    The last entry is COMPLETE_MARKER, so an interrupted copy lacks the marker.
    """
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for name, _ in file_set.hashes:
                path = file_set.path.parent / name
                entry = tarfile.TarInfo(name)
                # The file must be readable by whichever user the container runs as.
                entry.mode = 0o755 if os.access(path, os.X_OK) else 0o644
                entry.size = path.stat().st_size
                with path.open("rb") as content:
                    archive.addfile(entry, content)
            file_set.require_unchanged()
            archive.addfile(tarfile.TarInfo(COMPLETE_MARKER))
        file.seek(0)
        yield file
