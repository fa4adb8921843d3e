"""One launch: a fresh process that loads the work and then answers requests about it."""

from __future__ import annotations

import functools
import os
import traceback
from typing import TYPE_CHECKING, Any, Callable, Iterator, cast

from . import channel, counters, cpu_clock, heap, system
from .channel import Crash, Refusal
from .process_tree import SYSTEM
from .protocol import (
    BlockTimes,
    BuildTensorRt,
    BuiltTensorRt,
    Compiled,
    Described,
    Envelope,
    LaunchRequest,
    Loaded,
    Prepare,
    Reply,
    TimeBlock,
)

if TYPE_CHECKING:
    from .command import CommandWork
    from .inference import InferenceWork
    from .program.work import ProgramWork
    from .sandbox import Sandbox

_FOR_TENSORRT = ("env.NVIDIA_", "env.ORT_", "env.CUBLAS_", "env.CUDNN_")


def _enter_sandbox(first: Prepare) -> Sandbox | None:
    """For a program or a command. It forks, so it comes before anything starts a thread."""
    asked, program = first["job"]["sandbox"], first["job"]["program"]
    if not asked:
        return None
    from . import sandbox
    from .program.folder import working_folder

    # The runner's bytecode spares every later launch its compiling. A command's build must last.
    kept = [os.path.dirname(os.path.abspath(__file__)), *([] if program else [os.getcwd()])]
    request = sandbox.Request(
        "program" if program else "command",
        asked["allow_writes"],
        asked["allow_network"],
        first["layer"],
        working_folder(program) if program else None,
        kept,
    )
    return sandbox.enter(request, asked["in_container"])


class Launch:
    def __init__(self, first: Prepare, booted: float) -> None:
        """`booted` is when the interpreter was ready, by `time.time`."""
        self._job = job = first["job"]
        self._workdir = first["workdir"]
        self._sandbox = sandbox = _enter_sandbox(first)
        heap.shift(job["layout"])
        # Before NumPy or a runtime starts a thread, since threads inherit both.
        if job["ssbd"] is not None:
            system.set_ssbd(job["ssbd"])
        if job["affinity"]:
            system.pin(list(job["affinity"]))
        if "LD_PRELOAD" in job["variables"]:
            system.require_preloaded(for_command=bool(job["command"]))
        self._own_cores = system.allowed_cores()
        self._quota = system.cpu_quota()
        # A command that prints its own time leaves out a start that the counters would take in.
        is_elsewhere = job["browser"] or (job["command"] and job["command"]["time"])
        self._meter = counters.Meter(self._quota[2] if self._quota else None, not is_elsewhere)
        self._work: CommandWork | InferenceWork | ProgramWork
        # A program runs freely, and any other work in blocks.
        self._in_blocks: CommandWork | InferenceWork
        self.program: ProgramWork | None = None
        # Imported late, since a command may run on a Python that has no NumPy.
        if sandbox and job["command"]:
            from . import command

            self._work = self._in_blocks = command.CommandWork(job["command"], sandbox)
        elif sandbox:
            from .program import work as program

            python_ms = max(0, booted - first["started"]) * 1e3
            self._work = self.program = program.ProgramWork(job, sandbox, self._meter, python_ms)
        else:
            from . import artifacts, inference

            self._job = artifacts.with_artifacts(job)
            self._work = self._in_blocks = work = inference.InferenceWork(self._job)
            # A setup file must run first, and a quota would hide in the time that is taken off.
            if not (job["compiling"] or job["setup"] or self._quota):
                work.import_early()

    def handle(self, request: LaunchRequest) -> Reply:
        if request["op"] == "block":
            return self.block(request)
        if request["op"] == "run_freely":
            assert self.program
            return self.program.run_freely(request["window"])
        if request["op"] == "layer_block":
            self._work.layer_block(request["seconds"], request["settle"])
            return None
        if request["op"] == "exercise":
            if self.program:
                self.program.exercise(request["size"]["seconds"])
            else:
                self._in_blocks.block(request["size"], None)
            return None
        if request["op"] == "preload":
            cast("InferenceWork", self._work).preload()
            return None
        if request["op"] == "more_outputs":
            from .tensors import next_piece

            return next_piece()
        if request["op"] == "locate":
            from .addresses import locate

            return locate(request["addresses"])
        if request["op"] == "run_script":
            from .reproducer import run_script

            return run_script(request, self._job["streams"][0]["model"]["path"])
        if request["op"] == "build_tensorrt":
            return self.build_tensorrt(request)
        operations: dict[str, Callable[[], Reply]] = {
            "load": self.load,
            "compile": self.compile,
            "identify": self.identify,
            "describe": self.describe,
            "profile": self._work.start_profiling,
            "layers": self._work.layers,
        }
        return operations[request["op"]]()

    def load(self) -> Loaded:
        quota = self._quota
        binding = quota and quota[0] < len(self._own_cores or [])
        period = quota[1] if quota and binding else None
        return {
            **self._in_blocks.load(),
            "pid": os.getpid(),
            "quota_period": period,
            "cpu_seconds": cpu_clock.LEAST_SECONDS,
        }

    def compile(self) -> Compiled:
        from .artifacts import compile_artifacts

        return compile_artifacts(self._job)

    def block(self, request: TimeBlock) -> BlockTimes:
        before = self._meter.read()
        block = self._in_blocks.block(request["size"], request["stream"])
        after = self._meter.read()
        self._meter.add_counters(block, before, after)
        # A command counts its processes itself.
        if block["lanes"] and not self._job["command"]:
            self._meter.add_children(block, before, after)
        self._meter.add_rest(block)
        cpu_clock.drop_coarse_figures(block)
        return block

    def _gpu_facts(self) -> dict[str, str]:
        from . import cuda_driver, gpu

        number = self.program.gpu if self.program else None
        if number is None and self._job["gpu"]:
            number = self._job["gpu_number"]
        return {} if number is None else gpu.fingerprint(cuda_driver.probe(number))

    def identify(self) -> Described:
        """Everything here that a TensorRT engine depends on."""
        from . import fingerprint, tensorrt_cache

        variables = fingerprint.variables(())
        facts = {
            **fingerprint.packages()[0],
            **{name: variables[name] for name in variables if name.startswith(_FOR_TENSORRT)},
            **self._gpu_facts(),
            "tensorrt": tensorrt_cache.library_version(),
        }
        return {"facts": facts}

    def build_tensorrt(self, request: BuildTensorRt) -> BuiltTensorRt | None:
        """Loads the work once. None where what an earlier run built was enough."""
        from . import tensorrt_cache

        if request["zip"]:
            tensorrt_cache.unpack(request["zip"])
        before = tensorrt_cache.contents()
        start = self._in_blocks.load()
        # Only the profile shows whether TensorRT took any node.
        self._work.start_profiling()
        self._work.layer_block(1e-9, settle=True)
        self._work.layers()
        if tensorrt_cache.contents() == before:
            return None
        ms = (start["load_ms"] or 0) + sum(start["first_pass_ms"])
        return {"ms": ms, "zip": tensorrt_cache.pack()}

    def describe(self) -> Described:
        # Imported late, since only the first launch is described.
        from . import fingerprint, witnesses

        facts = {**fingerprint.machine(), **fingerprint.variables(self._job["variables"])}
        if self._job["shared_core"] is not None:
            facts["affinity"] = ",".join(map(str, self._own_cores or []))
        facts.update(self._gpu_facts())
        described = self._work.describe()
        described["facts"].update(facts)
        if self._sandbox:
            described["facts"].update(self._sandbox.facts)
            described["notes"] = [*described.get("notes", []), *self._sandbox.notes]
        described["witnesses"] = {
            **described.get("witnesses", {}),
            **witnesses.of_worker(self._job, self._workdir),
        }
        described["hashes"] = [fingerprint.file_hash(path) for path in self._job["verify"]]
        return described


def _fault(error: Exception) -> Envelope:
    if isinstance(error, Refusal):
        return {"error": str(error), "crashed": isinstance(error, Crash)}
    traceback.print_exc()
    said = " ".join(str(error).split())[:600]
    return {"error": f"{type(error).__name__}: {said}", "crashed": True}


def main(booted: float) -> None:
    SYSTEM.adopt_descendants()
    incoming, outgoing = channel.take_standard_streams()
    requests: Iterator[Any] = filter(None, map(channel.parse, incoming))
    first: Prepare = next(requests)
    try:
        # This much goes on beside the other environments' workers.
        launch = Launch(first, booted)
    except Exception as error:
        channel.send(outgoing, _fault(error))
        return

    def answer(action: Callable[[], Reply]) -> None:
        try:
            message: Envelope = {"reply": action()}
        except Exception as error:
            message = _fault(error)
        channel.send(outgoing, message)

    def serve() -> None:
        answer(lambda: None)
        for request in requests:
            answer(functools.partial(launch.handle, request))

    if launch.program:
        launch.program.run(serve)
    else:
        serve()
