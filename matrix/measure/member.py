"""One resident environment in a group: passes on the schedule's orders and stores the replies."""

import base64
import contextlib
import json
import random
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from matrix import protocol, secrets
from matrix.compare.outputs import TOLERANCE, compare_outputs
from matrix.errors import EnvironmentFailure, LayerFailure
from matrix.launch.job import window
from matrix.machine.file_set import text_hash
from matrix.measure import blocks, sampling
from matrix.measure.energy import Meters
from matrix.measure.subject import Subject, Worker
from matrix.protocol import BlockSize, BlockTimes, Compiled, Described, Status, Window
from matrix.results import fact_keys
from matrix.results.manifest import Description
from matrix.results.run import Run
from matrix.results.samples import Block, FreeRun, GpuReading, Lane, Launch, Profile, Sample, Start
from matrix.spec.leaves import redact_tree

Memory = Literal["free", "gpu_free"]


def _summed(values: Iterable[int | None]) -> int | None:
    """The sum over replicas, where each has a figure."""
    listed = list(values)
    return None if None in listed else sum(value or 0 for value in listed)


def _lock(facts: dict[str, str]) -> str:
    versions = {key[9:]: value for key, value in facts.items() if key.startswith("packages.")}
    lines = [
        f"# {name}={version}" if name.startswith("conda:") else f"{name}=={version}"
        for name, version in sorted(versions.items())
    ]
    return "".join(f"{line}\n" for line in lines)


class Member:
    start: Start
    status: Status

    def __init__(self, run: Run, workload: str, subject: Subject, control: bool = False) -> None:
        self.subject = subject
        self.control = control
        self.worker: Worker | None = None
        self._run = run
        self._workload = workload
        self._turn = ""
        self._described = False
        self._program_launches = 0
        # Its program waits for its next turn.
        self.is_paused = False
        self._is_repeat = False
        self._layers_failed = False
        self._others_on_gpu: list[str] = []
        self._gpu: GpuReading | None = None
        self._work_done: dict[str, str] = {}
        # This launch so far, and how cold the first inference of each block has been.
        self.launch: Launch
        self.coldness: list[float] = []
        # The page faults of an inference where its buffers go back to the kernel.
        self.returning_faults: int | None = None
        self.times_sampled = 0

    @property
    def _worker(self) -> Worker:
        assert self.worker
        return self.worker

    @property
    def on_cuda(self) -> bool:
        """A program chooses its device for itself, so its last launch tells."""
        free = self.start.free
        return free.gpu is not None if free else self.subject.settings.wants_cuda

    def _record(self, **content: Any) -> None:
        content |= {"workload": self._workload, "environment": self.subject.name}
        self._run.append(Sample(turn=self._turn, control=self.control, **content))

    def open(self) -> None:
        self.worker = self.subject.open()
        self.refresh_status()
        self._others_on_gpu = self.status["gpu_processes"]

    def refresh_status(self) -> None:
        self.status = self._worker.status()

    def free_now(self, kind: Memory) -> int | None:
        return self._worker.status()[kind]

    def compile(self) -> None:
        self._worker.compile()

    def spawn(self, shared_core: int | None, layout: int) -> None:
        self._worker.spawn(shared_core, layout)

    def renew(self) -> None:
        self._worker.renew()

    def stop(self) -> None:
        self._worker.stop()

    def await_spawn(self) -> None:
        self._worker.await_spawn()

    def preload(self) -> None:
        self._worker.preload()

    def begin(self, turn: str) -> None:
        replies = self._worker.load()
        slowest = max(reply["cycle_ms"] for reply in replies)
        peak = _summed(reply["peak"] for reply in replies)
        self._begin(turn, Start.model_validate({**replies[0], "cycle_ms": slowest, "peak": peak}))

    def _begin(self, turn: str, start: Start) -> None:
        self.start, self._turn = start, text_hash(turn, self.subject.machine)[:12]
        self.launch = Launch(self._turn, start)
        self._record(start=start)

    def start_program(self, turn: str, asked: Window) -> None:
        """A program has no control, so the baseline's second launch shows whether outputs vary."""
        self._program_launches += 1
        is_baseline = self.subject.name == self._run.manifest.baseline
        self._is_repeat = is_baseline and self._program_launches == 2
        self._described = self._described and not self._is_repeat
        asked = {**asked, "keeps_calls": asked["keeps_calls"] or not self._described}
        self._keep_program(turn, asked, self._worker.start_program(asked))

    def continue_program(self, turn: str, asked: Window) -> None:
        if self.is_paused:
            self._keep_program(turn, asked, self._worker.continue_program())

    def _keep_program(self, turn: str, asked: Window, ran: protocol.FreeRun | None) -> None:
        self.is_paused = not ran
        if not ran:
            return
        about = {"window": asked["frames"], "paused": bool(asked["pauses_every"])}
        timed = [Block.model_validate(block) for block in ran["blocks"]]
        times = [time for block in timed for time in block.lanes[0].times_ns]
        start = Start(
            load_ms=ran["load_ms"],
            first_pass_ms=[ran["first_ms"]],
            cycle_ms=sum(times) / len(times) / 1e6,
            peak=timed[0].peak,
            overlaps=ran["overlaps"],
            free=FreeRun.model_validate({**ran, **about}),
        )
        self._begin(turn, start)
        self._gpu = timed[-1].gpu
        for block in timed:
            self.launch.blocks.append(block)
            self._record(block=block)

    def launch_alone(self, turn: str, metric: str, count: int) -> None:
        """For a model or a command that is compared with a program, and so has no rounds."""
        self.compile()
        self.spawn(None, 0)
        self.await_spawn()
        self.begin(turn)
        chance, settings = random.Random(turn), self.subject.settings
        for _ in range(count):
            size = blocks.block_size(metric, settings, self.start, count, chance)
            size["counts"] = blocks.in_step([(size, self.start)]) if self.start.in_step else None
            if (replies := self.take_block(size))[0]["lanes"]:
                self.keep_block(size, replies)

    def time_block(self, size: BlockSize, alone: int | None = None) -> None:
        self.keep_block(size, self._worker.block(size, alone), alone)

    def take_block(self, size: BlockSize) -> list[BlockTimes]:
        """Nothing is recorded until `keep_block`."""
        return self._worker.block(size)

    def keep_block(
        self, size: BlockSize, replies: list[BlockTimes], alone: int | None = None
    ) -> None:
        whole = {
            "cpu_ns": _summed(reply["cpu_ns"] for reply in replies),
            "page_faults": _summed(reply.get("page_faults") for reply in replies),
            "resident": _summed(reply.get("resident") for reply in replies),
            "peak": _summed(reply.get("peak") for reply in replies),
            "lanes": [lane for reply in replies for lane in reply["lanes"]],
        }
        block = Block.model_validate({**replies[0], **whole, "alone": alone})
        if size["returning"]:
            self._record(returning=block)
            return
        self._gpu = block.gpu
        if alone is None:
            self.launch.blocks.append(block)
            if (cold := blocks.coldness(block, self.start)) is not None:
                self.coldness.append(cold)
            is_paced = block.lanes[0].missed is not None
            self._work_done = {
                "replicas": str(len(replies)),
                "pace": str(is_paced and size["pace"]),
            }
        self._record(block=block)

    def measure_energy(self, meters: Meters, size: BlockSize) -> None:
        def work(seconds: float) -> int:
            replies = self._worker.block({**size, "seconds": max(seconds, size["seconds"])})
            lanes = [Lane(**lane) for reply in replies for lane in reply["lanes"]]
            # The counters see the untimed inferences too.
            return sum(len(lane.times_ns) + lane.settled + lane.uncounted for lane in lanes)

        self._record(energy=meters.measure(self.subject.settings, work))

    def request_description(self) -> None:
        if not self._described:
            self._worker.request_description()

    def describe(self) -> None:
        if not self._described:
            self._describe()
            self._described = True

    def complete(self, is_pilot: bool = False) -> None:
        self._record(complete=not is_pilot, pilot=is_pilot)

    def _describe(self) -> None:
        run, subject, seen = self._run, self.subject, self._worker.description()
        described, tensorrt = seen.described, seen.tensorrt
        self.returning_faults = described.get("returning_faults")
        outputs = run.store("outputs", ".npz", seen.outputs) if seen.outputs else None
        found = described.get("found")
        nodes = found["nodes"] if found else subject.nodes
        facts = {**redact_tree(described["facts"]), **self._gpu_now()}
        description = Description(
            workload=self._workload,
            environment=subject.name,
            facts=facts,
            build_information=secrets.redact(described.get("build_information", "")),
            loaded=described.get("loaded", []),
            witnesses=self._witnesses(described),
            hashes=seen.hashes,
            models=list(subject.models),
            inputs=[found["inputs"]] if found else list(subject.inputs),
            untested_dimensions=list(subject.untested_dimensions),
            constant_inputs=list(subject.constant_inputs),
            **seen.model,
            tensorrt_build_ms=tensorrt.ms if tensorrt else None,
            outputs=outputs,
            graph=run.store("graphs", ".json", json.dumps(nodes).encode()),
        )
        if self.control or self._is_repeat:
            self._check_repeatable(description)
        else:
            self._check_unchanged(description)
            run.describe(description)
            run.attach(subject.name, "requirements.lock", _lock(facts))
            self._note(described.get("notes", []))
            if seen.compiled:
                self._keep_artifacts(seen.compiled)
            if tensorrt:
                when = "in an earlier run" if tensorrt.reused else "before the first launch"
                took = f"{tensorrt.ms / 1e3:.1f} s"
                self._note(
                    [f"TensorRT built {self._workload} {when}, in {took}. That is not timed."]
                )

    def _witnesses(self, described: Described) -> dict[str, str]:
        own = described.get("witnesses")
        return {**redact_tree(own), **self._work_done} if own else {}

    def _gpu_now(self) -> dict[str, str]:
        read = self._gpu or GpuReading()
        if not (self.subject.settings.uses_gpu or self.on_cuda):
            return {}
        facts = {
            "clock_mhz": read.clock_mhz,
            "memory_clock_mhz": read.memory_clock_mhz,
            "throttle_reasons": read.throttled is not None
            and (" + ".join(read.throttled) or "none"),
            "other_processes": ", ".join(self._others_on_gpu),
        }
        return {f"gpu.now.{name}": str(value) for name, value in facts.items() if value}

    def _note(self, sentences: list[str]) -> None:
        notes = self._run.environment(self.subject.name).notes
        notes += [sentence for sentence in sentences if sentence not in notes]

    def _keep_artifacts(self, compiled: Compiled) -> None:
        kept = "too large to keep"
        if compiled["zip"]:
            name = self._run.store("artifacts", ".zip", base64.b64decode(compiled["zip"]))
            kept = f"kept as artifacts/{name}"
        size, seconds = compiled["bytes"] / 1e6, compiled["ms"] / 1e3
        self._note([f"Compiled {self._workload} in {seconds:.1f} s: {size:.3g} MB, {kept}."])

    def _check_unchanged(self, now: Description) -> None:
        """A resumed run must not pool the launches of two different installations."""
        before = self._run.description(self._workload, self.subject.name).facts
        for key, value in before.items():
            if fact_keys.is_of_the_installation(key) and now.facts.get(key) != value:
                raise EnvironmentFailure(
                    f"its {key} has changed from {value} since the run began. Run without --resume."
                )

    def _check_repeatable(self, own: Description) -> None:
        first = self._run.description(self._workload, self.subject.name)
        if first.outputs != own.outputs:
            expected, found = self._run.outputs(first) or {}, self._run.outputs(own) or {}
            tolerance = self._run.manifest.output_tolerance or TOLERANCE
            if compare_outputs(expected, found, tolerance).outputs == "differ":
                self._run.describe(first.model_copy(update={"repeatable": False}))

    def sample(self, size: BlockSize) -> None:
        self.times_sampled += 1
        settings = self.subject.settings
        self._record(sampling=sampling.sample(self._worker, settings, size, self.on_cuda))

    def sample_freely(self) -> None:
        """Lets a program run on past its window."""
        if self.start.free:
            self.sample(sampling.OF_A_PROGRAM)

    def sample_apart(self, turn: str) -> None:
        """Samples a program in a short launch of its own, and adds that to an earlier one."""
        ran = self._worker.start_program(window()) if self.start.free else None
        if ran and not ran["ended"]:
            self._turn = turn
            self.sample_freely()
        self.stop()

    @contextlib.contextmanager
    def _layer_pass(self) -> Iterator[None]:
        try:
            yield
        except LayerFailure as failure:
            self.profiling, self._layers_failed = False, True
            self._note([f"Its layers could not be timed: {str(failure).rstrip('.')}."])

    def start_profiling(self) -> None:
        with self._layer_pass():
            is_wanted = not (self.control or self._layers_failed)
            self.profiling = is_wanted and self._worker.start_profiling()

    def time_layers(self, seconds: float, settle: bool) -> None:
        if self.profiling:
            with self._layer_pass():
                self._worker.layer_block(seconds, settle)

    def collect_layers(self) -> None:
        if self.profiling:
            waited = {"synchronous": self.on_cuda}
            with self._layer_pass():
                self._record(profile=Profile.model_validate({**self._worker.layers(), **waited}))

    def close(self) -> None:
        worker, self.worker = self.worker, None
        if not worker:
            return
        log = worker.log
        worker.close()
        if self.control:
            self._run.add_log(self.subject.name, "control.log", self._workload, log)
            return
        self._run.add_log(self.subject.name, "run.log", self._workload, log)
        note = "It could not be frozen between turns, so it may have disturbed the others."
        if not worker.always_frozen:
            self._note([note])
