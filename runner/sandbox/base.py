"""What every kind of sandbox provides."""

from __future__ import annotations

import errno
import os
from dataclasses import dataclass
from typing import Sequence

from .. import folders

# Errors that a failed write gives in one sandbox or another, and hardly otherwise.
_WRITE_ERRORS = (errno.EROFS, errno.EXDEV, errno.EOVERFLOW, errno.EACCES, errno.EBUSY)
_NETWORK_ERRORS = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL)


@dataclass(frozen=True)
class SandboxRequest:
    # `program` or `command`, as the spec calls the work.
    setting: str
    allow_writes: bool
    allow_network: bool
    # An empty folder for the work's writes, which the supervisor removes.
    layer: str
    # The working folder of a program.
    folder: str | None
    # matrix's own folders, where writes must last.
    persistent_folders: Sequence[str]

    def flag(self, name: str) -> str:
        """How the user allows `writes` or `network`."""
        return f"--allow-{name} (in a spec, `{self.setting}.allow_{name}: true`)"


def _causes(error: BaseException | None) -> list[OSError]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return [cause for cause in chain if isinstance(cause, OSError)]


def _is_network_error(error: OSError) -> bool:
    is_lookup = type(error).__name__ in ("gaierror", "herror")
    return is_lookup or isinstance(error, ConnectionError) or error.errno in _NETWORK_ERRORS


class Sandbox:
    """By itself this confines nothing, which is right where the user has allowed everything."""

    def __init__(self, request: SandboxRequest) -> None:
        self.request = request
        # Where the program finds its working folder.
        self.folder = request.folder
        # The folders that take in its writes.
        self.written: list[str] = []
        # Facts of the fingerprint as they were before the sandbox changed them.
        self.facts: dict[str, str] = {}
        self.notes: list[str] = []

    def seal(self) -> None:
        """Adds the limits that a command's build step could not work under."""

    def state(self) -> set[object]:
        """A value that changes when the work changes a file that it will meet again."""
        return folders.folder_signature(self.written, skips=os.path.ismount)

    def blocked(self, error: BaseException) -> str | None:
        """Advice for an error that the sandbox has probably caused."""
        request, causes = self.request, _causes(error)
        if not request.allow_network and any(map(_is_network_error, causes)):
            return f"It runs without a network. To let it connect, add {request.flag('network')}."
        if not request.allow_writes and any(cause.errno in _WRITE_ERRORS for cause in causes):
            return (
                "The sandbox cannot take this write. To let it change your real files in every "
                f"launch, add {request.flag('writes')}."
            )
        return None

    @property
    def reminder(self) -> str:
        """For a failure of unknown cause. It is empty, or starts with a space."""
        request = self.request
        limits = [
            (request.allow_network, f"It has no network without {request.flag('network')}."),
            (request.allow_writes, f"Its writes are discarded without {request.flag('writes')}."),
        ]
        return "".join(f" {text}" for is_allowed, text in limits if not is_allowed)
