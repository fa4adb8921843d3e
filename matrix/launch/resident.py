"""One environment kept ready to be timed, whichever launcher runs it."""

import re
from collections.abc import Callable

from matrix.launch.job import checked_files, compile_job, make_jobs, model_facts, uses_gpu
from matrix.launch.link import Link, Message
from matrix.launch.process import Process
from matrix.launch.site import Site, Target

# On CUDA, a layer's timer sees only the enqueueing unless each launch waits for the device.
_SYNCHRONOUS = {"CUDA_LAUNCH_BLOCKING": "1", "OPENCV_LOG_LEVEL": "INFO"}
_FELL_BACK = re.compile(r'fallback to the CPU implementation for the layer "(.*)" of type')
_BUILD_STEP_FACTOR = 10


def _container(target: Target) -> Site:
    from matrix.launch.container import Container

    return Container(target)


LAUNCHERS: dict[str, Callable[[Target], Site]] = {
    "docker": _container,
    "venv": Process,
    "host": Process,
}


def mark_fallbacks(layers: list[Message], log: str) -> list[Message]:
    """OpenCV says only in its log which layers left the GPU."""
    fell_back = set(_FELL_BACK.findall(log))
    return [
        {**layer, "provider": "CPU"} if layer["name"] in fell_back else layer for layer in layers
    ]


class Resident:
    """Its workers are frozen except during a call."""

    def __init__(self, target: Target, timeout: float) -> None:
        self._target = target
        self._settings = target.environment.settings
        self._timeout = timeout
        self._site = LAUNCHERS[self._settings.launcher](target)
        self._link = Link(self._site)
        self._shared_core: int | None = None
        self._profile_log = ""
        self._compiled: Message | None = None
        self.always_frozen = True

    @property
    def log(self) -> str:
        return self._link.log

    def _replies(self, doing: str, seconds: float = 0) -> list[Message]:
        reply = self._link.reply(doing, self._timeout + seconds)
        self.always_frozen = self.always_frozen and reply["frozen"]
        self._last_log: str = reply["log"]
        return list(reply["replies"])

    def _turn(self, request: Message, doing: str, seconds: float = 0) -> list[Message]:
        self._link.send(request)
        return self._replies(doing, seconds)

    def status(self) -> Message:
        request = {"op": "status", "gpu": uses_gpu(self._settings)}
        return self._link.ask(request, "starting", max(self._timeout, 30))

    def _spawn(self, jobs: list[Message], variables: dict[str, str]) -> None:
        built = self._target.provisioned
        request = {
            "op": "start",
            "jobs": jobs,
            "env": {**dict.fromkeys(self._settings.unset), **self._settings.env, **variables},
            "library_paths": built.library_paths,
            "python_paths": built.python_paths,
        }
        self._link.send(request)

    def _restart(self, job: Message, variables: dict[str, str]) -> None:
        self._spawn([job], variables)
        self.await_spawn()

    def compile(self) -> None:
        """Only the first call does anything, and only with a `compile` step."""
        if not self._compiled and (job := compile_job(self._target, self._site)):
            self._restart(job, {})
            patience = self._timeout * _BUILD_STEP_FACTOR
            self._compiled = self._turn({"op": "load"}, "compiling", patience)[0]

    def spawn(self, shared_core: int | None) -> None:
        """Replaces each replica's worker. Returns at once, so that many can start together."""
        self._shared_core = shared_core
        self._spawn(make_jobs(self._target, self._site, shared_core), {})

    def await_spawn(self) -> None:
        self._replies("starting its worker")

    def load(self) -> list[Message]:
        builds = self._settings.command and self._settings.command.build
        patience = self._timeout * _BUILD_STEP_FACTOR if builds else 0
        return self._turn({"op": "load"}, "loading and warming up", patience)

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
        }

    def start_profiling(self) -> bool:
        if self._settings.wants_cuda:
            self._restart(make_jobs(self._target, self._site, self._shared_core)[0], _SYNCHRONOUS)
            self.load()
        reply = self._turn({"op": "profile", "replica": 0}, "starting to time layers")[0]
        self._profile_log = self._last_log
        return bool(reply["available"])

    def layer_block(self, seconds: float) -> None:
        self._turn({"op": "layer_block", "replica": 0, "seconds": seconds}, "timing layers")

    def layers(self) -> Message:
        profile = self._turn({"op": "layers", "replica": 0}, "reading its layer times")[0]
        if not self._settings.wants_cuda:
            return profile
        layers = mark_fallbacks(profile["layers"], self._profile_log)
        if {layer["provider"] for layer in layers} == {"CPU"}:
            raise self._link.failure("it asked for a GPU, and every layer ran on the CPU.")
        return {**profile, "layers": layers, "synchronous": True}

    def close(self) -> None:
        self._link.close()
