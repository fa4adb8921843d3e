"""Samples the addresses that a worker's threads execute, by pausing the worker and reading /proc.

The sampler runs in the supervisor, because a parent process needs no privilege for this.
"""

from __future__ import annotations

import contextlib
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from typing import Iterator

from ... import system
from ...protocol import AddressSamples

_MEAN_INTERVAL_SECONDS = 0.0006
_POLL_SECONDS = 0.00003
_MAX_POLLS = 200
# The sampling rate falls as the stops add up, which limits the samples of a slow inference.
_STOPS_TO_HALF_RATE = 200
# Every stop also wakes the sleeping threads, which then look busy for a moment. A thread counts
# only if it has used this much CPU time since its last sample.
_MIN_WORK_NS = 100_000


def _is_running(process: int, thread: str) -> bool:
    return (
        system.read_text(f"/proc/{process}/task/{thread}/stat").rpartition(") ")[2].startswith("R")
    )


def _cpu_ns(process: int, thread: str) -> int | None:
    schedstat = system.read_text(f"/proc/{process}/task/{thread}/schedstat").split()
    return (int(schedstat[0]) or None) if schedstat else None


def _position(process: int, thread: str) -> tuple[int, int] | None:
    """Waits for the thread to stop, and returns its address and system call number."""
    for _ in range(_MAX_POLLS):
        words = system.read_text(f"/proc/{process}/task/{thread}/syscall").split()
        if words != ["running"]:
            return (int(words[-1], 16), int(words[0])) if words else None
        time.sleep(_POLL_SECONDS)
    return None


def _unavailable_reason(process: int) -> str | None:
    if sys.platform != "linux":
        return "sampling needs Linux"
    try:
        with open(f"/proc/{process}/syscall") as file:
            file.read()
    except PermissionError:
        return "this system does not let a process inspect its child (kernel.yama.ptrace_scope)"
    except OSError:
        return "this kernel has no /proc/PID/syscall, as under gVisor"
    return None


def _sample(process: int, counts: Counter[tuple[int, int]], done: threading.Event) -> None:
    assert sys.platform != "win32"
    stops, last_cpu_ns = (
        0,
        {thread: _cpu_ns(process, thread) for thread in system.thread_ids(process)},
    )
    # The intervals are random, so that the samples cannot keep missing one part of periodic work.
    while not done.wait(
        random.uniform(0.5, 1.5) * _MEAN_INTERVAL_SECONDS * (1 + stops / _STOPS_TO_HALF_RATE)
    ):
        running = [thread for thread in system.thread_ids(process) if _is_running(process, thread)]
        stops += 1
        try:
            os.kill(process, signal.SIGSTOP)
            for thread in running:
                position = _position(process, thread)
                before, now = last_cpu_ns.get(thread) or 0, _cpu_ns(process, thread)
                last_cpu_ns[thread] = now
                if position and (now is None or now - before >= _MIN_WORK_NS):
                    counts[position] += 1
            os.kill(process, signal.SIGCONT)
        except ProcessLookupError:
            return


@contextlib.contextmanager
def sample_addresses(process: int, samples: AddressSamples) -> Iterator[None]:
    """Samples the process during the `with` block, and fills in `samples` when the block ends."""
    samples["fault"] = _unavailable_reason(process)
    if samples["fault"]:
        yield
        return
    counts: Counter[tuple[int, int]] = Counter()
    done = threading.Event()
    thread = threading.Thread(target=_sample, args=(process, counts, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    samples["counts"] = [(address, call, count) for (address, call), count in counts.items()]
