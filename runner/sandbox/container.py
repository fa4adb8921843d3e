"""Implements the sandbox inside a container, where the launcher has already confined the work."""

from __future__ import annotations

import re

from .. import folders
from .base import Sandbox, SandboxRequest

# These are the folders of the kernel and of matrix, and installed software that is slow to list.
_SKIPPED_FOLDERS = re.compile(
    r"/(proc|sys|dev|matrix|matrix-scratch|portable)|/usr/(local/)?(lib\w*|include|share|cuda.*)"
    r"|.*/(site|dist)-packages"
)


class ContainerSandbox(Sandbox):
    """Adds no restrictions, and detects changed files by listing the container's file system."""

    def __init__(self, request: SandboxRequest) -> None:
        super().__init__(request)
        self.discards_writes = not request.allow_writes

    def state(self) -> set[object]:
        if self.request.allow_writes:
            return set()
        return folders.folder_signature(["/"], lambda path: bool(_SKIPPED_FOLDERS.fullmatch(path)))
