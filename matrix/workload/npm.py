"""Downloads a browser engine's JavaScript library with npm, from the registry that npm is
set to.
"""

import functools
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from packaging.version import Version

from matrix import secrets
from matrix.engines.base import NpmLibrary
from matrix.errors import MatrixError
from matrix.machine.cache_and_lock import cache_folder
from matrix.machine.file_set import (
    COMPLETE_MARKER,
    FileSet,
    file_set_of,
    text_hash,
    write_atomically,
)
from matrix.machine.writable import require_writable_cache


def _run_npm(package: str, *arguments: str, folder: Path | None = None) -> str:
    npm = shutil.which("npm")
    if not npm:
        raise MatrixError(
            f"{package} is downloaded with npm, which is not on PATH. Install Node.js."
        )
    process = subprocess.run(
        [npm, "--loglevel=error", *arguments],
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if process.returncode:
        lines = [re.sub(r"^npm (error|ERR!) ", "", line) for line in process.stderr.splitlines()]
        reason = secrets.strip_url_credentials(" ".join(lines[:2]).rstrip("."))
        raise MatrixError(
            f"npm cannot fetch {package} ({reason}). "
            f"`npm view {package.rpartition('@')[0] or package} versions` lists the releases."
        )
    return process.stdout


def download_package(package: str, version: str, folder: Path) -> Path:
    """Downloads a package's archive into an empty folder, without running the package's scripts."""
    requirement = f"{package}@{version}"
    _run_npm(requirement, "pack", "--ignore-scripts", requirement, folder=folder)
    return next(folder.glob("*.tgz"))


def list_releases(package: str) -> list[str]:
    """Returns a package's releases, oldest first, without pre-releases."""
    releases = re.findall(
        r'"(\d+\.\d+\.\d+)"', _run_npm(package, "view", "--json", package, "versions")
    )
    return sorted(releases, key=Version)


@functools.cache
def _fetch_into_cache(
    library: str, files: tuple[tuple[str, str], ...], version: str, cache: Path
) -> FileSet:
    folder = cache / text_hash(repr(dict(files)), version)[:24] / library
    marker = folder.with_name(COMPLETE_MARKER)
    if folder.is_dir() and marker.is_file() and marker.read_text() != file_set_of(folder).digest:
        require_writable_cache(folder)
        shutil.rmtree(folder)
    if not folder.is_dir():
        require_writable_cache(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staging = Path(scratch, library)
            staging.mkdir()
            for package, pattern in files:
                path = download_package(package, version, Path(scratch))
                with tarfile.open(path) as archive:
                    for entry in archive:
                        match = re.fullmatch(f"package/dist/({pattern})", entry.name)
                        if match and entry.isfile() and (file := archive.extractfile(entry)):
                            (staging / match[1]).write_bytes(file.read())
                path.unlink()
            if not any(staging.glob("*.js")):
                raise MatrixError(
                    f"{package} {version} is too old for this device. Use a later version."
                )
            if not folder.is_dir():
                write_atomically(marker, file_set_of(staging).digest.encode())
                staging.rename(folder)
    return file_set_of(folder)


def fetch_library(library: NpmLibrary) -> FileSet:
    """Returns a folder in the cache with the library files that the browser page loads."""
    files, version = tuple(library.files.items()), library.version or "latest"
    return _fetch_into_cache(library.name, files, version, cache_folder("files"))
