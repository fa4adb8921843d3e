"""In a container the launcher has confined the work already."""

from __future__ import annotations

import re

from .. import folders
from .base import Sandbox

# The kernel's and matrix's own folders, and installed software, which is slow to list.
_SKIPPED_FOLDERS = re.compile(
    r"/(proc|sys|dev|matrix|matrix-scratch|portable)|/usr/(local/)?(lib\w*|include|share|cuda.*)"
    r"|.*/(site|dist)-packages"
)


class ContainerSandbox(Sandbox):
    def state(self) -> set[object]:
        if self.request.allow_writes:
            return set()
        return folders.folder_signature(["/"], lambda path: bool(_SKIPPED_FOLDERS.fullmatch(path)))
