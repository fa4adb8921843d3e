"""Stays resident in an environment, starts its workers and keeps them frozen between turns."""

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
from .channel import Refusal
from .gpu_watch import GpuWatch
from .probes import probe_runner
from .protocol import (
    AskStatus,
    BlockTimes,
    Card,
    Envelope,
    FreeRun,
    PassOn,
    Reset,
    StartWorkers,
    Status,
    Surroundings,
    Turn,
    WorkerRequest,
)
from .worker_process import Log, WorkerProcess

if TYPE_CHECKING:
    from .process_tree.linux import EntrypointProcesses

HEARTBEAT_TIMEOUT = 30


class Supervisor:
    def __init__(self, python: list[str], in_container: bool) -> None:
        self._scratch = tempfile.mkdtemp(
            prefix="matrix-", dir=os.environ.get("MATRIX_SCRATCH") or None
        )
        # Unpacked, so that Python keeps its bytecode and every later worker starts sooner.
        unpacked = os.path.join(self._scratch, ".runner.pyz")
        shutil.unpack_archive(sys.argv[0], unpacked, "zip")
        self._python, self._runner = python, unpacked
        self._probe_command = [*python, os.path.join(unpacked, __package__, "cuda_driver.py")]
        self._card: Card = {}
        self._watch: GpuWatch | None = None
        self._watched: int | None = None
        self._workers: list[WorkerProcess] = []
        self._neighbours: EntrypointProcesses | None = None
        if in_container:
            from .process_tree import linux

            self._neighbours = linux.EntrypointProcesses()
            self._neighbours.pause()
        self.log = Log()

    def handle(self, request: Reset | AskStatus | StartWorkers | PassOn) -> Status | Turn | None:
        if request["op"] == "reset":
            self._reset()
            return None
        if request["op"] == "status":
            return self._status(request)
        return self._start(request) if request["op"] == "start" else self._pass_on(request)

    def _end_workers(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _reset(self) -> None:
        self._end_workers()
        for entry in list(os.scandir(self._scratch)):
            if entry.path != self._runner:
                (folders.remove if entry.is_dir(follow_symlinks=False) else os.remove)(entry.path)

    def _start(self, request: StartWorkers) -> Turn:
        self._end_workers()
        if self._watch:
            self._watch.reset()
        variables = self._variables(request["surroundings"])
        command = [*self._python, *request["surroundings"]["python_flags"], self._runner, "worker"]
        for replica, job in enumerate(request["jobs"]):
            # The user's code may write to its working folder, so each replica has its own.
            folder = os.path.join(self._scratch, str(replica) if job["sandbox"] else "")
            os.makedirs(folder, exist_ok=True)
            self._workers.append(WorkerProcess(command, variables, folder, self.log, job))
        return self._take_turn([(worker, worker.first_request) for worker in self._workers])

    def _pass_on(self, asked: PassOn) -> Turn:
        only, request = asked["replica"], asked["request"]
        workers = self._workers if only is None else [self._workers[only]]
        requests = [(worker, request) for worker in workers]
        if request["op"] == "probe":
            ask_workers = functools.partial(self._take_turn, requests)
            return probe_runner(request["probe"]).supervise(request, workers[0].pid, ask_workers)
        if not self._watch or request["op"] not in ("load", "block", "run_freely"):
            return self._take_turn(requests)
        with self._watch.turn(loading=request["op"] == "load") as reading:
            turn = self._take_turn(requests)
        is_timed = request["op"] != "load" and turn["replies"][0]
        if is_timed and any(value is not None for value in reading.values()):
            reply = turn["replies"][0]
            block = reply if request["op"] == "block" else cast(FreeRun, reply)["blocks"][-1]
            cast(BlockTimes, block)["gpu"] = reading
        return turn

    def _status(self, request: AskStatus) -> Status:
        others = []
        if request["gpu"] not in (None, self._watched):
            self._watched = request["gpu"]
            # In a process of its own, since the workers' variables choose among the GPUs.
            command = [*self._probe_command, str(request["gpu"])]
            said = processes.run_quietly(
                command, self._variables(request["surroundings"])
            ).splitlines()
            self._card = json.loads(said[-1]) if said else {}
            self._watch = GpuWatch(self._card)
            # Only now, before any environment has a worker, is every process another's.
            others = gpu.processes(self._card)
        return {
            "cores": system.allowed_cores(),
            "free": system.available_bytes(),
            "gpu": self._card,
            "gpu_free": self._watch.free_bytes() if self._watch else None,
            "gpu_processes": others,
        }

    def _variables(self, asked: Surroundings) -> dict[str, str]:
        variables = {**os.environ, **asked["env"]}
        loader_path = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
        for name, patterns in (
            (loader_path, asked["library_paths"]),
            ("PYTHONPATH", asked["python_paths"]),
        ):
            folders = sorted(folder for pattern in patterns for folder in glob.glob(pattern))
            if folders:
                variables[name] = os.pathsep.join(filter(None, [*folders, variables.get(name)]))
        return {name: value for name, value in variables.items() if value is not None}

    def _take_turn(
        self,
        requests: list[tuple[WorkerProcess, WorkerRequest]],
        meanwhile: ContextManager[None] | None = None,
    ) -> Turn:
        if self._neighbours:
            self._neighbours.resume()
        try:
            for worker, request in requests:
                worker.ask(request)
            with meanwhile or contextlib.nullcontext():
                replies = [worker.answer() for worker, _ in requests]
            for (worker, request), reply in zip(requests, replies):
                if request["op"] in ("load", "run_freely") and reply:
                    worker.identify(reply["pid"])
        finally:
            frozen = [worker.freeze() for worker, _ in requests]
            frozen += [self._neighbours.pause()] if self._neighbours else []
        return {"replies": replies, "frozen": all(frozen)}

    def leave(self, *_: Any) -> NoReturn:
        for worker in list(self._workers):
            worker.kill()
        # A GPU takes a moment to let go of a process, and the next group would find it there.
        for worker in list(self._workers):
            worker.await_end(1)
        folders.remove(self._scratch)
        os._exit(0)


def main(arguments: list[str]) -> None:
    """Arguments: `container` or `process`, then the command that starts this Python, if unusual."""
    incoming, outgoing = channel.take_standard_streams()
    supervisor = Supervisor(arguments[1:] or [sys.executable], arguments[0] == "container")
    signal.signal(signal.SIGTERM, supervisor.leave)
    channel.send(outgoing, {"inherited": dict(os.environ)})
    requests: queue.Queue[Reset | AskStatus | StartWorkers | PassOn] = queue.Queue()
    heard = threading.Event()

    def listen() -> None:
        try:
            for request in filter(None, map(channel.parse, incoming)):
                heard.set()
                if request["op"] != "ping":
                    requests.put(request)
        finally:
            supervisor.leave()

    def watch() -> None:
        while True:
            time.sleep(HEARTBEAT_TIMEOUT / 2)
            if not heard.wait(HEARTBEAT_TIMEOUT / 2):
                supervisor.leave()
            heard.clear()

    for task in (listen, watch):
        threading.Thread(target=task, daemon=True).start()
    try:
        while True:
            try:
                message: Envelope = {"reply": supervisor.handle(requests.get())}
            except (Refusal, OSError) as error:
                message = {"error": str(error)}
            channel.send(outgoing, {**message, "log": supervisor.log.take()})
    finally:
        supervisor.leave()
