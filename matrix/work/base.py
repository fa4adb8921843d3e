"""Defines `Work`, the base class that sends requests to the supervisor of one environment."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from matrix.errors import EnvironmentFailure
from matrix.launch.connection import LaunchTarget, WorkerPaths
from matrix.launch.job import (
    expected_file_hashes,
    frame_window,
    make_jobs,
    model_facts,
    process_env,
)
from matrix.launch.supervisor_client import MAX_LOG_LENGTH
from matrix.launch.supervisor_pool import SupervisorPool
from matrix.machine.file_set import FileSet
from matrix.protocol import (
    BlockReply,
    BlockSize,
    CompileReply,
    DescriptionReply,
    FrameWindow,
    FreeRunReply,
    FreeRunRequest,
    GpuInfo,
    LoadReply,
    ProbeRequest,
    ScriptReply,
    ScriptRequest,
    StatusReply,
    WorkerJob,
    WorkerReplies,
    WorkerRequest,
)
from matrix.results.samples import ProgramPhase, ProgramRun
from matrix.spec.settings import Settings

_EXCLUSIVE_MODE_ADVICE = (
    " The GPU is in exclusive-process mode, and every environment needs a separate CUDA context. "
    "Run `sudo nvidia-smi -c DEFAULT` to allow several contexts."
)
# A step that builds or compiles gets this many timeouts of extra time.
BUILD_STEP_FACTOR = 10
# A launch that a probe watches may take this many times as long as a timed launch.
SLOWDOWN_UNDER_PROBE = 4
WORKER_TIMEOUT_FRACTION = 0.75


@dataclass(frozen=True)
class TensorRtBuild:
    """The time that building the TensorRT engines took."""

    ms: float
    # The engines were built in an earlier run.
    reused: bool


@dataclass(frozen=True)
class WorkerFingerprint:
    """What a worker reports about itself, and what was built before the first launch."""

    description: DescriptionReply
    # The hash of each model and input file, by its name in reports.
    hashes: dict[str, str] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    compiled: CompileReply | None = None
    tensorrt: TensorRtBuild | None = None
    # The file of output tensors. Each piece is fetched from the worker when the iterator is read.
    outputs: Iterator[bytes] | None = None
    # The name of each input in reports, for work whose inputs are not files of tensors.
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProbedLaunch:
    """The size of a launch that runs only so that a probe can watch it."""

    # For a program: the phase to watch, the frames to run, the expected duration of the launch,
    # and a timed launch to imitate.
    phase: ProgramPhase | None
    frames: int
    seconds: float
    timed_run: ProgramRun | None
    # For work that is timed in blocks: the one block to watch.
    block: BlockSize


class Work:
    """Runs one environment's work, by sending requests to the supervisor of that environment.

    The workers are paused except during a call. A subclass names a kind of work and adds details to
    the job. A subclass overrides a request only if its kind needs more than the plain request. The
    module of the same name in runner/work answers the requests.
    """

    name: ClassVar[str]
    # True for work that is timed in free runs, in which the work runs its own loop while the worker
    # records the times. Other work is loaded once and timed in blocks.
    runs_freely: ClassVar[bool] = False
    # False where the work runs in child processes only, and not in the worker's own process.
    runs_in_worker: ClassVar[bool] = True
    # Whether the first inference after a pause may be slower than the next ones.
    needs_warm_up: ClassVar[bool] = True
    # Whether each timed step is a known number of inferences.
    counts_inferences: ClassVar[bool] = True
    # True for work whose start takes seconds, and is timed only if the metric asks for that time.
    starts_in_parallel: ClassVar[bool] = False
    # Whether starting the work counts against a budget that the user has set.
    start_uses_budget: ClassVar[bool] = False

    @classmethod
    def matches(cls, settings: Settings) -> bool:
        """Returns whether the settings ask for this kind of work."""
        raise NotImplementedError

    @classmethod
    def job_details(cls, target: LaunchTarget, paths: WorkerPaths) -> object:
        """Returns the part of a job that only this kind of work has, as JSON."""
        return None

    @classmethod
    def jobs(
        cls, target: LaunchTarget, paths: WorkerPaths, shared_core: int | None, layout: int = 0
    ) -> list[WorkerJob]:
        """Returns the job of each replica.

        `shared_core` is the one CPU core that the workers of all environments use in this launch,
        or None for no pinning. `layout` shifts a worker's memory allocations, so that each launch
        has other addresses.
        """
        details = cls.job_details(target, paths)
        return make_jobs(target, paths, cls.name, details, shared_core, layout)

    def __init__(
        self, target: LaunchTarget, timeout: float, supervisors: SupervisorPool | None = None
    ) -> None:
        self._target = target
        self.settings = target.settings
        # A program runs in a sandbox, which copies a file when the program first changes it. The
        # flag is true if the time of the last free run includes such copying.
        self.included_file_copies = False
        # Whether the last free run was in child processes, and not in the worker's own process.
        self.ran_in_children = False
        self._timeout = timeout
        self._supervisors = supervisors or SupervisorPool()
        self._client = self._supervisors.acquire(target)
        self._connection = self._client.connection
        self._shared_core: int | None = None
        self._layout = 0
        self._window = frame_window()
        # The user's code has run since the supervisor started.
        self._has_run = False
        self._earlier_log = ""
        self._gpu_info: GpuInfo = {}
        settings = self.settings
        can_reach = target.environment.launcher.can_reach_gpu(settings)
        self._watched_gpu = settings.gpu_number if can_reach else None
        self.on_cuda = settings.wants_cuda
        self._has_loaded = False
        self.always_paused = True
        # Whether the description includes the models, where finding them takes another start.
        self.inspects_models = True
        self.reads_models_back = False

    @property
    def log(self) -> str:
        return self._earlier_log + self._client.log

    def _send(self, request: WorkerRequest, replica: int | None = None) -> None:
        self._client.send({"op": "pass_on", "request": request, "replica": replica})

    def _replies(self, activity: str, seconds: float = 0) -> list[Any]:
        """Waits for each worker's reply to the last request.

        `activity` names the request in an error message. `seconds` is added to the timeout.
        """
        try:
            result: WorkerReplies = self._client.receive(activity, self._timeout + seconds)
        except EnvironmentFailure as failure:
            failure.is_transient = self._connection.was_cut_off
            raise
        self.always_paused = self.always_paused and result["frozen"]
        return result["replies"]

    def _ask_first_replica(self, request: WorkerRequest, activity: str, seconds: float = 0) -> Any:
        self._send(request, replica=0)
        return self._replies(activity, seconds)[0]

    def status(self) -> StatusReply:
        """Asks the supervisor for the machine's cores, free memory and GPU state."""
        environment = process_env(self._target, self._connection, {})
        self._client.send({"op": "status", "gpu": self._watched_gpu, "surroundings": environment})
        status: StatusReply = self._client.receive("starting", max(self._timeout, 60))
        self._gpu_info = status["gpu"]
        return status

    def _spawn(self, jobs: list[WorkerJob], variables: dict[str, str]) -> None:
        environment = process_env(self._target, self._connection, variables)
        self._client.send({"op": "start", "jobs": jobs, "surroundings": environment})

    def _restart(self, job: WorkerJob, variables: dict[str, str]) -> None:
        self._spawn([job], variables)
        self.await_spawn()

    def compile(self) -> None:
        """Builds whatever all launches share. This is called before every launch."""

    def _jobs(self) -> list[WorkerJob]:
        return self.jobs(self._target, self._connection, self._shared_core, self._layout)

    def replace_used_container(self) -> None:
        """Replaces a container in which the user's code has run, to discard any written files."""
        launcher = self._target.environment.launcher
        if not (self._has_run and launcher.must_restart_after_running(self.settings)):
            return
        self._earlier_log, self._has_run = self.log[-MAX_LOG_LENGTH:], False
        self._client.close()
        self._client = self._supervisors.acquire(self._target)
        self._connection = self._client.connection
        self.status()

    def discard_earlier_launch(self) -> None:
        """Makes sure that the next launch finds nothing that the previous launch has left."""
        self.replace_used_container()

    def spawn(self, shared_core: int | None, layout: int = 0) -> None:
        """Replaces each replica's worker. Returns at once, so that many can start together."""
        self._shared_core, self._layout = shared_core, layout
        self._spawn(self._jobs(), {})

    def stop(self) -> None:
        """Ends the workers, so that they hold no memory, port or device."""
        self._spawn([], {})
        self._replies("ending the workers")

    def await_spawn(self) -> None:
        self._replies("starting the worker")

    def _request_load(self, request: WorkerRequest, activity: str, slow: bool) -> list[Any]:
        self._send(request)
        try:
            return self._replies(activity, self._timeout * BUILD_STEP_FACTOR if slow else 0)
        except EnvironmentFailure as failure:
            if self._gpu_info.get("exclusive"):
                raise EnvironmentFailure(
                    f"{failure}{_EXCLUSIVE_MODE_ADVICE}", failure.log
                ) from failure
            raise

    def preload(self) -> None:
        """Does the slow part of `load` early and untimed, if this kind of work can."""

    def _load_may_be_slow(self) -> bool:
        """Returns whether the next load gets the longer timeout of a build step."""
        settings = self.settings
        # The driver may have to compile the runtime's kernels for a GPU that is newer than the
        # runtime.
        compiles = settings.wants_cuda or settings.runtime.compiles_at_load(settings)
        return compiles and not self._has_loaded

    def load(self) -> list[LoadReply]:
        """Loads and warms up the work in the workers that `spawn` has started."""
        slow = self._load_may_be_slow()
        self._has_loaded = self._has_run = True
        self._require_same_files()
        replies: list[LoadReply] = self._request_load(
            {"op": "load"}, "loading and warming up", slow
        )
        self._require_same_files()
        return replies

    def reload(self, variables: dict[str, str]) -> None:
        """Starts one fresh worker with these extra variables, and loads the work."""
        self._restart(self._jobs()[0], variables)
        self.load()

    def prepare_layers(self, variables: dict[str, str]) -> bool:
        """Gets a worker ready to time layers. Returns False if the work is known to have none.

        Work on CUDA needs a fresh worker, which gets these extra variables.
        """
        if self.on_cuda:
            self.reload(variables)
        return True

    def start_free_run(
        self, window: FrameWindow, variables: dict[str, str] | None = None
    ) -> FreeRunReply | None:
        """Runs the work in a fresh worker.

        Returns None if the window asks for a pause every few frames and the work has reached such a
        pause. `continue_free_run` then runs the next frames.
        """
        self._prepare_free_run(window, variables or {})
        return self.continue_free_run()

    def _prepare_free_run(self, window: FrameWindow, variables: dict[str, str]) -> None:
        self._restart(self._jobs()[0], variables)
        self._has_run = True
        self._require_same_files()
        # The worker times out before matrix does, because the worker can report the cause.
        self._window = {**window, "patience": self._timeout * WORKER_TIMEOUT_FRACTION}

    def continue_free_run(self) -> FreeRunReply | None:
        """Resumes a free run. Returns None if the work has paused again."""
        request: FreeRunRequest = {"op": "run_freely", "window": self._window}
        reply: FreeRunReply | None = self._ask_first_replica(
            request, "running", max(0, self._window["seconds"])
        )
        return reply

    def _require_same_files(self) -> None:
        """Checks that the user's files are unchanged, if the worker reads them and not copies."""
        for files in self._target.work_files.file_sets:
            if self._connection.path_of(files) == str(files.path):
                files.require_unchanged()

    def time_block(self, size: BlockSize, alone: int | None = None) -> list[BlockReply]:
        """Times one block of every stream, or of only the stream at the index `alone`."""
        replica = stream = None
        if alone is not None:
            replica, stream = divmod(alone, len(self.settings.streams))
        self._send({"op": "block", "size": size, "stream": stream}, replica)
        return self._replies("timing", size["seconds"])

    def request_description(self) -> None:
        """Asks for the fingerprint without waiting. `receive_description` gets the reply."""
        self._send({"op": "describe"}, replica=0)

    def receive_description(self) -> WorkerFingerprint:
        """Returns the worker's fingerprint, after checking that the worker read the right files."""
        seconds = self._timeout * BUILD_STEP_FACTOR if self._load_may_be_slow() else 0
        description: DescriptionReply = self._replies("taking the fingerprint", seconds)[0]
        expected = expected_file_hashes(self._target.work_files.replicas[0])
        for (name, expected_hash), actual_hash in zip(
            expected.items(), description["hashes"], strict=True
        ):
            if expected_hash != actual_hash:
                raise self.failure(
                    f"the {name} file that the worker read differs from the file that was "
                    "sent. If the file did not "
                    "change during the run, `matrix clean` removes damaged copies."
                )
        outputs = self._outputs(description["outputs"]) if "outputs" in description else None
        return WorkerFingerprint(description, expected, model_facts(self._target), outputs=outputs)

    def _outputs(self, piece: str) -> Iterator[bytes]:
        while piece:
            yield base64.b64decode(piece)
            piece = self._ask_first_replica({"op": "more_outputs"}, "sending the outputs")

    def ask_probe(
        self,
        probe: str,
        step: str,
        arguments: dict[str, Any],
        activity: str,
        seconds: float = 0,
        all_replicas: bool = False,
    ) -> Any:
        """Calls the method `step` of a probe in runner/probes, and returns the first reply.

        `activity` names the step in an error message. `seconds` is added to the timeout.
        """
        request: ProbeRequest = {
            "op": "probe",
            "probe": probe,
            "step": step,
            "arguments": arguments,
        }
        self._send(request, replica=None if all_replicas else 0)
        return self._replies(activity, seconds)[0]

    def path_of(self, files: FileSet) -> str:
        """Returns the path of one of the work's files inside the environment."""
        return self._connection.path_of(files)

    def _start_probed_launch(self, plan: ProbedLaunch, variables: dict[str, str]) -> WorkerRequest:
        """Starts a fresh worker, and returns the request that runs the part to be watched."""
        self.compile()
        self.reload(variables)
        return {"op": "block", "size": plan.block, "stream": None}

    def launch_under_probe(
        self, probe: str, arguments: dict[str, Any], plan: ProbedLaunch, variables: dict[str, str]
    ) -> Any:
        """Runs one untimed launch, and returns the reply to the probe's step `sample`.

        That step gets a `request` among its arguments, and must have the worker answer it.
        """
        arguments = {**arguments, "request": self._start_probed_launch(plan, variables)}
        seconds = plan.seconds * SLOWDOWN_UNDER_PROBE
        reply = self.ask_probe(probe, "sample", arguments, "being sampled", seconds)
        self.stop()
        return reply

    def failure(self, cause: str) -> EnvironmentFailure:
        """Returns an error for this environment, with the environment's log."""
        return self._client.failure(cause)

    def run_script(self, arguments: list[str], files: dict[str, str]) -> ScriptReply:
        """Runs `python ARGUMENTS` in a folder with the model and `files`, given in Base64."""
        self._restart(self._jobs()[0], {})
        request: ScriptRequest = {"op": "run_script", "arguments": arguments, "files": files}
        reply: ScriptReply = self._ask_first_replica(
            request, "running a script", self._timeout * BUILD_STEP_FACTOR
        )
        return reply

    def close(self) -> None:
        self._supervisors.release(self._target, self._client)
