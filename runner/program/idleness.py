"""Why a program gives no frames to time, and what to do about it."""

from __future__ import annotations

import os
import sys
import time

from ..channel import Refusal
from ..process_tree import SYSTEM
from ..system import read
from .frames import LEAST_FRAMES
from .models import Models
from .script import flush_output
from .taps import LIBRARIES

# A child that has a runtime loaded and has worked for this long is not just reading images.
_CHILD_SECONDS = 5
_LEAST_CHILD_NS = 10_000_000
_IN_A_CHILD = (
    "Only the program's own process is timed. Run the child's script or module as the program, "
    "give it a flag for one process, or time the whole with `command`."
)


def _child_infers() -> bool:
    if sys.platform != "linux":
        return False
    from ..process_tree import linux

    return any(
        linux.cpu_seconds(pid) > _CHILD_SECONDS and name in read(f"/proc/{pid}/maps")
        for pid in linux.descendants(os.getpid())
        for name in LIBRARIES
    )


def without_inference(models: Models, reminder: str) -> Refusal:
    """For a program that has ended. `reminder` says what the sandbox may have kept from it."""
    children = SYSTEM.children_usage()
    if children.cpu_ns > _LEAST_CHILD_NS or children.resident:
        return Refusal(
            f"the program ran no inference itself, but started a child process. {_IN_A_CHILD}"
        )
    if models.by_name:
        return Refusal(
            f"the program opened {', '.join(models.by_name)} and ended without an inference. "
            f"Give it an input to work on.{reminder}"
        )
    return Refusal(
        "the program ended without opening a model through onnxruntime, OpenCV DNN or OpenVINO. "
        f"Check its arguments, or time the whole with `command`.{reminder}"
    )


class Watch:
    """Called every second while a program runs."""

    def __init__(self, models: Models, patience: float, reminder: str) -> None:
        self._frames = models.frames
        self._patience = patience
        self._reminder = reminder
        self._began = time.monotonic()

    def __call__(self) -> None:
        begun = self._frames.begun
        if not begun and _child_infers():
            raise Refusal(f"the program infers only in a child process. {_IN_A_CHILD}")
        if begun <= LEAST_FRAMES and time.monotonic() - self._began > self._patience:
            flush_output()
            done = f"only {begun} of the 3 frames needed" if begun else "no inference"
            raise Refusal(
                f"the program began {done} in {self._patience:.0f} s, and has not ended. If it "
                "waits for requests or a camera, run a script that calls its code in a loop. If it "
                f"is only slow, raise `timeout`.{self._reminder}"
            )
