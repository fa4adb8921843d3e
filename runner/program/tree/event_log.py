"""Writes the events of one process to an append-only file, which the worker reads.

Any Python process of a program may import this module, so the module imports almost nothing. The
file is mapped into memory: writing an event then needs no system call and keeps the GIL, and the
events outlast a process that is killed.
"""

from __future__ import annotations

import _thread
import mmap
import os
import time

# The file grows by chunks. A chunk holds whole lines, followed by zero bytes.
CHUNK_BYTES = 2**18
MAX_CHUNKS = 1024
SUFFIX = ".events"
_MAX_FIELD_LENGTH, _MAX_LINE_BYTES = 1000, 2**15


class EventLog:
    """The events of this process. A forked child continues in a file of its own.

    An event is a line of tab-separated fields: its kind, the time, the thread, and further values.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        # The time keeps two processes apart that had the same id.
        self.process_name = f"{os.getpid()}-{time.perf_counter_ns()}"
        self._chunk: mmap.mmap | None = None
        self._chunks = 0
        self._lock = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]

    def _add_chunk(self) -> None:
        offset = self._chunks * CHUNK_BYTES
        self._chunks += 1
        path = os.path.join(self.folder, self.process_name + SUFFIX)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
        try:
            os.ftruncate(descriptor, offset + CHUNK_BYTES)
            self._chunk = mmap.mmap(descriptor, CHUNK_BYTES, offset=offset)
        finally:
            os.close(descriptor)

    def mark(self, kind: bytes, values: bytes) -> None:
        """Writes an event whose values are already encoded. This is the fast path for calls."""
        line = b"%b\t%d\t%d\t%b\n" % (kind, time.perf_counter_ns(), _thread.get_ident(), values)
        with self._lock:
            if self._chunk is None or self._chunk.tell() + len(line) > CHUNK_BYTES:
                self._chunk = None
                if self._chunks >= MAX_CHUNKS:
                    return
                try:
                    self._add_chunk()
                except OSError:
                    # For example, the process has changed its user. The program must still run.
                    self._chunks = MAX_CHUNKS
                    return
            self._chunk.write(line)  # type: ignore[union-attr]

    def write(self, kind: str, *values: object) -> None:
        """Writes an event. For a span of time, the first value is the time at which it began."""
        self.mark(kind.encode(), b"\t".join(map(encode_field, values))[:_MAX_LINE_BYTES])


def encode_field(value: object) -> bytes:
    text = str(value)[:_MAX_FIELD_LENGTH].replace("\t", " ").replace("\n", " ").replace("\0", " ")
    return text.encode(errors="backslashreplace")
