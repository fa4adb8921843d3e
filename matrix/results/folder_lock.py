"""Ensures that only one process at a time writes to a run folder."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matrix import interrupts
from matrix.machine.file_set import text_hash
from matrix.progress import Progress


@contextlib.contextmanager
def lock_run_folder(folder: Path, progress: Progress) -> Iterator[None]:
    """Holds the folder's lock. Lock before reading, or samples from another run could be missed."""
    import filelock

    # The lock file is not in the run folder, because a network share may not support locks.
    name = f"repro-matrix-{text_hash(os.path.normcase(folder.resolve()))[:24]}.lock"
    lock = filelock.FileLock(Path(tempfile.gettempdir(), name), mode=0o666)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.note(f"Waiting: another matrix run is adding to {folder}.")
        lock.acquire()
    interrupts.results_folders.append(folder)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.remove(lock.lock_file)
        lock.release()
