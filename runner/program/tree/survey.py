"""Finds the function that a program repeats, from samples of its stacks in an untimed launch.

`start` runs in each Python process, and `repeated_function` in the worker.
"""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections import Counter
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from ..own_code import is_library_file
from .frame_function import MAIN_NAMES

if TYPE_CHECKING:
    from .event_log import EventLog
    from .process_start import ObservedProcess
    from .records import ProcessEvent

_INTERVAL_SECONDS = 0.002
_MAX_DEPTH = 12
_GENERATOR_FLAGS = 0x220
# The unit must be called this often, and must cover this share of the time outside imports.
MIN_CALLS, _MIN_SHARE = 8, 0.6


def _code_of(value: Any) -> Any:
    value = getattr(value, "__func__", value)
    for _ in range(_MAX_DEPTH):
        value = getattr(value, "__wrapped__", value)
    return getattr(value, "__code__", None)


def _reference(frame: FrameType) -> str:
    """Returns `MODULE:FUNCTION` for a frame's function, or "" if no such name reaches it."""
    code, namespace = frame.f_code, frame.f_globals
    if code.co_flags & _GENERATOR_FLAGS or is_library_file(code.co_filename):
        return ""
    module = namespace.get("__name__", "")
    if module in MAIN_NAMES:
        stem = os.path.splitext(os.path.basename(namespace.get("__file__") or "__main__"))[0]
        module = stem if "." not in stem else "__main__"
    if _code_of(namespace.get(code.co_name)) is code:
        return f"{module}:{code.co_name}"
    for name, value in list(namespace.items()):
        if isinstance(value, type) and _code_of(vars(value).get(code.co_name)) is code:
            return f"{module}:{name}.{code.co_name}"
    return ""


class _StackSampler:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._references: dict[CodeType, str] = {}

    def start(self) -> None:
        _thread.start_new_thread(self._run, (_thread.get_ident(),))

    def _named_frames(self, frame: FrameType | None) -> list[FrameType]:
        """Returns the frames whose functions can be wrapped, with the outermost first."""
        frames = []
        while frame:
            if frame.f_code.co_name == "_find_and_load":
                return []
            if frame.f_code not in self._references:
                self._references[frame.f_code] = _reference(frame)
            frames += [frame] if self._references[frame.f_code] else []
            frame = frame.f_back
        return frames[::-1][:_MAX_DEPTH]

    def _run(self, main_thread: int) -> None:
        # Keeping the frames alive makes a frame's identity tell one call from the next.
        previous: dict[int, list[FrameType]] = {}
        sampled_ns = time.perf_counter_ns()
        while True:
            time.sleep(_INTERVAL_SECONDS)
            tops, now = sys._current_frames(), time.perf_counter_ns()
            main = tops.get(main_thread)
            # Other threads do the program's work only while the main thread waits for them.
            if main and not is_library_file(main.f_code.co_filename):
                tops = {main_thread: main}
            stacks = {thread: self._named_frames(top) for thread, top in tops.items()}
            for thread, stack in stacks.items():
                continued = sum(a is b for a, b in zip(stack, previous.get(thread, ())))
                if stack:
                    names = (self._references[frame.f_code] for frame in stack)
                    self._log.write("sample", now - sampled_ns, continued, *names)
            previous, sampled_ns = stacks, now


def start(process: ObservedProcess) -> None:
    """The start-up step that samples this process and its forks."""
    sampler = _StackSampler(process.log)
    sampler.start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=sampler.start)


def repeated_function(events: list[ProcessEvent], working_ns: float) -> str | None:
    """Returns the outermost function that is called often and covers most of `working_ns`.

    Returns None if there is no such function, or if there are several that do not call each other.
    """
    samples = [event.values for event in events if event.kind == "sample"]
    times: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for ns, continued, *names in samples:
        times.update(dict.fromkeys(names, int(ns)))
        calls.update(set(names[int(continued) :]) - set(names[: int(continued)]))
    suitable = {
        name
        for name in times
        if calls[name] >= MIN_CALLS and times[name] >= _MIN_SHARE * working_ns
    }
    outermost: Counter[str] = Counter()
    for ns, _, *names in samples:
        if name := next((name for name in names if name in suitable), ""):
            outermost[name] += int(ns)
    found = [name for name, ns in outermost.items() if ns >= _MIN_SHARE * working_ns]
    return found[0] if len(found) == 1 else None
