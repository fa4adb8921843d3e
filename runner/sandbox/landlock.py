"""Implements the sandbox for a Linux that restricts user namespaces, such as Ubuntu 24.04.

Landlock denies writes outside a throw-away folder. That folder holds a copy of the working folder,
and replaces the home and temporary folders. A seccomp filter denies the network.
"""

from __future__ import annotations

import collections
import contextlib
import os
import struct
import tempfile
from pathlib import Path

from .. import folders
from ..system import read_field, read_text
from . import seccomp
from .base import Sandbox, SandboxRequest
from .syscalls import call_libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_QUERY_VERSION, _PATH_BENEATH = 1, 1
_PR_SET_NO_NEW_PRIVS = 38
# Landlock version 3 is the first that covers truncation.
_MIN_VERSION = 3
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
# The rights to write, remove, create, move and truncate.
_ALL_WRITES = _WRITE_FILE | (1 << 15) - (1 << 4)
_MAX_COPIED_FILES, _MAX_TOTAL_BYTES = 20_000, 2**30
# A folder with one of these entries is a Python environment, a run, a repository or a cache.
_LINK_ONLY_MARKERS = {"pyvenv.cfg", "conda-meta", "samples.jsonl", "HEAD", "CACHEDIR.TAG"}
_HOME_SUBFOLDERS = ("", ".cache", ".config", ".local/share", ".local/state")
_NOTE = (
    "User namespaces are not available here, so the sandbox used Landlock. The work could "
    "write only to a "
    "copy of its folder, and to new files in its home and temporary folders."
)


def is_available(request: SandboxRequest) -> bool:
    try:
        version = call_libc("syscall", _CREATE_RULESET, None, 0, _QUERY_VERSION)
    except OSError:
        version = 0
    return seccomp.is_available() and (request.allow_writes or version >= _MIN_VERSION)


def _copy_folder(source: str, target: str) -> None:
    """Copies a folder, but links to the virtualenvs, repositories and results inside it.

    Whatever would exceed the limits on file count and total size is also linked instead of copied.
    """
    pending, files, size = collections.deque([(source, target)]), 0, 0
    while pending:
        source_folder, target_folder = pending.popleft()
        names = (
            set(os.listdir(source_folder))
            if os.access(source_folder, os.R_OK | os.X_OK)
            else _LINK_ONLY_MARKERS
        )
        is_full = files + len(names) > _MAX_COPIED_FILES or size > _MAX_TOTAL_BYTES
        if source_folder != source and (is_full or names & _LINK_ONLY_MARKERS):
            os.symlink(source_folder, target_folder)
            continue
        os.makedirs(target_folder, exist_ok=True)
        for entry in os.scandir(source_folder):
            copy = os.path.join(target_folder, entry.name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), copy)
            elif entry.is_dir() and not target.startswith(f"{entry.path}/"):
                pending.append((entry.path, copy))
            elif entry.is_file() and os.access(entry.path, os.R_OK) and size <= _MAX_TOTAL_BYTES:
                folders.copy_or_link(entry.path, copy)
                files, size = files + 1, size + os.lstat(copy).st_size
            else:
                os.symlink(entry.path, copy)


def _create_substitute_folders(root: str, folder: str | None) -> dict[str, str]:
    """Creates substitutes for the working folder, the home folder and the temporary folder.

    Returns the environment variables that point to the substitutes. Links keep paths such as
    ../model.onnx working.
    """
    home = os.path.realpath(os.path.expanduser("~"))
    if folder:
        _copy_folder(folder, root + folder)
    needed = [Path(home, name) for name in _HOME_SUBFOLDERS] + ([Path(folder)] if folder else [])
    created = []
    for path in sorted({part for target in needed for part in (target, *target.parents)}):
        # A link in the path leads to the real folder, where nothing may be created.
        if os.path.realpath(f"{root}{path}") == os.path.normpath(f"{root}{path}"):
            os.makedirs(f"{root}{path}", exist_ok=True)
            created.append(path)
    for path in created:
        folders.link_missing(str(path), f"{root}{path}")
    return {"HOME": root + home, "TMPDIR": tempfile.mkdtemp(dir=os.path.dirname(root))}


def _restrict(allowed: dict[str, int]) -> None:
    ruleset = call_libc("syscall", _CREATE_RULESET, struct.pack("Q", _ALL_WRITES), 8, 0)
    for path, rights in allowed.items():
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_PATH)
            call_libc(
                "syscall",
                _ADD_RULE,
                ruleset,
                _PATH_BENEATH,
                struct.pack("=Qi", rights, descriptor),
                0,
            )
            os.close(descriptor)
    call_libc("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


class LandlockSandbox(Sandbox):
    """A sandbox made of Landlock rules and seccomp filters."""

    def seal(self) -> None:
        # A command's build step runs in the sandbox before `seal`. With this filter in place, a
        # linker could not mark its output as executable.
        if not self.request.allow_writes:
            seccomp.ignore_metadata_changes()


def enter(request: SandboxRequest) -> Sandbox:
    sandbox = LandlockSandbox(request)
    had_filter = read_field(read_text("/proc/self/status"), "Seccomp") == "2"
    sandbox.facts["seccomp"] = "filter" if had_filter else "off"
    call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if not request.allow_writes:
        # `request.layer` is the throw-away folder.
        root = os.path.join(os.path.realpath(request.layer), "root")
        folder = request.folder and os.path.realpath(request.folder)
        os.environ.update(_create_substitute_folders(root, folder))
        tempfile.tempdir = None
        sandbox.folder, sandbox.written = folder and root + folder, [request.layer]
        sandbox.notes.append(_NOTE)
        # Semaphores are files in /dev/shm, and CUDA names its threads through /proc.
        fully_writable = dict.fromkeys(
            [request.layer, *request.persistent_folders, "/dev/shm"], _ALL_WRITES
        )
        _restrict({**fully_writable, **dict.fromkeys(["/dev", "/proc"], _WRITE_FILE | _TRUNCATE)})
    if not request.allow_network:
        seccomp.deny_network()
    return sandbox
