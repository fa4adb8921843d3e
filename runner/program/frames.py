"""A program's frames, on a clock that stands still while the program is held.

The program's threads call `opening`, `enter`, `leave` and `end`. The worker's thread calls `allow`.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from typing import Callable, Iterator, NamedTuple

from ..heap import page_faults
from ..timing import clock

# After so many calls of other models, the one that marks the frames is taken to be done.
_MOST_CALLS_A_FRAME = 100
_WATCH_SECONDS = 1


class Reading(NamedTuple):
    """Totals since the program began."""

    ns: int
    cpu_ns: int
    page_faults: int
    in_models_ns: dict[str, int]
    calls: dict[str, int]


def _counters() -> tuple[int, int, int]:
    return clock(), time.process_time_ns(), page_faults() or 0


class Frames:
    def __init__(self, lead: str | None) -> None:
        """`lead` is the model that marks the frames, where an earlier launch has found it."""
        self.lead = lead
        # The number of frames that have begun, and a reading from the start of the last few.
        self.begun = 0
        self.starts: list[Reading] = []
        # Around all inferences, for a program with too few frames.
        self.first_call: Reading | None = None
        self.last_return: Reading | None = None
        self.threads: set[int] = set()
        self.has_ended = False
        self._changed = threading.Condition()
        self._hold_at: int | None = None
        self._is_allowed = True
        self._held_since: tuple[int, int, int] | None = None
        self._held = (0, 0, 0)
        self._running: list[str] = []
        self._accounted_ns = 0
        self._in_models_ns: dict[str, int] = {}
        self._calls: dict[str, int] = {}
        self._since_lead: list[str] = []

    def _account(self) -> None:
        """Models that run at once share the time, so that the parts add up to the frame."""
        now = (self._held_since[0] if self._held_since else clock()) - self._held[0]
        for model in self._running:
            self._in_models_ns[model] += (now - self._accounted_ns) // len(self._running)
        self._accounted_ns = now

    def _read(self) -> Reading:
        _, cpu_ns, faults = self._held_since or _counters()
        return Reading(
            self._accounted_ns,
            cpu_ns - self._held[1],
            faults - self._held[2],
            dict(self._in_models_ns),
            dict(self._calls),
        )

    def _await_others(self) -> None:
        while self._held_since:
            self._changed.wait()

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        with self._changed:
            self._await_others()
            self._held_since = since = _counters()
            try:
                yield
            finally:
                ns, cpu_ns, faults = (
                    held + now - then for held, now, then in zip(self._held, _counters(), since)
                )
                self._held, self._held_since = (ns, cpu_ns, faults), None
                self._changed.notify_all()

    def _hold(self) -> None:
        with self.untimed():
            self._is_allowed = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_allowed)

    def opening(self) -> None:
        """A model is about to be opened."""
        with self._changed:
            self._await_others()
            if self._hold_at is None:
                self._hold()

    def _marks_a_frame(self, model: str) -> bool:
        if self.lead is None:
            self.lead = model
        elif self.begun and len(self._since_lead) >= _MOST_CALLS_A_FRAME:
            repeated = (name for name, count in Counter(self._since_lead).items() if count > 1)
            self.lead = next(repeated, model)
            self._since_lead.clear()
        if model == self.lead:
            self._since_lead.clear()
        else:
            self._since_lead.append(model)
        return model == self.lead

    def enter(self, model: str) -> None:
        with self._changed:
            self._await_others()
            self._account()
            if self.first_call is None:
                self.first_call = self._read()
            if self._marks_a_frame(model):
                self.starts.append(self._read())
                self.begun += 1
                if self.begun > (self._hold_at or 0):
                    self._hold()
            if self.begun <= 3:
                self.threads.add(threading.get_ident())
            self._running.append(model)
            self._in_models_ns.setdefault(model, 0)
            self._calls[model] = self._calls.get(model, 0) + 1

    def leave(self, model: str) -> None:
        with self._changed:
            self._account()
            self._running.remove(model)
            if self.begun <= 3 or not self.last_return:
                self.last_return = self._read()

    def end(self) -> None:
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def hold_at_first(self, inference: bool) -> None:
        """Before the program starts: it is held at its first model, or at its first inference."""
        self._hold_at = 0 if inference else None

    def await_hold(self, watch: Callable[[], None] | None = None) -> None:
        """Until the program is held or has ended. `watch` is called every second meanwhile."""
        with self._changed:
            while not self._changed.wait_for(
                lambda: self.has_ended or not self._is_allowed, _WATCH_SECONDS if watch else None
            ):
                assert watch
                watch()

    def allow(self, frames: int, watch: Callable[[], None] | None = None) -> list[Reading]:
        """Lets it run so many frames. Gives the readings around them: fewer if it ends."""
        with self._changed:
            del self.starts[:-1]
            self._hold_at = (self._hold_at or 0) + frames
            self._is_allowed = True
            self._changed.notify_all()
            self.await_hold(watch)
            return list(self.starts)
