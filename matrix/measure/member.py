"""One resident environment in a group: passes on the schedule's orders and stores the replies."""

import base64
import json
from typing import Any

from matrix import secrets
from matrix.compare.outputs import TOLERANCE, compare_outputs
from matrix.errors import EnvironmentFailure
from matrix.launch.link import Message
from matrix.machine.file_set import text_hash
from matrix.measure.energy import Meters
from matrix.measure.subject import Subject, Worker
from matrix.results.manifest import Description
from matrix.results.run import Run
from matrix.results.samples import Block, GpuReading, Lane, Profile, Sample, Start

_INSTALLATION = ("packages.", "runtime", "python.version")


def _summed(replies: list[Message], key: str) -> int | None:
    values = [reply.get(key) for reply in replies]
    return None if None in values else sum(value or 0 for value in values)


def _lock(facts: dict[str, str]) -> str:
    versions = {key[9:]: value for key, value in facts.items() if key.startswith("packages.")}
    lines = [
        f"# {name}={version}" if name.startswith("conda:") else f"{name}=={version}"
        for name, version in sorted(versions.items())
    ]
    return "".join(f"{line}\n" for line in lines)


class Member:
    start: Start

    def __init__(self, run: Run, workload: str, subject: Subject, control: bool = False) -> None:
        self.subject = subject
        self.control = control
        self.worker: Worker | None = None
        self.status: Message = {}
        self._run = run
        self._workload = workload
        self._turn = ""
        self._described = False
        self._others_on_gpu: list[str] = []
        self._gpu: GpuReading | None = None

    @property
    def _worker(self) -> Worker:
        assert self.worker
        return self.worker

    def _record(self, **content: Any) -> None:
        content |= {"workload": self._workload, "environment": self.subject.name}
        self._run.append(Sample(turn=self._turn, control=self.control, **content))

    def open(self) -> None:
        self.worker = self.subject.open()
        self.refresh_status()
        self._others_on_gpu = self.status.get("gpu_processes", [])

    def refresh_status(self) -> None:
        self.status = self._worker.status()

    def free_now(self, kind: str) -> int | None:
        free: int | None = self._worker.status()[kind]
        return free

    def compile(self) -> None:
        self._worker.compile()

    def spawn(self, shared_core: int | None) -> None:
        self._worker.spawn(shared_core)

    def await_spawn(self) -> None:
        self._worker.await_spawn()

    def begin(self, turn: str) -> None:
        replies = self._worker.load()
        slowest = max(reply["cycle_ms"] for reply in replies)
        self.start = Start(**{**replies[0], "cycle_ms": slowest, "peak": _summed(replies, "peak")})
        self._turn = text_hash(turn, self.subject.machine)[:12]
        self._record(start=self.start)

    def time_block(self, request: Message, alone: int | None = None) -> None:
        if alone is not None:
            replica, stream = divmod(alone, len(self.subject.settings.streams))
            request = {**request, "replica": replica, "stream": stream}
        replies = self._worker.block(request)
        whole = {key: _summed(replies, key) for key in ("cpu_ns", "resident", "peak")}
        lanes = [lane for reply in replies for lane in reply["lanes"]]
        block = Block(**{**replies[0], **whole, "lanes": lanes, "alone": alone})
        self._gpu = block.gpu
        self._record(block=block)

    def measure_energy(self, meters: Meters, request: Message) -> None:
        def work(seconds: float) -> int:
            replies = self._worker.block({**request, "seconds": max(seconds, request["seconds"])})
            lanes = [Lane(**lane) for reply in replies for lane in reply["lanes"]]
            # The counters see the untimed inferences too.
            return sum(len(lane.times_ns) + lane.settled + lane.uncounted for lane in lanes)

        self._record(energy=meters.measure(self.subject.settings, work))

    def request_description(self) -> None:
        if not self._described:
            self._worker.request_description()

    def complete(self) -> None:
        if not self._described:
            self._describe()
            self._described = True
        self._record(complete=True)

    def _describe(self) -> None:
        run, subject, seen = self._run, self.subject, self._worker.description()
        outputs = seen.get("outputs") and run.store(
            "outputs", ".npz", base64.b64decode(seen["outputs"])
        )
        facts = {**secrets.redact_tree(seen["facts"]), **self._gpu_now()}
        tensorrt = seen.get("tensorrt") or {}
        description = Description(
            workload=self._workload,
            environment=subject.name,
            facts=facts,
            build_information=secrets.redact(seen.get("build_information", "")),
            loaded=seen.get("loaded", []),
            hashes=seen["hashes"],
            models=list(subject.models),
            inputs=list(subject.inputs),
            untested_dimensions=list(subject.untested_dimensions),
            **seen.get("model", {}),
            tensorrt_build_ms=tensorrt.get("ms"),
            outputs=outputs,
            graph=run.store("graphs", ".json", json.dumps(subject.nodes).encode()),
        )
        if self.control:
            self._check_repeatable(description)
        else:
            self._check_unchanged(description)
            run.describe(description)
            run.attach(subject.name, "requirements.lock", _lock(facts))
            self._note(seen.get("notes", []))
            if compiled := seen.get("compiled"):
                self._keep_artifacts(compiled)
            if tensorrt.get("ms"):
                when = "in an earlier run" if tensorrt["reused"] else "before the first launch"
                took = f"{tensorrt['ms'] / 1e3:.1f} s"
                self._note(
                    [f"TensorRT built {self._workload} {when}, in {took}. That is not timed."]
                )

    def _gpu_now(self) -> dict[str, str]:
        read = self._gpu or GpuReading()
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

    def _keep_artifacts(self, compiled: Message) -> None:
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
            if key.startswith(_INSTALLATION) and now.facts.get(key) != value:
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

    def start_profiling(self) -> None:
        self.profiling = not self.control and self._worker.start_profiling()

    def time_layers(self, seconds: float) -> None:
        if self.profiling:
            self._worker.layer_block(seconds)

    def collect_layers(self) -> None:
        if self.profiling:
            self._record(profile=Profile(**self._worker.layers()))

    def close(self) -> None:
        worker, self.worker = self.worker, None
        if not worker:
            return
        log = worker.log
        worker.close()
        if self.control:
            self._run.attach(self.subject.name, "control.log", log)
            return
        self._run.attach(self.subject.name, "run.log", log)
        note = "It could not be frozen between turns, so it may have disturbed the others."
        if not worker.always_frozen:
            self._note([note])
