"""JSON lines behind a marker, so that nothing else printed on the stream passes for a message."""

from __future__ import annotations

import json
import os
import sys
from typing import IO, Any, Dict

from .protocol import MESSAGE_MARKER, ReplyEnvelope, WorkerRequest

# JSON that is not part of the protocol: a page's replies, a profiler's events, a capture.
Json = Dict[str, Any]


class RunnerError(Exception):
    """The environment cannot do what was asked. The text is shown to the user as it is."""


class WorkerCrash(RunnerError):
    """The worker has died, or raised an exception that nobody expected."""


def send_message(stream: IO[bytes], message: WorkerRequest | ReplyEnvelope) -> None:
    # The first newline ends any line that a wrapper left unfinished.
    stream.write(b"\n" + MESSAGE_MARKER + json.dumps(message).encode() + b"\n")
    stream.flush()


def parse_message(line: bytes) -> Any:
    """The message in a line, or None."""
    return json.loads(line[len(MESSAGE_MARKER) :]) if line.startswith(MESSAGE_MARKER) else None


def reserve_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Keeps stdin and stdout for messages. Whatever prints from now on prints to stderr."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return incoming, outgoing
