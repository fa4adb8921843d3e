"""Defines what every kind of work does inside a worker. matrix/work/base.py sends the requests."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Callable, Protocol

from .. import cpu_clock, heap, system
from ..probes import counters
from ..protocol import (
    BlockReply,
    BlockRequest,
    BlockSize,
    DescriptionReply,
    LoadReply,
    PrepareRequest,
    ProfileReply,
    ScriptReply,
    ScriptRequest,
    WorkerReply,
)

if TYPE_CHECKING:
    from ..sandbox import Sandbox


class LayerTimer(Protocol):
    """Runs the work under a profiler, and reports the time of each layer."""

    def block(self, seconds: float, settle: bool) -> None:
        """Profiles one block. `seconds` is the requested length; `settle` asks for a warm-up."""

    def layers(self) -> ProfileReply: ...


def enter_sandbox(
    prepare_request: PrepareRequest,
    folder: str | None,
    persistent_folders: list[str],
    needs_private_network: bool = False,
) -> Sandbox:
    """Confines this worker. The call forks, so it must come before anything starts a thread.

    `folder` is the working folder of the user's code. Writes to `persistent_folders` outlast the
    launch.
    """
    from .. import sandbox

    options = prepare_request["job"]["sandbox"]
    assert options
    # The runner's bytecode is kept, so that later launches need not compile it again.
    runner_folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    request = sandbox.SandboxRequest(
        prepare_request["job"]["work"],
        options["allow_writes"],
        options["allow_network"],
        prepare_request["layer"],  # The empty folder that receives the work's writes.
        folder,
        [runner_folder, *persistent_folders],
        needs_private_network,
    )
    return sandbox.enter(request, options["in_container"])


class WorkRunner(ABC):
    """Runs one launch of one kind of work, and answers the requests about that launch."""

    # False where the work runs in child processes only, and not in the worker's own process.
    runs_in_worker = True

    def __init__(self, request: PrepareRequest, booted: float) -> None:
        self._job = job = request["job"]
        self._workdir = request["workdir"]
        self._sandbox = self._enter_sandbox(request)
        heap.shift_allocations(job["layout"])
        # Set these before NumPy or a runtime starts a thread, since threads inherit both settings.
        if job["ssbd"] is not None:
            system.set_ssbd(job["ssbd"])
        if job["affinity"]:
            system.pin_to_cores(list(job["affinity"]))
        if "LD_PRELOAD" in job["variables"]:
            system.require_preloaded(for_command=not self.runs_in_worker)
        self._allowed_cores = system.allowed_cores()
        self._quota = system.cpu_quota()
        cgroup = self._quota[2] if self._quota else None
        self._counters = counters.CounterReader(cgroup, self._counters_match_timed_work())

    def _enter_sandbox(self, request: PrepareRequest) -> Sandbox | None:
        """Enters no sandbox.

        Work that runs the user's code overrides this to call `enter_sandbox`.
        """
        return None

    @property
    def own_code_folder(self) -> str:
        """The folder in which the user's code runs, or an empty string if there is none."""
        return (self._sandbox.folder if self._sandbox else None) or ""

    @property
    def sampler_wait_seconds(self) -> float:
        """The time for which the work has so far waited for the stack sampler to find it."""
        return 0

    @property
    def pause_limit(self) -> float | None:
        """The most seconds that the work may stay paused from now on, or None for no limit."""
        return None

    def _counters_match_timed_work(self) -> bool:
        """Returns whether the system's counters for this process tree cover just what is timed."""
        return not self._job["browser"]

    def run(self, serve: Callable[[], None]) -> None:
        """Runs on the main thread. `serve` answers requests until the supervisor has gone."""
        serve()

    def operations(self) -> dict[str, Callable[[Any], WorkerReply]]:
        """Returns the handler of each request, by the request's `op`."""
        return {
            "describe": lambda _: self.describe(),
            "more_outputs": lambda _: self._next_outputs(),
            "run_script": self._run_script,
        }

    @abstractmethod
    def run_untimed(self, size: BlockSize) -> None:
        """Keeps the work busy for about one block, so that a probe can observe the work."""

    @abstractmethod
    def start_profiling(self) -> LayerTimer | None:
        """Returns None if the work has no layers to time."""

    @abstractmethod
    def _describe_work(self) -> DescriptionReply:
        """Returns the outputs, and the facts that only this kind of work knows."""

    def _gpu_number(self) -> int | None:
        return self._job["gpu_number"] if self._job["gpu"] else None

    def _gpu_facts(self) -> dict[str, str]:
        from .. import cuda_driver, gpu

        number = self._gpu_number()
        return {} if number is None else gpu.gpu_facts(cuda_driver.probe(number))

    def describe(self) -> DescriptionReply:
        """Returns the fingerprint, the outputs and the read-back values of this launch."""
        # Imported late, since only the first launch is described.
        from .. import fingerprint, readback

        facts = {
            **fingerprint.machine_facts(),
            **fingerprint.variable_facts(self._job["variables"]),
        }
        if self._job["shared_core"] is not None:
            facts["affinity"] = ",".join(map(str, self._allowed_cores or []))
        facts.update(self._gpu_facts())
        description = self._describe_work()
        description["facts"].update(facts)
        if self._sandbox:
            description["facts"].update(self._sandbox.facts)
            description["notes"] = [*description.get("notes", []), *self._sandbox.notes]
        # "witnesses" holds the read-back values, which show that each setting took effect.
        description["witnesses"] = {
            **readback.read_back_settings(self._job, self._workdir, self.runs_in_worker),
            **description.get("witnesses", {}),
        }
        description["hashes"] = [fingerprint.file_hash(path) for path in self._job["verify"]]
        return description

    def _next_outputs(self) -> str:
        from ..tensors import next_chunk

        return next_chunk()

    def _run_script(self, request: ScriptRequest) -> ScriptReply:
        from ..repro_script import run_script

        return run_script(request, self._job["streams"][0]["model"]["path"])


class BlockRunner(WorkRunner):
    """Work that is loaded once in a launch, and then timed in blocks."""

    def operations(self) -> dict[str, Callable[[Any], WorkerReply]]:
        return {**super().operations(), "load": lambda _: self.load(), "block": self.block}

    @abstractmethod
    def _load(self) -> LoadReply:
        """Loads the work and warms it up."""

    @abstractmethod
    def _time_block(self, size: BlockSize, stream: int | None) -> BlockReply:
        """Times one block of every stream, or only of the stream at that position."""

    def load(self) -> LoadReply:
        """Loads the work, warms it up, and returns the times that this took."""
        quota = self._quota
        quota_limits_cpu = quota and quota[0] < len(self._allowed_cores or [])
        return {
            **self._load(),
            "pid": os.getpid(),
            "quota_period": quota[1] if quota and quota_limits_cpu else None,
            # The length of the shortest block whose CPU time can be measured.
            "cpu_seconds": cpu_clock.MIN_SECONDS,
        }

    def block(self, request: BlockRequest) -> BlockReply:
        """Times one block, and adds the system's counters to the result."""
        before = self._counters.read()
        block = self._time_block(request["size"], request["stream"])
        after = self._counters.read()
        self._counters.add_counters(block, before, after)
        # "lanes" holds the times of each stream, and is empty if nothing was timed. Work that runs
        # only in child processes has counted those processes already.
        if block["lanes"] and self.runs_in_worker:
            self._counters.add_children(block, before, after)
        self._counters.add_idle_cpu(block)
        cpu_clock.drop_coarse_figures(block)
        return block

    def run_untimed(self, size: BlockSize) -> None:
        self._time_block(size, None)
