"""Starts a server's command, and observes the server's processes through /proc."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO

from .. import processes, system
from ..channel import RunnerError
from ..ports import listening_sockets, socket_inodes
from ..process_tree import ProcessUsage, linux, posix
from ..system import read_field, read_text, thread_ids

_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_LOG_LINES, _LOG_BYTES = 8, 4096
_QUIET_INTERVAL_SECONDS = 0.001
# The time of day and the client's port, which differ between the log lines of equal requests.
_VARYING_TEXT = re.compile(r"\d\d:\d\d:\d\d([.,]\d+)?|(?<=127\.0\.0\.1:)\d{5}")


def without_repeats(lines: list[str]) -> list[str]:
    """Returns the log lines, with only the last copy of lines that repeat directly."""
    kept: list[str] = []
    for line in lines:
        kept.append(line)
        texts = [_VARYING_TEXT.sub("", text) for text in kept[-_LOG_LINES:]]
        for count in range(1, len(texts) // 2 + 1):
            if texts[-count:] == texts[-2 * count : -count]:
                del kept[-2 * count : -count]
                break
    return kept


def _stat(path: str) -> list[str]:
    """Returns the fields of a `stat` file from the third on, or [] if the process has gone."""
    return read_text(path).rpartition(")")[2].split()


def _cpu_ns(pid: int) -> int:
    """Returns a process's CPU time. The ticks in /proc are too coarse for one block."""
    try:
        # This is the clock id that clock_getcpuclockid(3) returns.
        return time.clock_gettime_ns(~pid << 3 | 2)
    except OSError:
        return 0


class ServerProcess:
    """A running server with all its descendants."""

    def __init__(
        self, command: list[str], variables: dict[str, str], generator: int | None
    ) -> None:
        """`generator` is the id of the load generator, if that process is a child of the worker."""
        self._others = {os.getpid(), generator}
        # These sockets belong to the services that the server depends on.
        self._earlier_sockets = {inode for _, _, inode in listening_sockets()}
        self._oom_kills = system.oom_kills()
        self._tail = b""
        try:
            self._process = subprocess.Popen(
                command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        except OSError as error:
            raise RunnerError(
                f"the server cannot start: {command[0]}: {error.strerror}. Install the program in "
                "this environment, or name another command after `--` (in a spec, `server.run`)."
            ) from error
        self.pid = self._process.pid
        self._log_thread = threading.Thread(
            target=self._copy_output, args=(self._process.stdout,), daemon=True
        )
        self._log_thread.start()

    def _copy_output(self, stream: IO[bytes]) -> None:
        while data := os.read(stream.fileno(), 65536):
            self._tail = (self._tail + data)[-_LOG_BYTES:]
            sys.stderr.buffer.write(data)
            sys.stderr.buffer.flush()
            # A server may log every request. Reading in batches keeps this thread off its cores.
            if len(data) < _LOG_BYTES:
                time.sleep(0.02)

    def pids(self) -> set[int]:
        """Returns the server's processes, including those that have detached themselves."""
        self._process.poll()
        return linux.descendants(os.getppid()) - self._others

    def kill(self) -> None:
        """Ends all processes of the server, and waits until they have released their ports."""
        while pids := self.pids():
            posix.send_signal(pids, signal.SIGKILL)
            time.sleep(_QUIET_INTERVAL_SECONDS)

    def ending(self) -> str | None:
        """Returns how the server has ended, or None if the server is running."""
        code = self._process.poll()
        # A command may put the server into the background, and then exit with 0.
        if code is None or (code == 0 and self.pids()):
            return None
        if system.oom_kills() > self._oom_kills:
            return "was killed for running out of memory"
        return processes.describe_exit(code)

    def log_tail(self) -> str:
        """Returns the last lines of the server's output."""
        self._log_thread.join(0.1)
        text = re.sub(r"\x1b\[[\d;]*m", "", self._tail.decode(errors="replace"))
        # The first line of a full buffer is cut, possibly in the middle of a credential.
        lines = text.splitlines()[len(self._tail) == _LOG_BYTES :]
        return "\n".join(without_repeats([line for line in lines if line.strip()])[-_LOG_LINES:])

    def ports(self) -> dict[int, bool]:
        """Returns the ports on which the server listens, and whether each needs IPv6."""
        sockets = [entry for entry in listening_sockets() if entry[2] not in self._earlier_sockets]
        inodes = socket_inodes(self.pids()) if sockets else set()
        # The descriptors of a process that has changed its user cannot be read.
        own = [entry for entry in sockets if entry[2] in inodes] or sockets
        return {port: is_ipv6 for port, is_ipv6, _ in own}

    def usage(self) -> ProcessUsage:
        """Returns the CPU time and the page faults of the server so far, without its memory."""
        user = kernel = faults = 0
        # The worker and its subreaper have the figures of the server's processes that have ended.
        reapers = (os.getpid(), os.getppid())
        for pid in (*self.pids(), *reapers):
            if not (fields := _stat(f"/proc/{pid}/stat")):
                continue
            _, own_kernel, ended_user, ended_kernel = (int(n) * _TICK_NS for n in fields[11:15])
            user, kernel, faults = user + ended_user, kernel + ended_kernel, faults + int(fields[8])
            if pid not in reapers:
                user += _cpu_ns(pid) - own_kernel
                kernel, faults = kernel + own_kernel, faults + int(fields[7])
        return ProcessUsage(user, kernel, faults)

    def memory(self) -> tuple[int, int]:
        """Returns the server's current memory, and the highest value that is known, in bytes."""
        pids = self.pids()
        statuses = [read_text(f"/proc/{pid}/status") for pid in pids]
        peaks = (int((read_field(text, "VmHWM") or "0").split()[0]) * 1024 for text in statuses)
        resident = sum(map(linux.proportional_memory, pids))
        return resident, max(resident, *peaks, 0)

    def is_working(self) -> bool:
        """Returns whether a thread of the server runs, waits for a core or waits for a disk."""
        return any(
            _stat(f"/proc/{pid}/task/{thread}/stat")[:1] in (["R"], ["D"])
            for pid in self.pids()
            for thread in thread_ids(pid)
        )

    def wait_until_idle(self, seconds: float, checks: int = 2) -> bool:
        """Waits until `checks` checks in a row find no work. Returns False after `seconds`."""
        deadline, passed = time.monotonic() + seconds, 0
        while (passed := 0 if self.is_working() else passed + 1) < checks:
            if not passed and time.monotonic() > deadline:
                return False
            time.sleep(_QUIET_INTERVAL_SECONDS * (1 if passed else 3))
        return True

    def memory_maps(self) -> str:
        return "\n".join(read_text(f"/proc/{pid}/maps") for pid in self.pids())

    def python(self) -> str | None:
        """Returns the Python that runs the server, or None if no process is a Python."""
        for pid in sorted(self.pids(), reverse=True):
            with contextlib.suppress(OSError):
                if Path(os.readlink(f"/proc/{pid}/exe")).name.startswith("python"):
                    # The first word keeps the path of a virtualenv, unless the process has renamed
                    # itself.
                    first = read_text(f"/proc/{pid}/cmdline").partition("\0")[0]
                    return first if Path(first).name.startswith("python") else "python3"
        return None
