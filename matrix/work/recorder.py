"""Stores what one environment's workers report in the run folder."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from matrix import protocol, secrets
from matrix.compare.outputs import OUTPUT_TOLERANCE, compare_outputs
from matrix.engines.formats import GraphNode
from matrix.errors import EnvironmentFailure
from matrix.launch.connection import LaunchTarget
from matrix.machine.file_set import text_hash
from matrix.protocol import (
    BlockReply,
    BlockSize,
    CompileReply,
    DescriptionReply,
    FrameWindow,
    StatusReply,
)
from matrix.results import fingerprint_keys
from matrix.results.manifest import EnvironmentFingerprint
from matrix.results.run_folder import RunFolder
from matrix.results.samples import (
    GpuReading,
    ProgramRun,
    RecordedLaunch,
    SampleRecord,
    TimedBlock,
    WorkerStart,
)
from matrix.spec.flat_settings import redact_tree
from matrix.work import WorkOpener, work_kind
from matrix.work.base import Work


def _summed(values: Iterable[int | None]) -> int | None:
    """The sum over replicas, where each has a figure."""
    listed = list(values)
    return None if None in listed else sum(value or 0 for value in listed)


def merged_block(replies: list[BlockReply], alone: int | None = None) -> TimedBlock:
    """Returns one block from the replies of all replicas."""
    whole = {
        "cpu_ns": _summed(reply["cpu_ns"] for reply in replies),
        "page_faults": _summed(reply.get("page_faults") for reply in replies),
        "resident": _summed(reply.get("resident") for reply in replies),
        "peak": _summed(reply.get("peak") for reply in replies),
        "lanes": [lane for reply in replies for lane in reply["lanes"]],
    }
    return TimedBlock.model_validate({**replies[0], **whole, "alone": alone})


def _lock(facts: dict[str, str]) -> str:
    versions = {key[9:]: value for key, value in facts.items() if key.startswith("packages.")}
    lines = [
        f"# {name}={version}" if name.startswith("conda:") else f"{name}=={version}"
        for name, version in sorted(versions.items())
    ]
    return "".join(f"{line}\n" for line in lines)


class WorkerRecorder:
    """One environment, or its control, in a group that is measured together.

    The schedule and the probes send their requests to `work`, and store the replies here.
    """

    start: WorkerStart
    status: StatusReply

    def __init__(
        self, run: RunFolder, workload: str, subject: LaunchTarget, control: bool = False
    ) -> None:
        self.subject = subject
        self.control = control
        self._work: Work | None = None
        self._run = run
        self._workload = workload
        self.turn = ""
        self._is_described = False
        self._free_runs = 0
        # Its program waits for its next turn.
        self.is_paused = False
        self._is_repeat = False
        self._others_on_gpu: list[str] = []
        self._gpu: GpuReading | None = None
        self._work_done: dict[str, str] = {}
        # This launch so far.
        self.launch: RecordedLaunch
        # What the worker said of itself in its first launch.
        self.described: DescriptionReply = {"facts": {}}

    @property
    def work(self) -> Work:
        assert self._work
        return self._work

    @property
    def stream_models(self) -> list[str]:
        """The model name of each stream of each replica. Work without a model has its kind."""
        files = self.subject.work_files
        names = [stream.model.files.path.stem for stream in files.streams]
        return names or [work_kind(self.subject.settings).name] * len(files.replicas)

    @property
    def graph_nodes(self) -> tuple[GraphNode, ...]:
        """The nodes of the first stream's model."""
        streams = self.subject.work_files.streams
        return streams[0].model.nodes if streams else ()

    def record(self, **content: Any) -> None:
        """Appends a line to samples.jsonl, as a part of the current launch."""
        content |= {"workload": self._workload, "environment": self.subject.name}
        self._run.append_sample(SampleRecord(turn=self.turn, control=self.control, **content))

    def open(self, open_work: WorkOpener) -> None:
        self._work = open_work(self.subject)
        self.status = self._work.status()
        self._others_on_gpu = self.status["gpu_processes"]

    def load_and_record(self, turn: str) -> None:
        replies = self.work.load()
        slowest = max(reply["cycle_ms"] for reply in replies)
        peak = _summed(reply["peak"] for reply in replies)
        self._begin(
            turn, WorkerStart.model_validate({**replies[0], "cycle_ms": slowest, "peak": peak})
        )

    def _begin(self, turn: str, start: WorkerStart) -> None:
        self.start, self.turn = start, text_hash(turn, self.subject.machine_identity)[:12]
        self.launch = RecordedLaunch(self.turn, start)
        self.record(start=start)

    def start_free_run(self, turn: str, asked: FrameWindow) -> None:
        """A program has no control, so the baseline's second launch shows whether outputs vary."""
        self._free_runs += 1
        is_baseline = self.subject.name == self._run.manifest.baseline
        self._is_repeat = is_baseline and self._free_runs == 2
        self._is_described = self._is_described and not self._is_repeat
        asked = {**asked, "keeps_calls": asked["keeps_calls"] or not self._is_described}
        self._keep_free_run(turn, asked, self.work.start_free_run(asked))

    def continue_free_run(self, turn: str, asked: FrameWindow) -> None:
        if self.is_paused:
            self._keep_free_run(turn, asked, self.work.continue_free_run())

    def _keep_free_run(
        self, turn: str, asked: FrameWindow, ran: protocol.FreeRunReply | None
    ) -> None:
        self.is_paused = not ran
        if not ran:
            return
        about = {"window": asked["frames"], "paused": bool(asked["pauses_every"])}
        timed = [TimedBlock.model_validate(block) for block in ran["blocks"]]
        times = [time for block in timed for time in block.lanes[0].times_ns]
        start = WorkerStart(
            load_ms=ran["load_ms"],
            first_pass_ms=[ran["first_ms"]],
            cycle_ms=sum(times) / len(times) / 1e6,
            peak=timed[0].peak,
            overlaps=ran["overlaps"],
            free=ProgramRun.model_validate({**ran, **about}),
        )
        self._begin(turn, start)
        self._gpu = timed[-1].gpu
        for block in timed:
            self.launch.blocks.append(block)
            self.record(block=block)

    def record_block(
        self, size: BlockSize, replies: list[BlockReply], alone: int | None = None
    ) -> None:
        block = merged_block(replies, alone)
        self._gpu = block.gpu
        if alone is None:
            self.launch.blocks.append(block)
            is_paced = block.lanes[0].missed is not None
            self._work_done = {
                "replicas": str(len(replies)),
                "pace": str(is_paced and size["pace"]),
            }
        self.record(block=block)

    def request_description(self) -> None:
        if not self._is_described:
            self.work.request_description()

    def record_description(self) -> None:
        if not self._is_described:
            self._describe()
            self._is_described = True

    def mark_complete(self, is_pilot: bool = False) -> None:
        self.record(complete=not is_pilot, pilot=is_pilot)

    def _describe(self) -> None:
        run, subject, seen = self._run, self.subject, self.work.receive_description()
        described, tensorrt = seen.described, seen.tensorrt
        self.described = described
        outputs = run.store_by_hash("outputs", ".npz", seen.outputs) if seen.outputs else None
        found = described.get("found")
        nodes = found["nodes"] if found else self.graph_nodes
        streams = subject.work_files.streams
        inputs = streams[0].inputs if streams else None
        facts = {**redact_tree(described["facts"]), **self._gpu_now()}
        description = EnvironmentFingerprint(
            workload=self._workload,
            environment=subject.name,
            facts=facts,
            build_information=secrets.redact(described.get("build_information", "")),
            loaded=described.get("loaded", []),
            witnesses=self._witnesses(described),
            hashes=seen.hashes,
            models=self.stream_models,
            inputs=[found["inputs"]] if found else list(inputs.descriptions if inputs else ()),
            untested_dimensions=list(inputs.untested_dimensions if inputs else ()),
            constant_inputs=list(inputs.constant if inputs else ()),
            **seen.model,
            tensorrt_build_ms=tensorrt.ms if tensorrt else None,
            outputs=outputs,
            graph=run.store_by_hash("graphs", ".json", json.dumps(nodes).encode()),
        )
        if self.control or self._is_repeat:
            self._check_repeatable(description)
        else:
            self._check_unchanged(description)
            run.save_fingerprint(description)
            run.write_environment_file(subject.name, "requirements.lock", _lock(facts))
            self.add_notes(described.get("notes", []))
            if seen.compiled:
                self._keep_artifacts(seen.compiled)
            if tensorrt:
                when = "in an earlier run" if tensorrt.reused else "before the first launch"
                took = f"{tensorrt.ms / 1e3:.1f} s"
                self.add_notes(
                    [f"TensorRT built {self._workload} {when}, in {took}. That is not timed."]
                )

    def _witnesses(self, described: DescriptionReply) -> dict[str, str]:
        own = described.get("witnesses")
        return {**redact_tree(own), **self._work_done} if own else {}

    def _gpu_now(self) -> dict[str, str]:
        read = self._gpu or GpuReading()
        if not (self.subject.settings.uses_gpu or self.work.on_cuda):
            return {}
        facts = {
            "clock_mhz": read.clock_mhz,
            "memory_clock_mhz": read.memory_clock_mhz,
            "throttle_reasons": read.throttled is not None
            and (" + ".join(read.throttled) or "none"),
            "other_processes": ", ".join(self._others_on_gpu),
        }
        return {f"gpu.now.{name}": str(value) for name, value in facts.items() if value}

    def add_notes(self, sentences: list[str]) -> None:
        notes = self._run.environment(self.subject.name).notes
        notes += [sentence for sentence in sentences if sentence not in notes]

    def _keep_artifacts(self, compiled: CompileReply) -> None:
        kept = "too large to keep"
        if compiled["zip"]:
            name = self._run.store_by_hash("artifacts", ".zip", base64.b64decode(compiled["zip"]))
            kept = f"kept as artifacts/{name}"
        size, seconds = compiled["bytes"] / 1e6, compiled["ms"] / 1e3
        self.add_notes([f"Compiled {self._workload} in {seconds:.1f} s: {size:.3g} MB, {kept}."])

    def _check_unchanged(self, now: EnvironmentFingerprint) -> None:
        """A resumed run must not pool the launches of two different installations."""
        before = self._run.fingerprint(self._workload, self.subject.name).facts
        for key, value in before.items():
            if fingerprint_keys.is_installation_key(key) and now.facts.get(key) != value:
                raise EnvironmentFailure(
                    f"its {key} has changed from {value} since the run began. Run without --resume."
                )

    def _check_repeatable(self, own: EnvironmentFingerprint) -> None:
        first = self._run.fingerprint(self._workload, self.subject.name)
        if first.outputs != own.outputs:
            expected, found = self._run.outputs(first) or {}, self._run.outputs(own) or {}
            tolerance = self._run.manifest.output_tolerance or OUTPUT_TOLERANCE
            if compare_outputs(expected, found, tolerance).outputs == "differ":
                self._run.save_fingerprint(first.model_copy(update={"repeatable": False}))

    def close(self) -> None:
        work, self._work = self._work, None
        if not work:
            return
        log = work.log
        work.close()
        if self.control:
            self._run.add_log(self.subject.name, "control.log", self._workload, log)
            return
        self._run.add_log(self.subject.name, "run.log", self._workload, log)
        note = "It could not be frozen between turns, so it may have disturbed the others."
        if not work.always_paused:
            self.add_notes([note])
