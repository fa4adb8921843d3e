"""Records the models that a program opens, and copies the first calls of each model.

All copies are stored outside the heap. Freeing even one large block on the heap would change how
the program's buffers are allocated.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator, Optional, Protocol, Tuple, TypeVar

from ..engines.base import InputTensors, ProfiledModel
from .own_code import calling_line
from .tree.event_log import EventLog

Result = TypeVar("Result")
KEPT_FRAMES = 2
_MAX_COPIED_CALLS = 8
_MAX_COPIED_BYTES = 2**28
_GENERIC_STEMS = ("model", "inference", "openvino_model")


@dataclass
class RecordedCall:
    """Copies of the inputs and outputs of one call of a model."""

    frame: int
    inputs: InputTensors
    outputs: InputTensors = field(default_factory=dict)


@dataclass
class ProgramModel:
    """A model that the program has opened."""

    name: str
    # The bytes of the model. None if the runtime was given neither a file nor a buffer.
    content: mmap.mmap | None
    digest: str
    # The runtime's hook sets the next four fields.
    facts: Callable[[], dict[str, str]] = dict
    build_information: Callable[[], str] = str
    # Opens the model again in the same way as the program did, with the runtime's profiler on.
    profiled: Callable[[], ProfiledModel] | None = None
    # The number of the CUDA device on which the model really runs.
    gpu: int | None = None
    calls: list[RecordedCall] = field(default_factory=list)


# The model, the start time if this is the model's first call, and the copy if one is kept.
RunningCall = Tuple[ProgramModel, int, Optional[RecordedCall]]


def _off_heap(data: Any) -> mmap.mmap:
    buffer = mmap.mmap(-1, max(1, len(data)))
    buffer.write(data)
    return buffer


def _content(source: Any) -> mmap.mmap | None:
    try:
        if isinstance(source, (str, os.PathLike)):
            with open(source, "rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return _off_heap(memoryview(source).cast("B"))
    except (OSError, TypeError, ValueError):
        return None


class CallListener(Protocol):
    """Receives the start and the end of every call of a model."""

    # The number of frames that have begun.
    begun: int

    def untimed(self) -> ContextManager[None]: ...

    def prefer(self, is_opened: Callable[[str], bool]) -> None: ...

    def enter(self, model: str) -> None: ...

    def leave(self, model: str) -> None: ...

    def add_device_time(
        self, model: str, began_ns: int, ended_ns: int, instead_of: str | None
    ) -> None:
        """Gives a model a past span in which a GPU still ran its call.

        `instead_of` is the model that had that span so far, if any.
        """


class ModelRecorder:
    """Receives the hooks' reports of each model that a program opens or calls."""

    def __init__(self, frames: CallListener, log: EventLog | None = None) -> None:
        """`log` receives each opening of a model, and each model's first call."""
        self.frames = frames
        self._log = log
        self._called: set[str] = set()
        self.by_name: dict[str, ProgramModel] = {}
        self.opening_ns = 0
        # True if the program has started an inference that returns before it has finished.
        self.is_asynchronous = False
        self.keeps_calls = False
        # The first dimension of the first input. Two environments may use different batch sizes.
        self.batch: int | None = None
        self.runner_thread: int | None = None
        self._by_path: dict[str, ProgramModel] = {}
        self._copied_bytes = 0

    @property
    def is_recording(self) -> bool:
        """Whether calls are recorded. False while the runner replays a call."""
        return threading.get_ident() != self.runner_thread

    @property
    def is_copying_calls(self) -> bool:
        # The first frame's inputs are always read, for the batch size.
        frames = KEPT_FRAMES if self.keeps_calls else int(self.batch is None)
        return self.frames.begun <= frames and self._copied_bytes < _MAX_COPIED_BYTES

    def _write(self, kind: str, *values: object) -> None:
        if self._log:
            self._log.write(kind, *values)

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """Marks the runner's own work on the program's thread, whose time is left out."""
        with self.frames.untimed():
            began = time.perf_counter_ns()
            try:
                yield
            finally:
                self._write("untimed", began)

    def _identify(self, source: Any, default_name: str) -> tuple[mmap.mmap | None, str]:
        """Returns the content and the digest of a model."""
        import hashlib

        content = _content(source)
        return content, hashlib.sha256(content or default_name.encode()).hexdigest()

    def _name(self, source: Any, default_name: str) -> str:
        name = default_name
        if isinstance(source, (str, os.PathLike)):
            path = Path(os.path.abspath(source))
            is_generic = path.stem.lower() in _GENERIC_STEMS and path.parent != Path.cwd()
            name = f"{path.parent.name}/{path.name}" if is_generic else path.name
        same_name_count = sum(other.partition(" #")[0] == name for other in self.by_name)
        return f"{name} #{same_name_count + 1}" if same_name_count else name

    def model(self, source: Any, default_name: str = "model") -> ProgramModel:
        """Returns the record of the model in a file or a buffer, and creates the record if needed.

        A model that the program opens again in every frame still has only one record.
        """
        model = self._find_or_add(source, default_name)
        self._write("model", model.name)
        return model

    def _find_or_add(self, source: Any, default_name: str) -> ProgramModel:
        path = os.path.abspath(source) if isinstance(source, (str, os.PathLike)) else ""
        if path in self._by_path:
            return self._by_path[path]
        with self.untimed():
            content, digest = self._identify(source, default_name)
            if content and path and hasattr(mmap, "MADV_DONTNEED"):
                # Otherwise the mapped file would count as part of the program's memory.
                content.madvise(mmap.MADV_DONTNEED)
            model = next((m for m in self.by_name.values() if m.digest == digest), None)
            if not model or path:
                model = ProgramModel(self._name(source, default_name), content, digest)
                self.by_name[model.name] = model
            if path:
                self._by_path[path] = model
            return model

    def open(self, action: Callable[[], Result]) -> Result:
        """Runs an action that opens a model, and adds the action's time to `opening_ns`."""
        began = time.perf_counter_ns()
        try:
            return action()
        finally:
            self.add_opening(began)

    def add_opening(self, began_ns: int) -> None:
        """Records that the program has been opening a model since `began_ns`."""
        # The time to open a model after the first frame counts as frame time instead.
        self.opening_ns += (time.perf_counter_ns() - began_ns) * (self.frames.begun <= 1)
        self._write("open", began_ns, *calling_line())

    def copied(self, tensors: dict[Any, Any]) -> InputTensors:
        """Returns copies of the numeric tensors, outside the heap. Any other value becomes None."""
        import numpy as np

        def copy(value: Any) -> Any:
            array = value if isinstance(value, np.ndarray) else np.array(value)
            if array.dtype.kind not in "biuf":
                return None
            self._copied_bytes += array.nbytes
            buffer = np.frombuffer(mmap.mmap(-1, array.nbytes or 1), array.dtype, array.size)
            buffer.reshape(array.shape)[...] = array
            return buffer.reshape(array.shape)

        with self.untimed():
            plain = (np.ndarray, np.generic, int, float)
            return {k: copy(v) if isinstance(v, plain) else None for k, v in tensors.items()}

    def call(
        self,
        model: ProgramModel,
        action: Callable[[], Result],
        inputs: Callable[[], InputTensors] = dict,
        outputs: Callable[[Result], dict[str, Any]] = lambda _: {},
    ) -> Result:
        """Runs and records one inference. `inputs` must return copies of the input tensors."""
        running = self.begin_call(model, inputs)
        try:
            result = action()
        finally:
            self.frames.leave(model.name)
        self.finish_call(running, result, outputs)
        return result

    def begin_call(
        self, model: ProgramModel, inputs: Callable[[], InputTensors] = dict
    ) -> RunningCall:
        """Records the start of an inference. The caller must then call `frames.leave`."""
        frames, recorded = self.frames, None
        if not frames.begun:
            # A frame starts at each call of one model. Use the same model as in the first launch.
            frames.prefer(self.by_name.__contains__)
        frames.enter(model.name)
        began = 0 if model.name in self._called else time.perf_counter_ns()
        if (
            self.is_copying_calls
            and sum(c.frame == frames.begun for c in model.calls) < _MAX_COPIED_CALLS
        ):
            try:
                recorded = RecordedCall(frames.begun, inputs())
            except BaseException:
                frames.leave(model.name)
                raise
            sizes = (len(a) for a in recorded.inputs.values() if a is not None and a.ndim)
            self.batch = next(sizes, 0) if self.batch is None else self.batch
        return model, began, recorded

    def finish_call(
        self, running: RunningCall, result: Result, outputs: Callable[[Result], dict[str, Any]]
    ) -> None:
        """Records the result of an inference that has returned."""
        model, began, recorded = running
        if began:
            self._called.add(model.name)
            self._write(
                "first", began, model.name, self.batch or 0, "" if model.gpu is None else model.gpu
            )
        if recorded and self.keeps_calls:
            recorded.outputs = self.copied(outputs(result))
            model.calls.append(recorded)
