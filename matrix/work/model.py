"""Times a model, which one of the engines runs."""

from dataclasses import replace

from matrix.launch.connection import LaunchTarget, WorkerPaths
from matrix.launch.tensorrt_cache import TensorRtCache, caches_tensorrt
from matrix.protocol import (
    BuildTensorRtReply,
    BuildTensorRtRequest,
    CompileReply,
    DescriptionReply,
    WorkerJob,
)
from matrix.spec.settings import Settings
from matrix.work.base import BUILD_STEP_FACTOR, TensorRtBuild, Work, WorkerFingerprint


def compile_job(target: LaunchTarget, paths: WorkerPaths) -> WorkerJob | None:
    """Returns the job for the `compile` step, or None if the settings have no such step."""
    step = target.settings.compile
    if not step:
        return None
    job = ModelWork.jobs(target, paths, None)[0]
    stream = job["streams"][0]
    if target.work_files.compile_inputs:
        stream["inputs"] = paths.path_of(target.work_files.compile_inputs)
    return {
        **job,
        "device": step.device or job["device"],
        "options": {**job["options"], **step.options},
        "streams": [stream],
        "compiling": True,
    }


class ModelWork(Work):
    name = "model"
    _is_compiled = False
    _compiled: CompileReply | None = None
    _tensorrt: TensorRtBuild | None = None

    @classmethod
    def matches(cls, settings: Settings) -> bool:
        return True

    def compile(self) -> None:
        """Runs the `compile` step and any TensorRT build. Later calls do nothing."""
        if self._is_compiled:
            return
        self._is_compiled = True
        if caches_tensorrt(self.settings):
            self._tensorrt = self._build_tensorrt()
        if job := compile_job(self._target, self._connection):
            self._restart(job, {})
            extra_seconds = self._timeout * BUILD_STEP_FACTOR
            self._compiled = self._ask_first_replica({"op": "compile"}, "compiling", extra_seconds)

    def _build_tensorrt(self) -> TensorRtBuild | None:
        all_jobs = self.jobs(self._target, self._connection, None)
        jobs = list({repr(job["streams"]): job for job in all_jobs}.values())
        self._restart(jobs[0], {})
        installed: DescriptionReply = self._ask_first_replica({"op": "identify"}, "starting")
        cache = TensorRtCache(self._target, installed["facts"])
        cached = cache.read()
        built: list[BuildTensorRtReply] = []
        for job in jobs:
            self._restart(job, {})
            packed = cached["zip"] if cached and job is jobs[0] else None
            request: BuildTensorRtRequest = {"op": "build_tensorrt", "zip": packed}
            built += filter(None, self._request_load(request, "building for TensorRT", slow=True))
        if not built:
            return TensorRtBuild(cached["ms"], reused=True) if cached else None
        ms = sum(reply["ms"] for reply in built)
        if built[-1]["zip"]:
            cache.write({"ms": ms, "zip": built[-1]["zip"]})
        return TensorRtBuild(ms, reused=False)

    def preload(self) -> None:
        self._require_same_files()
        self._request_load({"op": "preload"}, "loading", slow=False)

    def receive_description(self) -> WorkerFingerprint:
        return replace(
            super().receive_description(), compiled=self._compiled, tensorrt=self._tensorrt
        )
