"""Tracks a folder of installed packages in the cache, and detects deleted or changed files."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from pathlib import Path, PurePath

from matrix.machine.base import CommandWords, Machine
from matrix.machine.file_set import COMPLETE_MARKER
from matrix.machine.local_machine import LocalMachine
from matrix.machine.writable import require_writable_cache, why_unwritable
from matrix.provision.building.build_log import BuildLog
from matrix.provision.building.context import read_build_script

_emptying_lock = threading.Lock()


@functools.cache
def _empty_once(machine: Machine, folder: PurePath) -> None:
    """Empties a folder once per process, because parallel builds may all find the same damage."""
    machine.make_empty(folder)


def _has_read_only_uv_cache(machine: Machine) -> bool:
    output = isinstance(machine, LocalMachine) and machine.command_output(
        [machine.uv, "cache", "dir", "--color=never"]
    )
    return bool(output and why_unwritable(Path(output.strip())))


class CachedInstallation:
    """A folder of installed packages, with a marker file that lists the files it must contain."""

    def __init__(self, machine: Machine, folder: PurePath, python: CommandWords) -> None:
        self.machine = machine
        self._folder = folder
        self._marker = folder / COMPLETE_MARKER
        # -S skips the `site` module, so that no code from an installed package runs.
        self._inventory = [*python, "-I", "-S", "-c", read_build_script("inventory.py")]

    @functools.cached_property
    def _state(self) -> str:
        """One of "absent" (never completed), "whole", "missing" (files deleted) or "changed"."""
        if not self.machine.paths_exist(self._marker):
            return "absent"
        output = self.machine.command_output([*self._inventory, "check", self._marker])
        return (output or "").strip().rpartition("\n")[2] or "missing"

    @property
    def is_intact(self) -> bool:
        return self._state == "whole"

    @functools.cached_property
    def uv_variables(self) -> dict[str, str]:
        """Variables that give uv a private cache if the default cache is read-only or damaged."""
        private_cache = self.machine.cache_folder("venvs") / "uv"
        # uv links files from its cache, so a file that changed here has changed in the cache too.
        if self._state == "changed":
            with _emptying_lock:
                _empty_once(self.machine, private_cache)
        needs_private_cache = self.machine.paths_exist(private_cache) or _has_read_only_uv_cache(
            self.machine
        )
        return {"UV_CACHE_DIR": str(private_cache)} if needs_private_cache else {}

    @contextlib.contextmanager
    def recreate(self, log: BuildLog) -> Iterator[None]:
        """Empties the folder, lets the caller install into it, and then writes the marker file.

        An interrupted installation has no marker, so the next run starts it again.
        """
        if isinstance(self.machine, LocalMachine):
            require_writable_cache(Path(self._folder))
        if self._state != "absent":
            log.add(f"{self._folder} has {self._state} files, so it is built again.\n")
        self.machine.make_empty(self._folder)
        yield
        log.run(self.machine.invocation([*self._inventory, "record", self._marker], {}))
        del self._state
