"""Records the frames of a running program, until the program ends or the timing window closes.

A frame lasts from one call of the lead model to the next call. The lead model is normally the first
model that the program calls. The program's threads call `enter`, `leave` and `end`, and the
worker's thread calls `begin`, `run` and `keep_running`.
"""

from __future__ import annotations

import contextlib
import mmap
import threading
from collections import Counter
from typing import Callable, Iterator, NamedTuple

from .. import system
from ..probes import counters
from ..protocol import BlockReply, FrameWindow
from ..timing import clock

# After this many calls of other models, the lead model is assumed to be finished, and a new lead
# model is chosen.
_MAX_CALLS_PER_FRAME = 100
_MAX_FRAMES = 2**21
# The first frame belongs to the start-up, so a rate needs a second one.
MIN_FRAMES = 2
_WATCH_SECONDS = 1
# Counters are read between frames every 50 ms, or less often if reading would cost over 0.2%.
_BLOCK_NS, _BLOCK_PER_READING = 50_000_000, 500


class FrameTotals(NamedTuple):
    """The totals since the program began, read after a whole number of frames."""

    frames: int
    ns: int
    in_models_ns: dict[str, int]
    calls: dict[str, int]
    counters: counters.CounterSnapshot
    # How long the thread of the first frame has been running or ready to run.
    runnable_ns: int | None


class FrameRecorder:
    """Splits a program's run into frames, and records how much of each frame is spent in models."""

    def __init__(
        self, counter_reader: counters.CounterReader, on_close: Callable[[], None]
    ) -> None:
        # The number of frames that have begun.
        self.begun = 0
        # The model that marked the first frame.
        self.first_lead: str | None = None
        self.threads: set[int] = set()
        self.has_ended = False
        # The window has closed, or the program has ended. Nothing more is recorded.
        self.is_closed = False
        self.readings: list[FrameTotals] = []
        # The start time of each frame. The array is outside the heap, so that the program's
        # allocations are not affected.
        self.starts = memoryview(mmap.mmap(-1, 8 * (_MAX_FRAMES + 1))).cast("q")
        self._counter_reader = counter_reader
        self._on_close = on_close
        self._window: FrameWindow
        self._lead: str | None = None
        self._changed = threading.Condition()
        self._is_paused = False
        # The times, by `timing.clock`, at which the start-up ended and the window closed.
        self.steady_began_ns: int | None = None
        self.closed_ns = 0
        self._thread = 0
        self._zero_ns = 0
        self._untimed_since: int | None = None
        self._next_reading_ns = 0
        self._running: list[str] = []
        self._accounted_ns = 0
        self._in_models_ns: dict[str, int] = {}
        self._calls: dict[str, int] = {}
        self._calls_since_lead: list[str] = []

    def begin(
        self, window: FrameWindow, start: Callable[[], None], watch: Callable[[], None]
    ) -> None:
        """Starts the program by calling `start`, and then waits in the same way as `run`."""
        with self._changed:
            self._window, self._zero_ns = window, clock()
            start()
            self.run(watch)

    def _now(self) -> int:
        return (self._untimed_since or clock()) - self._zero_ns

    def _account(self) -> None:
        """Adds the time since the last event to the running models.

        Models that run at the same time share that time, so that the parts add up to the frame.
        """
        now = self._now()
        for model in self._running:
            self._in_models_ns[model] += (now - self._accounted_ns) // len(self._running)
        self._accounted_ns = now

    def _read_totals(self) -> None:
        began = clock()
        totals = dict(self._in_models_ns), dict(self._calls), self._counter_reader.read()
        runnable = system.runnable_ns(self._thread)
        self.readings.append(FrameTotals(self.begun, self._accounted_ns, *totals, runnable))
        interval = max(_BLOCK_NS, _BLOCK_PER_READING * (clock() - began))
        self._next_reading_ns = self._accounted_ns + interval

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """Stops the frame clock while matrix works on the program's thread."""
        with self._changed:
            if self._untimed_since:
                yield
                return
            self._untimed_since = since = clock()
            try:
                yield
            finally:
                self._zero_ns += clock() - since
                self._untimed_since = None

    def prefer(self, is_opened: Callable[[str], bool]) -> None:
        """Chooses the lead model of the first launch, if the program has opened that model.

        Threads race for the first call, so each launch could otherwise choose a different lead
        model.
        """
        lead = self._window["lead"]
        if self._lead is None and lead and is_opened(lead):
            self._lead = lead

    def _marks_a_frame(self, model: str) -> bool:
        if self._lead is None:
            self._lead = model
        elif len(self._calls_since_lead) >= _MAX_CALLS_PER_FRAME:
            repeated = (
                name for name, count in Counter(self._calls_since_lead).items() if count > 1
            )
            self._lead = next(repeated, model)
            self._calls_since_lead.clear()
        if model == self._lead:
            self._calls_since_lead.clear()
        else:
            self._calls_since_lead.append(model)
        return model == self._lead

    @property
    def _deadline_ns(self) -> float:
        steady_ns = self.starts[1] + self._window["steady_seconds"] * 1e9
        return min(self._window["seconds"] * 1e9, steady_ns)

    def _is_late(self, now_ns: int) -> bool:
        return self.begun > MIN_FRAMES and now_ns > self._deadline_ns + _WATCH_SECONDS * 1e9

    def _is_full(self) -> bool:
        """Returns whether the frame limit is reached, or another frame would end too late."""
        if self.begun >= min(self._window["frames"], _MAX_FRAMES):
            return True
        if self.begun < MIN_FRAMES:
            return False
        now = self._accounted_ns
        mean_ns = (now - self.starts[1]) / (self.begun - 1)
        return now + mean_ns > self._deadline_ns

    def _close(self) -> None:
        if not self.is_closed:
            self._account()
            self.starts[self.begun] = self._accounted_ns
            self.closed_ns = self._accounted_ns + self._zero_ns
            self._read_totals()
            self.is_closed = self._is_paused = True
            self._on_close()
            self._changed.notify_all()

    def _pause(self) -> None:
        with self.untimed():
            self._is_paused = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._is_paused)

    def _begin_frame(self, model: str) -> None:
        if self._is_full():
            self._close()
            return
        every = self._window["pauses_every"]
        if every and self.begun and (self.begun - 1) % every == 0:
            self._pause()
        self.first_lead = self.first_lead or model
        if self.begun == 1:
            self.steady_began_ns = self._accounted_ns + self._zero_ns
        self._thread = self._thread or threading.get_native_id()
        self.starts[self.begun] = self._accounted_ns
        if self.begun < MIN_FRAMES or self._accounted_ns >= self._next_reading_ns:
            self._read_totals()
        self.begun += 1

    def enter(self, model: str) -> None:
        """Records that a call of a model starts. Blocks while the program is paused."""
        with self._changed:
            self._account()
            if not self.is_closed and self._marks_a_frame(model):
                self._begin_frame(model)
            self._changed.wait_for(lambda: not self._is_paused)
            self.threads.add(threading.get_ident())
            self._running.append(model)
            self._in_models_ns.setdefault(model, 0)
            self._calls[model] = self._calls.get(model, 0) + 1

    def leave(self, model: str) -> None:
        """Records that a call of a model has returned."""
        with self._changed:
            self._account()
            self._running.remove(model)

    def add_device_time(
        self, model: str, began_ns: int, ended_ns: int, instead_of: str | None
    ) -> None:
        """Gives a model a past span in which a GPU still ran its call."""
        with self._changed:
            self._account()
            ns, totals = ended_ns - began_ns, self._in_models_ns
            if instead_of:
                totals[instead_of] -= ns
            else:
                # A model of another runtime may have run in that span.
                start = self.readings[min(1, len(self.readings) - 1)]
                in_models_ns = sum(totals.values()) - sum(start.in_models_ns.values())
                ns = max(0, min(ns, self._accounted_ns - start.ns - in_models_ns))
            totals[model] += ns

    def end(self) -> None:
        """Records that the program has ended."""
        with self._changed:
            self.has_ended = not self.is_closed
            self._close()

    def run(self, watch: Callable[[], None]) -> None:
        """Resumes the program, and returns when the program has paused or the window has closed.

        `watch` is called every second. A frame that runs far past the time limit is cut short.
        """
        with self._changed:
            self._is_paused = self.is_closed
            self._changed.notify_all()
            while not self._changed.wait_for(lambda: self._is_paused, _WATCH_SECONDS):
                watch()
                if self._is_late(self._now()):
                    self._close()

    def keep_running(self, seconds: float) -> None:
        """Lets the program run for `seconds` after the window has closed. Nothing is recorded."""
        with self._changed:
            self._is_paused = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.has_ended, seconds)
            self._is_paused = True


def increases(before: dict[str, int], after: dict[str, int]) -> dict[str, int]:
    return {name: total - before.get(name, 0) for name, total in after.items()}


def frames_block(frames: FrameRecorder, first: FrameTotals, last: FrameTotals) -> BlockReply:
    """Returns the times of the frames between two readings, without the counters."""
    starts = frames.starts[first.frames : last.frames + 1]
    times = [max(1, end - start) for start, end in zip(starts, starts[1:])]
    return {
        "lanes": [{"times_ns": times, "wall_ns": max(1, sum(times))}],
        "cpu_ns": None,
        "models_ns": increases(first.in_models_ns, last.in_models_ns),
        "model_calls": increases(first.calls, last.calls),
    }
