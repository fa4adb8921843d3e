"""A worker, as the process that started it sees it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
from typing import IO, Any

from . import channel, processes, system
from .channel import Refusal
from .protocol import Envelope, Loaded, WorkerRequest

LOG_TAIL = 32_768


class Log:
    """The tail of what workers print. Pipes are always drained, so a flood blocks nobody."""

    def __init__(self) -> None:
        self._tail = b""
        self._lock = threading.Lock()

    def add(self, data: bytes) -> None:
        with self._lock:
            self._tail = (self._tail + data)[-LOG_TAIL:]

    def follow(self, stream: IO[bytes]) -> threading.Thread:
        def drain() -> None:
            with stream:
                while data := os.read(stream.fileno(), 65536):
                    self.add(data)

        thread = threading.Thread(target=drain, daemon=True)
        thread.start()
        return thread

    def take(self) -> str:
        with self._lock:
            tail, self._tail = self._tail, b""
        return tail.decode(errors="replace")


class WorkerProcess:
    def __init__(self, command: list[str], variables: dict[str, str], cwd: str, log: Log) -> None:
        self._oom_kills = system.oom_kills()
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=variables,
            cwd=cwd,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._log = log
        self._drain = log.follow(self._process.stderr)
        self._family: set[int] = set()
        self.pid = self._process.pid

    def ask(self, request: WorkerRequest) -> None:
        processes.thaw(self._process.pid, self._family)
        # A dead worker is reported by `answer`, with the way it died.
        with contextlib.suppress(OSError):
            channel.send(self._requests, request)

    def answer(self) -> Any:
        """The reply to the last request, of the type that worker.py gives for it."""
        for line in self._replies:
            message: Envelope | None = channel.parse(line)
            if message is None:
                self._log.add(line.lstrip(b"\n"))
            elif "error" in message:
                self._drain.join(0.2)
                raise Refusal(message["error"])
            else:
                return message["reply"]
        ending = processes.describe_exit(self._process.wait())
        self._drain.join(1)
        if system.oom_kills() > self._oom_kills:
            ending = "was killed for running out of memory. Raise `memory`, or free some"
        raise Refusal(f"the worker {ending}.")

    def find_family(self, loaded: Loaded) -> None:
        # On Windows a virtualenv's python.exe only starts the real interpreter.
        self.pid = loaded["pid"]
        self._family = {self.pid, *processes.descendants(self._process.pid)}

    def freeze(self) -> bool:
        return processes.freeze(self._process.pid, self._family)

    def kill(self) -> None:
        if self._process.returncode is None:
            self._family |= processes.descendants(self._process.pid)
        processes.kill(self._process.pid, self._family)

    def await_end(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._replies.close()
        with contextlib.suppress(OSError):
            self._requests.close()
