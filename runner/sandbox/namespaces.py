"""Implements the usual Linux sandbox: a throw-away overlay on all files, and loopback only.

The overlay works like bubblewrap's --tmp-overlay. That option needs bubblewrap 0.11, which is newer
than Ubuntu 24.04's, and the runner must work on a machine where nothing was installed for the
runner.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import socket
import stat
import struct
from pathlib import Path

from .. import processes
from ..process_tree.linux import fork_under_reaper
from ..system import read_field, read_text
from . import overlay
from .base import Sandbox, SandboxRequest
from .syscalls import call_libc

_NEW_MOUNTS, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
_MS_MOVE, _MS_PRIVATE_RECURSIVE = 0x2000, 0x44000
_CAP_SYS_ADMIN = 21
_CAPABILITY_VERSION = 0x20080522
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def _is_privileged() -> bool:
    return bool(
        int(read_field(read_text("/proc/self/status"), "CapEff") or "0", 16) >> _CAP_SYS_ADMIN & 1
    )


def _unshare(request: SandboxRequest) -> bool:
    """Enters new namespaces as their process 1. Returns whether a user namespace was needed."""
    user, group, needs_user_namespace = os.geteuid(), os.getegid(), not _is_privileged()
    network = 0 if request.allow_network else _NEW_NETWORK
    call_libc("unshare", _NEW_MOUNTS | _NEW_PIDS | network | _NEW_USERS * needs_user_namespace)
    if needs_user_namespace:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    call_libc("mount", None, "/", None, _MS_PRIVATE_RECURSIVE, None)
    fork_under_reaper()
    return needs_user_namespace


def is_available(request: SandboxRequest) -> bool:
    """Returns whether a trial in a child process succeeds.

    A trial is needed because Ubuntu 24.04 grants the namespaces and then denies every mount.
    """
    child = os.fork()
    if not child:
        code = 1
        try:
            _unshare(request)
            overlay.check_overlay_support(request.layer)
            call_libc("mount", "proc", "/proc", "proc", 0, None)
            code = 0
        finally:
            os._exit(code)
    return os.waitpid(child, 0)[1] == 0


def _start_loopback() -> None:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))


def _listening_sockets() -> list[str]:
    """Returns the paths of Unix sockets.

    A service behind a socket, such as a database or Docker, counts as network access.
    """
    rows = (line.split(None, 7) for line in read_text("/proc/net/unix").splitlines()[1:])
    paths = set()
    for path in {row[7] for row in rows if len(row) > 7 and row[7].startswith("/")}:
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.stat(path).st_mode):
                paths.add(os.path.realpath(path))
    return sorted(paths)


def _create_gpu_nodes() -> None:
    """Creates CUDA's device nodes with a setuid program, which CUDA cannot run in the sandbox."""
    if os.path.isdir("/proc/driver/nvidia") and not os.path.exists("/dev/nvidia-uvm"):
        processes.run_quietly(["nvidia-modprobe", "-u", "-c=0"])


def _drop_capabilities() -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    call_libc("capset", header, (ctypes.c_uint32 * 6)())


def enter(request: SandboxRequest) -> Sandbox:
    _create_gpu_nodes()
    sandbox, working_folder, sockets = Sandbox(request), os.getcwd(), _listening_sockets()
    # The GPU driver's daemons stay reachable.
    reachable = [path for path in sockets if request.allow_network or "nvidia" in path]
    writable = [] if request.allow_writes or _is_privileged() else overlay.writable_folders(request)
    has_user_namespace = _unshare(request)
    root = ""
    if not request.allow_writes:
        view = overlay.OverlayView(request.layer, writable, has_user_namespace)
        root, sandbox.written = view.build(request.persistent_folders), view.written
        sandbox.scratch, sandbox.discards_writes = working_folder, True
    for path in sockets:
        with contextlib.suppress(OSError):
            os.stat(path)
            overlay.bind_mount(path if path in reachable else os.devnull, root + path)
    call_libc("mount", "proc", f"{root}/proc", "proc", 0, None)
    if root:
        os.chdir(root)
        call_libc("mount", ".", "/", None, _MS_MOVE, None)
        os.chroot(".")
    os.chdir(working_folder)
    if not request.allow_network:
        _start_loopback()
    if has_user_namespace:
        _drop_capabilities()
    # Fork again: process 1 ignores signals and adopts orphans, which would surprise user code.
    fork_under_reaper()
    return sandbox
