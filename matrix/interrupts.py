"""Every way to be told to stop ends as Ctrl-C does, with a report of what was measured."""

import signal
import threading
from pathlib import Path

# A CI system cancels with SIGTERM. Closing a terminal sends SIGHUP, or on Windows SIGBREAK.
_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_told_to_stop = threading.Event()
_reporting = threading.Event()
_starting = threading.Event()
# Where the command measures into, to be named if it is stopped before its report.
results_folders: list[Path] = []


def _stop(number: int, _frame: object) -> None:
    is_repeated = _told_to_stop.is_set()
    _told_to_stop.set()
    if _starting.is_set():
        return
    # A closing terminal and its shell each send a signal. Only a second Ctrl-C is meant.
    if number == signal.SIGINT if is_repeated else not _reporting.is_set():
        raise KeyboardInterrupt


def install_stop_handlers() -> None:
    for number in (getattr(signal, name) for name in _STOPPING if hasattr(signal, name)):
        # A background job has SIGINT ignored, and nohup SIGHUP.
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)


def defer_interrupts() -> None:
    """While the command line is imported and parsed, nothing could say that it was stopped."""
    _starting.set()


def begin_command() -> None:
    results_folders.clear()
    _starting.clear()
    raise_if_stop_requested()


def begin_reporting() -> None:
    """All that is left is what stopping would do, so only a second Ctrl-C ends it."""
    _reporting.set()


def is_stop_requested() -> bool:
    return _told_to_stop.is_set()


def raise_if_stop_requested() -> None:
    """Python drops an exception that lands in a finalizer, such as that of a connection."""
    if is_stop_requested():
        raise KeyboardInterrupt
