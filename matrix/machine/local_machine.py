"""Implements `Machine` for the computer on which matrix itself runs."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path, PurePath

from matrix.machine import cache_and_lock
from matrix.machine.base import BOOT_ID_PATH, CommandWords, Invocation, Machine
from matrix.machine.daemon import DockerDaemon
from matrix.machine.file_set import FileSet
from matrix.progress import Progress


class LocalMachine(Machine):
    name = "this machine"
    is_windows = sys.platform == "win32"

    def __init__(self, daemon: DockerDaemon) -> None:
        self.daemon = daemon

    @property
    def identity(self) -> str:
        return Path(BOOT_ID_PATH).read_text().strip() if os.path.exists(BOOT_ID_PATH) else "here"

    @property
    def python(self) -> str:
        return sys.executable

    @property
    def uv(self) -> str:
        import uv

        return uv.find_uv_bin()

    def cache_folder(self, part: str) -> PurePath:
        return cache_and_lock.cache_folder(part)

    def invocation(self, command: CommandWords, variables: dict[str, str]) -> Invocation:
        return Invocation(list(map(str, command)), variables)

    def interactive_command(
        self, command: CommandWords, without: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        return list(map(str, command)), {k: v for k, v in os.environ.items() if k not in without}

    def upload(self, file_set: FileSet) -> str:
        return str(file_set.path)

    def paths_exist(self, *paths: PurePath) -> bool:
        return all(map(os.path.exists, paths))

    def remove(self, folder: PurePath) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def make_empty(self, folder: PurePath) -> None:
        self.remove(folder)
        os.makedirs(folder)

    def timing_lock(self, progress: Progress) -> AbstractContextManager[None]:
        return cache_and_lock.local_timing_lock(progress)
