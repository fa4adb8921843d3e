"""Every way to be told to stop ends as Ctrl-C does, with a report of what was measured."""

import signal
import threading

_told_to_stop = threading.Event()


def _stop(_number: int, _frame: object) -> None:
    _told_to_stop.set()
    raise KeyboardInterrupt


def treat_all_as_ctrl_c() -> None:
    """A CI system cancels with SIGTERM."""
    signal.signal(signal.SIGTERM, _stop)
    # A shell has it ignored in a background job.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _stop)


def stop_if_told() -> None:
    """Python drops an exception that lands in a finalizer, such as that of a connection."""
    if _told_to_stop.is_set():
        raise KeyboardInterrupt
