"""Finds out that a place cannot be written before any work is spent on it."""

import errno
import os
import uuid
from pathlib import Path

from matrix.errors import UnwritablePathError

# The suffix of a file that is on its way in or out, and is no content of its folder.
PARTIAL_SUFFIX = ".partial"


def why_unwritable(path: Path) -> str | None:
    """Why this file or folder cannot be written or made. It leaves nothing behind."""
    absolute = path.absolute()
    nearest = next(filter(os.path.exists, (absolute, *absolute.parents)), absolute)
    if nearest == absolute and os.path.exists(absolute) and not absolute.is_dir():
        return None if os.access(absolute, os.W_OK) else os.strerror(errno.EACCES)
    # Only a real write tells, on Windows and on a network share.
    probe = nearest / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        return error.strerror or str(error)
    return None


def require_writable(path: Path, fix: str = "Name another place with --out.") -> None:
    if reason := why_unwritable(path):
        raise UnwritablePathError(f"cannot write {path.absolute()}: {reason}. {fix}")


def require_writable_cache(folder: Path) -> None:
    """Asked only where something must be added, so a cache that has it all may be read-only."""
    require_writable(
        folder, "That is in the cache: set MATRIX_CACHE to a folder that you can write."
    )
