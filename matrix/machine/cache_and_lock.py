"""This machine: its cache folder and its timing lock."""

import contextlib
import hashlib
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from matrix.machine import lock_holder
from matrix.progress import Progress

CACHE_PARTS = ("files", "hub", "venvs", "tensorrt")
# Every WSL2 distribution runs on one kernel, and has this folder in common with the others.
_SHARED_IN_WSL = "/mnt/wsl"


def cache_folder(part: str) -> Path:
    assert part in CACHE_PARTS
    root = os.environ.get("MATRIX_CACHE") or platformdirs.user_cache_dir("repro-matrix")
    return Path(root).absolute() / part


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
    """The same for every process that takes turns with this one, and for no other."""
    lock = _lock_paths()[0]
    # Two WSL2 distributions, or two CI jobs, can share a host name and each have a /tmp.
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
    """Held to build and to measure: either would spoil another run's timings."""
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
