"""Sends signals to sets of processes. The Linux and macOS process trees share this code."""

from __future__ import annotations

import os
import signal
from typing import Callable, Iterable


def send_signal(pids: Iterable[int], number: int) -> bool:
    """Sends a signal, and returns whether every process that still exists received the signal."""
    delivered = True
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            continue
        except PermissionError:
            delivered = False
    return delivered


def stop_all(list_pids: Callable[[], set[int]], stopped: set[int]) -> bool:
    """Pauses every listed process, adds it to `stopped`, and returns whether all were paused.

    The list is read again until no new process appears, since a process may have just forked.
    """
    delivered = True
    while new := list_pids() - stopped:
        delivered = send_signal(new, signal.SIGSTOP) and delivered
        stopped |= new
    return delivered


def descendants_of(root: int, parents: dict[int, int]) -> set[int]:
    """Returns the descendants of `root`, given each process's parent."""
    pids = {root}
    while children := {pid for pid, parent in parents.items() if parent in pids} - pids:
        pids |= children
    return pids - {root}
