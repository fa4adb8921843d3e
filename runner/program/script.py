"""Runs the user's command line as Python itself would, and says how it ended."""

from __future__ import annotations

import contextlib
import errno
import os
import runpy
import shutil
import sys
import threading
import traceback
from pathlib import Path
from typing import Callable

from ..protocol import ProgramJob

_COPY = "program"
_LARGEST_COPIED = 2**23
_LONGEST = 300


def _copy_or_link(source: str, target: str) -> None:
    """Scratch space may be memory. A large file is a model, which the program will not write."""
    if os.path.getsize(source) > _LARGEST_COPIED:
        os.symlink(source, target)
    else:
        shutil.copy(source, target)


def enter_folder(program: ProgramJob) -> str | None:
    """Changes to where the program runs. Gives a sentence for the report, if that needs one."""
    note = None
    if program["tries_image"]:
        # The supervisor is where the container and its entrypoint have put it.
        own = os.readlink(f"/proc/{os.getppid()}/cwd")
        lacking = [name for name in program["needs"] if not os.path.exists(Path(own, name))]
        if not (lacking and program["folder"]):
            os.chdir(own)
            return None
        note = f"Its {own} has no {lacking[0]}, so the program ran in a copy of your folder."
    assert program["folder"]
    if program["is_sent"] and not os.path.isdir(_COPY):
        shutil.copytree(program["folder"], _COPY, copy_function=_copy_or_link)
    os.chdir(_COPY if program["is_sent"] else program["folder"])
    return note


def _crash(error: BaseException) -> str:
    lines = [
        line
        for line in traceback.extract_tb(error.__traceback__)
        if line.filename.startswith((os.getcwd(), sys.argv[0])) and "-packages" not in line.filename
    ]
    place = f" at {Path(lines[-1].filename).name}:{lines[-1].lineno}" if lines else ""
    said = " ".join(str(error).strip().rpartition("\n")[2].split())[:_LONGEST].rstrip(".")
    advice = "Make it run by itself in this environment; the log has its output."
    if isinstance(error, ImportError):
        advice = "Install that in this environment, or list it under `packages`."
    elif isinstance(error, OSError) and error.errno == errno.EROFS:
        advice = "Mounts are read-only. Have it write elsewhere, or make that mount `tmpfs`."
    elif isinstance(error, EOFError):
        advice = "It gets no standard input."
    elif isinstance(error, FileNotFoundError):
        advice = f"It runs in {os.getcwd()}. Check the path, and `program.folder` or `mounts`."
    return f"the program crashed{place}: {type(error).__name__}: {said}. {advice}"


def _exit_fault(code: object) -> str | None:
    if not code:
        return None
    how = f"with code {code}" if isinstance(code, int) else f"saying '{str(code)[:_LONGEST]}'"
    return f"the program exited {how}. Check its arguments; the log has its output."


def _run(program: ProgramJob) -> None:
    target = program["target"]
    sys.argv = [target, *program["arguments"]]
    # In place of the runner's own folder.
    sys.path[0] = os.getcwd() if program["is_module"] else os.path.dirname(os.path.realpath(target))
    if program["is_module"]:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


def run_as_main(program: ProgramJob, on_end: Callable[[str | None], None]) -> None:
    """Never returns. `on_end` is told of any fault."""
    leave, pid = os._exit, os.getpid()

    def end(fault: str | None) -> None:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        if os.getpid() != pid:
            leave(bool(fault))
        on_end(fault)
        threading.Event().wait()

    os._exit = lambda code: end(_exit_fault(code)) if os.getpid() == pid else leave(code)  # type: ignore[assignment,return-value]
    sys.stdout = sys.__stdout__
    fault = None
    try:
        _run(program)
    except SystemExit as error:
        fault = _exit_fault(error.code)
    except BaseException as error:
        traceback.print_exc()
        fault = _crash(error)
    if not fault:
        # As Python does at exit: it waits for the program's threads, and ends idle pools.
        threading._shutdown()  # type: ignore[attr-defined]
    end(fault)
