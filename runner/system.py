"""Reads and sets this process's limits, cores, memory use and CPU mitigations."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import sys
from pathlib import Path

from .channel import RunnerError

_PR_SET_SPECULATION_CTRL = 53
_SPECULATION_ON, _SPECULATION_OFF = 2, 4
_NO_LIMIT = 2**60


def read_text(path: str | Path) -> str:
    """Returns a file's text without surrounding whitespace, or "" if the file cannot be read."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def read_field(text: str, name: str) -> str:
    """Returns the value in a `name: value` or `name value` line, or "" if there is no such line."""
    match = re.search(rf"(?m)^{re.escape(name)}(?:[ \t]*:[ \t]*| )(.*)$", text)
    return match.group(1).strip() if match else ""


def _field_bytes(text: str, name: str) -> int | None:
    """Returns the number of bytes in a field that is given in kilobytes."""
    value = read_field(text, name)
    return int(value.split()[0]) * 1024 if value else None


@functools.lru_cache(maxsize=None)
def _cgroup_folders(controller: str) -> list[Path]:
    """Returns this process's cgroup and its ancestors, innermost first, for cgroup v1 or v2."""
    folders = []
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = Path("/sys/fs/cgroup", controllers)
            cgroup = Path(path.lstrip("/"))
            folders += [root / part for part in (cgroup, *cgroup.parents) if (root / part).is_dir()]
    return folders


def cpu_quota() -> tuple[float, float, Path] | None:
    """Returns the tightest CPU quota as its cores, its period in seconds and its cgroup."""
    quotas = []
    for folder in _cgroup_folders("cpu"):
        v1_values = [
            read_text(folder / "cpu.cfs_quota_us"),
            read_text(folder / "cpu.cfs_period_us"),
        ]
        quota, period = read_text(folder / "cpu.max").split() or v1_values
        if quota.isdigit():
            quotas.append((int(quota) / int(period), int(period) / 1e6, folder))
    return min(quotas, default=None)


def thread_ids(process: int | str) -> list[str]:
    try:
        return os.listdir(f"/proc/{process}/task")
    except OSError:
        return []


def memory_limit() -> int | None:
    """Returns the tightest cgroup memory limit in bytes, or None if there is no limit."""
    limits = [
        read_text(folder / "memory.max") or read_text(folder / "memory.limit_in_bytes")
        for folder in _cgroup_folders("memory")
    ]
    return min((int(n) for n in limits if n.isdigit() and int(n) < _NO_LIMIT), default=None)


def oom_kills() -> int:
    """Returns how many processes of this cgroup were killed for running out of memory."""
    for folder in _cgroup_folders("memory"):
        events = read_text(folder / "memory.events") or read_text(folder / "memory.oom_control")
        if events:
            return int(read_field(events, "oom_kill") or 0)
    return 0


def allowed_cores() -> list[int] | None:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def pin_to_cores(cores: list[int]) -> None:
    """Restricts every thread of this process to the given cores."""
    allowed = allowed_cores()
    if allowed is None:
        raise RunnerError("affinity cannot be set on this system. Remove the `affinity` setting.")
    try:
        os.sched_setaffinity(0, cores)
    except OSError as error:
        raise RunnerError(
            f"affinity {cores} is outside the cores allowed here, {allowed}."
        ) from error
    for thread in thread_ids("self"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def require_preloaded(for_command: bool) -> None:
    """Raises RunnerError if a library in LD_PRELOAD is not loaded, since the loader only warns."""
    if sys.platform != "linux":
        return
    for library in filter(None, re.split(r"[:\s]", os.environ.get("LD_PRELOAD", ""))):
        try:
            ctypes.CDLL(library, os.RTLD_NOLOAD)
        except OSError as error:
            # A command may use another C library than this Python, so the file only has to exist.
            if not (for_command and os.path.isfile(library)):
                raise RunnerError(
                    f"LD_PRELOAD: {library} was not loaded. Install the library in this "
                    "environment, and "
                    "give its full path in the environment."
                ) from error


def run_queue_wait_ms() -> float | None:
    """Returns how long the main thread has waited for a core while it was ready to run."""
    schedstat = read_text("/proc/self/schedstat").split()
    return int(schedstat[1]) / 1e6 if schedstat and int(schedstat[2]) else None


def runnable_ns(thread: int) -> int | None:
    """Returns how long a thread of this process has been running or ready to run."""
    schedstat = read_text(f"/proc/self/task/{thread}/schedstat").split()
    return int(schedstat[0]) + int(schedstat[1]) if schedstat and int(schedstat[2]) else None


def ssbd_state() -> str:
    """Returns the state of Speculative Store Bypass Disable (SSBD): `on`, `off` or `unknown`."""
    state = read_field(read_text("/proc/self/status"), "Speculation_Store_Bypass")
    return "on" if "mitigated" in state else "off" if "vulnerable" in state else "unknown"


def set_ssbd(on: bool) -> None:
    if sys.platform == "linux":
        mode = _SPECULATION_OFF if on else _SPECULATION_ON
        ctypes.CDLL(None).prctl(_PR_SET_SPECULATION_CTRL, 0, mode, 0, 0)
    if (ssbd_state() == "on") != on:
        raise RunnerError(
            f"ssbd cannot be switched {'on' if on else 'off'} here. Switching needs Linux, a "
            "processor "
            "that supports SSBD, and nothing that forces SSBD on (such as seccomp before "
            "Linux 5.16)."
        )


if sys.platform == "win32":

    def resident_bytes() -> tuple[int | None, int | None]:
        # PROCESS_MEMORY_COUNTERS: two 32-bit fields, then the peak and the current working set.
        counters = (ctypes.c_uint64 * 9)()
        kernel = ctypes.WinDLL("kernel32")
        kernel.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return counters[2] or None, counters[1] or None

    def available_bytes() -> int | None:
        # MEMORYSTATUSEX: the structure's size, then the total and the available physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return status[2] or None

else:
    import resource

    def peak_bytes(usage: resource.struct_rusage) -> int:
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def resident_bytes() -> tuple[int | None, int | None]:
        """Returns this process's current and peak resident memory."""
        status = read_text("/proc/self/status")
        now, peak = _field_bytes(status, "VmRSS"), _field_bytes(status, "VmHWM")
        return now, peak or peak_bytes(resource.getrusage(resource.RUSAGE_SELF))

    def available_bytes() -> int | None:
        return _field_bytes(read_text("/proc/meminfo"), "MemAvailable")
