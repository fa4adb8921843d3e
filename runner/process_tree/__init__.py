"""Pauses, resumes, kills and measures all descendants of a worker. Each system has a module.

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
    """The functions that the module for each operating system provides."""

    def start(
        self, command: list[str], **options: Any
    ) -> tuple[subprocess.Popen[bytes], ProcessTree]:
        """Starts a worker. `options` are passed to `Popen`."""

    def adopt_descendants(self) -> None:
        """Makes sure that no descendant of this worker can leave the worker's process tree."""

    def children_usage(self) -> ProcessUsage:
        """Returns the usage of this worker's descendants, whether they are alive or have ended."""


# Other POSIX systems use the macOS module, which needs only `ps`.
SYSTEM = cast(
    _SystemModule, importlib.import_module(f"{__name__}.{_MODULES.get(sys.platform, 'macos')}")
)

__all__ = ["SYSTEM", "ProcessTree", "ProcessUsage"]
