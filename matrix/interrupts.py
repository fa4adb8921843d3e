"""Handles every stop signal like Ctrl-C, so that a stopped run still reports what it measured."""

import signal
import threading
from pathlib import Path

# A CI system cancels with SIGTERM. Closing a terminal sends SIGHUP, or on Windows SIGBREAK.
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_stop_requested = threading.Event()
_reporting = threading.Event()
_starting = threading.Event()
# The folders that the command writes results to. They are printed if the command is stopped before
# its report.
results_folders: list[Path] = []


def _handle_stop_signal(signal_number: int, _frame: object) -> None:
    is_repeated = _stop_requested.is_set()
    _stop_requested.set()
    if _starting.is_set():
        return
    # A closing terminal and its shell each send a signal, so the only repeated signal that
    # interrupts again is Ctrl-C.
    if signal_number == signal.SIGINT if is_repeated else not _reporting.is_set():
        raise KeyboardInterrupt


def install_stop_handlers() -> None:
    for signal_number in (getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)):
        # Keep ignored signals ignored: a background job ignores SIGINT, and nohup ignores SIGHUP.
        if signal_number == signal.SIGTERM or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, _handle_stop_signal)


def defer_interrupts() -> None:
    """Postpones interrupts until `begin_command`.

    While the command line is being imported and parsed, no code is ready to report an interrupt.
    """
    _starting.set()


def begin_command() -> None:
    """Stops postponing interrupts, and raises KeyboardInterrupt if a signal has already arrived."""
    results_folders.clear()
    _starting.clear()
    raise_if_stop_requested()


def begin_reporting() -> None:
    """Makes the command ignore a first stop signal, so that only a second Ctrl-C interrupts.

    A stopped command would go on to write its report, which is all that remains to be done.
    """
    _reporting.set()


def is_stop_requested() -> bool:
    return _stop_requested.is_set()


def raise_if_stop_requested() -> None:
    """Raises KeyboardInterrupt if a stop signal has arrived.

    The signal handler's exception can be lost, because Python discards an exception that is raised
    inside a finalizer, such as a connection's finalizer.
    """
    if is_stop_requested():
        raise KeyboardInterrupt
