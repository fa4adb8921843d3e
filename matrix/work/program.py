"""Times the user's own Python program, which runs freely and is measured by its frames.

The program runs its own loop while the worker records the times. A frame is one pass of that loop.
"""

from matrix.launch.connection import LaunchTarget, WorkerPaths
from matrix.launch.job import frame_window
from matrix.launch.supervisor_pool import SupervisorPool
from matrix.protocol import FreeRunReply, ProgramJob, WorkerJob, WorkerRequest
from matrix.spec.settings import Settings
from matrix.work.base import SLOWDOWN_UNDER_PROBE, ProbedLaunch, Work, WorkerFingerprint
from matrix.workload.program_folder import files_needed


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
        local_folder = (
            program.folder if target.environment.launcher.shares_local_system(settings) else None
        )
        return {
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

    def _jobs(self) -> list[WorkerJob]:
        jobs = super()._jobs()
        for job in jobs:
            details: ProgramJob = job["details"]
            details["changed_files"] = self._changed_files
        return jobs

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
        for position, digest in enumerate(fingerprint.description["found"]["hashes"]):
            fingerprint.hashes[f"model {position + 1}" if position else "model"] = digest
        return fingerprint
