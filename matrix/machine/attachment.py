"""A container's standard streams."""

import contextlib
from collections.abc import Iterator
from typing import Any

from docker.utils.socket import STDOUT, SocketError, frames_iter

from matrix.machine.daemon import Daemon


class Attachment:
    """Made before the container starts, so that none of its output is missed."""

    def __init__(self, daemon: Daemon, container: str) -> None:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self._stream = daemon.api.attach_socket(container, streams)
        # The SDK wraps a Unix or TCP socket for reading only.
        self._socket: Any = getattr(self._stream, "_sock", self._stream)

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def read(self) -> Iterator[tuple[bool, bytes]]:
        """Pieces until the container ends, and whether each is from standard output."""
        with contextlib.suppress(OSError, ValueError, SocketError):
            for stream, data in frames_iter(self._stream, tty=False):
                yield stream == STDOUT, data

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.close()
