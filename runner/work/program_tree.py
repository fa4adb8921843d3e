"""Times a program as a tree of child processes.

This covers any command line, inference in child processes, frames that a function marks, and whole
runs. The module needs no NumPy, so it also runs on the portable Python.
"""

from __future__ import annotations

import base64
import io
import os
import sys
from typing import Any, Callable

from ..channel import RunnerError
from ..command_line import with_local_target
from ..program import changed_files, idleness, source_files
from ..program.child_process import ChildProgram
from ..program.frames import MIN_FRAMES, frames_block
from ..program.printed_output import repeated_outputs
from ..program.project_tools import command_and_variables
from ..program.run_parts import run_parts_ms
from ..program.tree import survey
from ..program.tree.observer import StartupStep, TreeObserver, inspection_step
from ..program.tree.records import ProcessEvent, summarize_openings
from ..program.tree.replayed_frames import ReplayedFrames
from ..program.tree.saved_descriptions import npz_of
from ..program.tree.usage import TreeUsage
from ..program.working_folder import choose_working_folder
from ..protocol import (
    BlockSize,
    DescriptionReply,
    FrameLead,
    FrameWindow,
    FreeRunReply,
    InspectRequest,
    PrepareRequest,
    ProfileReply,
    ProgramJob,
    WorkerReply,
)
from ..sandbox import Sandbox
from ..timing import clock
from .base import LayerTimer, WorkRunner, enter_sandbox

# The worker reads the events more often during the start-up, to see when the start-up ends.
_STARTUP_POLL_SECONDS, _POLL_SECONDS = 0.02, 0.1
# A survey of a program that keeps running may end after this long.
_SURVEY_SECONDS = 3
# A function that matrix has chosen marks no frames if they are shorter than this, because marking
# them would take over 2% of their time.
_MIN_FRAME_NS, _FRAMES_TO_JUDGE = 500_000, 200
# An inspection covers this many frames, so that both sides reach some of the same inputs.
_INSPECTED_FRAMES = 4
_PIECE_BYTES = 3 * 2**20
_FREQUENT_EVENTS = ("enter", "leave", "frame")


class _SavedLayers:
    """The layer times that the program's processes have already measured."""

    def __init__(self, profile: ProfileReply) -> None:
        self._profile = profile

    def block(self, seconds: float, settle: bool) -> None:
        """Does nothing, because each process has timed its own blocks."""

    def layers(self) -> ProfileReply:
        return self._profile


class ProgramTreeRunner(WorkRunner):
    """Runs the program once, and works out its frames from the events of all its processes."""

    runs_in_worker = False
    _sandbox: Sandbox
    _observer: TreeObserver
    _frames: ReplayedFrames
    _lead: FrameLead
    _inspection: InspectRequest

    def __init__(self, request: PrepareRequest, booted: float) -> None:
        self._program: ProgramJob = request["job"]["details"]
        if self._program["image_folder"] == "":
            self._program["image_folder"] = request["workdir"]
        super().__init__(request, booted)
        assert self._sandbox.folder
        os.chdir(self._sandbox.folder)
        self._program = with_local_target(self._program)
        self._child: ChildProgram | None = None
        # Every event except those of single calls and frames.
        self._events: list[ProcessEvent] = []
        self._next_lead: FrameLead | None = None
        self._has_paused = False
        self._unsent = io.BytesIO()

    def _enter_sandbox(self, request: PrepareRequest) -> Sandbox:
        # The sandbox's messages name the setting, which is `program`.
        request = {**request, "job": {**request["job"], "work": "program"}}
        return enter_sandbox(request, choose_working_folder(self._program), persistent_folders=[])

    def operations(self) -> dict[str, Callable[[Any], WorkerReply]]:
        return {
            **super().operations(),
            "run_freely": lambda request: self.run_freely(request["window"]),
            "next_lead": lambda _: str(self._next_lead),
            "inspect": self.inspect,
        }

    def _start(self, window: FrameWindow, steps: list[StartupStep]) -> ChildProgram:
        self._lead = lead = FrameLead.parse(window["lead"])
        if lead.kind == "function":
            steps.append(StartupStep("program.tree.frame_function", "start", [lead.name]))
        elif lead.kind == "survey":
            steps.append(StartupStep("program.tree.survey", "start"))
        if self._program["changed_files"] is None:
            steps.append(StartupStep("program.changed_files", "start"))
        if os.environ.get("MATRIX_TRACER"):
            steps.append(StartupStep("program.tree.process_start", "allow_sampler"))
        self._observer = TreeObserver(self._sandbox, self._job["setup"], steps)
        self._sandbox.seal()
        changed_files.copy_into_overlay(self._program["changed_files"] or ())
        command, variables = command_and_variables(self._program)
        self._watchdog = idleness.IdleWatchdog(window["patience"], self._sandbox.error_suffix)
        self._usage = TreeUsage(self._counters)
        self._child = ChildProgram(
            command, self._observer.variables(variables), self._program["stdin"]
        )
        self._frames = ReplayedFrames(window, lead, self._child.began_ns)
        if lead.kind == "run":
            self._frames.begin_frame("")
        return self._child

    def _follow(self, child: ChildProgram) -> int | None:
        """Replays the new events. Returns the time at which the program ended, or None."""
        frames = self._frames
        is_starting = frames.begun < MIN_FRAMES and self._lead.kind != "run"
        ended_ns = child.wait(_STARTUP_POLL_SECONDS if is_starting else _POLL_SECONDS)
        read_ns = clock()
        for event in self._observer.read():
            frames.replay(event)
            if event.kind not in _FREQUENT_EVENTS:
                self._events.append(event)
        if ended_ns and not frames.is_closed:
            child.raise_if_failed(self._sandbox.error_suffix)
            frames.end_at(ended_ns)
        frames.close_if_late(read_ns)
        return ended_ns

    def _surveyed_lead(self, child: ChildProgram) -> FrameLead | None:
        """Returns what should mark the frames, or None if the survey must go on."""
        if self._frames.first_lead:
            return FrameLead("model", self._frames.first_lead)
        now = child.ended_ns or clock()
        if not child.ended_ns and not self._watchdog.has_waited(_SURVEY_SECONDS, self._events):
            return None
        parts = run_parts_ms(self._events, now, (now - child.began_ns) / 1e6)
        if function := survey.repeated_function(self._events, parts["rest"] * 1e6):
            return FrameLead("function", function)
        return FrameLead("run") if child.ended_ns else None

    def _better_lead(self, child: ChildProgram) -> FrameLead | None:
        """Returns another way to mark the frames, if this launch's way does not work."""
        frames, lead = self._frames, self._lead
        if lead.kind == "survey":
            return self._surveyed_lead(child)
        if lead.kind == "function" and not self._program["frame"]:
            is_too_rare = frames.has_ended and frames.begun < survey.MIN_CALLS
            count = frames.begun - 2
            is_too_short = (count >= _FRAMES_TO_JUDGE or (frames.has_ended and count > 0)) and (
                frames.starts[count + 1] - frames.starts[1] < count * _MIN_FRAME_NS
            )
            return FrameLead("run") if is_too_rare or is_too_short else None
        if lead.kind not in ("model", "children") or frames.begun:
            return None
        return self._watchdog.lead_without_inference(lead, frames.has_ended, self._events)

    def run_freely(self, window: FrameWindow) -> FreeRunReply | None:
        """Returns None if the program has paused, or if `next_lead` says how to run it again."""
        child = self._child or self._start(window, [])
        frames = self._frames
        while True:
            self._follow(child)
            if not window["pauses_every"] and (lead := self._better_lead(child)):
                self._next_lead = lead
                return None
            if frames.is_closed and frames.begun:
                return self._reply(child)
            self._usage.update(is_steady=frames.begun >= MIN_FRAMES)
            # The supervisor pauses the processes. A probe needs one pause, after the start-up.
            if window["pauses_every"] and frames.begun >= MIN_FRAMES and not self._has_paused:
                self._has_paused = True
                return None
            self._watchdog.check(self._lead, frames.begun, frames.has_ended, self._events)

    @property
    def sampler_wait_seconds(self) -> float:
        waits = (event for event in self._events if event.kind == "sampler_wait")
        return sum(event.ns - int(event.values[0]) for event in waits) / 1e9

    def _values(self, kind: str) -> list[list[str]]:
        return [event.values for event in self._events if event.kind == kind]

    def _reply(self, child: ChildProgram) -> FreeRunReply:
        frames, lead = self._frames, self._lead
        first, last = frames.readings[frames.begun >= MIN_FRAMES], frames.readings[-1]
        block = frames_block(frames, first, last)
        if lead.kind == "run" or not last.calls:
            del block["models_ns"], block["model_calls"]
        self._usage.add_to(block)
        steady_ns = frames.steady_began_ns or frames.closed_ns
        openings = summarize_openings(self._events, steady_ns, os.getcwd())
        batches = (
            int(values[2]) for values in self._values("first") if values[1] == frames.first_lead
        )
        is_model = lead.kind in ("model", "children")
        return {
            "startup_ms": first.ns / 1e6 if lead.kind != "run" else 0,
            "load_ms": run_parts_ms(self._events, steady_ns, 0)["model_loading"],
            "first_ms": (frames.starts[1] - frames.starts[0]) / 1e6,
            "frames": frames.begun,
            "ended": frames.has_ended,
            "overlaps": len(frames.callers) > 1,
            # A pause would stop the processes at different points, so they are never paused.
            "blocked_ms": None,
            "batch": next(batches, None) if is_model else None,
            "lead": str(FrameLead("children", frames.first_lead or "") if is_model else lead),
            "gpu": next((int(values[3]) for values in self._values("first") if values[3]), None),
            "digests": {},
            "blocks": [block],
            "changed_files": list({values[0] for values in self._values("changed")}),
            "pid": os.getpid(),
            "parts_ms": run_parts_ms(self._events, frames.closed_ns, last.ns / 1e6),
            "openings": openings,
            "processes": len({process for process, _ in frames.callers}),
            "models": list(last.calls),
            "printed": child.output.lines() if frames.has_ended and not last.calls else [],
        }

    def inspect(self, request: InspectRequest) -> None:
        """Runs the program, untimed, until its processes have described themselves."""
        self._inspection = request
        window: FrameWindow = {**request["window"], "frames": sys.maxsize}
        window["seconds"] = window["steady_seconds"] = float("inf")
        child = self._start(window, [inspection_step(request["times_layers"])])
        frames = min(_INSPECTED_FRAMES, request["window"]["frames"])
        # The timed launch has shown that the program gets this far.
        deadline = clock() + request["seconds"] * 1e9
        must_end = request["printed"] or self._lead.kind == "run"
        while not self._follow(child) and clock() < deadline:
            if not must_end and self._frames.begun >= frames:
                saved = self._observer.saved()
                if saved.has_process and saved.models.keys() >= set(request["models"]):
                    return

    def run_untimed(self, size: BlockSize) -> None:
        if self._child:
            self._child.wait(size["seconds"])

    def _gpu_number(self) -> int | None:
        gpus = (int(values[3]) for values in self._values("first") if values[3])
        return next(gpus, super()._gpu_number())

    def _describe_work(self) -> DescriptionReply:
        from ..readback import short_digest

        if not self._child:
            raise RunnerError("the program was not inspected before its description.")
        saved, program = self._observer.saved(), self._program
        reply = saved.description()
        files, notes = source_files.describe_source_files(program, os.getcwd(), saved.module_files)
        reply["facts"].update(files)
        if program["python"] and (other := saved.other_python(sys.prefix)):
            notes.append(
                f"The program ran the Python in {other}, which is not this environment's Python. "
                "Check which Python the command, or the script that it runs, starts."
            )
        outputs = saved.outputs()
        if self._child.ended_ns and self._inspection["printed"]:
            outputs = repeated_outputs(self._inspection["printed"], self._child.output.lines())
        if outputs:
            self._unsent = io.BytesIO(npz_of(outputs))
            reply["outputs"] = self._next_outputs()
        witnesses = {**reply.get("witnesses", {}), "program": short_digest(program["run"])}
        return {**reply, "notes": notes, "witnesses": witnesses}

    def _next_outputs(self) -> str:
        return base64.b64encode(self._unsent.read(_PIECE_BYTES)).decode()

    def start_profiling(self) -> LayerTimer | None:
        request = self._inspection
        profile = self._observer.saved().profile(request["calls"], request["frame_ms"])
        return _SavedLayers(profile) if profile else None
