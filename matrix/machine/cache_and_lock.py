"""Locates the cache folder of the local machine, and takes its timing lock."""

import contextlib
import hashlib
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matrix.cache_root import cache_root
from matrix.machine import lock_holder
from matrix.progress import Progress

CACHE_PARTS = ("files", "hub", "venvs", "tensorrt", "commits")
# All WSL2 distributions run on one kernel and share this folder.
_SHARED_IN_WSL = "/mnt/wsl"


def cache_folder(part: str) -> Path:
    assert part in CACHE_PARTS
    return cache_root() / part


def _lock_paths() -> list[Path]:
    if override := os.environ.get("MATRIX_LOCK"):
        return [Path(override)]
    folders = [tempfile.gettempdir()]
    if os.access(_SHARED_IN_WSL, os.W_OK):
        folders.append(_SHARED_IN_WSL)
    return [Path(folder, "repro-matrix", "timing.lock") for folder in folders]


def _make_folder_for(lock: Path) -> None:
    with contextlib.suppress(FileExistsError):
        lock.parent.mkdir(parents=True)
        lock.parent.chmod(0o777)


def lock_identity() -> str:
    """Returns an id that is equal for exactly those processes that use the same timing lock."""
    lock = _lock_paths()[0]
    # The folder's inode is part of the id, because two WSL2 distributions or two CI jobs can share
    # a host name and still have separate /tmp folders.
    folder_id: tuple[int, ...] = ()
    with contextlib.suppress(OSError):
        _make_folder_for(lock)
        stat = lock.parent.stat()
        folder_id = stat.st_dev, stat.st_ino
    return hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{lock}:{folder_id}")).hexdigest()[
        :12
    ]


@contextlib.contextmanager
def local_timing_lock(progress: Progress) -> Iterator[None]:
    """Holds this machine's timing lock, and waits first if another run holds it.

    A run holds the lock while it builds or measures, because both disturb the timings of other
    runs.
    """
    import filelock

    with contextlib.ExitStack() as locks:
        for path in _lock_paths():
            _make_folder_for(path)
            lock = filelock.FileLock(path, mode=0o666, is_singleton=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                note = lock_holder.read_holder(path)
                progress.note(lock_holder.waiting_message("this machine", note))
                lock.acquire()
            locks.callback(lock.release)
            if lock.lock_counter == 1:
                locks.enter_context(lock_holder.record_holder(path))
        yield
