"""Charges the GPU's time to the PyTorch model that caused it, without waiting for the GPU.

A call returns when its kernels are queued. A CUDA event on each side of the call shows, at a later
call, when the GPU really ran them.
"""

from __future__ import annotations

import collections
import functools
import threading
import time
from typing import Any, Callable, NamedTuple

import torch

from ..device_time import HostTimeline
from ..models import ModelRecorder, ProgramModel

_GRAPH_MODEL = "_matrix_model"


class _QueuedCall(NamedTuple):
    model: str
    gpu: int
    began_ns: int
    # Whether the stream was empty, so that the GPU reached `start` at `began_ns`.
    was_idle: bool
    start: Any
    end: Any


class CudaTimer:
    def __init__(self, recorder: ModelRecorder) -> None:
        self._recorder = recorder
        self._timeline = HostTimeline(recorder.frames.add_device_time)
        self._lock = threading.Lock()
        self._queued: collections.deque[_QueuedCall] = collections.deque()
        # For each GPU, the last finished event and its time on the host's clock.
        self._last_ends: dict[int, tuple[Any, int]] = {}
        # No event may be recorded or queried while any thread captures a CUDA graph.
        self.is_capturing = False
        # The first model that was called during the current capture.
        self.captured: ProgramModel | None = None

    def begin(self, model: ProgramModel) -> _QueuedCall | str | None:
        """Notes that a call starts. The result is the argument of `end`."""
        if model.gpu is None and not self._queued:
            return None
        began = time.perf_counter_ns()
        with self._lock:
            self._timeline.enter(model.name, began)
        if model.gpu is None:
            return model.name
        stream = torch.cuda.current_stream(model.gpu)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        was_idle = stream.query()
        start.record(stream)
        return _QueuedCall(model.name, model.gpu, time.perf_counter_ns(), was_idle, start, end)

    def end(self, call: _QueuedCall | str | None) -> None:
        if call is None:
            return
        is_recorded = isinstance(call, _QueuedCall) and not self.is_capturing
        with self._lock:
            self._timeline.leave(
                call if isinstance(call, str) else call.model, time.perf_counter_ns()
            )
            if isinstance(call, _QueuedCall) and is_recorded:
                call.end.record(torch.cuda.current_stream(call.gpu))
                self._queued.append(call)

    def wait(self, model: ProgramModel) -> None:
        """Waits for the GPU before tensors are copied, so that the untimed copy hides no work."""
        if model.gpu is not None:
            torch.cuda.current_stream(model.gpu).synchronize()

    def collect(self) -> None:
        """Charges the calls that the GPU has finished. Called before each call."""
        if not self._queued or self.is_capturing:
            return
        with self._lock:
            now = time.perf_counter_ns()
            self._timeline.suspend(now)
            while self._queued and self._queued[0].end.query():
                call = self._queued.popleft()
                began = call.began_ns
                if not call.was_idle and call.gpu in self._last_ends:
                    event, event_ns = self._last_ends[call.gpu]
                    began = max(began, event_ns + round(event.elapsed_time(call.start) * 1e6))
                duration = round(call.start.elapsed_time(call.end) * 1e6)
                ended = min(began + duration, time.perf_counter_ns())
                self._last_ends[call.gpu] = call.end, ended
                self._timeline.charge(call.model, ended - duration, ended)

    def hook_graphs(self, is_outermost: Callable[[], bool]) -> None:
        """Makes each replay of a CUDA graph an inference of the model that the graph captured."""
        graph_class = torch.cuda.CUDAGraph
        begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay

        @functools.wraps(begin)
        def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
            with self._lock:
                self.is_capturing, self.captured = True, None
            try:
                begin(graph, *args, **kwargs)
            except BaseException:
                self.is_capturing = False
                raise

        @functools.wraps(end)
        def capture_end(graph: Any) -> None:
            try:
                end(graph)
            finally:
                self.is_capturing = False
            setattr(graph, _GRAPH_MODEL, self.captured)

        @functools.wraps(replay)
        def replay_graph(graph: Any) -> None:
            model = getattr(graph, _GRAPH_MODEL, None)
            if not model or self.is_capturing or not is_outermost():
                replay(graph)
                return

            def action() -> None:
                call = self.begin(model)
                try:
                    replay(graph)
                finally:
                    self.end(call)

            self.collect()
            self._recorder.call(model, action)

        graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end
        graph_class.replay = replay_graph
