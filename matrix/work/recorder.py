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
from matrix.machine.lookup import LOCAL_MACHINE, machine_of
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
    ModelOpenings,
    ProgramRun,
    RecordedLaunch,
    SampleRecord,
    StoredResponse,
    TimedBlock,
    WorkerStart,
)
from matrix.spec.flat_settings import redact_tree
from matrix.work import WorkOpener, work_kind
from matrix.work.base import Work
from matrix.work.response_bodies import body_to_store


def _summed(values: Iterable[int | None]) -> int | None:
    """Returns the sum over the replicas, or None if any replica has no value."""
    listed = list(values)
    return None if None in listed else sum(value or 0 for value in listed)


def merged_block(replies: list[BlockReply], alone: int | None = None) -> TimedBlock:
    """Returns one block from the replies of all replicas.

    `alone` is the index of the only stream that ran, if the other streams were idle.
    """
    totals = {
        "cpu_ns": _summed(reply["cpu_ns"] for reply in replies),
        "page_faults": _summed(reply.get("page_faults") for reply in replies),
        "resident": _summed(reply.get("resident") for reply in replies),
        "peak": _summed(reply.get("peak") for reply in replies),
        "lanes": [stream for reply in replies for stream in reply["lanes"]],
    }
    return TimedBlock.model_validate({**replies[0], **totals, "alone": alone})


def _lock_file_text(facts: dict[str, str]) -> str:
    versions = {key[9:]: value for key, value in facts.items() if key.startswith("packages.")}
    lines = [
        f"# {name}={version}" if name.startswith("conda:") else f"{name}=={version}"
        for name, version in sorted(versions.items())
    ]
    return "".join(f"{line}\n" for line in lines)


class WorkerRecorder:
    """Records the launches of one environment, or of the control, in a group.

    A group is the environments that are measured together. The control is a second copy of the
    baseline, whose difference from the first shows the noise.

    The scheduler and the probes send their requests to `work`, and store the replies here.
    """

    start: WorkerStart
    status: StatusReply

    def __init__(
        self, run: RunFolder, workload: str, target: LaunchTarget, control: bool = False
    ) -> None:
        self.target = target
        self.control = control
        self._work: Work | None = None
        self._run = run
        self._workload = workload
        # Identifies the current launch round. Samples store the value as `turn`.
        self.round_id = ""
        self._is_described = False
        self._free_runs = 0
        # The program is paused until its next turn.
        self.is_paused = False
        self._is_repeat = False
        self._other_gpu_processes: list[str] = []
        self._gpu: GpuReading | None = None
        self._read_back_from_blocks: dict[str, str] = {}
        # The results of the current launch so far.
        self.launch: RecordedLaunch
        # What the worker reported about itself in the first launch.
        self.description: DescriptionReply = {"facts": {}}

    @property
    def work(self) -> Work:
        assert self._work
        return self._work

    @property
    def stream_models(self) -> list[str]:
        """The model name of each stream of each replica. Work without a model has its kind."""
        files = self.target.work_files
        names = [stream.model.files.path.stem for stream in files.streams]
        return names or [work_kind(self.target.settings).name] * len(files.replicas)

    @property
    def graph_nodes(self) -> tuple[GraphNode, ...]:
        """The nodes of the first stream's model."""
        streams = self.target.work_files.streams
        return streams[0].model.nodes if streams else ()

    def record(self, **content: Any) -> None:
        """Appends a line to samples.jsonl, as a part of the current launch."""
        content |= {"workload": self._workload, "environment": self.target.name}
        self._run.append_sample(SampleRecord(turn=self.round_id, control=self.control, **content))

    def open(self, open_work: WorkOpener) -> None:
        self._work = open_work(self.target)
        self.status = self._work.status()
        self._other_gpu_processes = self.status["gpu_processes"]

    def load_and_record(self, round_id: str) -> None:
        """Loads the work, and records the start of a new launch."""
        replies = self.work.load()
        slowest = max(reply["cycle_ms"] for reply in replies)
        peak = _summed(reply["peak"] for reply in replies)
        self._begin_launch(
            round_id, WorkerStart.model_validate({**replies[0], "cycle_ms": slowest, "peak": peak})
        )
        if responses := replies[0].get("responses"):
            self.record(responses=list(map(self._stored_response, responses)))

    def _stored_response(self, response: protocol.ResponseReply) -> StoredResponse:
        received = base64.b64decode(response["body"])
        body = body_to_store(received, response["content_encoding"])
        name = self._run.store_by_hash("outputs", ".body", body)
        # The size stays larger than the body if only the start of the body was received.
        size = len(body) + response["size"] - len(received)
        return StoredResponse.model_validate({**response, "body": name, "size": size})

    def _begin_launch(self, round_id: str, start: WorkerStart) -> None:
        self.start, self.round_id = start, text_hash(round_id, self.target.machine_identity)[:12]
        self.launch = RecordedLaunch(self.round_id, start)
        self.record(start=start)

    def start_free_run(self, round_id: str, window: FrameWindow) -> None:
        """Starts a launch of a program, and records the launch unless the program has paused.

        In a free run, the program runs its own loop and is not timed in blocks. The program pauses
        only if the window asks for pauses, so that environments can take turns.

        A program has no control, so the baseline's second launch checks whether the outputs vary.
        """
        self._free_runs += 1
        is_baseline = self.target.name == self._run.manifest.baseline
        self._is_repeat = is_baseline and self._free_runs == 2
        self._is_described = self._is_described and not self._is_repeat
        # `keeps_calls` copies the program's first model calls, which give the outputs to describe.
        window = {**window, "keeps_calls": window["keeps_calls"] or not self._is_described}
        self._record_free_run(round_id, window, self.work.start_free_run(window))

    def continue_free_run(self, round_id: str, window: FrameWindow) -> None:
        if self.is_paused:
            self._record_free_run(round_id, window, self.work.continue_free_run())

    def _record_free_run(
        self, round_id: str, window: FrameWindow, reply: protocol.FreeRunReply | None
    ) -> None:
        self.is_paused = not reply
        if not reply:
            return
        window_fields = {"window": window["frames"], "paused": bool(window["pauses_every"])}
        blocks = [TimedBlock.model_validate(block) for block in reply["blocks"]]
        times = [time for block in blocks for time in block.lanes[0].times_ns]
        start = WorkerStart(
            load_ms=reply["load_ms"],
            first_pass_ms=[reply["first_ms"]],
            cycle_ms=sum(times) / len(times) / 1e6,
            peak=blocks[0].peak,
            overlaps=reply["overlaps"],
            free=ProgramRun.model_validate({**reply, **window_fields}),
        )
        self._begin_launch(round_id, start)
        self._gpu = blocks[-1].gpu
        for block in blocks:
            self.launch.blocks.append(block)
            self.record(block=block)

    def record_block(
        self, size: BlockSize, replies: list[BlockReply], alone: int | None = None
    ) -> None:
        block = merged_block(replies, alone)
        self._gpu = block.gpu
        # A block in which one stream ran alone is only for comparison, and is not judged.
        if alone is None:
            self.launch.blocks.append(block)
            # Only a run at a fixed frame rate (the `pace` setting) counts missed frames.
            is_paced = block.lanes[0].missed is not None
            self._read_back_from_blocks = {
                "replicas": str(len(replies)),
                "pace": str(is_paced and size["pace"]),
            }
        self.record(block=block)

    def request_description(self) -> None:
        if not self._is_described:
            self.work.request_description()

    def record_description(self) -> None:
        """Stores the worker's fingerprint, if no earlier launch has stored one."""
        if not self._is_described:
            self._record_fingerprint()
            self._is_described = True

    def mark_complete(self, is_pilot: bool = False) -> None:
        """Marks the current launch as complete, so that the launch counts, or else as a pilot.

        A pilot is a long trial launch that decides how many frames the timed launches run.
        """
        self.record(complete=not is_pilot, pilot=is_pilot)

    def _record_fingerprint(self) -> None:
        run, target, reported = self._run, self.target, self.work.receive_description()
        description, tensorrt = reported.description, reported.tensorrt
        self.description = description
        outputs = (
            run.store_by_hash("outputs", ".npz", reported.outputs) if reported.outputs else None
        )
        # `found` describes the models that a program ran: their hashes, inputs and nodes.
        discovered = description.get("found")
        nodes = discovered["nodes"] if discovered else self.graph_nodes
        streams = target.work_files.streams
        inputs = streams[0].inputs if streams else None
        facts = {**redact_tree(description["facts"]), **self._gpu_state()}
        fingerprint = EnvironmentFingerprint(
            workload=self._workload,
            environment=target.name,
            facts=facts,
            build_information=secrets.redact(description.get("build_information", "")),
            loaded=description.get("loaded", []),
            openings=list(map(ModelOpenings.model_validate, description.get("openings", []))),
            # The settings' values as read from inside the worker, to show that they took effect.
            witnesses=self._read_back_values(description),
            hashes=reported.hashes,
            models=self.stream_models,
            inputs=[discovered["inputs"]]
            if discovered
            else list(inputs.descriptions if inputs else reported.inputs),
            untested_dimensions=list(inputs.untested_dimensions if inputs else ()),
            constant_inputs=list(inputs.constant if inputs else ()),
            **reported.model,
            machine_gpus=self._machine_gpus(),
            can_reach_gpu=target.environment.launcher.can_reach_gpu(target.settings),
            tensorrt_build_ms=tensorrt.ms if tensorrt else None,
            outputs=outputs,
            graph=run.store_by_hash("graphs", ".json", json.dumps(nodes).encode()),
        )
        if self.control or self._is_repeat:
            self._check_repeatable(fingerprint)
        else:
            self._check_unchanged(fingerprint)
            run.save_fingerprint(fingerprint)
            run.write_environment_file(target.name, "requirements.lock", _lock_file_text(facts))
            self.add_notes(description.get("notes", []))
            if reported.compiled:
                self._store_artifacts(reported.compiled)
            if tensorrt:
                when = "in an earlier run" if tensorrt.reused else "before the first launch"
                took = f"{tensorrt.ms / 1e3:.1f} s"
                self.add_notes(
                    [
                        f"TensorRT built {self._workload} {when}, in {took}. The build is not "
                        "part of the timings."
                    ]
                )

    def _read_back_values(self, description: DescriptionReply) -> dict[str, str]:
        values = description.get("witnesses")
        return {**redact_tree(values), **self._read_back_from_blocks} if values else {}

    def _machine_gpus(self) -> list[str]:
        """Asking another machine takes time, and only an application can leave a GPU unused."""
        machine = machine_of(self.target.settings)
        is_asked = machine is LOCAL_MACHINE or self.target.settings.application
        return [gpu.name for gpu in machine.gpus] if is_asked else []

    def _gpu_state(self) -> dict[str, str]:
        reading = self._gpu or GpuReading()
        if not (self.target.settings.uses_gpu or self.work.on_cuda):
            return {}
        facts = {
            "clock_mhz": reading.clock_mhz,
            "memory_clock_mhz": reading.memory_clock_mhz,
            "throttle_reasons": reading.throttled is not None
            and (" + ".join(reading.throttled) or "none"),
            "other_processes": ", ".join(self._other_gpu_processes),
        }
        return {f"gpu.now.{name}": str(value) for name, value in facts.items() if value}

    def add_notes(self, sentences: list[str]) -> None:
        notes = self._run.environment(self.target.name).notes
        notes += [sentence for sentence in sentences if sentence not in notes]

    def _store_artifacts(self, compiled: CompileReply) -> None:
        location = "too large to keep"
        if compiled["zip"]:
            name = self._run.store_by_hash("artifacts", ".zip", base64.b64decode(compiled["zip"]))
            location = f"kept as artifacts/{name}"
        size, seconds = compiled["bytes"] / 1e6, compiled["ms"] / 1e3
        self.add_notes(
            [f"Compiled {self._workload} in {seconds:.1f} s: {size:.3g} MB, {location}."]
        )

    def _check_unchanged(self, current: EnvironmentFingerprint) -> None:
        """Fails if the installation has changed, so that a resumed run never mixes two versions."""
        before = self._run.fingerprint(self._workload, self.target.name).facts
        for key, value in before.items():
            if fingerprint_keys.is_installation_key(key) and current.facts.get(key) != value:
                raise EnvironmentFailure(
                    f"{key} has changed from {value} since the run began. Run without --resume."
                )

    def _check_repeatable(self, repeated: EnvironmentFingerprint) -> None:
        """Records in the fingerprint if a second run of the baseline gave different outputs."""
        first = self._run.fingerprint(self._workload, self.target.name)
        if first.outputs != repeated.outputs:
            expected, actual = self._run.outputs(first) or {}, self._run.outputs(repeated) or {}
            tolerance = self._run.manifest.output_tolerance or OUTPUT_TOLERANCE
            if compare_outputs(expected, actual, tolerance).outputs == "differ":
                self._run.save_fingerprint(first.model_copy(update={"repeatable": False}))

    def close(self) -> None:
        work, self._work = self._work, None
        if not work:
            return
        log = work.log
        work.close()
        if self.control:
            self._run.add_log(self.target.name, "control.log", self._workload, log)
            return
        self._run.add_log(self.target.name, "run.log", self._workload, log)
        note = (
            "The worker could not be paused between blocks, so it may have disturbed the other "
            "environments."
        )
        if not work.always_paused:
            self.add_notes([note])
