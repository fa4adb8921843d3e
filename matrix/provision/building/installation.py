"""A folder of installed packages in the cache, which a cleaner or a user may have eaten into."""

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
    """Several builds may find the same harm, and run side by side."""
    machine.make_empty(folder)


def _has_read_only_uv_cache(machine: Machine) -> bool:
    output = isinstance(machine, LocalMachine) and machine.command_output(
        [machine.uv, "cache", "dir", "--color=never"]
    )
    return bool(output and why_unwritable(Path(output.strip())))


class CachedInstallation:
    def __init__(self, machine: Machine, folder: PurePath, python: CommandWords) -> None:
        self.machine = machine
        self._folder = folder
        self._marker = folder / COMPLETE_MARKER
        # Without `site`, so that no package runs.
        self._inventory = [*python, "-I", "-S", "-c", read_build_script("inventory.py")]

    @functools.cached_property
    def _state(self) -> str:
        if not self.machine.paths_exist(self._marker):
            return "absent"
        output = self.machine.command_output([*self._inventory, "check", self._marker])
        return (output or "").strip().rpartition("\n")[2] or "missing"

    @property
    def is_intact(self) -> bool:
        return self._state == "whole"

    @functools.cached_property
    def uv_variables(self) -> dict[str, str]:
        """uv gets a cache inside ours once its usual one is read-only or has been harmed."""
        private_cache = self.machine.cache_folder("venvs") / "uv"
        # uv links its cache's files, so one that was changed here is changed there too.
        if self._state == "changed":
            with _emptying_lock:
                _empty_once(self.machine, private_cache)
        needs_private_cache = self.machine.paths_exist(private_cache) or _has_read_only_uv_cache(
            self.machine
        )
        return {"UV_CACHE_DIR": str(private_cache)} if needs_private_cache else {}

    @contextlib.contextmanager
    def recreate(self, log: BuildLog) -> Iterator[None]:
        """One that is cut short gets no marker, and starts again."""
        if isinstance(self.machine, LocalMachine):
            require_writable_cache(Path(self._folder))
        if self._state != "absent":
            log.add(f"{self._folder} has {self._state} files, so it is built again.\n")
        self.machine.make_empty(self._folder)
        yield
        log.run(self.machine.invocation([*self._inventory, "record", self._marker], {}))
        del self._state
