"""Detects that a program produces no frames to time, and explains the likely cause and fix."""

from __future__ import annotations

import os
import sys
import time

from ..channel import RunnerError
from ..process_tree import SYSTEM
from ..system import read_text
from .frames import MIN_FRAMES
from .hooks import NATIVE_LIBRARIES
from .models import ModelRecorder
from .script import flush_output

# A child process that has loaded a runtime and used this much CPU time is assumed to run
# inferences, and not only to read images.
_CHILD_SECONDS = 5
_MIN_CHILD_NS = 10_000_000
_CHILD_PROCESS_ADVICE = (
    "Only the program's own process is timed. Run the child's script or module as the program, "
    "pass a flag that makes the program use one process, or time the whole program with `command`."
)


def _child_infers() -> bool:
    if sys.platform != "linux":
        return False
    from ..process_tree import linux

    return any(
        linux.cpu_seconds(pid) > _CHILD_SECONDS and name in read_text(f"/proc/{pid}/maps")
        for pid in linux.descendants(os.getpid())
        for name in NATIVE_LIBRARIES
    )


def explain_no_inference(recorder: ModelRecorder, reminder: str) -> RunnerError:
    """Returns the error for a program that ended without an inference.

    `reminder` is a sentence about what the sandbox may have blocked.
    """
    children = SYSTEM.children_usage()
    if children.cpu_ns > _MIN_CHILD_NS or children.resident:
        return RunnerError(
            "the program ran no inference itself, but started a child process. "
            f"{_CHILD_PROCESS_ADVICE}"
        )
    if recorder.by_name:
        return RunnerError(
            f"the program opened {', '.join(recorder.by_name)} and ended without an inference. "
            f"Give the program an input to work on.{reminder}"
        )
    return RunnerError(
        "the program ended without opening a model through onnxruntime, OpenCV DNN or OpenVINO. "
        f"Check the arguments, or time the whole program with `command`.{reminder}"
    )


class IdleWatchdog:
    """Raises an error if a running program produces too few frames. Called every second."""

    def __init__(self, recorder: ModelRecorder, timeout: float, reminder: str) -> None:
        self._frames = recorder.frames
        self._timeout = timeout
        self._reminder = reminder
        self._began = time.monotonic()

    def __call__(self) -> None:
        begun = self._frames.begun
        if not begun and _child_infers():
            raise RunnerError(
                f"the program infers only in a child process. {_CHILD_PROCESS_ADVICE}"
            )
        if begun <= MIN_FRAMES and time.monotonic() - self._began > self._timeout:
            flush_output()
            progress = f"only {begun} of the 3 frames needed" if begun else "no inference"
            raise RunnerError(
                f"the program began {progress} in {self._timeout:.0f} s, and has not ended. If the "
                "program waits for requests or a camera, run a script that calls its code in a "
                f"loop. If the program is only slow, raise `timeout`.{self._reminder}"
            )
