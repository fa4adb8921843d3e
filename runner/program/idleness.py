"""Detects that a program produces no frames to time, and says what to try instead."""

from __future__ import annotations

import difflib
import os
import sys
import time

from ..channel import RunnerError
from ..process_tree import SYSTEM
from ..protocol import FrameLead
from .frames import MIN_FRAMES
from .tree.records import ProcessEvent

# A program that has opened no model after this long is searched for a function that repeats.
_NO_MODEL_SECONDS = 8
# A program that has imported a runtime gets this many times as long, as it may open a model yet.
_RUNTIME_FACTOR = 3
# A program waits for requests if it listens on a port and is idle for this long. A program that
# has begun a frame gets twice as long, because it may sleep between frames.
_LISTENING_SECONDS, _IDLE_CPU_SHARE = 3, 0.1
_FRAME_ADVICE = (
    "Name the function that does one unit of work with `--frame MODULE:FUNCTION` (in a spec, "
    "`program.frame`)."
)


def _listening_ports() -> list[int]:
    if sys.platform != "linux":
        return []
    from .. import ports
    from ..process_tree import linux

    sockets = ports.listening_sockets()
    own = ports.socket_inodes(linux.descendants(os.getppid())) if sockets else set()
    return sorted(port for port, _, inode in sockets if inode in own)


def _suggestion(name: str, choices: list[str]) -> str:
    methods = [choice for choice in choices if choice.endswith(f".{name}")]
    if close := methods or difflib.get_close_matches(name, choices, 1):
        return f" Did you mean '{close[0]}'?"
    return f" The choices include {', '.join(choices[:6])}." if choices else ""


def _unused_function_error(reference: str, events: list[ProcessEvent]) -> RunnerError:
    module, _, name = reference.rpartition(":")
    missing = [event.values[1:] for event in events if event.kind == "missing"]
    if any(event.kind == "wrapped" for event in events):
        cause = (
            f"the program never called {name} through that name. A function that a decorator has "
            "registered, or that runs during its module's import, cannot mark frames. Name a "
            "function that it calls."
        )
    elif missing:
        choices = list(dict.fromkeys(choice for names in missing for choice in names))
        cause = f"{module} has no function {name}.{_suggestion(name, choices)}"
    else:
        choices = sorted(file[:-3] for file in os.listdir() if file.endswith(".py"))
        cause = f"the program never ran a module {module}.{_suggestion(module, choices)}"
    return RunnerError(f"the frame {reference} was not found: {cause}")


class IdleWatchdog:
    """Watches a running program that has too few frames so far."""

    def __init__(self, timeout: float, reminder: str) -> None:
        """`reminder` is a sentence about what the sandbox may have blocked."""
        self._timeout = timeout
        self._reminder = reminder
        self._began = self._checked = self._idle_since = time.monotonic()
        self._cpu_seconds: float | None = None
        self._begun = 0

    def has_waited(self, seconds: float, events: list[ProcessEvent]) -> bool:
        """Returns whether the program has had its time to open a model."""
        if any(event.kind == "runtime" for event in events):
            seconds *= _RUNTIME_FACTOR
        return time.monotonic() - self._began > min(seconds, self._timeout / 2)

    def lead_without_inference(
        self, lead: FrameLead, has_ended: bool, events: list[ProcessEvent]
    ) -> FrameLead | None:
        """Returns how to run a program again that has run no inference, or None to wait."""
        if lead.name:
            return FrameLead("run") if has_ended else None
        if has_ended:
            return FrameLead("survey")
        has_model = any(event.kind == "model" for event in events)
        is_due = not has_model and self.has_waited(_NO_MODEL_SECONDS, events)
        return FrameLead("survey") if is_due else None

    def _check_for_server(self, begun: int) -> None:
        now = time.monotonic()
        if now - self._checked < 1:
            return
        elapsed, self._checked = now - self._checked, now
        ports, before = _listening_ports(), self._cpu_seconds
        self._cpu_seconds = (
            time.process_time() + SYSTEM.children_usage().cpu_ns / 1e9 if ports else None
        )
        is_idle = (
            before is not None and (self._cpu_seconds or 0) - before < _IDLE_CPU_SHARE * elapsed
        )
        if not (ports and is_idle and begun == self._begun):
            self._idle_since, self._begun = now, begun
        elif now - self._idle_since > _LISTENING_SECONDS * (2 if begun else 1) - 0.5:
            raise RunnerError(
                f"the program listens on port {ports[0]} and waits. To measure a server, send it "
                f"requests with `--request 'curl localhost:{ports[0]}/PATH'` (in a spec, `server`)."
            )

    def check(
        self, lead: FrameLead, begun: int, has_ended: bool, events: list[ProcessEvent]
    ) -> None:
        """Raises an error if the program will not give the frames that are needed."""
        if begun > MIN_FRAMES:
            return
        begun *= lead.kind != "run"
        waited = time.monotonic() - self._began
        if lead.kind == "function" and not begun:
            kinds = {event.kind for event in events}
            is_missing = (
                "missing" in kinds and "wrapped" not in kinds and waited > _NO_MODEL_SECONDS
            )
            if has_ended or is_missing or waited > self._timeout:
                raise _unused_function_error(lead.name, events)
        if has_ended:
            raise RunnerError("the program ended without a frame, unlike its earlier launches.")
        self._check_for_server(begun)
        if waited > self._timeout:
            progress = f"only {begun} of the 3 frames needed" if begun else "no inference"
            raise RunnerError(
                f"the program began {progress} in {self._timeout:.0f} s, and has not ended. "
                f"{_FRAME_ADVICE} If the program is only slow, raise `timeout`.{self._reminder}"
            )
