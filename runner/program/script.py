"""Runs the user's script or module as Python itself would, and reports how the program ended."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import runpy
import sys
import threading
import traceback
from pathlib import Path
from typing import Callable

from ..protocol import ProgramJob
from ..sandbox import Sandbox

_MAX_MESSAGE_LENGTH = 300


def flush_output() -> None:
    """Flushes the program's output. Buffered text would be lost when the program is killed."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
            stream.flush()  # type: ignore[union-attr]
    if sys.platform != "win32":
        libc = ctypes.CDLL(None)
        with contextlib.suppress(ValueError):
            # Flush only stdout, because another thread may hold the lock of an input stream.
            libc.fflush(ctypes.c_void_p.in_dll(libc, "stdout"))


def _crash_message(error: BaseException, sandbox: Sandbox) -> str:
    lines = [
        line
        for line in traceback.extract_tb(error.__traceback__)
        if line.filename.startswith((os.getcwd(), sys.argv[0])) and "-packages" not in line.filename
    ]
    location = f" at {Path(lines[-1].filename).name}:{lines[-1].lineno}" if lines else ""
    message = " ".join(str(error).strip().rpartition("\n")[2].split())[:_MAX_MESSAGE_LENGTH].rstrip(
        "."
    )
    advice = (
        "Make sure that the program runs without matrix in this environment; "
        f"the log has its output.{sandbox.error_suffix}"
    )
    if isinstance(error, ImportError):
        advice = "Install that package in this environment, or list it under `packages`."
    elif isinstance(error, EOFError):
        advice = "Pipe the program's input into `matrix why`, or name a file under `program.stdin`."
    elif blocked := sandbox.blocked_advice(error):
        advice = blocked
    elif isinstance(error, FileNotFoundError):
        advice = (
            f"The program runs in {os.getcwd()}. Check the path, and `program.folder` or `mounts`."
        )
    return f"the program crashed{location}: {type(error).__name__}: {message}. {advice}"


def _exit_message(code: object, sandbox: Sandbox) -> str | None:
    if not code:
        return None
    how = (
        f"with code {code}"
        if isinstance(code, int)
        else f"saying '{str(code)[:_MAX_MESSAGE_LENGTH]}'"
    )
    return (
        f"the program exited {how}. Check its arguments; the log has its "
        f"output.{sandbox.error_suffix}"
    )


def _run(program: ProgramJob) -> None:
    target = program["target"]
    if program["stdin"]:
        with open(program["stdin"], "rb") as file:
            os.dup2(file.fileno(), 0)
    sys.argv = [target, *program["arguments"]]
    # Replace the runner's folder with the entry that Python would have put first.
    sys.path[0] = os.getcwd() if program["is_module"] else os.path.dirname(os.path.realpath(target))
    if program["is_module"]:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


def run_as_main(
    program: ProgramJob,
    sandbox: Sandbox,
    set_up: Callable[[], None],
    on_end: Callable[[str | None], None],
) -> None:
    """Runs the program as `__main__`, and never returns.

    When the program ends, `on_end` is called with an error message, or with None after a normal
    exit.
    """
    real_exit, pid = os._exit, os.getpid()

    def end(failure: str | None) -> None:
        flush_output()
        if os.getpid() != pid:
            real_exit(bool(failure))
        on_end(failure)
        threading.Event().wait()

    os._exit = lambda code: (  # type: ignore[assignment]
        end(_exit_message(code, sandbox)) if os.getpid() == pid else real_exit(code)  # type: ignore[return-value]
    )
    sys.stdout = sys.__stdout__
    failure = None
    try:
        set_up()
        _run(program)
    except SystemExit as error:
        failure = _exit_message(error.code, sandbox)
    except BaseException as error:
        traceback.print_exc()
        failure = _crash_message(error, sandbox)
    if not failure:
        # Do what Python does at exit: wait for the program's threads, and run the exit handlers.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    end(failure)
