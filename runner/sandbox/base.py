"""Defines the request for a sandbox, and the base class of every kind of sandbox."""

from __future__ import annotations

import errno
import os
from dataclasses import dataclass
from typing import Sequence

from .. import folders

# A write that a sandbox blocks fails with one of these errors, which are otherwise rare.
_WRITE_ERRORS = (errno.EROFS, errno.EXDEV, errno.EOVERFLOW, errno.EACCES, errno.EBUSY)
_NETWORK_ERRORS = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL)


@dataclass(frozen=True)
class SandboxRequest:
    """What a sandbox must allow, and the folders that the sandbox works with."""

    # `program`, `server` or `command`, as the spec calls the work.
    setting: str
    allow_writes: bool
    allow_network: bool
    # An empty folder that receives the work's writes. The supervisor removes the folder.
    layer: str
    # The working folder of a program.
    folder: str | None
    # The folders of matrix itself, where writes must outlast the launch.
    persistent_folders: Sequence[str]
    # The work listens on ports, which must not be the ports of the user's machine.
    needs_private_network: bool = False

    def flag(self, name: str) -> str:
        """Returns text that names the flag and the spec key to allow `writes` or `network`."""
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
    """An active sandbox. This base class confines nothing, and is used when all is allowed."""

    def __init__(self, request: SandboxRequest) -> None:
        self.request = request
        # The path of the program's working folder inside the sandbox.
        self.folder = request.folder
        # The folders that receive the work's writes.
        self.written: list[str] = []
        # A writable folder for the runner's own files, which is removed with the launch.
        self.scratch = request.layer
        # Whether a write to any folder is discarded, and not only a write to `written`.
        self.discards_writes = False
        # The entries of the environment's description (see fingerprint.py) that the sandbox
        # changes. The values are from before the change, so the sandbox is not reported as a
        # difference between environments.
        self.facts: dict[str, str] = {}
        self.notes: list[str] = []

    def seal(self) -> None:
        """Adds the restrictions that must wait until a command's build step has finished."""

    def state(self) -> set[object]:
        """Returns a value that changes when the work changes a file that its next run would see."""
        return folders.folder_signature(self.written, skips=os.path.ismount)

    def blocked_advice(self, error: BaseException) -> str | None:
        """Returns advice if the sandbox has probably caused the error, or else None."""
        request, causes = self.request, _causes(error)
        if not request.allow_network and any(map(_is_network_error, causes)):
            return (
                f"The sandbox has no network. To allow connections, add {request.flag('network')}."
            )
        if not request.allow_writes and any(cause.errno in _WRITE_ERRORS for cause in causes):
            return (
                f"The sandbox does not support this write. To let the {request.setting} "
                f"change your real files in every launch, add {request.flag('writes')}."
            )
        return None

    @property
    def error_suffix(self) -> str:
        """The sandbox's restrictions, as text to append to an error of unknown cause.

        The text is empty or starts with a space.
        """
        request = self.request
        limits = [
            (
                request.allow_network,
                f"The sandbox has no network without {request.flag('network')}.",
            ),
            (
                request.allow_writes,
                f"The sandbox discards writes without {request.flag('writes')}.",
            ),
        ]
        return "".join(f" {text}" for is_allowed, text in limits if not is_allowed)
