"""Turns what a program prints into outputs that can be compared between environments.

The outputs hold digests and numbers, and never the text, which could contain a credential.
"""

from __future__ import annotations

import hashlib
import os
import re
import struct
import threading
from typing import IO

from ..protocol import PRINTED_OUTPUT, PrintedLine
from .tree.saved_descriptions import npy_of

_MAX_KEPT_BYTES, _TAIL_BYTES = 2**20, 4096
_MAX_LINES = 200
_DECIMAL = re.compile(rb"(?<![\w.])-?\d+\.\d+(?:[eE][-+]?\d+)?(?![\w.])")
# Two launches may print the same time by chance, and a slower environment prints another time.
_TIMING = re.compile(
    rb"(?i)\d\s*([num]?s|secs?|(milli|micro)?seconds?|min|fps|it/s|\w*/s(ec)?)\b|\d:\d\d"
    rb"|\b(time|took|elapsed|latency|duration|fps|speed|throughput)"
)


class OutputFollower:
    """Copies a child's output to the worker's log, and keeps the output's start and end."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._start = bytearray()
        self._rest = hashlib.sha256()
        self._tail = b""
        self._thread = threading.Thread(target=self._drain, args=(stream,), daemon=True)
        self._thread.start()

    def _drain(self, stream: IO[bytes]) -> None:
        with open(2, "wb", closefd=False) as log:
            while data := os.read(stream.fileno(), 65536):
                room = _MAX_KEPT_BYTES - len(self._start)
                self._start += data[:room]
                self._rest.update(data[room:])
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
                log.write(data)
                log.flush()

    def last_line(self) -> str:
        self._thread.join(0.2)
        return self._tail.decode(errors="replace").strip().rpartition("\n")[2]

    def lines(self) -> list[PrintedLine]:
        """Returns the first lines, followed by one entry for all later lines if there are any."""
        self._thread.join(0.2)
        lines = bytes(self._start).replace(os.fsencode(os.getcwd()), b".").splitlines()
        lines = [b"" if _TIMING.search(line) else line.strip() for line in lines]
        if len(lines) > _MAX_LINES:
            rest = b"\n".join(lines[_MAX_LINES:]) + self._rest.digest()
            lines[_MAX_LINES:] = [rest]
        return [
            (
                hashlib.sha256(_DECIMAL.sub(b"#", line)).hexdigest()[:15] if line else "",
                [float(number) for number in _DECIMAL.findall(line)],
            )
            for line in lines
        ]


def repeated_outputs(first: list[PrintedLine], second: list[PrintedLine]) -> dict[str, bytes]:
    """Returns a .npy file, by name, for each line that two launches have printed alike."""
    outputs = {}
    for number, (line, other) in enumerate(zip(first, second), start=1):
        digest, values = line
        if not digest or list(line) != list(other):
            continue
        place = f"line {number}" if number <= _MAX_LINES else f"lines from {number} on"
        outputs[f"{PRINTED_OUTPUT}, {place}"] = npy_of(
            "<i8", (1,), struct.pack("<q", int(digest, 16))
        )
        if values:
            data = struct.pack(f"<{len(values)}d", *values)
            outputs[f"{PRINTED_OUTPUT}, a number in {place},"] = npy_of("<f8", (len(values),), data)
    if outputs and len(first) == len(second):
        outputs[f"{PRINTED_OUTPUT}, the line count,"] = npy_of(
            "<i8", (1,), struct.pack("<q", len(first))
        )
    return outputs
