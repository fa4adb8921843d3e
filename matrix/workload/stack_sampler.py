"""Finds the py-spy executable, which is sent to an environment to sample Python stacks."""

import functools
import sys
from importlib import metadata
from pathlib import Path

from matrix.machine.file_set import FileSet, file_set_of


@functools.cache
def stack_sampler() -> FileSet | None:
    """Returns the executable of the installed py-spy package, or None if there is none for Linux.

    The Linux build is statically linked, so it runs in any image of the same architecture.
    """
    try:
        files = metadata.files("py-spy") if sys.platform == "linux" else None
    except metadata.PackageNotFoundError:
        return None
    paths = (Path(file.locate()).resolve() for file in files or () if file.name == "py-spy")
    return next((file_set_of(path) for path in paths if path.is_file()), None)
