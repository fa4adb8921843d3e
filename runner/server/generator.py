"""Runs the load generator in a process of its own, and lets a worker control that process.

The generator shares the server's private network, but none of the server's limits or variables. For
a server in a container, the generator runs in a second container, which matrix starts. Otherwise
the worker starts the generator.
"""

from __future__ import annotations

import base64
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any, TypedDict

from ..channel import RunnerError
from ..protocol import RequestJob, ResponseReply, ServerJob
from .http_client import HttpClient, PreparedRequest
from .load import LoadPlan, LoadResult, send_block

# A socket with such a name belongs to a network namespace, so each server has its own.
_SOCKET_NAME = "\0matrix-load-generator"
_CONNECT_SECONDS = 30


class SingleResult(TypedDict):
    """The result of a request that was sent alone."""

    outcome: str
    ms: float
    # The target of a redirect.
    location: str
    response: ResponseReply | None


class _Generator:
    """The operations that a worker can request."""

    def __init__(self) -> None:
        self._requests: dict[int, PreparedRequest] = {}

    def prepare(self, index: int, request: RequestJob, port: int, is_ipv6: bool) -> None:
        self._requests[index] = PreparedRequest(request, port, is_ipv6)

    def send_one(self, index: int, timeout: float) -> SingleResult:
        client = HttpClient(timeout)
        exchange = client.send(self._requests[index], keeps=True)
        client.close()
        result: SingleResult = {
            "outcome": exchange.outcome,
            "ms": (exchange.ended - exchange.sent) / 1e6,
            "location": "",
            "response": None,
        }
        if response := exchange.response:
            result["location"] = response.headers.get("Location", "")
            result["response"] = {
                "request": index,
                "status": response.status,
                "content_type": response.headers.get("Content-Type", ""),
                "content_encoding": response.headers.get("Content-Encoding", ""),
                "body": base64.b64encode(exchange.body).decode(),
                "size": exchange.size,
                "streamed": response.length is None,
            }
        return result

    def send_block(self, count: int, plan: LoadPlan) -> LoadResult:
        return send_block([self._requests[index] for index in range(count)], plan)


def _write(stream: IO[bytes], message: object) -> None:
    stream.write(json.dumps(message).encode() + b"\n")
    stream.flush()


def _serve(connection: socket.socket) -> None:
    generator = _Generator()
    with connection, connection.makefile("rb") as incoming, connection.makefile("wb") as outgoing:
        for line in incoming:
            operation, arguments = json.loads(line)
            _write(outgoing, getattr(generator, operation)(*arguments))


def main(arguments: list[str]) -> None:
    """Serves a worker. With the argument `container`, the worker is in another container."""
    if arguments != ["container"]:
        _serve(socket.socket(fileno=0))
        return

    def exit_with_matrix() -> None:
        sys.stdin.buffer.read()
        os._exit(0)

    threading.Thread(target=exit_with_matrix, daemon=True).start()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(_SOCKET_NAME)
        listener.listen()
        while True:
            _serve(listener.accept()[0])


class GeneratorClient:
    """A worker's connection to the load generator."""

    def __init__(self, server: ServerJob, in_container: bool) -> None:
        """Outside a container, the generator inherits this process's cores and mitigations."""
        self._streams: tuple[IO[bytes], IO[bytes]] | None = None
        self.pid: int | None = None
        if in_container:
            return
        ours, theirs = socket.socketpair()
        python = server["generator_python"] or sys.executable
        inherited = "" if server["generator_python"] else os.environ.get("LD_LIBRARY_PATH", "")
        with ours, theirs:
            self._process = subprocess.Popen(
                [python, "-I", "-S", str(Path(__file__).parents[2]), "load"],
                stdin=theirs.fileno(),
                # Some Pythons cannot start without this variable.
                env={"LD_LIBRARY_PATH": server["generator_library_path"] or inherited},
            )
            self.pid, self._streams = self._process.pid, (ours.makefile("rb"), ours.makefile("wb"))

    def _connect(self) -> tuple[IO[bytes], IO[bytes]]:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as connection:
                if connection.connect_ex(_SOCKET_NAME) == 0:
                    return connection.makefile("rb"), connection.makefile("wb")
            time.sleep(0.02)
        raise RunnerError("the container of the load generator did not start. Run again.")

    def _ask(self, operation: str, *arguments: object) -> Any:
        incoming, outgoing = self._streams = self._streams or self._connect()
        try:
            _write(outgoing, [operation, arguments])
            return json.loads(incoming.readline())
        except (OSError, ValueError) as error:
            raise RunnerError("the load generator has stopped. Run again.") from error

    def prepare(self, index: int, request: RequestJob, port: int, is_ipv6: bool) -> None:
        """Gives the generator a request, which later calls name by its index."""
        self._ask("prepare", index, request, port, is_ipv6)

    def send_one(self, index: int, timeout: float) -> SingleResult:
        result: SingleResult = self._ask("send_one", index, timeout)
        return result

    def send_block(self, count: int, plan: LoadPlan) -> LoadResult:
        """Sends the first `count` requests in turn, for as long as the plan says."""
        result: LoadResult = self._ask("send_block", count, plan)
        return result
