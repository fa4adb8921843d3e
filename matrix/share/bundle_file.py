"""Writes and unpacks a bundle's zip file. A bundle is checked before any file is unpacked."""

import hashlib
import os
import re
import shutil
import stat
import zipfile
import zlib
from pathlib import Path
from typing import Literal

from matrix.errors import MatrixError
from matrix.machine.file_set import file_hash, files_under
from matrix.results.parsing import parse_versioned_json
from matrix.results.samples import StoredModel

INDEX_FILE = "bundle.json"
# The folder in a bundle for the files that the spec names.
FILES_FOLDER = "files"
MAX_ENTRIES = 20_000
MAX_RESULT_BYTES = 2**29
MAX_FILE_BYTES = 2**33
_MAX_INDEX_BYTES = 2**23
_UNSAFE_NAME = re.compile(r"^/|[\\:\x00-\x1f]|(^|/)\.[. ]*(/|$)")
_DAMAGED_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
)


class BundleIndex(StoredModel):
    """The contents of bundle.json: what the bundle contains and what was left out."""

    format: Literal[1] = 1
    # Each file's SHA-256.
    contents: dict[str, str]
    # The files that the spec names but the bundle does not contain.
    left_out: list[str] = []
    # The models and data that were held back from source folders. The workload may not need them.
    withheld: list[str] = []


def _check_limits(path: Path, sizes: list[tuple[str, int]]) -> None:
    if len(sizes) > MAX_ENTRIES:
        raise MatrixError(f"{path} is too large: more than the limit of {MAX_ENTRIES:,} files.")
    spec_file_bytes = sum(size for name, size in sizes if name.startswith(f"{FILES_FOLDER}/"))
    for label, size, limit in (
        ("results", sum(size for _, size in sizes) - spec_file_bytes, MAX_RESULT_BYTES),
        ("model and other files", spec_file_bytes, MAX_FILE_BYTES),
        ("index", dict(sizes).get(INDEX_FILE, 0), _MAX_INDEX_BYTES),
    ):
        if size > limit:
            raise MatrixError(
                f"{path} is too large: {size / 2**20:,.0f} MiB of {label}, past the limit of "
                f"{limit // 2**20:,} MiB. Bundle a smaller run, or send large files separately."
            )


def pack_bundle(
    folder: Path, left_out: list[str], withheld: list[str], path: Path
) -> dict[str, int]:
    """Writes the folder and its index to a zip file, and returns the size of each file."""
    names = files_under(folder)
    _check_limits(path, [(name, (folder / name).stat().st_size) for name in names])
    for name in filter(_UNSAFE_NAME.search, names):
        raise MatrixError(f"{name} is not a valid file name on every system. Rename the file.")
    contents = {name: file_hash(folder / name) for name in names}
    index = BundleIndex(contents=contents, left_out=left_out, withheld=withheld)
    (folder / INDEX_FILE).write_text(index.model_dump_json(indent=1), "utf-8")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file:
            for name in (INDEX_FILE, *names):
                file.write(folder / name, name)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return {name: (folder / name).stat().st_size for name in (INDEX_FILE, *names)}


def _checked_index(path: Path, archive: zipfile.ZipFile) -> BundleIndex:
    entries = archive.infolist()
    _check_limits(path, [(entry.filename, entry.file_size) for entry in entries])
    for entry in entries:
        if _UNSAFE_NAME.search(entry.orig_filename) or stat.S_ISLNK(entry.external_attr >> 16):
            raise MatrixError(
                f"{path} is refused: {entry.orig_filename!r} is a link or a path that leads "
                "outside the bundle. Nothing was unpacked."
            )
        # For other compression methods, zipfile does not limit how much is decompressed at once.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MatrixError(
                f"{path} was repacked with another compression method. Use the original."
            )
    names = set(archive.namelist())
    if INDEX_FILE not in names:
        raise MatrixError(
            f"{path} is not a bundle: it has no {INDEX_FILE} at its top level. Make a bundle with "
            "`matrix bundle`, "
            "or unzip the file and name the run folder."
        )
    with archive.open(INDEX_FILE) as file:
        index = parse_versioned_json(BundleIndex, file.read(_MAX_INDEX_BYTES), str(path))
    for name in index.withheld:
        if _UNSAFE_NAME.search(name):
            raise MatrixError(f"{path} is refused: {name!r} leads outside the bundle.")
    for name in sorted(index.contents.keys() - names):
        raise MatrixError(f"{path} is damaged: {name!r} is missing. Get a new copy.")
    return index


def _extract(archive: zipfile.ZipFile, name: str, digest: str, folder: Path) -> None:
    target, checksum = folder / name, hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(name) as source, target.open("xb") as file:
        while chunk := source.read(2**20):
            checksum.update(chunk)
            file.write(chunk)
    if checksum.hexdigest() != digest:
        raise zipfile.BadZipFile(f"{name!r} does not match its checksum")
    if archive.getinfo(name).external_attr >> 16 & stat.S_IXUSR:
        target.chmod(0o755)


def check_output_archives(path: Path, folder: Path) -> None:
    """Checks the unpacked size of the output files, which are zip files that are read into
    memory.
    """
    for output_file in folder.glob("outputs/*"):
        if zipfile.is_zipfile(output_file):
            with zipfile.ZipFile(output_file) as archive:
                _check_limits(path, [("outputs", entry.file_size) for entry in archive.infolist()])


def unpack_bundle(path: Path, folder: Path, with_files: bool) -> BundleIndex:
    """Checks and unpacks a bundle. The files that the spec names are unpacked only `with_files`."""
    if path.is_dir():
        raise MatrixError(f"{path} is a folder. Name the zip file that `matrix bundle` made.")
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            index = _checked_index(path, archive)
            names = [
                entry
                for entry in index.contents
                if with_files or not entry.startswith(f"{FILES_FOLDER}/")
            ]
            if sum(archive.getinfo(name).file_size for name in names) > _free_bytes(folder):
                raise MatrixError(f"{path} is too large for {folder}. Set TMPDIR to a larger disk.")
            for name in names:
                _extract(archive, name, index.contents[name], folder)
            check_output_archives(path, folder)
        except (*_DAMAGED_ZIP_ERRORS, OSError) as error:
            raise MatrixError(
                f"{path} is damaged, cut short or not a zip file: {error}. Get a new copy."
            ) from error
    return index


def _free_bytes(folder: Path) -> int:
    os.makedirs(folder, exist_ok=True)
    return shutil.disk_usage(folder).free
