"""Pauses, resumes, kills and counts every descendant of a worker. Each system has a module.

The supervisor calls `start`. The worker calls `adopt_descendants`, and later `children_usage`.
"""

from __future__ import annotations

import importlib
import subprocess
import sys
from typing import Any, Protocol, cast

from .base import ProcessTree, ProcessUsage

_MODULES = {"linux": "linux", "win32": "windows", "darwin": "macos"}


class _SystemModule(Protocol):
    def start(
        self, command: list[str], **options: Any
    ) -> tuple[subprocess.Popen[bytes], ProcessTree]:
        """Starts a worker. `options` are those of `Popen`."""

    def adopt_descendants(self) -> None:
        """Makes sure that no descendant of this worker can leave its tree."""

    def children_usage(self) -> ProcessUsage:
        """The usage of this worker's descendants, whether they are alive or have ended."""


# Any other POSIX system has `ps` too, which is all that macOS's module needs.
SYSTEM = cast(
    _SystemModule, importlib.import_module(f"{__name__}.{_MODULES.get(sys.platform, 'macos')}")
)

__all__ = ["SYSTEM", "ProcessTree", "ProcessUsage"]
