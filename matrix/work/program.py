"""Times the user's own program, which runs freely and is measured by its frames.

The program runs its own loop while the worker records the times. A frame is one pass of that loop.
"""

from collections import Counter

from matrix.errors import EnvironmentFailure
from matrix.launch.connection import LaunchTarget, WorkerPaths
from matrix.launch.job import frame_window
from matrix.launch.supervisor_pool import SupervisorPool
from matrix.protocol import (
    FrameLead,
    FrameWindow,
    FreeRunReply,
    InspectRequest,
    ProgramJob,
    WorkerJob,
    WorkerRequest,
)
from matrix.spec.settings import Settings
from matrix.work.base import SLOWDOWN_UNDER_PROBE, ProbedLaunch, Work, WorkerFingerprint
from matrix.workload.program_folder import files_needed

# A launch without inference is followed by a survey, and a survey's choice may be dropped again.
_MAX_ATTEMPTS = 5
# The time that an inspection may take in addition to the program's own time.
_INSPECTION_SECONDS = 30


class ProgramWork(Work):
    name = "program"
    runs_freely = True

    @classmethod
    def matches(cls, settings: Settings) -> bool:
        return settings.program is not None

    @classmethod
    def job_details(cls, target: LaunchTarget, paths: WorkerPaths) -> ProgramJob:
        settings, uploaded = target.settings, target.work_files.folder
        program = settings.program
        assert program
        if not program.run:
            raise EnvironmentFailure("no command starts the program. Name one after `--`.")
        local_folder = (
            program.folder if target.environment.launcher.shares_local_system(settings) else None
        )
        return {
            "run": program.run,
            "python": None
            if target.build_result.portable_python_image
            else target.build_result.python[-1],
            "frame": program.frame,
            "target": program.line.target,
            "is_module": program.line.is_module,
            "arguments": program.line.arguments,
            "folder": paths.path_of(uploaded) if uploaded else local_folder,
            "is_sent": bool(uploaded),
            # With "", the worker may run the program from the image's working folder. With None,
            # the worker does not look in the image.
            "image_folder": "" if settings.uses_user_image or settings.workdir else None,
            "needs": files_needed(program),
            # The user's folder is used even if the image also holds the program.
            "prefers_folder": program.use_folder,
            "stdin": paths.path_of(target.work_files.scripts[program.stdin])
            if program.stdin
            else None,
            "changed_files": (),
        }

    def __init__(
        self, target: LaunchTarget, timeout: float, supervisors: SupervisorPool | None = None
    ) -> None:
        super().__init__(target, timeout, supervisors)
        # The hash of each model that the program has opened, by the model's name.
        self._digests: dict[str, str] = {}
        # The sandbox copies a file when the program first changes it. The first launch records
        # these files, so that later launches can copy them before timing starts. The list is None
        # until then. With `allow_writes`, the program changes the real files and nothing is copied.
        has_real_writes = self.settings.program and self.settings.program.allow_writes
        self._changed_files: list[str] | None = [] if has_real_writes else None
        # The result of the last timed launch, and whether the current worker has inspected the
        # program. A program in child processes is described by an extra, untimed launch.
        self._timed: FreeRunReply | None = None
        self._is_inspected = False

    def _jobs(self) -> list[WorkerJob]:
        jobs = super()._jobs()
        for job in jobs:
            details: ProgramJob = job["details"]
            details["changed_files"] = self._changed_files
            job["work"] = "program_tree" if self.ran_in_children else self.name
        return jobs

    def _prepare_free_run(self, window: FrameWindow, variables: dict[str, str]) -> None:
        program = self.settings.program
        assert program
        if program.frame:
            window = {**window, "lead": str(FrameLead("function", program.frame))}
        is_in_worker = program.line.is_python and FrameLead.parse(window["lead"]).kind == "model"
        self.ran_in_children, self._is_inspected = not is_in_worker, False
        super()._prepare_free_run(window, variables)

    def start_free_run(
        self, window: FrameWindow, variables: dict[str, str] | None = None
    ) -> FreeRunReply | None:
        """Runs the program, again and in another way if the worker finds no frames."""
        for _ in range(_MAX_ATTEMPTS):
            reply = super().start_free_run(window, variables)
            if reply or window["pauses_every"]:
                return reply
            window = {**window, "lead": self._ask_first_replica({"op": "next_lead"}, "running")}
            self.replace_used_container()
        raise self.failure(
            "the program behaves differently in each launch. Name its unit of work with `--frame`."
        )

    def _inspect(self, variables: dict[str, str]) -> None:
        timed = self._timed
        assert timed
        (block,) = timed["blocks"]
        count, wall_ns = len(block["lanes"][0]["times_ns"]), block["lanes"][0]["wall_ns"]
        model_ns = Counter(block.get("models_ns", {}))
        model_ns[""] = wall_ns - model_ns.total()
        window: FrameWindow = {**self._window, "lead": timed["lead"], "frames": timed["frames"]}
        self.replace_used_container()
        self._prepare_free_run(window, variables)
        request: InspectRequest = {
            "op": "inspect",
            "window": self._window,
            "seconds": 2 * (timed["startup_ms"] / 1e3 + wall_ns / 1e9) + _INSPECTION_SECONDS,
            "times_layers": window["keeps_calls"],
            "models": timed["models"],
            "calls": {name: calls / count for name, calls in block.get("model_calls", {}).items()},
            "frame_ms": {name: ns / count / 1e6 for name, ns in model_ns.items()},
            "printed": timed["printed"],
        }
        self._ask_first_replica(request, "being inspected", request["seconds"])
        self._is_inspected = True

    def request_description(self) -> None:
        if self.ran_in_children and not self._is_inspected:
            self._inspect({})
        super().request_description()

    def prepare_layers(self, variables: dict[str, str]) -> bool:
        if not self.ran_in_children:
            return super().prepare_layers(variables)
        if not (self._timed and self._timed["blocks"][0].get("model_calls")):
            return False
        if self.on_cuda or not self._is_inspected:
            self._inspect(variables if self.on_cuda else {})
        return True

    def reload(self, variables: dict[str, str]) -> None:
        self.replace_used_container()
        # With `keeps_calls`, the worker copies the first model calls, which the probes need.
        self.start_free_run(frame_window(keeps_calls=True), variables)

    def _start_probed_launch(self, plan: ProbedLaunch, variables: dict[str, str]) -> WorkerRequest:
        # The program pauses once, where its start-up ends, unless the whole run is watched.
        window = frame_window(
            plan.frames,
            plan.seconds * SLOWDOWN_UNDER_PROBE,
            plan.timed_run.lead if plan.timed_run else None,
            pauses_every=None if plan.phase == "whole" else plan.frames,
        )
        if plan.phase == "steady":
            self.start_free_run(window, variables)
        else:
            self._prepare_free_run(window, variables)
        return {"op": "run_freely", "window": self._window}

    def continue_free_run(self) -> FreeRunReply | None:
        if not (reply := super().continue_free_run()):
            return None
        for name, digest in reply["digests"].items():
            if self._digests.setdefault(name, digest) != digest:
                raise self.failure(f"{name} changed during the run. Run again.")
        # The sandbox copied each changed file during this launch, and the copying was timed.
        self.included_file_copies = bool(reply["changed_files"])
        if self._changed_files is None:
            self._changed_files = reply["changed_files"]
        self._follow_gpu(reply)
        self._timed = reply
        return reply

    def _follow_gpu(self, reply: FreeRunReply) -> None:
        """Watches the GPU that the program really uses, and drops a reading of any other GPU."""
        self.on_cuda = reply["gpu"] is not None
        is_other_gpu = self.on_cuda and reply["gpu"] != self._watched_gpu
        if is_other_gpu or not (self.on_cuda or self.settings.uses_gpu):
            reply["blocks"][-1].pop("gpu", None)
        if is_other_gpu:
            self._watched_gpu = reply["gpu"]
            # The request tells the supervisor which GPU to watch.
            self.status()

    def receive_description(self) -> WorkerFingerprint:
        fingerprint = super().receive_description()
        models = fingerprint.description.get("found")
        for position, digest in enumerate(models["hashes"] if models else ()):
            fingerprint.hashes[f"model {position + 1}" if position else "model"] = digest
        return fingerprint
