"""Times the user's own command. Every timed step is one whole run of the command."""

from matrix.launch.connection import LaunchTarget, WorkerPaths
from matrix.protocol import BlockReply, BlockSize, CommandJob, LoadReply, WorkerJob
from matrix.spec.settings import Settings
from matrix.work.base import Work


class CommandWork(Work):
    name = "command"
    runs_in_worker = needs_warm_up = counts_inferences = False
    # The command changes files that the next run would see, so each run needs a new sandbox.
    _changes_files = False
    # `load` has run the command once, untimed, in this launch. This run is separate from
    # `needs_warm_up`, which is about a warm-up before every block.
    _has_loaded_once = False

    @classmethod
    def matches(cls, settings: Settings) -> bool:
        return settings.command is not None

    @classmethod
    def job_details(cls, target: LaunchTarget, paths: WorkerPaths) -> CommandJob:
        settings = target.settings
        command = settings.command
        assert command
        variables = {
            "MATRIX_DEVICE": settings.device,
            "MATRIX_THREADS": str(settings.threads or ""),
        }
        for stream in target.work_files.streams[:1]:
            variables["MATRIX_MODEL"] = paths.path_of(stream.model.files)
            variables["MATRIX_INPUTS"] = paths.path_of(stream.inputs.files)
        return {
            "run": command.run,
            "build": command.build,
            "time": command.time,
            "unit": command.unit,
            "files": [paths.path_of(target.work_files.scripts[path]) for path in command.files],
            "variables": variables,
            "program_folder": paths.program_folder,
            "runs_once": False,
        }

    def _jobs(self) -> list[WorkerJob]:
        jobs = super()._jobs()
        for job in jobs:
            details: CommandJob = job["details"]
            # With `runs_once`, the worker skips the untimed run and times one run in the block, so
            # no run sees the files of an earlier run.
            details["runs_once"] = self._changes_files and self._has_loaded_once
        return jobs

    def spawn(self, shared_core: int | None, layout: int = 0) -> None:
        self._has_loaded_once = False
        if self._changes_files:
            self.replace_used_container()
        super().spawn(shared_core, layout)

    def _load_may_be_slow(self) -> bool:
        command = self.settings.command
        return bool(command and command.build) or super()._load_may_be_slow()

    def load(self) -> list[LoadReply]:
        self._has_loaded_once = True
        replies = super().load()
        self._changes_files |= any(reply.get("changes_files", False) for reply in replies)
        return replies

    def reload(self, variables: dict[str, str]) -> None:
        self._has_loaded_once = False
        super().reload(variables)

    def time_block(self, size: BlockSize, alone: int | None = None) -> list[BlockReply]:
        if self._changes_files:
            self.replace_used_container()
            self._spawn(self._jobs(), {})
            self.await_spawn()
            self.load()
        return super().time_block(size, alone)
