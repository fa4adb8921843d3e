"""Sends prepared HTTP requests to a port of the loopback interface, and times the responses."""

from __future__ import annotations

import base64
import http.client
import select
import socket
from time import perf_counter_ns
from typing import NamedTuple

from ..protocol import RequestJob

MAX_RESPONSE_BYTES = 2**28
MAX_KEPT_BYTES = 2**22
_READ_BYTES = 2**18
TIMED_OUT, REFUSED, TOO_LARGE = "timeout", "connection refused", "response too large"


class PreparedRequest:
    """A request as bytes, so that sending the request costs one system call."""

    def __init__(self, request: RequestJob, port: int, is_ipv6: bool) -> None:
        self.method = request["method"]
        self.address = ("::1" if is_ipv6 else "127.0.0.1", port)
        body = base64.b64decode(request["body"])
        headers = list(request["headers"])
        if not any(name.lower() == "host" for name, _ in headers):
            headers.insert(0, ("Host", f"localhost:{port}"))
        if body or self.method in ("POST", "PUT", "PATCH"):
            headers.append(("Content-Length", str(len(body))))
        lines = [f"{self.method} {request['path']} HTTP/1.1", *map(": ".join, headers), "", ""]
        self.data = "\r\n".join(lines).encode("latin-1") + body


class Exchange(NamedTuple):
    """The result of one request. The times are readings of `perf_counter_ns`."""

    # A status such as "200", or a failure such as "connection refused".
    outcome: str
    sent: int
    first_byte: int = 0
    ended: int = 0
    size: int = 0
    # These two are set only if the caller asked to keep the response.
    response: http.client.HTTPResponse | None = None
    body: bytes = b""


def is_success(outcome: str) -> bool:
    """Returns whether the status is 2xx. A redirect is no success, since it is never followed."""
    return outcome[0] == "2"


class _ResponseTooLargeError(Exception):
    """The body has passed MAX_RESPONSE_BYTES."""


def _failure_name(error: Exception) -> str:
    names = (
        (socket.timeout, TIMED_OUT),
        (ConnectionRefusedError, REFUSED),
        (_ResponseTooLargeError, TOO_LARGE),
        (http.client.IncompleteRead, "incomplete response"),
        (OSError, "connection lost"),
    )
    return next((name for kind, name in names if isinstance(error, kind)), "not HTTP")


class HttpClient:
    """One client, which keeps its connections open for as long as the server does."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._sockets: dict[tuple[str, int], socket.socket] = {}

    def _connect(self, address: tuple[str, int]) -> socket.socket:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        connection = self._sockets[address] = socket.socket(family)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(self._timeout)
        connection.connect(address)
        return connection

    def _disconnect(self, address: tuple[str, int]) -> None:
        if connection := self._sockets.pop(address, None):
            connection.close()

    def drop_closed_connections(self) -> None:
        """Forgets the connections that the server has closed while this client was idle."""
        for address, connection in list(self._sockets.items()):
            poller = select.poll()
            poller.register(connection, select.POLLIN)
            if poller.poll(0):
                self._disconnect(address)

    def _read(self, response: http.client.HTTPResponse, sent: int, keeps: bool) -> Exchange:
        deadline, pieces = sent + self._timeout * 1e9, []
        piece = response.read1(_READ_BYTES)
        first_byte = ended = perf_counter_ns()
        size = 0
        while piece:
            if keeps and size < MAX_KEPT_BYTES:
                pieces.append(piece)
            size += len(piece)
            if size > MAX_RESPONSE_BYTES:
                raise _ResponseTooLargeError
            if ended > deadline:
                raise socket.timeout
            if response.length == 0:
                break
            piece = response.read1(_READ_BYTES)
            ended = perf_counter_ns()
        if response.length:
            raise http.client.IncompleteRead(b"")
        kept = response if keeps else None
        body = b"".join(pieces)[:MAX_KEPT_BYTES]
        return Exchange(str(response.status), sent, first_byte, ended, size, kept, body)

    def send(self, request: PreparedRequest, keeps: bool = False) -> Exchange:
        """Sends the request and reads the whole response. With `keeps`, the body is returned."""
        address = request.address
        reused = self._sockets.get(address)
        sent, has_answered = perf_counter_ns(), False
        try:
            connection = reused or self._connect(address)
            response = http.client.HTTPResponse(connection, method=request.method)
            with response:
                try:
                    connection.sendall(request.data)
                except ConnectionError:
                    # A server may refuse a large body, and answer before the body has arrived.
                    self._sockets.pop(address)
                    with connection:
                        response.begin()
                else:
                    response.begin()
                has_answered = True
                exchange = self._read(response, sent, keeps)
        except (OSError, http.client.HTTPException, _ResponseTooLargeError) as error:
            self._disconnect(address)
            # A server may close a connection between two requests, as HTTP allows.
            if reused and not has_answered and isinstance(error, ConnectionError):
                return self.send(request, keeps)._replace(sent=sent)
            return Exchange(_failure_name(error), sent, ended=perf_counter_ns())
        if response.will_close:
            self._disconnect(address)
        return exchange

    def close(self) -> None:
        for address in list(self._sockets):
            self._disconnect(address)
