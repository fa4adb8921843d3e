"""Times the user's Python program.

The program runs on the worker's main thread, and a second thread answers the requests.
"""

from __future__ import annotations

import _thread
import functools
import os
import threading
from typing import Any, Callable

from ..channel import RunnerError
from ..command_line import with_local_target
from ..program import changed_files, hooks, idleness, imports, script
from ..program.frames import MIN_FRAMES, FrameRecorder, FrameTotals, frames_block, increases
from ..program.models import ModelRecorder, ProgramModel
from ..program.run_parts import run_parts_ms
from ..program.tree.call_log import CallLog
from ..program.tree.event_log import EventLog
from ..program.tree.observer import TreeObserver
from ..program.tree.records import ProcessEvent, summarize_openings
from ..program.working_folder import choose_working_folder
from ..protocol import (
    BlockReply,
    BlockSize,
    DescriptionReply,
    FrameLead,
    FrameWindow,
    FreeRunReply,
    PrepareRequest,
    ProgramJob,
    WorkerReply,
)
from ..sandbox import Sandbox
from ..user_code import load_file
from .base import LayerTimer, WorkRunner, enter_sandbox


def _blocked_ms(first: FrameTotals, last: FrameTotals) -> float | None:
    """Returns how long the program's thread was neither running nor ready to run."""
    if first.runnable_ns is None or last.runnable_ns is None:
        return None
    return max(0, last.ns - first.ns - last.runnable_ns + first.runnable_ns) / 1e6


class _RunDifferently(Exception):
    """The program's frames cannot be recorded in the worker's own process."""


class ProgramRunner(WorkRunner):
    """Runs the program once, and times its frames by recording its calls to a runtime.

    A frame is one pass of the program's loop. It lasts from one call of the lead model, normally
    the first model that the program calls, to the next call of that model.
    """

    _sandbox: Sandbox

    def __init__(self, request: PrepareRequest, booted: float) -> None:
        self._program: ProgramJob = request["job"]["details"]
        # `image_folder` is the folder of the Docker image in which the program may run, or None. ""
        # asks for the working folder of the supervisor, the process that started this worker.
        if self._program["image_folder"] == "":
            self._program["image_folder"] = request["workdir"]
        super().__init__(request, booted)
        # The time that the interpreter took to start.
        self._python_ms = max(0, booted - request["started"]) * 1e3
        self._frames = FrameRecorder(self._counters, script.flush_output)
        self._observer = TreeObserver(self._sandbox, self._job["setup"])
        self._log = EventLog(self._observer.folder)
        self._models = ModelRecorder(self._frames, self._log)
        self._events: list[ProcessEvent] = []
        self._next_lead: FrameLead | None = None
        self._error: str | None = None
        self._may_start = threading.Event()
        assert self._sandbox.folder
        os.chdir(self._sandbox.folder)
        self._program = with_local_target(self._program)
        self._sandbox.seal()
        self._changed_files: list[str] = []
        # The first launch records the files that the program changes. Later launches copy these
        # files into the sandbox now, so that the copying is not timed.
        if self._program["changed_files"] is None:
            changed_files.record_changed_files(self._changed_files.append, self._observer.folder)
        else:
            changed_files.copy_into_overlay(self._program["changed_files"])

    def _enter_sandbox(self, request: PrepareRequest) -> Sandbox:
        return enter_sandbox(request, choose_working_folder(self._program), persistent_folders=[])

    def operations(self) -> dict[str, Callable[[Any], WorkerReply]]:
        return {
            **super().operations(),
            "run_freely": lambda request: self.run_freely(request["window"]),
            "next_lead": lambda _: str(self._next_lead),
        }

    def run(self, serve: Callable[[], None]) -> None:
        """Runs the program and never returns. `serve` answers the requests on a second thread."""
        exit_process = os._exit

        def serve_in_thread() -> None:
            self._models.runner_thread = threading.get_ident()
            try:
                serve()
            finally:
                exit_process(0)

        def set_up() -> None:
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=self._record_as_child)
            os.environ.update(self._observer.variables(os.environ))
            imports.time_imports(lambda began: self._log.write("import", began))
            hooks.install(self._models)
            hooks.watch_runtimes(lambda name: self._log.write("runtime", name))
            if self._job["setup"]:
                load_file("setup", self._job["setup"])

        def on_end(error: str | None) -> None:
            self._error = error
            self._frames.end()

        # The threading module does not list this thread, so the program cannot wait for it to end.
        _thread.start_new_thread(serve_in_thread, ())
        self._may_start.wait()
        script.run_as_main(self._program, self._sandbox, set_up, on_end)

    def _record_as_child(self) -> None:
        """Sends a forked child's calls to its event log, since the child has no frame recorder."""
        self._models.frames, self._models.runner_thread = CallLog(self._log), None

    @property
    def _steady_readings(self) -> list[FrameTotals]:
        """The readings after start-up.

        Start-up includes the first frame if there are more frames.
        """
        return self._frames.readings[self._frames.begun >= MIN_FRAMES :]

    def _used_models(self) -> list[ProgramModel]:
        """Returns the models that the program has called, in the order of their first calls."""
        return [self._models.by_name[name] for name in self._frames.readings[-1].calls]

    @property
    def gpu(self) -> int | None:
        """The CUDA device number of the first model that runs on CUDA, or None."""
        return next((model.gpu for model in self._used_models() if model.gpu is not None), None)

    def _gpu_number(self) -> int | None:
        return super()._gpu_number() if self.gpu is None else self.gpu

    @property
    def _overlaps(self) -> bool:
        return len(self._frames.threads) > 1 or self._models.is_asynchronous

    def _block(self, first: FrameTotals, last: FrameTotals) -> BlockReply:
        block = frames_block(self._frames, first, last)
        self._counters.add_all_counters(block, first.counters, last.counters)
        # The counters' clock keeps running while the program is paused.
        block["counters"]["wall_ns"] = last.ns - first.ns
        return block

    def _watch(self, window: FrameWindow, watchdog: idleness.IdleWatchdog) -> None:
        """Raises an error if the program must run in another way, or will give no frames."""
        frames, lead = self._frames, FrameLead.parse(window["lead"])
        events = self._observer.read()
        self._events += [event for event in events if event.kind not in ("enter", "leave")]
        # Only child processes write their calls to a log.
        if any(event.kind == "enter" for event in events):
            self._next_lead = FrameLead("children", lead.name)
        elif not frames.begun:
            self._next_lead = watchdog.lead_without_inference(lead, frames.has_ended, self._events)
        if self._next_lead and not window["pauses_every"]:
            raise _RunDifferently
        if not (frames.is_closed and frames.begun):
            try:
                watchdog.check(lead, frames.begun, frames.has_ended, self._events)
            except RunnerError:
                script.flush_output()
                raise

    def run_freely(self, window: FrameWindow) -> FreeRunReply | None:
        """Starts or resumes the program.

        Returns None if the program has paused again, or if `next_lead` says how to run it again.
        """
        frames, models = self._frames, self._models
        # The first model calls are copied on request, to compare outputs and to profile layers.
        models.keeps_calls = window["keeps_calls"]
        watchdog = idleness.IdleWatchdog(window["patience"], self._sandbox.error_suffix)
        watch = functools.partial(self._watch, window, watchdog)
        try:
            if self._may_start.is_set():
                frames.run(watch)
            else:
                frames.begin(window, self._may_start.set, watch)
            if not frames.is_closed:
                return None
            if self._error:
                raise RunnerError(self._error)
            watch()
        except _RunDifferently:
            return None
        steady = self._steady_readings
        blocks = [self._block(*pair) for pair in zip(steady, steady[1:])]
        if not frames.has_ended:
            self._counters.add_idle_cpu(blocks[-1])
        return {
            "startup_ms": self._python_ms + steady[0].ns / 1e6,
            "load_ms": models.opening_ns / 1e6,
            "first_ms": (frames.starts[1] - frames.starts[0]) / 1e6,
            "frames": frames.begun,
            "ended": frames.has_ended,
            "overlaps": self._overlaps,
            "blocked_ms": _blocked_ms(steady[0], steady[-1]),
            "batch": models.batch,
            "lead": frames.first_lead,
            "gpu": self.gpu,
            "digests": {name: model.digest for name, model in models.by_name.items()},
            "blocks": blocks,
            "changed_files": list(self._changed_files),
            "pid": os.getpid(),
            "parts_ms": run_parts_ms(
                self._events, frames.closed_ns, self._python_ms + steady[-1].ns / 1e6
            ),
            "openings": summarize_openings(
                self._events, frames.steady_began_ns or frames.closed_ns, self.own_code_folder
            ),
            "processes": 1,
            "models": list(steady[-1].calls),
            "printed": [],
        }

    def run_untimed(self, size: BlockSize) -> None:
        self._frames.keep_running(size["seconds"])

    def describe(self) -> DescriptionReply:
        reply = super().describe()
        # The observer's folder is new in every launch, and is not one of the user's settings.
        folders = reply["facts"].pop("env.PYTHONPATH", "").split(os.pathsep)
        if path := os.pathsep.join(name for name in folders if name != self._observer.folder):
            reply["facts"]["env.PYTHONPATH"] = path
        return reply

    def _describe_work(self) -> DescriptionReply:
        from .. import fingerprint
        from ..program import description, source_files
        from ..readback import short_digest

        versions, loaded = fingerprint.installed_packages()
        reply = description.describe_models(self._used_models(), self._overlaps)
        assert self._sandbox.folder
        files, notes = source_files.describe_source_files(
            self._program, self._sandbox.folder, source_files.imported_files()
        )
        reply["facts"].update({**versions, **fingerprint.process_facts(), **files})
        # From a model's `cuda_support`, the report gives a warning that also names the reason.
        has_warning = any(key.endswith(".cuda_support") for key in reply["facts"])
        if self._job["gpu"] and self.gpu is None and not has_warning:
            notes.append("The program was given a GPU, but none of its models ran on CUDA.")
        if self._models.is_asynchronous:
            notes.append(
                "The program runs inferences asynchronously, so a model's time may be "
                "counted as time between models."
            )
        # The digest is the read-back value ("witnesses") that shows which command line ran.
        command_digest = short_digest(self._program["run"])
        return {**reply, "loaded": loaded, "notes": notes, "witnesses": {"program": command_digest}}

    def start_profiling(self) -> LayerTimer | None:
        from ..program.layers import ProgramLayers

        first, last = self._steady_readings[0], self._steady_readings[-1]
        count = last.frames - first.frames
        calls = increases(first.calls, last.calls)
        ns = increases(first.in_models_ns, last.in_models_ns)
        # The empty name holds the time outside all models.
        ns[""] = last.ns - first.ns - sum(ns.values())
        layers = ProgramLayers(
            [(m, calls[m.name] / count) for m in self._used_models() if calls.get(m.name)],
            {name: total / count / 1e6 for name, total in ns.items()},
        )
        return layers or None
