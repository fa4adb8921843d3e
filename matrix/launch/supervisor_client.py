"""Sends requests to one supervisor, reads the replies, and sends the heartbeat."""

import contextlib
import json
import os
import queue
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any, cast

from matrix import secrets
from matrix.errors import EnvironmentFailure
from matrix.launch.connection import SupervisorConnection
from matrix.protocol import MESSAGE_MARKER, ReplyEnvelope, SupervisorRequest

_ADVICE_BY_PATTERN = {
    r".*Unsupported model IR version: (\d+), max supported IR version: (\d+).*": (
        r"the model has IR version \1, and this onnxruntime reads up to \2. Use a newer release, "
        "or export the model with an older IR version."
    ),
}


def _with_advice(cause: str) -> str:
    for pattern, replacement in _ADVICE_BY_PATTERN.items():
        if match := re.fullmatch(pattern, cause, re.DOTALL):
            return match.expand(replacement)
    return cause


HEARTBEAT_SECONDS = 5
MAX_LOG_LENGTH = 65_536
# The runner never truncates a piece of log that is at most this long.
_UNTRUNCATED_LENGTH = 4096


def split_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the lines in a byte stream. A very long line is truncated unless it is a message."""
    line = bytearray()
    for piece in pieces:
        *line_ends, rest = piece.split(b"\n")
        for end in line_ends:
            yield bytes(line) + end
            line.clear()
        line += rest
        if len(line) > MAX_LOG_LENGTH and not line.startswith(MESSAGE_MARKER):
            del line[:-MAX_LOG_LENGTH]


def encode_request(message: SupervisorRequest) -> bytes:
    return b"\n" + MESSAGE_MARKER + json.dumps(message).encode() + b"\n"


def decode_reply(line: bytes) -> ReplyEnvelope | None:
    """Returns the reply in a line, or None for the output of a wrapper or an entrypoint."""
    with contextlib.suppress(ValueError):
        if line.startswith(MESSAGE_MARKER + b"{"):
            return cast(ReplyEnvelope, json.loads(line[len(MESSAGE_MARKER) :]))
    return None


class SupervisorClient:
    """Talks to one supervisor. Background threads read the replies and send the heartbeat."""

    def __init__(self, connection: SupervisorConnection) -> None:
        self.connection = connection
        secrets.register_inherited_secrets(os.environ)
        # A supervisor with an unanswered or a failed request must not be reused.
        self._awaits_reply = self._has_failed = False
        self._replies: queue.Queue[ReplyEnvelope | None] = queue.Queue()
        self._write_lock = threading.Lock()
        self._closed = threading.Event()
        self._log = ""
        for task in (self._listen, self._send_heartbeats):
            threading.Thread(target=task, daemon=True).start()

    @property
    def log(self) -> str:
        return "".join(map(secrets.redact_output, (self._log, self.connection.errors())))

    def _append_log(self, text: str) -> None:
        # The runner may have cut a long piece in the middle of a secret. Redact the piece now,
        # while its boundaries are still known.
        redacted = secrets.redact_output(text) if len(text) > _UNTRUNCATED_LENGTH else text
        self._log = (self._log + redacted)[-MAX_LOG_LENGTH:]

    def _listen(self) -> None:
        try:
            for line in split_lines(self.connection.read()):
                reply = decode_reply(line)
                # On another machine or after an entrypoint, only the supervisor knows these
                # variables.
                if reply is not None and "inherited" in reply:
                    secrets.register_inherited_secrets(reply["inherited"])
                elif reply is not None:
                    self._replies.put(reply)
                elif line.strip():
                    self._append_log(line.decode(errors="replace") + "\n")
        finally:
            self._replies.put(None)

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            self.send({"op": "ping"})

    def send(self, message: SupervisorRequest) -> None:
        if message["op"] != "ping":
            self._awaits_reply = True
        # If the supervisor has exited, `receive` reports that, together with the cause.
        with self._write_lock, contextlib.suppress(OSError, ValueError):
            self.connection.write(encode_request(message))

    def receive(self, activity: str, timeout: float) -> Any:
        """Returns the reply to the last request. `activity` names the request in errors."""
        try:
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            cause = (
                f"no answer for {timeout:.0f} s while {activity}. If the work is only slow, raise "
                "`timeout`."
            )
            raise self.failure(f"the worker hung: {cause}") from None
        if reply is None:
            self._replies.put(None)
            ending = self.connection.ending()
            last = self.log.strip().rpartition("\n")[2][:300]
            raise self.failure(f"{ending}{f' The last output was: {last}' if last else ''}")
        self._awaits_reply = False
        self._append_log(reply["log"])
        if "error" in reply:
            raise self.failure(_with_advice(secrets.redact_output(reply["error"])))
        return reply["reply"]

    def reset(self) -> bool:
        """Ends the workers, and returns whether the supervisor can be reused."""
        if self._awaits_reply or self._has_failed:
            return False
        self.send({"op": "reset"})
        with contextlib.suppress(EnvironmentFailure):
            self.receive("ending the workers", HEARTBEAT_SECONDS)
        self._log = ""
        return not self._has_failed

    def failure(self, cause: str) -> EnvironmentFailure:
        self._has_failed = True
        return EnvironmentFailure(secrets.redact_output(cause), self.log)

    def close(self) -> None:
        self._closed.set()
        self.connection.close()
