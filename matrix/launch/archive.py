"""Packs the runner into one zip file that any supported Python can start."""

import functools
import io
import zipfile
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

from matrix.machine.file_set import FileSet, store_in_cache

RUNNER_PACKAGE = "matrix_runner"
_MAIN = f"""\
import sys
import time

booted = time.time()
if sys.version_info < (3, 8):
    sys.exit("matrix needs Python 3.8 or later, and this one is " + sys.version.split()[0])
if sys.argv[1] == "worker":
    from {RUNNER_PACKAGE} import worker

    worker.main(booted)
elif sys.argv[1] == "load":
    from {RUNNER_PACKAGE}.server import generator

    generator.main(sys.argv[2:])
elif sys.argv[1] == "packages":
    from {RUNNER_PACKAGE}.server import description

    description.main()
else:
    from {RUNNER_PACKAGE} import supervisor

    supervisor.main(sys.argv[2:])
"""


def _sources(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry, f"{prefix}/{entry.name}")
        elif entry.is_file():
            yield f"{prefix}/{entry.name}", entry.read_bytes()


def runner_sources() -> dict[str, bytes]:
    """Returns the content of each file of the runner, by its path in the archive."""
    return dict(_sources(resources.files("matrix.runner"), RUNNER_PACKAGE))


@functools.cache
def runner_archive() -> FileSet:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in {"__main__.py": _MAIN.encode(), **runner_sources()}.items():
            # A ZipInfo has a fixed date, so the same sources give the same hash.
            archive.writestr(zipfile.ZipInfo(name), source)
    return store_in_cache("runner.pyz", buffer.getvalue())
