"""Why a program gives no frames to time, and what to do about it."""

from __future__ import annotations

import os
import time

from .. import processes
from ..channel import Refusal
from ..system import read
from .models import Models
from .taps import LIBRARIES

# A child that has a runtime loaded and has worked for this long is not just reading images.
_CHILD_SECONDS = 5
_IN_A_CHILD = (
    "Only the program's own process is timed. Run the child's script or module as the program, "
    "give it a flag for one process, or time the whole with `command`."
)


def _cpu_seconds(pid: int) -> float:
    fields = read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK") if fields else 0


def _child_infers() -> bool:
    return any(
        _cpu_seconds(pid) > _CHILD_SECONDS and name in read(f"/proc/{pid}/maps")
        for pid in processes.descendants(os.getpid())
        for name in LIBRARIES
    )


def without_inference(models: Models) -> Refusal:
    """For a program that has ended."""
    if sum(os.times()[2:4]) > 0.01 or processes.descendants(os.getpid()):
        return Refusal(
            f"the program ran no inference itself, but started a child process. {_IN_A_CHILD}"
        )
    if models.by_name:
        return Refusal(
            f"the program opened {', '.join(models.by_name)} and ended without an inference. "
            "Give it an input to work on."
        )
    return Refusal(
        "the program ended without opening a model through onnxruntime, OpenCV DNN or OpenVINO. "
        "Check its arguments, or time the whole with `command`."
    )


class Watch:
    """Called every second until a program has had its first frames."""

    def __init__(self, models: Models, patience: float) -> None:
        self._models = models
        self._patience = patience
        self._began = time.monotonic()

    def __call__(self) -> None:
        frames = self._models.frames
        if not frames.first_call and _child_infers():
            raise Refusal(f"the program infers only in a child process. {_IN_A_CHILD}")
        if time.monotonic() - self._began > self._patience:
            done = f"only {frames.begun} of the 3 frames needed" if frames.begun else "no inference"
            raise Refusal(
                f"the program began {done} in {self._patience:.0f} s, and has not ended. If it "
                "waits for requests or a camera, run a script that calls its code in a loop. If it "
                "is only slow, raise `timeout`."
            )
