"""Starts headless Chromium in the worker's process tree, and reads its CPU time and memory."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time

from .channel import RunnerError
from .protocol import BrowserJob
from .system import read_field, read_text

_EXECUTABLES = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
)
_ARGUMENTS = (
    *("--headless", "--no-first-run", "--no-default-browser-check", "--disable-extensions"),
    *("--password-store=basic", "--use-mock-keychain", "--mute-audio", "--log-level=2"),
    # The browser may fetch nothing except the page, which is on the loopback address.
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-proxy-server", "--disable-breakpad", "--disable-default-apps"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Chromium would treat a paused process as hung, and a headless page as a background tab.
    *("--disable-gpu-watchdog", "--disable-hang-monitor", "--disable-renderer-backgrounding"),
    "--disable-background-timer-throttling",
    # A container's /dev/shm is too small for Chromium.
    "--disable-dev-shm-usage",
)
_GPU_ARGUMENTS = ("--ignore-gpu-blocklist", "--enable-unsafe-swiftshader", "--enable-unsafe-webgpu")
_PROCESS_CPU_CLOCK = 2


def _find_executable(name: str | None) -> str:
    executable = next(filter(None, map(shutil.which, [name] if name else _EXECUTABLES)), None)
    if not executable:
        raise RunnerError(
            f"there is no {name or 'Chromium or Chrome'} here. Install Chromium, give its path in "
            "`browser`, or use launcher: docker."
        )
    return executable


class Chromium:
    """A headless browser that shows one URL."""

    def __init__(self, browser: BrowserJob, url: str, gpu: bool) -> None:
        executable = _find_executable(browser["program"])
        home = os.path.abspath(tempfile.mkdtemp(prefix="web-", dir="."))
        # Chromium's sandbox cannot start as root, or without privileges that a container lacks.
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        command = [
            *(executable, *_ARGUMENTS, f"--user-data-dir={home}"),
            *(_GPU_ARGUMENTS if gpu else ["--disable-gpu"]),
            *(["--no-sandbox"] if is_root or browser["in_container"] else []),
            *(*browser["arguments"], url),
        ]
        folder_variables = ("TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            env={**os.environ, **dict.fromkeys(folder_variables, home)},
        )
        self._pids: set[int] = set()
        self._peak = 0

    def find_processes(self) -> None:
        """Updates the set of processes that `cpu_ns` and `peak_bytes` read."""
        if sys.platform == "linux":
            from .process_tree.linux import descendants

            # The worker's parent, a subreaper, has adopted the browser's detached processes.
            self._pids = descendants(os.getppid()) - {os.getpid()}

    def cpu_ns(self) -> dict[int, int]:
        """Returns the CPU time of each process, or an empty dict outside Linux.

        The times are not summed, since a process may end between two readings.
        """
        cpu_ns_by_pid = {}
        for pid in self._pids:
            with contextlib.suppress(OSError):
                cpu_ns_by_pid[pid] = time.clock_gettime_ns(~pid << 3 | _PROCESS_CPU_CLOCK)
        return cpu_ns_by_pid

    def peak_bytes(self) -> int | None:
        """Returns the highest memory use that any call of this method has seen.

        The processes share the pages of the executable, so those pages count only once.
        """
        statuses = [read_text(f"/proc/{pid}/status") for pid in self._pids]

        def sizes(name: str) -> list[int]:
            return [int((read_field(status, name) or "0").split()[0]) * 1024 for status in statuses]

        current_bytes = sum(sizes("RssAnon")) + max(sizes("RssFile"), default=0)
        self._peak = max(self._peak, current_bytes)
        return self._peak or None
