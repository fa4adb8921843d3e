"""Splits a process tree's run into frames, by replaying the events of all its processes."""

from __future__ import annotations

from collections import Counter

from ...probes.counters import CounterReader
from ...protocol import FrameLead, FrameWindow
from ..frames import FrameRecorder
from .records import ProcessEvent


class ReplayedFrames(FrameRecorder):
    """A frame recorder whose clock is the time of the latest event.

    Calls in several processes at once share their time, as calls on several threads do.
    """

    def __init__(self, window: FrameWindow, lead: FrameLead, began_ns: int) -> None:
        super().__init__(CounterReader(None, False), lambda: None)
        self._window = {**window, "lead": lead.name or None, "pauses_every": None}
        self._kind = lead.kind
        self._zero_ns = self.event_ns = began_ns
        self._opened: set[str] = set()
        # The unfinished calls, by process, thread and model.
        self._unfinished: Counter[tuple[str, str, str]] = Counter()
        # The process and thread of everything that has begun a frame or called a model.
        self.callers: set[tuple[str, str]] = set()

    def _now(self) -> int:
        return self.event_ns - self._zero_ns

    def _marks_a_frame(self, model: str) -> bool:
        return self._kind not in ("function", "run") and super()._marks_a_frame(model)

    def _close(self) -> None:
        super()._close()
        self._is_paused = False

    def begin_frame(self, name: str) -> None:
        with self._changed:
            self._account()
            self._begin_frame(name)

    def replay(self, event: ProcessEvent) -> None:
        if self.is_closed or event.kind not in ("enter", "leave", "frame", "model", "untimed"):
            return
        previous_ns, self.event_ns = self.event_ns, max(self.event_ns, event.ns)
        call = event.process, event.thread, event.values[0]
        if event.kind == "model":
            self._opened.add(event.values[0])
        elif event.kind == "untimed":
            # The runner's work in one process does not delay a call that another process makes.
            if all(other[0] == event.process for other in +self._unfinished):
                self._zero_ns += max(0, self.event_ns - max(previous_ns, int(event.values[0])))
        elif event.kind == "frame":
            self.callers.add(call[:2])
            self.begin_frame(self._window["lead"] or "")
        elif event.kind == "enter":
            self.prefer(self._opened.__contains__)
            self.callers.add(call[:2])
            self._unfinished[call] += 1
            self.enter(event.values[0])
        elif self._unfinished[call]:
            self._unfinished[call] -= 1
            self.leave(event.values[0])

    def end_at(self, ns: int) -> None:
        self.event_ns = max(self.event_ns, ns)
        self.end()

    def close_if_late(self, ns: int) -> None:
        """Cuts short a frame that has run far past the time limit."""
        if not self.is_closed and self._is_late(ns - self._zero_ns):
            self.event_ns = max(self.event_ns, ns)
            with self._changed:
                self._close()
