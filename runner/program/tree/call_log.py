"""Writes a process's model calls to its event log."""

from __future__ import annotations

import contextlib
import mmap
import os
import zlib
from typing import Any, Callable, Iterator

from ..models import ModelRecorder
from .event_log import EventLog, encode_field

_SAMPLED_BYTES = 2**16


class CallLog:
    """The `CallListener` of a process whose frames the worker works out from the events."""

    def __init__(self, log: EventLog) -> None:
        self.begun = 0
        self._log = log
        self._fields: dict[str, bytes] = {}

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """Does nothing, because `ModelRecorder` writes the untimed spans to the log."""
        yield

    def prefer(self, is_opened: Callable[[str], bool]) -> None:
        """Does nothing, because the worker chooses the model that marks the frames."""

    def enter(self, model: str) -> None:
        if model not in self._fields:
            self._fields[model] = encode_field(model)
        self.begun += 1
        self._log.mark(b"enter", self._fields[model])

    def leave(self, model: str) -> None:
        self._log.mark(b"leave", self._fields[model])

    def add_device_time(
        self, model: str, began_ns: int, ended_ns: int, instead_of: str | None
    ) -> None:
        self._log.write("device", model, ended_ns)


class TimingRecorder(ModelRecorder):
    """Records only times. It reads no whole model, since every process would pay for that."""

    def __init__(self, log: EventLog) -> None:
        super().__init__(CallLog(log), log)

    def _identify(self, source: Any, default_name: str) -> tuple[mmap.mmap | None, str]:
        if isinstance(source, (str, os.PathLike)):
            return None, os.path.abspath(source)
        try:
            data = memoryview(source).cast("B")
        except (TypeError, ValueError):
            return None, default_name
        sample = data[:: max(1, len(data) // _SAMPLED_BYTES)].tobytes()
        return None, f"{len(data)}-{zlib.crc32(sample)}"
