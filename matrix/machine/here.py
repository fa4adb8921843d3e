"""This machine, as a `Machine`."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path, PurePath

from matrix.machine import local
from matrix.machine.base import BOOT_ID, Invocation, Machine, Words
from matrix.machine.daemon import Daemon
from matrix.machine.file_set import FileSet
from matrix.progress import Progress


class Here(Machine):
    name = "this machine"
    is_windows = sys.platform == "win32"

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon

    @property
    def identity(self) -> str:
        return Path(BOOT_ID).read_text().strip() if os.path.exists(BOOT_ID) else "here"

    @property
    def python(self) -> str:
        return sys.executable

    @property
    def uv(self) -> str:
        import uv

        return uv.find_uv_bin()

    def cache(self, part: str) -> PurePath:
        return local.cache_folder(part)

    def invocation(self, command: Words, variables: dict[str, str]) -> Invocation:
        return Invocation(list(map(str, command)), variables)

    def conversation(
        self, command: Words, without: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        return list(map(str, command)), {k: v for k, v in os.environ.items() if k not in without}

    def place(self, file_set: FileSet) -> str:
        return str(file_set.path)

    def exist(self, *paths: PurePath) -> bool:
        return all(map(os.path.exists, paths))

    def remove(self, folder: PurePath) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def make_empty(self, folder: PurePath) -> None:
        self.remove(folder)
        os.makedirs(folder)

    def exclusive(self, progress: Progress) -> AbstractContextManager[None]:
        return local.exclusive(progress)
