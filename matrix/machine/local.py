"""This machine: its cache folder and its timing lock."""

import contextlib
import hashlib
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from matrix.progress import Progress

CACHE_PARTS = ("files", "hub", "venvs", "tensorrt")


def cache_folder(part: str) -> Path:
    assert part in CACHE_PARTS
    root = os.environ.get("MATRIX_CACHE") or platformdirs.user_cache_dir("repro-matrix")
    return Path(root).absolute() / part


def _lock_path() -> Path:
    shared = Path(tempfile.gettempdir(), "repro-matrix", "timing.lock")
    return Path(os.environ.get("MATRIX_LOCK") or shared)


def lock_identity() -> str:
    """The same for every process that takes turns with this one."""
    return hashlib.sha256(f"{socket.gethostname()}:{_lock_path()}".encode()).hexdigest()[:12]


def waiting_for(machine: str) -> str:
    return (
        f"Waiting: another matrix run is building or timing on {machine}, "
        "and each would spoil the other's timings."
    )


@contextlib.contextmanager
def exclusive(progress: Progress) -> Iterator[None]:
    """Held to build and to measure: either would spoil another run's timings."""
    import filelock

    path = _lock_path()
    with contextlib.suppress(FileExistsError):
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o777)
    lock = filelock.FileLock(path, mode=0o666, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.note(waiting_for("this machine"))
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
