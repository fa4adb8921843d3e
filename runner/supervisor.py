"""Implements the supervisor, the long-lived process in an environment.

The supervisor starts fresh workers for each launch, forwards requests to them, and keeps them
paused between requests.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import time
from typing import TYPE_CHECKING, Any, ContextManager, NoReturn, cast

from . import channel, folders, gpu, processes, system
from .channel import RunnerError
from .gpu_monitor import GpuMonitor
from .probes import probe_runner
from .protocol import (
    BlockReply,
    ForwardRequest,
    FreeRunReply,
    GpuInfo,
    ProcessEnv,
    ReplyEnvelope,
    ResetRequest,
    StartWorkersRequest,
    StatusReply,
    StatusRequest,
    WorkerReplies,
    WorkerRequest,
)
from .worker_process import WorkerLog, WorkerProcess

if TYPE_CHECKING:
    from .process_tree.linux import EntrypointProcesses

HEARTBEAT_TIMEOUT = 30


class Supervisor:
    """Handles the requests from matrix, and owns the workers and their scratch folder."""

    def __init__(self, python: list[str], in_container: bool) -> None:
        self._scratch = tempfile.mkdtemp(
            prefix="matrix-", dir=os.environ.get("MATRIX_SCRATCH") or None
        )
        # The runner is unpacked so that Python caches its bytecode and later workers start sooner.
        unpacked = os.path.join(self._scratch, ".runner.pyz")
        shutil.unpack_archive(sys.argv[0], unpacked, "zip")
        self._python, self._runner = python, unpacked
        self._gpu_query_command = [*python, os.path.join(unpacked, __package__, "cuda_driver.py")]
        self._gpu: GpuInfo = {}
        self._gpu_monitor: GpuMonitor | None = None
        self._gpu_number: int | None = None
        self._workers: list[WorkerProcess] = []
        self._entrypoint_processes: EntrypointProcesses | None = None
        if in_container:
            from .process_tree import linux

            self._entrypoint_processes = linux.EntrypointProcesses()
            self._entrypoint_processes.pause()
        self.log = WorkerLog()

    def handle(
        self, request: ResetRequest | StatusRequest | StartWorkersRequest | ForwardRequest
    ) -> StatusReply | WorkerReplies | None:
        if request["op"] == "reset":
            self._reset()
            return None
        if request["op"] == "status":
            return self._status(request)
        return self._start(request) if request["op"] == "start" else self._forward(request)

    def _end_workers(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _reset(self) -> None:
        self._end_workers()
        for entry in list(os.scandir(self._scratch)):
            if entry.path != self._runner:
                (folders.remove if entry.is_dir(follow_symlinks=False) else os.remove)(entry.path)

    def _start(self, request: StartWorkersRequest) -> WorkerReplies:
        self._end_workers()
        if self._gpu_monitor:
            self._gpu_monitor.reset()
        variables = self._worker_variables(request["surroundings"])
        command = [*self._python, *request["surroundings"]["python_flags"], self._runner, "worker"]
        for replica, job in enumerate(request["jobs"]):
            # Only the job of a program or a command has a sandbox. Such work may write to its
            # working folder, so each of its replicas gets a separate folder.
            folder = os.path.join(self._scratch, str(replica) if job["sandbox"] else "")
            os.makedirs(folder, exist_ok=True)
            self._workers.append(WorkerProcess(command, variables, folder, self.log, job))
        return self._ask_workers([(worker, worker.first_request) for worker in self._workers])

    def _forward(self, forwarded: ForwardRequest) -> WorkerReplies:
        replica, request = forwarded["replica"], forwarded["request"]
        workers = self._workers if replica is None else [self._workers[replica]]
        requests = [(worker, request) for worker in workers]
        if request["op"] == "probe":
            ask_workers = functools.partial(self._ask_workers, requests)
            return probe_runner(request["probe"]).supervise(request, workers[0].pid, ask_workers)
        if not self._gpu_monitor or request["op"] not in ("load", "block", "run_freely"):
            return self._ask_workers(requests)
        with self._gpu_monitor.monitoring(loading=request["op"] == "load") as reading:
            result = self._ask_workers(requests)
        is_timed = request["op"] != "load" and result["replies"][0]
        if is_timed and any(value is not None for value in reading.values()):
            reply = result["replies"][0]
            block = reply if request["op"] == "block" else cast(FreeRunReply, reply)["blocks"][-1]
            cast(BlockReply, block)["gpu"] = reading
        return result

    def _status(self, request: StatusRequest) -> StatusReply:
        gpu_processes = []
        if request["gpu"] not in (None, self._gpu_number):
            self._gpu_number = request["gpu"]
            # The query needs a separate process, since the workers' variables select the GPU.
            command = [*self._gpu_query_command, str(request["gpu"])]
            output_lines = processes.run_quietly(
                command, self._worker_variables(request["surroundings"])
            ).splitlines()
            self._gpu = json.loads(output_lines[-1]) if output_lines else {}
            self._gpu_monitor = GpuMonitor(self._gpu)
            # No environment has a worker yet, so every process on the GPU belongs to someone else.
            gpu_processes = gpu.gpu_processes(self._gpu)
        return {
            "cores": system.allowed_cores(),
            "free": system.available_bytes(),
            "gpu": self._gpu,
            "gpu_free": self._gpu_monitor.free_bytes() if self._gpu_monitor else None,
            "gpu_processes": gpu_processes,
        }

    def _worker_variables(self, process_env: ProcessEnv) -> dict[str, str]:
        variables = {**os.environ, **process_env["env"]}
        loader_path = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
        for name, patterns in (
            (loader_path, process_env["library_paths"]),
            ("PYTHONPATH", process_env["python_paths"]),
        ):
            folders = sorted(folder for pattern in patterns for folder in glob.glob(pattern))
            if folders:
                variables[name] = os.pathsep.join(filter(None, [*folders, variables.get(name)]))
        return {name: value for name, value in variables.items() if value is not None}

    def _ask_workers(
        self,
        requests: list[tuple[WorkerProcess, WorkerRequest]],
        while_waiting: ContextManager[None] | None = None,
    ) -> WorkerReplies:
        """Resumes the workers, sends the requests, waits for the replies and pauses the workers."""
        if self._entrypoint_processes:
            self._entrypoint_processes.resume()
        try:
            for worker, request in requests:
                worker.send(request)
            with while_waiting or contextlib.nullcontext():
                replies = [worker.receive() for worker, _ in requests]
            for (worker, request), reply in zip(requests, replies):
                if request["op"] in ("load", "run_freely") and reply:
                    worker.set_working_pid(reply["pid"])
        finally:
            paused = [worker.pause() for worker, _ in requests]
            paused += [self._entrypoint_processes.pause()] if self._entrypoint_processes else []
        return {"replies": replies, "frozen": all(paused)}

    def shut_down(self, *_: Any) -> NoReturn:
        """Kills the workers, removes the scratch folder and exits. This also handles SIGTERM."""
        for worker in list(self._workers):
            worker.kill()
        # A GPU takes a moment to release a process. Without this wait, the next group of
        # environments would find the process still on the GPU.
        for worker in list(self._workers):
            worker.wait_and_clean_up(1)
        folders.remove(self._scratch)
        os._exit(0)


def main(arguments: list[str]) -> None:
    """Serves requests until the input closes or the heartbeat stops.

    The first argument is `container` or `process`. Any further arguments are the command that
    starts this Python, for cases where `sys.executable` is not enough.
    """
    incoming, outgoing = channel.reserve_standard_streams()
    supervisor = Supervisor(arguments[1:] or [sys.executable], arguments[0] == "container")
    signal.signal(signal.SIGTERM, supervisor.shut_down)
    channel.send_message(outgoing, {"inherited": dict(os.environ)})
    requests: queue.Queue[ResetRequest | StatusRequest | StartWorkersRequest | ForwardRequest] = (
        queue.Queue()
    )
    heartbeat = threading.Event()

    def listen() -> None:
        try:
            for request in filter(None, map(channel.parse_message, incoming)):
                heartbeat.set()
                if request["op"] != "ping":
                    requests.put(request)
        finally:
            supervisor.shut_down()

    def watch_heartbeat() -> None:
        while True:
            time.sleep(HEARTBEAT_TIMEOUT / 2)
            if not heartbeat.wait(HEARTBEAT_TIMEOUT / 2):
                supervisor.shut_down()
            heartbeat.clear()

    for task in (listen, watch_heartbeat):
        threading.Thread(target=task, daemon=True).start()
    try:
        while True:
            try:
                message: ReplyEnvelope = {"reply": supervisor.handle(requests.get())}
            except (RunnerError, OSError) as error:
                message = {"error": str(error)}
            channel.send_message(outgoing, {**message, "log": supervisor.log.take()})
    finally:
        supervisor.shut_down()
