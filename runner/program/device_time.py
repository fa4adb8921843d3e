"""Moves time to the model whose work a GPU was running, after that model's call has returned.

Each moment belongs to the model that the GPU runs. If the GPU is idle, the moment belongs to the
model that the program is calling, if any. So the parts of a frame still add up to the frame.
"""

from __future__ import annotations

import collections
from typing import Callable, NamedTuple, Optional

# Takes the model, the start and the end of its time, and the model that had that time so far.
DeviceTimeListener = Callable[[str, int, int, Optional[str]], None]
_MAX_SPANS = 10_000


class _HostSpan(NamedTuple):
    began_ns: int
    ended_ns: int
    # None if the program was outside all models.
    model: str | None


class HostTimeline:
    """What the program did while a GPU may have been busy."""

    def __init__(self, listener: DeviceTimeListener) -> None:
        self._listener = listener
        self._spans: collections.deque[_HostSpan] = collections.deque(maxlen=_MAX_SPANS)
        self._running: list[str] = []
        self._since: int | None = None

    def _close_span(self, now: int) -> None:
        # Time that several models already share is left as it is.
        if self._since is not None and len(self._running) < 2:
            self._spans.append(_HostSpan(self._since, now, next(iter(self._running), None)))
        self._since = now

    def enter(self, model: str, now: int) -> None:
        self._close_span(now)
        self._running.append(model)

    def leave(self, model: str, now: int) -> None:
        self._close_span(now)
        self._running.remove(model)

    def suspend(self, now: int) -> None:
        """Leaves out the time until the next call starts, in which the program may be paused."""
        self._close_span(now)
        self._since = None

    def charge(self, model: str, began_ns: int, ended_ns: int) -> None:
        """Gives the model the time in which the GPU ran it. No moment is given twice."""
        while self._spans and self._spans[0].began_ns < ended_ns:
            span = self._spans.popleft()
            start, end = max(span.began_ns, began_ns), min(span.ended_ns, ended_ns)
            if start < end and span.model != model:
                self._listener(model, start, end, span.model)
            if span.ended_ns > ended_ns:
                self._spans.appendleft(span._replace(began_ns=ended_ns))
