"""Reads and writes the standard streams of a container through the daemon's attach socket."""

import contextlib
import selectors
import ssl
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

from matrix.docker_api.errors import PipeError
from matrix.machine.daemon import DockerDaemon

# Docker puts this header before each chunk of output: the stream's number and the chunk's size.
_HEADER = struct.Struct(">BxxxL")
_STDOUT = 1


class _ThreadSafeTlsSocket:
    """A TLS socket that one thread can read while another thread writes.

    OpenSSL does not allow two threads to use a connection at once, so each call takes a lock.
    """

    def __init__(self, socket: ssl.SSLSocket) -> None:
        self._socket = socket
        self._lock = threading.Lock()
        socket.setblocking(False)

    def _when_ready(self, call: Callable[[memoryview], int], data: memoryview) -> int:
        while True:
            # Try the call before waiting, because already decrypted bytes do not wake a selector.
            try:
                with self._lock:
                    return call(data)
            except ssl.SSLWantReadError:
                event = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                event = selectors.EVENT_WRITE
            with selectors.DefaultSelector() as selector:
                selector.register(self._socket, event)
                selector.select(1)

    def recv_into(self, buffer: memoryview) -> int:
        return self._when_ready(self._socket.recv_into, buffer)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(self._socket.send, rest) :]

    def close(self) -> None:
        with self._lock:
            self._socket.close()


@contextlib.contextmanager
def _pipe_errors_as_os_errors() -> Iterator[None]:
    """Converts the errors of a Windows named pipe to the OSError that a socket would raise.

    A named pipe raises PipeError, or RuntimeError after it has been closed.
    """
    try:
        yield
    except (RuntimeError, PipeError) as error:
        raise BrokenPipeError(str(error)) from error


class ContainerStreams:
    """The standard streams of a container.

    Create this object before the container starts, so that no output is missed.
    """

    def __init__(self, daemon: DockerDaemon, container: str) -> None:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self._stream = daemon.api.attach_socket(container, streams)
        # The SDK's wrapper around a Unix or TCP socket is read-only, so use the socket inside.
        socket = getattr(self._stream, "_sock", self._stream)
        socket.settimeout(None)
        self._socket: Any = (
            _ThreadSafeTlsSocket(socket) if isinstance(socket, ssl.SSLSocket) else socket
        )

    def write(self, data: bytes) -> None:
        with _pipe_errors_as_os_errors():
            self._socket.sendall(data)

    def _read_exactly(self, size: int) -> bytes:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (received := self._socket.recv_into(rest)):
                raise EOFError
            rest = rest[received:]
        return bytes(data)

    def read(self) -> Iterator[tuple[bool, bytes]]:
        """Yields (is_stdout, data) for each chunk of output until the container ends."""
        with contextlib.suppress(EOFError, OSError, ValueError), _pipe_errors_as_os_errors():
            while True:
                stream, size = _HEADER.unpack(self._read_exactly(_HEADER.size))
                yield stream == _STDOUT, self._read_exactly(size)

    def close(self) -> None:
        with contextlib.suppress(OSError), _pipe_errors_as_os_errors():
            self._socket.close()
