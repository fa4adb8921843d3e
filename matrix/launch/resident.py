"""One environment kept ready to be timed, whichever launcher runs it."""

from collections.abc import Callable

from matrix.errors import EnvironmentFailure
from matrix.launch.connection import Connection, Target
from matrix.launch.job import checked_files, compile_job, make_jobs, model_facts, uses_gpu
from matrix.launch.link import Link, Message
from matrix.launch.process import Process
from matrix.launch.tensorrt_cache import TensorRtCache, caches_tensorrt

# On CUDA, a layer's timer sees only the enqueueing unless each launch waits for the device.
_SYNCHRONOUS = {"CUDA_LAUNCH_BLOCKING": "1", "OPENCV_LOG_LEVEL": "INFO"}
_EXCLUSIVE = (
    " The GPU is in exclusive-process mode, and every environment needs a context of its own on "
    "it. `sudo nvidia-smi -c DEFAULT` allows that."
)
_BUILD_STEP_FACTOR = 10


def _container(target: Target) -> Connection:
    from matrix.launch.launchers.docker import Container

    return Container(target)


LAUNCHERS: dict[str, Callable[[Target], Connection]] = {
    "docker": _container,
    "venv": Process,
    "host": Process,
}


class Resident:
    """Its workers are frozen except during a call."""

    def __init__(self, target: Target, timeout: float) -> None:
        self._target = target
        self._settings = target.environment.settings
        self._timeout = timeout
        self._connection = LAUNCHERS[self._settings.launcher](target)
        self._link = Link(self._connection)
        self._shared_core: int | None = None
        self._card: Message = {}
        self._tensorrt: Message | None = None
        self._compiled: Message | None = None
        self._has_loaded = False
        self.always_frozen = True

    @property
    def log(self) -> str:
        return self._link.log

    def _replies(self, doing: str, seconds: float = 0) -> list[Message]:
        reply = self._link.reply(doing, self._timeout + seconds)
        self.always_frozen = self.always_frozen and reply["frozen"]
        return list(reply["replies"])

    def _turn(self, request: Message, doing: str, seconds: float = 0) -> list[Message]:
        self._link.send(request)
        return self._replies(doing, seconds)

    def _surroundings(self, variables: dict[str, str]) -> Message:
        built = self._target.provisioned
        return {
            "env": {**dict.fromkeys(self._settings.unset), **self._settings.env, **variables},
            "library_paths": built.library_paths,
            "python_paths": built.python_paths,
        }

    def status(self) -> Message:
        """Only the first has `gpu_processes`."""
        number = self._settings.gpu_number if uses_gpu(self._settings) else None
        request = {"op": "status", "gpu": number, **self._surroundings({})}
        reply = self._link.ask(request, "starting", max(self._timeout, 60))
        self._card = reply["gpu"]
        return reply

    def _spawn(self, jobs: list[Message], variables: dict[str, str]) -> None:
        self._link.send({"op": "start", "jobs": jobs, **self._surroundings(variables)})

    def _restart(self, job: Message, variables: dict[str, str]) -> None:
        self._spawn([job], variables)
        self.await_spawn()

    def compile(self) -> None:
        """Only the first call does anything, and only with a `compile` step or TensorRT."""
        if not self._tensorrt and caches_tensorrt(self._settings):
            self._tensorrt = self._build_tensorrt()
        if not self._compiled and (job := compile_job(self._target, self._connection)):
            self._restart(job, {})
            patience = self._timeout * _BUILD_STEP_FACTOR
            self._compiled = self._turn({"op": "load"}, "compiling", patience)[0]

    def _build_tensorrt(self) -> Message:
        """Gives the `ms` that building took, and whether that was in an earlier run."""
        jobs = {
            repr(job["streams"]): job for job in make_jobs(self._target, self._connection, None)
        }
        self._restart(next(iter(jobs.values())), {})
        cache = TensorRtCache(self._target, self._turn({"op": "identify"}, "starting")[0])
        earlier, built = cache.read(), []
        for position, job in enumerate(jobs.values()):
            self._restart(job, {})
            request = {"op": "build_tensorrt", "zip": earlier and not position and earlier["zip"]}
            reply = self._loading(request, "building TensorRT engines", _BUILD_STEP_FACTOR)[0]
            built += [reply] * reply["built"]
        if not built:
            return {"ms": earlier and earlier["ms"], "reused": True}
        ms = sum(reply["ms"] for reply in built)
        if built[-1]["zip"]:
            cache.write(built[-1]["zip"], ms)
        return {"ms": ms, "reused": False}

    def spawn(self, shared_core: int | None) -> None:
        """Replaces each replica's worker. Returns at once, so that many can start together."""
        self._shared_core = shared_core
        self._spawn(make_jobs(self._target, self._connection, shared_core), {})

    def await_spawn(self) -> None:
        self._replies("starting its worker")

    def _loading(self, request: Message, doing: str, patience: int) -> list[Message]:
        try:
            return self._turn(request, doing, self._timeout * patience)
        except EnvironmentFailure as failure:
            if self._card.get("exclusive"):
                raise EnvironmentFailure(f"{failure}{_EXCLUSIVE}", failure.log) from failure
            raise

    def load(self) -> list[Message]:
        builds = self._settings.command and self._settings.command.build
        # The driver may have to compile a runtime's kernels for a GPU that is newer than they are.
        is_slow = builds or (self._settings.wants_cuda and not self._has_loaded)
        self._has_loaded = True
        patience = _BUILD_STEP_FACTOR if is_slow else 0
        return self._loading({"op": "load"}, "loading and warming up", patience)

    def block(self, request: Message) -> list[Message]:
        return self._turn({**request, "op": "block"}, "timing", request["seconds"])

    def request_description(self) -> None:
        """Returns at once, like `spawn`."""
        self._link.send({"op": "describe", "replica": 0})

    def description(self) -> Message:
        described = self._replies("taking its fingerprint")[0]
        expected = checked_files(self._target.work.replicas[0])
        for (name, wanted), found in zip(expected.items(), described["hashes"], strict=True):
            if wanted != found:
                raise self._link.failure(
                    f"the {name} that it read is not the one that was sent. If the file did not "
                    "change during the run, `matrix clean` removes damaged copies."
                )
        return {
            **described,
            "hashes": expected,
            "model": model_facts(self._target),
            "compiled": self._compiled,
            "tensorrt": self._tensorrt,
        }

    def start_profiling(self) -> bool:
        if self._settings.wants_cuda:
            self._restart(
                make_jobs(self._target, self._connection, self._shared_core)[0], _SYNCHRONOUS
            )
            self.load()
        reply = self._turn({"op": "profile", "replica": 0}, "starting to time layers")[0]
        return bool(reply["available"])

    def layer_block(self, seconds: float) -> None:
        self._turn({"op": "layer_block", "replica": 0, "seconds": seconds}, "timing layers")

    def layers(self) -> Message:
        profile = self._turn({"op": "layers", "replica": 0}, "reading its layer times")[0]
        if not self._settings.wants_cuda:
            return profile
        if {layer["provider"] for layer in profile["layers"]} - {"copy"} == {"CPU"}:
            raise self._link.failure("it asked for a GPU, and every layer ran on the CPU.")
        return {**profile, "synchronous": True}

    def close(self) -> None:
        self._link.close()
