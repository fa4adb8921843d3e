"""Starts a worker process and controls it from the parent, which is usually the supervisor."""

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
    """Keeps the end of the workers' output.

    The pipes are read continuously, so a worker that prints a lot never blocks.
    """

    def __init__(self) -> None:
        self._tail = b""
        self._lock = threading.Lock()

    def add(self, data: bytes) -> None:
        with self._lock:
            self._tail = (self._tail + data)[-MAX_LOG_BYTES:]

    def follow(self, stream: IO[bytes]) -> threading.Thread:
        """Starts and returns a thread that reads the stream into the log."""

        def drain() -> None:
            with stream:
                while data := os.read(stream.fileno(), 65536):
                    self.add(data)

        thread = threading.Thread(target=drain, daemon=True)
        thread.start()
        return thread

    def take(self) -> str:
        """Returns the output since the last call."""
        with self._lock:
            tail, self._tail = self._tail, b""
        return tail.decode(errors="replace")


def _create_sandbox_layer(scratch: str) -> str:
    """Creates the folder that receives a sandbox's writes.

    The folder should be on a disk, as the real writes would be, and /tmp is often in memory.
    """
    has_custom_folder = os.environ.get("MATRIX_SCRATCH") or os.environ.get("TMPDIR")
    on_disk = not has_custom_folder and os.access(_DISK_TEMP_FOLDER, os.W_OK)
    return tempfile.mkdtemp(prefix="matrix-layer-", dir=_DISK_TEMP_FOLDER if on_disk else scratch)


class WorkerProcess:
    """A running worker with all its descendants."""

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
        self._pause_limit: float | None = None
        self._resume_timer: threading.Timer | None = None

    def _cancel_resume_timer(self) -> None:
        timer, self._resume_timer = self._resume_timer, None
        if timer:
            timer.cancel()
            timer.join()

    def send(self, request: WorkerRequest) -> None:
        """Resumes the worker and sends the request."""
        self._cancel_resume_timer()
        self._tree.resume()
        # If the worker is dead, `receive` reports how it died.
        with contextlib.suppress(OSError):
            channel.send_message(self._requests, request)

    def receive(self) -> Any:
        """Returns the reply to the last request. The type of the reply depends on the request."""
        for line in self._replies:
            message: ReplyEnvelope | None = channel.parse_message(line)
            if message is None:
                self._log.add(line.lstrip(b"\n"))
            elif "error" in message:
                self._log_thread.join(0.2)
                raise (WorkerCrash if message["crashed"] else RunnerError)(message["error"])
            else:
                self._pause_limit = message.get("pause_limit")
                return message["reply"]
        ending = processes.describe_exit(self._tree.exit_code(self._process.wait()))
        self._log_thread.join(1)
        if system.oom_kills() > self._oom_kills:
            ending = "was killed for running out of memory. Raise `memory`, or free some memory"
        raise WorkerCrash(f"the worker {ending}.")

    def set_working_pid(self, inner_pid: int) -> None:
        """Records which descendant of the started process does the work.

        `inner_pid` is the id that the descendant sees for itself, which differs in a PID namespace.
        """
        self.pid = self._tree.outer_pid(inner_pid)

    def pause(self) -> bool:
        """Returns whether the worker and all its descendants could be paused."""
        is_paused = self._tree.pause()
        if self._pause_limit is not None:
            self._resume_timer = threading.Timer(self._pause_limit, self._tree.resume)
            self._resume_timer.start()
        return is_paused

    def kill(self) -> None:
        self._tree.kill()

    def wait_and_clean_up(self, seconds: float | None) -> None:
        """Waits for the worker to end, and discards what the worker wrote in its sandbox."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        if self._layer:
            folders.remove(self._layer)

    def close(self) -> None:
        self._cancel_resume_timer()
        self.kill()
        self.wait_and_clean_up(None)
        self._log_thread.join(1)
        self._replies.close()
        with contextlib.suppress(OSError):
            self._requests.close()
