"""One environment kept ready to be timed, whichever launcher runs it."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from matrix import secrets
from matrix.errors import EnvironmentFailure, LayerFailure
from matrix.launch.connection import Target
from matrix.launch.job import (
    checked_files,
    compile_job,
    make_jobs,
    model_facts,
    surroundings,
    window,
)
from matrix.launch.link import LOG_TAIL
from matrix.launch.supervisors import Supervisors
from matrix.launch.tensorrt_cache import TensorRtCache, caches_tensorrt
from matrix.protocol import (
    COPY,
    BlockSize,
    BlockTimes,
    BuildTensorRt,
    BuiltTensorRt,
    Card,
    Compiled,
    Described,
    FreeRun,
    Job,
    Loaded,
    Located,
    Profile,
    RanScript,
    RunFreely,
    RunScript,
    Status,
    Stops,
    Turn,
    Window,
    WorkerRequest,
)

# On CUDA, a layer's timer sees only the enqueueing unless each launch waits for the device.
_SYNCHRONOUS = {"CUDA_LAUNCH_BLOCKING": "1", "OPENCV_LOG_LEVEL": "INFO"}
_EXCLUSIVE = (
    " The GPU is in exclusive-process mode, and every environment needs a context of its own on "
    "it. `sudo nvidia-smi -c DEFAULT` allows that."
)
_BUILD_STEP_FACTOR = 10
_OF_THE_TIMEOUT = 0.75


@dataclass(frozen=True)
class TensorRtBuild:
    ms: float
    # It was built in an earlier run.
    reused: bool


@dataclass(frozen=True)
class Seen:
    """What a worker said of itself, and what was made for it before its first launch."""

    described: Described
    # The hash of each model and input file, by its name in reports.
    hashes: dict[str, str] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    compiled: Compiled | None = None
    tensorrt: TensorRtBuild | None = None
    # The file of its output tensors, which is fetched as it is read.
    outputs: Iterator[bytes] | None = None


class Resident:
    """One environment's supervisor. Its workers are frozen except during a call."""

    def __init__(
        self, target: Target, timeout: float, supervisors: Supervisors | None = None
    ) -> None:
        self._target = target
        self._settings = target.environment.settings
        self._timeout = timeout
        self._supervisors = supervisors or Supervisors()
        self._link = self._supervisors.take(target)
        self._connection = self._link.connection
        self._shared_core: int | None = None
        self._layout = 0
        self._window = window()
        # The user's code has run since the supervisor started.
        self._has_run = False
        # A command changes files that its next run would meet, so each run needs a new sandbox.
        self._changes_files = self._has_loaded_once = False
        self._earlier_log = ""
        self._digests: dict[str, str] = {}
        self._card: Card = {}
        settings = self._settings
        can_reach = target.environment.launcher.can_reach_gpu(settings)
        self._watched_gpu = settings.gpu_number if can_reach else None
        self._on_cuda = settings.wants_cuda
        self._tensorrt: TensorRtBuild | None = None
        self._compiled: Compiled | None = None
        self._is_compiled = self._has_loaded = False
        self.always_frozen = True

    @property
    def log(self) -> str:
        return self._earlier_log + self._link.log

    def _send(self, request: WorkerRequest, replica: int | None = None) -> None:
        self._link.send({"op": "pass_on", "request": request, "replica": replica})

    def _replies(self, doing: str, seconds: float = 0) -> list[Any]:
        """Each worker's reply, of the type that the runner's worker.py gives for the request."""
        try:
            turn: Turn = self._link.reply(doing, self._timeout + seconds)
        except EnvironmentFailure as failure:
            failure.is_transient = self._connection.was_cut_off
            raise
        self.always_frozen = self.always_frozen and turn["frozen"]
        return turn["replies"]

    def _ask_first(self, request: WorkerRequest, doing: str, seconds: float = 0) -> Any:
        self._send(request, replica=0)
        return self._replies(doing, seconds)[0]

    def status(self) -> Status:
        around = surroundings(self._target, {})
        self._link.send({"op": "status", "gpu": self._watched_gpu, "surroundings": around})
        status: Status = self._link.reply("starting", max(self._timeout, 60))
        self._card = status["gpu"]
        return status

    def _spawn(self, jobs: list[Job], variables: dict[str, str]) -> None:
        around = surroundings(self._target, variables)
        self._link.send({"op": "start", "jobs": jobs, "surroundings": around})

    def _restart(self, job: Job, variables: dict[str, str]) -> None:
        self._spawn([job], variables)
        self.await_spawn()

    def compile(self) -> None:
        """Only the first call does anything, and only with a `compile` step or TensorRT."""
        if self._is_compiled:
            return
        self._is_compiled = True
        if caches_tensorrt(self._settings):
            self._tensorrt = self._build_tensorrt()
        if job := compile_job(self._target, self._connection):
            self._restart(job, {})
            patience = self._timeout * _BUILD_STEP_FACTOR
            self._compiled = self._ask_first({"op": "compile"}, "compiling", patience)

    def _build_tensorrt(self) -> TensorRtBuild | None:
        every = make_jobs(self._target, self._connection, None)
        jobs = list({repr(job["streams"]): job for job in every}.values())
        self._restart(jobs[0], {})
        installed: Described = self._ask_first({"op": "identify"}, "starting")
        cache = TensorRtCache(self._target, installed["facts"])
        earlier = cache.read()
        built: list[BuiltTensorRt] = []
        for job in jobs:
            self._restart(job, {})
            packed = earlier["zip"] if earlier and job is jobs[0] else None
            request: BuildTensorRt = {"op": "build_tensorrt", "zip": packed}
            built += filter(None, self._loading(request, "building for TensorRT", slow=True))
        if not built:
            return TensorRtBuild(earlier["ms"], reused=True) if earlier else None
        ms = sum(reply["ms"] for reply in built)
        if built[-1]["zip"]:
            cache.write({"ms": ms, "zip": built[-1]["zip"]})
        return TensorRtBuild(ms, reused=False)

    def _jobs(self) -> list[Job]:
        jobs = make_jobs(self._target, self._connection, self._shared_core, self._layout)
        for command in filter(None, (job["command"] for job in jobs)):
            command["runs_once"] = self._changes_files and self._has_loaded_once
        return jobs

    def renew(self) -> None:
        """Replaces a container that the user's code has run in, and so discards what it wrote."""
        launcher = self._target.environment.launcher
        if not (self._has_run and launcher.must_restart_after_running(self._settings)):
            return
        self._earlier_log, self._has_run = self.log[-LOG_TAIL:], False
        self._link.close()
        self._link = self._supervisors.take(self._target)
        self._connection = self._link.connection
        self.status()

    def spawn(self, shared_core: int | None, layout: int = 0) -> None:
        """Replaces each replica's worker. Returns at once, so that many can start together."""
        self._shared_core, self._layout, self._has_loaded_once = shared_core, layout, False
        if self._changes_files:
            self.renew()
        self._spawn(self._jobs(), {})

    def stop(self) -> None:
        """Ends the workers, so that they hold no memory, port or device."""
        self._spawn([], {})
        self._replies("ending its workers")

    def await_spawn(self) -> None:
        self._replies("starting its worker")

    def _loading(self, request: WorkerRequest, doing: str, slow: bool) -> list[Any]:
        self._send(request)
        try:
            return self._replies(doing, self._timeout * _BUILD_STEP_FACTOR if slow else 0)
        except EnvironmentFailure as failure:
            if self._card.get("exclusive"):
                raise EnvironmentFailure(f"{failure}{_EXCLUSIVE}", failure.log) from failure
            raise

    def preload(self) -> None:
        self._require_same_files()
        self._loading({"op": "preload"}, "loading", slow=False)

    def load(self) -> list[Loaded]:
        settings = self._settings
        # The driver may have to compile a runtime's kernels for a GPU that is newer than they are.
        compiles = settings.wants_cuda or settings.runtime.compiles_at_load(settings)
        builds = settings.command and settings.command.build
        slow = bool(builds or (compiles and not self._has_loaded))
        self._has_loaded = self._has_loaded_once = self._has_run = True
        self._require_same_files()
        loaded: list[Loaded] = self._loading({"op": "load"}, "loading and warming up", slow)
        self._require_same_files()
        self._changes_files |= any(reply.get("changes_files", False) for reply in loaded)
        return loaded

    def start_program(
        self, window: Window, variables: dict[str, str] | None = None
    ) -> FreeRun | None:
        """Launches it in a fresh worker. Returns None if the window has it pause."""
        self._restart(self._jobs()[0], variables or {})
        self._has_run = True
        self._require_same_files()
        # It gives up just before matrix would, since it can say why.
        self._window = {**window, "patience": self._timeout * _OF_THE_TIMEOUT}
        return self.continue_program()

    def continue_program(self) -> FreeRun | None:
        request: RunFreely = {"op": "run_freely", "window": self._window}
        ran: FreeRun | None = self._ask_first(request, "running", max(0, self._window["seconds"]))
        for name, digest in ran["digests"].items() if ran else ():
            if self._digests.setdefault(name, digest) != digest:
                raise self._link.failure(f"{name} changed during the run. Run again.")
        if ran:
            self._follow_gpu(ran)
        return ran

    def _follow_gpu(self, ran: FreeRun) -> None:
        """Drops a reading of a GPU that is not the program's, and watches its own from now on."""
        self._on_cuda = ran["gpu"] is not None
        is_another = self._on_cuda and ran["gpu"] != self._watched_gpu
        if is_another or not (self._on_cuda or self._settings.uses_gpu):
            ran["blocks"][-1].pop("gpu", None)
        if is_another:
            self._watched_gpu = ran["gpu"]
            self.status()

    def _require_same_files(self) -> None:
        """A worker on this machine reads the user's own files, where others read copies."""
        for files in self._target.work.file_sets:
            if self._connection.path_of(files) == str(files.path):
                files.require_unchanged()

    def block(self, size: BlockSize, alone: int | None = None) -> list[BlockTimes]:
        """Times every lane, or only the one at the position `alone`."""
        replica = stream = None
        if self._changes_files:
            self.renew()
            self._spawn(self._jobs(), {})
            self.await_spawn()
            self.load()
        if alone is not None:
            replica, stream = divmod(alone, len(self._settings.streams))
        self._send({"op": "block", "size": size, "stream": stream}, replica)
        return self._replies("timing", size["seconds"])

    def request_description(self) -> None:
        """Returns at once, like `spawn`."""
        self._send({"op": "describe"}, replica=0)

    def description(self) -> Seen:
        described: Described = self._replies("taking its fingerprint")[0]
        expected = checked_files(self._target.work.replicas[0])
        for (name, wanted), found in zip(expected.items(), described["hashes"], strict=True):
            if wanted != found:
                raise self._link.failure(
                    f"the {name} that it read is not the one that was sent. If the file did not "
                    "change during the run, `matrix clean` removes damaged copies."
                )
        for position, digest in enumerate(
            described["found"]["hashes"] if "found" in described else ()
        ):
            expected[f"model {position + 1}" if position else "model"] = digest
        outputs = self._outputs(described["outputs"]) if "outputs" in described else None
        model = model_facts(self._target)
        return Seen(described, expected, model, self._compiled, self._tensorrt, outputs)

    def _outputs(self, piece: str) -> Iterator[bytes]:
        while piece:
            yield base64.b64decode(piece)
            piece = self._ask_first({"op": "more_outputs"}, "sending its outputs")

    def sample(self, size: BlockSize) -> Stops:
        """Every replica works, and the first is sampled."""
        self._send({"op": "exercise", "size": size})
        stops: Stops = self._replies("being sampled", size["seconds"])[0]
        return stops

    def locate(self, addresses: list[int]) -> Located:
        found: Located = self._ask_first({"op": "locate", "addresses": addresses}, "being sampled")
        return found

    def run_script(self, arguments: list[str], files: dict[str, str]) -> RanScript:
        """Runs `python ARGUMENTS` in a folder with its model and these files, given in Base64."""
        self._restart(self._jobs()[0], {})
        request: RunScript = {"op": "run_script", "arguments": arguments, "files": files}
        ran: RanScript = self._ask_first(
            request, "running a script", self._timeout * _BUILD_STEP_FACTOR
        )
        return ran

    def start_profiling(self) -> bool:
        """Whether it has layers to time."""
        if self._on_cuda and self._settings.program:
            self.renew()
            self.start_program(window(keeps_calls=True), _SYNCHRONOUS)
        elif self._on_cuda:
            self._has_loaded_once = False
            self._restart(self._jobs()[0], _SYNCHRONOUS)
            self.load()
        return bool(self._ask_for_layers({"op": "profile"}, "starting to time layers"))

    def _ask_for_layers(self, request: WorkerRequest, doing: str) -> Any:
        reply = self._ask_first(request, doing)
        if isinstance(reply, dict) and "layer_fault" in reply:
            raise LayerFailure(secrets.redact_output(reply["layer_fault"]))
        return reply

    def layer_block(self, seconds: float, settle: bool) -> None:
        self._ask_for_layers(
            {"op": "layer_block", "seconds": seconds, "settle": settle}, "timing layers"
        )

    def layers(self) -> Profile:
        profile: Profile = self._ask_for_layers({"op": "layers"}, "reading its layer times")
        providers = {layer["provider"] for layer in profile["layers"]} - {COPY}
        if self._settings.wants_cuda and providers == {"CPU"}:
            raise self._link.failure("it asked for a GPU, and every layer ran on the CPU.")
        return profile

    def close(self) -> None:
        self._supervisors.give_back(self._target, self._link)
