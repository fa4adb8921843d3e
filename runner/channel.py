"""Sends and parses the messages between matrix, a supervisor and its workers.

A message is a line of JSON that starts with a marker, so that other output on the same stream is
never mistaken for a message.
"""

from __future__ import annotations

import json
import os
import sys
from typing import IO, Any, Dict

from .protocol import MESSAGE_MARKER, ReplyEnvelope, WorkerRequest

# JSON that is not part of the protocol, such as a page's reply, a profiler's event or a capture.
Json = Dict[str, Any]


class RunnerError(Exception):
    """The environment cannot do what was requested. The user sees the message unchanged."""


class WorkerCrash(RunnerError):
    """The worker has died, or has raised an unexpected exception."""


def send_message(stream: IO[bytes], message: WorkerRequest | ReplyEnvelope) -> None:
    # The first newline ends any line that a wrapper script left unfinished.
    stream.write(b"\n" + MESSAGE_MARKER + json.dumps(message).encode() + b"\n")
    stream.flush()


def parse_message(line: bytes) -> Any:
    """Returns the message in a line, or None if the line is ordinary output."""
    return json.loads(line[len(MESSAGE_MARKER) :]) if line.startswith(MESSAGE_MARKER) else None


def reserve_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Returns the original stdin and stdout, which from now on carry only messages.

    Anything that is printed afterwards goes to stderr.
    """
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return incoming, outgoing
