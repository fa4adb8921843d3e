"""Times the user's HTTP server, which runs as a child process while a generator sends requests.

The module needs no NumPy, so it also runs on the portable Python that matrix brings into an image.
"""

from __future__ import annotations

import os
import statistics
import time
from typing import TYPE_CHECKING, Any, Callable, Sequence

from .. import folders
from ..channel import RunnerError
from ..command_line import command_variables, resolve_command
from ..process_tree import ProcessUsage
from ..program.working_folder import choose_working_folder
from ..protocol import (
    BlockReply,
    BlockRequest,
    BlockSize,
    DescriptionReply,
    LoadReply,
    PrepareRequest,
    ServerJob,
    WorkerReply,
)
from ..sandbox import Sandbox
from ..server.generator import GeneratorClient
from ..server.http_client import TIMED_OUT
from ..server.load import LoadPlan, LoadResult
from ..server.process import ServerProcess
from ..server.readiness import Readiness, describe_outcome, request_label, server_failure
from ..tracer import is_sampled_launch
from .base import BlockRunner, LayerTimer, enter_sandbox

if TYPE_CHECKING:
    from ..program.tree.observer import StartupStep, TreeObserver
    from ..program.tree.records import ProcessEvent

_WARM_UP_SECONDS = 0.2
_INSPECTED_REQUESTS = 2
# A part of the path of each native library whose runtime has hooks.
_RUNTIME_LIBRARIES = ("onnxruntime_pybind11", "/cv2", "libopenvino", "libtorch_cpu")
# Under load, a request may take this fraction of the timeout, or this multiple of the time that
# the requests of all clients took alone.
_TIMEOUT_FRACTION, _TIMEOUT_FACTOR = 1 / 6, 20
# Background work gets at least this long to finish. The second limit is for a server that did not
# become idle after the previous block.
_DRAIN_SECONDS, _BUSY_DRAIN_SECONDS = 1, 0.01
# A server has background work if it uses this much CPU time between two blocks.
_BACKGROUND_NS, _BACKGROUND_FRACTION = 30_000_000, 0.03
# One process of a server may kill another that seems to hang, as gunicorn does. Such a server is
# paused for at most these seconds. A longer pause is needed only if the server has background work.
_IDLE_PAUSE_SECONDS, _BUSY_PAUSE_SECONDS = 0.4, 10


class ServerRunner(BlockRunner):
    """Starts the server once. Each request counts as one inference."""

    runs_in_worker = False
    _sandbox: Sandbox

    def __init__(self, request: PrepareRequest, booted: float) -> None:
        self._server: ServerJob = request["job"]["details"]
        if self._server["image_folder"] == "":
            self._server["image_folder"] = request["workdir"]
        super().__init__(request, booted)
        assert self._sandbox.folder
        os.chdir(self._sandbox.folder)
        self._variables = command_variables(self._server)
        # In a sampled launch, each Python process must allow the sampler when it starts.
        is_observed = self._job["setup"] or is_sampled_launch()
        self._observer = self.observe_processes([]) if is_observed else None
        if self._server["reads_models_back"]:
            from ..server.model_facts import FACTS_STEP

            self._observer = self.observe_processes([FACTS_STEP])
        self._start_events: list[ProcessEvent] = []
        self._files_at_start = self._files() if self._server["watches_files"] else None
        self._started: tuple[ServerProcess, Readiness] | None = None
        self._request_timeout = self._server["patience"]
        self._peak = 0
        self._is_idle, self._has_background_work = True, False
        # The time and the server's usage at the end of the latest block, and during that block.
        self._after_block: tuple[int, ProcessUsage] | None = None
        self._block_usage = ProcessUsage()

    def _enter_sandbox(self, request: PrepareRequest) -> Sandbox:
        folder = choose_working_folder(self._server)
        sandbox = enter_sandbox(request, folder, persistent_folders=[], needs_private_network=True)
        # The generator starts now, before the server's `affinity` and `ssbd` apply to this process.
        options = request["job"]["sandbox"]
        self._generator = GeneratorClient(self._server, bool(options and options["in_container"]))
        return sandbox

    def observe_processes(self, steps: Sequence[StartupStep]) -> TreeObserver:
        """Installs the hooks in every Python process of the server, which must not have started."""
        from ..program.tree.observer import TreeObserver

        observer = TreeObserver(self._sandbox, self._job["setup"], steps)
        self._variables = observer.variables(command_variables(self._server))
        return observer

    def run_observed_block(self, size: BlockSize, alone: bool) -> LoadResult:
        """Sends one untimed block. With `alone`, a single client sends the requests."""
        plan = self._plan(size["seconds"], size["least"], size["settle"])
        result = self._send({**plan, "clients": 1, "rate": None} if alone else plan)
        self._finish_background_work(0)
        return result

    def _counters_match_timed_work(self) -> bool:
        # The process tree includes this worker, and may include the load generator.
        return False

    def operations(self) -> dict[str, Callable[[Any], WorkerReply]]:
        return {
            **super().operations(),
            "preload": lambda _: self._start_server(),
            "inspect": lambda _: self._describe_with_models(),
            "has_changed_files": lambda _: self._files() != self._files_at_start,
        }

    def _files(self) -> set[object]:
        """Returns a value that changes when the server writes a file in its container."""
        return self._sandbox.state() | folders.folder_signature([os.getcwd(), "/dev/shm"])

    @property
    def _process(self) -> ServerProcess:
        assert self._started
        return self._started[0]

    @property
    def pause_limit(self) -> float | None:
        if not self._started or len(self._process.pids()) < 2:
            return None
        is_busy = self._has_background_work or not self._is_idle
        return _BUSY_PAUSE_SECONDS if is_busy else _IDLE_PAUSE_SECONDS

    def _start_server(self) -> None:
        """Starts the server, and waits until it listens. Other servers may start meanwhile."""
        command = resolve_command(self._server, self._variables)
        process = ServerProcess(command, self._variables, self._generator.pid)
        readiness = Readiness(self._server, process, self._generator, self._sandbox.error_suffix)
        self._started = process, readiness
        readiness.wait_for_ports()

    def _load(self) -> LoadReply:
        server, began, is_timed = self._server, time.perf_counter(), not self._started
        if is_timed:
            self._start_server()
        assert self._started
        readiness, indexes = self._started[1], range(len(server["requests"]))
        readiness.restart_clock()
        if server["ready"]:
            readiness.first_success(len(indexes))
        first = [readiness.first_success(index) for index in indexes]
        load_ms = (time.perf_counter() - began) * 1e3 - sum(result["ms"] for result in first)
        readiness.restart_clock()
        second = [readiness.first_success(index) for index in indexes]
        slowest = max(result["ms"] for result in (*first, *second)) / 1e3
        self._request_timeout = min(
            server["patience"],
            max(
                server["patience"] * _TIMEOUT_FRACTION,
                _TIMEOUT_FACTOR * server["clients"] * slowest,
            ),
        )
        times_ms = [result["ms"] for result in second]
        if server["clients"] > 1 or sum(times_ms) < _WARM_UP_SECONDS * 1e3:
            warm_up = self._send({**self._plan(_WARM_UP_SECONDS, 1, None), "rate": None})
            times_ms = [time_ns / 1e6 for time_ns in warm_up["times"]["times_ns"]]
        self._finish_background_work(0)
        return {
            "load_ms": load_ms if is_timed else None,
            "first_pass_ms": [result["ms"] for result in first],
            "cycle_ms": statistics.fmean(times_ms) * len(indexes),
            "peak": self._process.memory()[1],
            "responses": [result["response"] for result in (*first, *second) if result["response"]],
        }

    def load(self) -> LoadReply:
        reply = super().load()
        if self._observer:
            # This raises the error of a `setup` file that has failed in one of the processes.
            self._start_events = self._observer.read()
        return {**reply, "pid": self._process.pid}

    def _plan(self, seconds: float, least: int, settle: float | None) -> LoadPlan:
        return {
            "clients": self._server["clients"],
            "rate": self._server["rate"],
            "seconds": seconds,
            "least": least,
            "settle": settle,
            "timeout": self._request_timeout,
        }

    def _send(self, plan: LoadPlan) -> LoadResult:
        """Sends one block, and raises RunnerError if the server crashes, hangs or only fails."""
        requests = self._server["requests"]
        result = self._generator.send_block(len(requests), plan)
        fatal, statuses = result["fatal"], result["requests"]["statuses"]
        if fatal or result["requests"]["errors"]:
            # A process closes its connections a moment before its exit can be seen.
            self._process.wait_until_idle(0.1)
        if ending := self._process.ending():
            raise server_failure(self._process, f"the server {ending} under load.")
        if fatal and fatal[1] == TIMED_OUT:
            problem = (
                f"the server hung under load: {request_label(requests[fatal[0]])} had no complete "
                f"response after {plan['timeout']:.0f} s. If the server is only slow, lower the "
                "load or raise `timeout`."
            )
        elif fatal:
            problem = f"under load, {describe_outcome(requests[fatal[0]], fatal[1])}"
        elif not result["times"]["times_ns"]:
            counts = ", ".join(f"{outcome} ({count} times)" for outcome, count in statuses.items())
            problem = f"under load, every request of a block failed: {counts}. Lower the load."
        else:
            return result
        raise server_failure(self._process, problem)

    def _finish_background_work(self, block_seconds: float) -> None:
        """Waits for the work that the server does after its responses, such as writing a log."""
        seconds = max(_DRAIN_SECONDS, 2 * block_seconds) if self._is_idle else _BUSY_DRAIN_SECONDS
        self._is_idle = self._process.wait_until_idle(seconds)

    def _notice_background_work(self, usage: ProcessUsage) -> None:
        if self._after_block:
            ended_ns, earlier = self._after_block
            allowed_ns = _BACKGROUND_NS + _BACKGROUND_FRACTION * (time.monotonic_ns() - ended_ns)
            self._has_background_work |= usage.cpu_ns - earlier.cpu_ns > allowed_ns

    def _time_block(self, size: BlockSize, stream: int | None) -> BlockReply:
        before, began = self._process.usage(), time.monotonic()
        self._notice_background_work(before)
        result = self._send(self._plan(size["seconds"], size["least"], size["settle"]))
        self._finish_background_work(time.monotonic() - began)
        after = self._process.usage()
        self._after_block = time.monotonic_ns(), after
        used = self._block_usage = ProcessUsage(*(new - old for new, old in zip(after, before)))
        times = result["times"]
        # The usage also covers the untimed requests before and after the timed requests.
        timed = len(times["times_ns"]) + result["requests"]["errors"]
        share = timed / (timed + times["settled"])
        resident, peak = self._process.memory()
        self._peak = max(self._peak, peak)
        return {
            "lanes": [times],
            "requests": result["requests"],
            "cpu_ns": max(0, round(used.cpu_ns * share)) or None,
            "page_faults": max(0, round(used.page_faults * share)),
            "resident": resident,
            "peak": self._peak,
        }

    def block(self, request: BlockRequest) -> BlockReply:
        block = super().block(request)
        used = self._block_usage
        # The system time is counted in ticks, and may exceed the exact total.
        system_ns = max(0, min(used.system_ns, used.cpu_ns))
        block["counters"].update(
            {"user_ns": max(0, used.cpu_ns - system_ns), "system_ns": system_ns}
        )
        return block

    def _describe_work(self) -> DescriptionReply:
        from ..program.source_files import describe_server_files
        from ..readback import short_digest
        from ..server.description import describe_software

        server = self._server
        description = describe_software(self._process, self._variables)
        facts, notes = describe_server_files(server, os.getcwd())
        description["facts"].update(facts)
        description["notes"] = [*description.get("notes", []), *notes]
        # "witnesses" holds the read-back values, which show that each setting took effect.
        description["witnesses"] = {
            "server": short_digest(server["run"]),
            # The query and the headers are left out, as a digest could confirm a guessed password.
            "server.requests": short_digest(list(map(request_label, server["requests"]))),
            "server.concurrency": str(server["clients"]),
            "server.rate": str(server["rate"]),
        }
        if server["reads_models_back"] and self._observer:
            from ..server.model_facts import add_read_back_values

            pids = self._process.pids()
            add_read_back_values(
                description, self._observer, self._start_events, pids, self.own_code_folder
            )
        return description

    def _inspect_models(self) -> DescriptionReply:
        """Starts the server again under hooks, and returns the description of its models."""
        from ..program.tree.observer import inspection_step
        from ..server.description import describe_model_use

        self._process.kill()
        self._started = None
        observer = self.observe_processes([inspection_step(times_layers=False)])
        self._load()
        earlier = observer.read()
        result = self._send({**self._plan(0, _INSPECTED_REQUESTS, None), "rate": None})
        self._finish_background_work(0)
        count = sum(result["requests"]["statuses"].values()) + result["times"]["settled"]
        description = observer.saved().description()
        description["witnesses"] = describe_model_use(earlier, observer.read(), count)
        return description

    def _describe_with_models(self) -> DescriptionReply:
        """Describes the launch. Nothing may be timed afterwards, as the server is replaced."""
        description, memory_maps = self.describe(), self._process.memory_maps()
        if not any(library in memory_maps for library in _RUNTIME_LIBRARIES):
            return description
        try:
            models = self._inspect_models()
        except RunnerError as error:
            cause = str(error).partition(". ")[0]
            description["notes"].append(f"The server's models could not be inspected: {cause}.")
            return description
        if "found" not in models:
            return description
        # The number of threads is from a process with hooks, and not from the timed server.
        models["facts"].pop("threads.process", None)
        return {
            **description,
            **models,
            "facts": {**models["facts"], **description["facts"]},
            "witnesses": {**description["witnesses"], **models["witnesses"]},
        }

    def start_profiling(self) -> LayerTimer | None:
        return None
