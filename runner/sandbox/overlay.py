"""Builds a copy-on-write view of the whole file system, in the sandbox's mount namespace."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import os
import re
import shutil
import stat
import tempfile
from typing import Iterator, Sequence

from ..folders import MAX_COPIED_BYTES
from ..system import read_text
from .base import SandboxRequest
from .syscalls import call_libc

_MS_BIND_RECURSIVE = 0x5000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
# An ordinary user cannot write anywhere below these folders.
_SYSTEM_FOLDERS = (*_KERNEL_FOLDERS, "/usr", "/etc", "/boot", "/snap", "/nix", "/lib")
_MAX_SEARCHED_FOLDERS, _MAX_SEARCH_DEPTH = 2000, 4


def _mount_points() -> dict[str, str]:
    """Returns the type of the file system at each mount point."""
    types = {}
    for line in read_text("/proc/self/mountinfo").splitlines():
        path = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), line.split()[4])
        types[path] = line.partition(" - ")[2].split()[0]
    return types


def _is_below(path: str, folder: str) -> bool:
    return path != folder and path.startswith(folder.rstrip("/") + "/")


def writable_folders(request: SandboxRequest) -> list[str]:
    """Returns the outermost folders that this user may write to, as found by a short search.

    In a user namespace, overlayfs cannot copy up another user's folder, such as /var/lib in the
    path /var/lib/app. The view therefore creates the parents of each writable folder in advance.
    """
    usual_folders = [request.folder or ".", os.path.expanduser("~"), tempfile.gettempdir()]
    writable = [os.path.realpath(path) for path in usual_folders]
    # Network file systems are skipped, since listing them can take a long time.
    remote = {p for p, kind in _mount_points().items() if re.match("nfs|cifs|fuse|autofs|9p", kind)}
    pending = collections.deque(["/"])
    for _ in range(_MAX_SEARCHED_FOLDERS):
        with contextlib.suppress(OSError, IndexError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                path = entry.path
                if (
                    path in _SYSTEM_FOLDERS
                    or path in remote
                    or not entry.is_dir(follow_symlinks=False)
                ):
                    continue
                if os.access(path, os.W_OK):
                    writable.append(path)
                elif path.count("/") < _MAX_SEARCH_DEPTH:
                    pending.append(path)
    return writable


def bind_mount(source: str, target: str) -> None:
    if not os.path.lexists(target):
        os.close(os.open(target, os.O_CREAT))
    call_libc("mount", source, target, None, _MS_BIND_RECURSIVE, None)


def _bind_read_only(source: str, target: str) -> None:
    bind_mount(source, target)
    attributes = (ctypes.c_uint64 * 4)(_READ_ONLY)
    call_libc("syscall", _MOUNT_SETATTR, _AT_FDCWD, target, _AT_RECURSIVE, attributes, 32)


def _mount_tmpfs(target: str, options: str = "mode=755") -> None:
    call_libc("mount", "tmpfs", target, "tmpfs", 0, options)


def _mount_overlay(lower: str, layer: str, target: str, options: str) -> None:
    """Mounts an overlay.

    The folders are passed by file descriptor, since a comma or a colon in a path would break the
    mount options.
    """
    with contextlib.ExitStack() as descriptors:
        folders = {"lowerdir": lower, "upperdir": f"{layer}/upper", "workdir": f"{layer}/work"}
        for name, path in folders.items():
            descriptor = os.open(path, os.O_PATH)
            descriptors.callback(os.close, descriptor)
            options += f",{name}=/proc/self/fd/{descriptor}"
        call_libc("mount", "overlay", target, "overlay", 0, options)


def check_overlay_support(layer: str) -> None:
    """Raises OSError if this system cannot build an overlay view."""
    _mount_tmpfs(layer)
    for name in ("lower", "upper", "work", "view"):
        os.mkdir(f"{layer}/{name}")
    _mount_overlay(f"{layer}/lower", layer, f"{layer}/view", "userxattr")
    _bind_read_only(f"{layer}/lower", f"{layer}/view")


class OverlayView:
    """A view of the file system in which writes go to throw-away overlay layers."""

    def __init__(self, layer: str, writable: Sequence[str], has_user_namespace: bool) -> None:
        self._writable = writable
        # Only a privileged mount can rename a folder of the lower layer.
        self._options = "userxattr" if has_user_namespace else "redirect_dir=on"
        self._mounts = _mount_points()
        self._root, self._on_disk, self._in_memory = (
            os.path.join(layer, name) for name in ("root", "disk", "memory")
        )
        for folder in (self._root, self._on_disk, self._in_memory):
            os.mkdir(folder)
        _mount_tmpfs(self._in_memory)
        # The upper layers, by paths that stay valid after the view becomes the root.
        self.written: list[str] = []
        self._stores = {
            folder: f"/proc/self/fd/{os.open(folder, os.O_PATH)}"
            for folder in (self._on_disk, self._in_memory)
        }

    def _prepare_upper(self, folder: str, upper: str) -> None:
        """Creates the path to each writable folder in `upper`, with the real folders' modes."""
        for path in (folder, *(p for p in self._writable if _is_below(p, folder))):
            with contextlib.suppress(OSError):
                real_path, upper_path = folder, upper
                for name in os.path.relpath(path, folder).split("/"):
                    real_path, upper_path = (
                        os.path.join(real_path, name),
                        os.path.join(upper_path, name),
                    )
                    mode = stat.S_IMODE(os.stat(real_path).st_mode)
                    os.makedirs(upper_path, exist_ok=True)
                    os.chmod(upper_path, mode | stat.S_IRWXU)

    def _overlay(self, folder: str, store: str) -> bool:
        """Mounts an overlay of `folder` with its upper layer in `store`.

        Returns False on failure.
        """
        layer = tempfile.mkdtemp(dir=store)
        os.mkdir(f"{layer}/work")
        os.mkdir(f"{layer}/upper")
        self._prepare_upper(folder, f"{layer}/upper")
        try:
            _mount_overlay(folder, layer, self._root + folder, self._options)
        except OSError:
            return False
        self.written.append(f"{layer}/upper".replace(store, self._stores[store], 1))
        return True

    def _mounts_below(self, folder: str) -> Iterator[str]:
        """Returns the mount points below `folder` that are not inside another such mount point."""
        below = [path for path in self._mounts if _is_below(path, folder)]
        return (path for path in below if not any(_is_below(path, other) for other in below))

    def _rebuild(self, folder: str) -> None:
        """Recreates a folder in memory, and mirrors each of its entries separately.

        Without privileges, a folder that contains mount points cannot be the base of an overlay.
        """
        _mount_tmpfs(self._root + folder)
        self.written.append(folder)
        for entry in list(os.scandir(folder)):
            target = self._root + entry.path
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), target)
            elif entry.is_dir():
                os.mkdir(target)
                self._mirror(entry.path)
            elif entry.is_file():
                self._mirror_file(entry.path)

    def _mirror_file(self, path: str) -> None:
        with contextlib.suppress(OSError):
            if os.access(path, os.R_OK | os.W_OK) and os.path.getsize(path) <= MAX_COPIED_BYTES:
                shutil.copy2(path, self._root + path)
                return
        if os.access(path, os.R_OK):
            _bind_read_only(path, self._root + path)

    def _mirror(self, folder: str) -> None:
        """Adds a folder to the view, as an overlay if possible and otherwise read-only."""
        if folder in _KERNEL_FOLDERS or not os.access(folder, os.X_OK):
            return
        inner = list(self._mounts_below(folder))
        # A layer on disk keeps a write's cost realistic, but not every disk can hold a layer.
        if self._overlay(folder, self._on_disk) or self._overlay(folder, self._in_memory):
            for path in inner:
                if os.path.isdir(path):
                    self._mirror(path)
                elif os.path.isfile(path) and self._mounts[path] != "nsfs":
                    self._mirror_file(path)
        elif inner and os.access(folder, os.R_OK):
            self._rebuild(folder)
        else:
            _bind_read_only(folder, self._root + folder)

    def _mirror_shared_memory(self) -> None:
        """Mirrors /dev/shm in memory and at its real size, since both can affect speed."""
        store = f"{self._in_memory}/shm"
        os.mkdir(store)
        _mount_tmpfs(store, f"size={shutil.disk_usage('/dev/shm').total}")
        self._stores[store] = f"{self._stores[self._in_memory]}/shm"
        self._overlay("/dev/shm", store)

    def build(self, persistent_folders: Sequence[str]) -> str:
        """Builds the view and returns its root. Writes to `persistent_folders` are real."""
        self._mirror("/")
        # Device nodes work on a read-only mount, so a GPU remains usable.
        for folder in ("/sys", "/dev"):
            _bind_read_only(folder, self._root + folder)
        if os.path.isdir("/dev/shm") and not os.path.islink("/dev/shm"):
            self._mirror_shared_memory()
        for folder in map(os.path.realpath, persistent_folders):
            bind_mount(folder, self._root + folder)
        return self._root
