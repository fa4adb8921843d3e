"""Checks that an output path or the cache is writable before any work is done."""

import errno
import os
import uuid
from pathlib import Path

from matrix.errors import UnwritablePathError

# The suffix of a temporary file that is being written or deleted. Readers of a folder ignore it.
PARTIAL_SUFFIX = ".partial"


def why_unwritable(path: Path) -> str | None:
    """Returns why a file or folder cannot be written or created, or None if it can.

    The check leaves no file behind.
    """
    absolute = path.absolute()
    nearest = next(filter(os.path.exists, (absolute, *absolute.parents)), absolute)
    if nearest == absolute and os.path.exists(absolute) and not absolute.is_dir():
        return None if os.access(absolute, os.W_OK) else os.strerror(errno.EACCES)
    # On Windows and on network shares, only a real write gives a reliable answer.
    probe = nearest / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        return error.strerror or str(error)
    return None


def require_writable(path: Path, fix: str = ("Choose another path with --out.")) -> None:
    if reason := why_unwritable(path):
        raise UnwritablePathError(f"cannot write {path.absolute()}: {reason}. {fix}")


def require_writable_cache(folder: Path) -> None:
    """Raises if a cache folder is not writable.

    Call this only just before adding to the cache, so that a complete cache may be read-only.
    """
    require_writable(
        folder, "This path is in the cache: set MATRIX_CACHE to a folder that you can write to."
    )
