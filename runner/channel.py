"""JSON lines behind a marker, so that nothing else printed on the stream passes for a message."""

from __future__ import annotations

import json
import os
import sys
from typing import IO, Any, Dict

from .protocol import MARKER, Envelope, WorkerRequest

# JSON that is not part of the protocol: a page's replies, a profiler's events, a capture.
Json = Dict[str, Any]


class Refusal(Exception):
    """The environment cannot do what was asked. The text is shown to the user as it is."""


class Crash(Refusal):
    """The worker has died, or raised an exception that nobody expected."""


def send(stream: IO[bytes], message: WorkerRequest | Envelope) -> None:
    # The first newline ends any line that a wrapper left unfinished.
    stream.write(b"\n" + MARKER + json.dumps(message).encode() + b"\n")
    stream.flush()


def parse(line: bytes) -> Any:
    """The message in a line, or None."""
    return json.loads(line[len(MARKER) :]) if line.startswith(MARKER) else None


def take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Keeps stdin and stdout for messages. Whatever prints from now on prints to stderr."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return incoming, outgoing
