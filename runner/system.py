"""What the operating system says about this process: limits, memory and mitigations."""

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
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def read_field(text: str, name: str) -> str:
    match = re.search(rf"(?m)^{re.escape(name)}(?:[ \t]*:[ \t]*| )(.*)$", text)
    return match.group(1).strip() if match else ""


def _field_bytes(text: str, name: str) -> int | None:
    value = read_field(text, name)
    return int(value.split()[0]) * 1024 if value else None


@functools.lru_cache(maxsize=None)
def _cgroup_folders(controller: str) -> list[Path]:
    """This process's cgroup and its ancestors, innermost first, under cgroup v1 or v2."""
    folders = []
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = Path("/sys/fs/cgroup", controllers)
            cgroup = Path(path.lstrip("/"))
            folders += [root / part for part in (cgroup, *cgroup.parents) if (root / part).is_dir()]
    return folders


def cpu_quota() -> tuple[float, float, Path] | None:
    """The tightest quota: cores, its period in seconds, and the cgroup that sets it."""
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
    limits = [
        read_text(folder / "memory.max") or read_text(folder / "memory.limit_in_bytes")
        for folder in _cgroup_folders("memory")
    ]
    return min((int(n) for n in limits if n.isdigit() and int(n) < _NO_LIMIT), default=None)


def oom_kills() -> int:
    for folder in _cgroup_folders("memory"):
        events = read_text(folder / "memory.events") or read_text(folder / "memory.oom_control")
        if events:
            return int(read_field(events, "oom_kill") or 0)
    return 0


def allowed_cores() -> list[int] | None:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def pin_to_cores(cores: list[int]) -> None:
    allowed = allowed_cores()
    if allowed is None:
        raise RunnerError("affinity cannot be set on this system. Remove it.")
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
    """The loader only warns of a library that it cannot preload."""
    if sys.platform != "linux":
        return
    for library in filter(None, re.split(r"[:\s]", os.environ.get("LD_PRELOAD", ""))):
        try:
            ctypes.CDLL(library, os.RTLD_NOLOAD)
        except OSError as error:
            # A command's C library need not be this Python's.
            if not (for_command and os.path.isfile(library)):
                raise RunnerError(
                    f"LD_PRELOAD: {library} was not loaded. Install it in this environment, and "
                    "give its full path there."
                ) from error


def run_queue_wait_ms() -> float | None:
    """How long the main thread has been ready to run while others had the cores."""
    schedstat = read_text("/proc/self/schedstat").split()
    return int(schedstat[1]) / 1e6 if schedstat and int(schedstat[2]) else None


def runnable_ns(thread: int) -> int | None:
    """How long one of our threads has run, or been ready to run."""
    schedstat = read_text(f"/proc/self/task/{thread}/schedstat").split()
    return int(schedstat[0]) + int(schedstat[1]) if schedstat and int(schedstat[2]) else None


def ssbd_state() -> str:
    """`on`, `off` or `unknown`."""
    state = read_field(read_text("/proc/self/status"), "Speculation_Store_Bypass")
    return "on" if "mitigated" in state else "off" if "vulnerable" in state else "unknown"


def set_ssbd(on: bool) -> None:
    if sys.platform == "linux":
        mode = _SPECULATION_OFF if on else _SPECULATION_ON
        ctypes.CDLL(None).prctl(_PR_SET_SPECULATION_CTRL, 0, mode, 0, 0)
    if (ssbd_state() == "on") != on:
        raise RunnerError(
            f"ssbd cannot be switched {'on' if on else 'off'} here: it needs Linux, a processor "
            "that has it, and nothing that forces it (such as seccomp before Linux 5.16)."
        )


if sys.platform == "win32":

    def resident_bytes() -> tuple[int | None, int | None]:
        # PROCESS_MEMORY_COUNTERS: two 32-bit fields, then the peak and the present working set.
        counters = (ctypes.c_uint64 * 9)()
        kernel = ctypes.WinDLL("kernel32")
        kernel.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return counters[2] or None, counters[1] or None

    def available_bytes() -> int | None:
        # MEMORYSTATUSEX: its own size, then the total and the available physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return status[2] or None

else:
    import resource

    def peak_bytes(usage: resource.struct_rusage) -> int:
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def resident_bytes() -> tuple[int | None, int | None]:
        """Memory in use now, and at its peak."""
        status = read_text("/proc/self/status")
        now, peak = _field_bytes(status, "VmRSS"), _field_bytes(status, "VmHWM")
        return now, peak or peak_bytes(resource.getrusage(resource.RUSAGE_SELF))

    def available_bytes() -> int | None:
        return _field_bytes(read_text("/proc/meminfo"), "MemAvailable")
