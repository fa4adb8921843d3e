"""A worker, as the process that started it sees it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
import threading
import time
from typing import IO, Any

from . import channel, folders, processes, system
from .channel import RunnerError, WorkerCrash
from .process_tree import SYSTEM
from .protocol import PrepareRequest, ReplyEnvelope, WorkerJob, WorkerRequest

MAX_LOG_BYTES = 32_768
_DISK_TEMP_FOLDER = "/var/tmp"


class WorkerLog:
    """The tail of what workers print. Pipes are always drained, so a flood blocks nobody."""

    def __init__(self) -> None:
        self._tail = b""
        self._lock = threading.Lock()

    def add(self, data: bytes) -> None:
        with self._lock:
            self._tail = (self._tail + data)[-MAX_LOG_BYTES:]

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


def _create_sandbox_layer(scratch: str) -> str:
    """A sandbox's writes go to a disk, as the real ones would. /tmp is often in memory."""
    has_custom_folder = os.environ.get("MATRIX_SCRATCH") or os.environ.get("TMPDIR")
    on_disk = not has_custom_folder and os.access(_DISK_TEMP_FOLDER, os.W_OK)
    return tempfile.mkdtemp(prefix="matrix-layer-", dir=_DISK_TEMP_FOLDER if on_disk else scratch)


class WorkerProcess:
    def __init__(
        self,
        command: list[str],
        variables: dict[str, str],
        cwd: str,
        log: WorkerLog,
        job: WorkerJob,
    ) -> None:
        self._oom_kills = system.oom_kills()
        self._layer = _create_sandbox_layer(os.path.dirname(cwd)) if job["sandbox"] else ""
        self.first_request: PrepareRequest = {
            "op": "prepare",
            "job": job,
            "started": time.time(),
            "workdir": os.getcwd(),
            "layer": self._layer,
        }
        pipe = subprocess.PIPE
        self._process, self._tree = SYSTEM.start(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, cwd=cwd
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._log = log
        self._log_thread = log.follow(self._process.stderr)
        self.pid = self._process.pid

    def send(self, request: WorkerRequest) -> None:
        self._tree.resume()
        # A dead worker is reported by `answer`, with the way it died.
        with contextlib.suppress(OSError):
            channel.send_message(self._requests, request)

    def receive(self) -> Any:
        """The reply to the last request, of the type that the worker gives for that request."""
        for line in self._replies:
            message: ReplyEnvelope | None = channel.parse_message(line)
            if message is None:
                self._log.add(line.lstrip(b"\n"))
            elif "error" in message:
                self._log_thread.join(0.2)
                raise (WorkerCrash if message["crashed"] else RunnerError)(message["error"])
            else:
                return message["reply"]
        ending = processes.describe_exit(self._tree.exit_code(self._process.wait()))
        self._log_thread.join(1)
        if system.oom_kills() > self._oom_kills:
            ending = "was killed for running out of memory. Raise `memory`, or free some"
        raise WorkerCrash(f"the worker {ending}.")

    def set_working_pid(self, inner_pid: int) -> None:
        """The process that does the work is a descendant of the one that was started."""
        self.pid = self._tree.outer_pid(inner_pid)

    def pause(self) -> bool:
        return self._tree.pause()

    def kill(self) -> None:
        self._tree.kill()

    def wait_and_clean_up(self, seconds: float | None) -> None:
        """Also discards what it wrote."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        if self._layer:
            folders.remove(self._layer)

    def close(self) -> None:
        self.kill()
        self.wait_and_clean_up(None)
        self._log_thread.join(1)
        self._replies.close()
        with contextlib.suppress(OSError):
            self._requests.close()
