"""Defines the raw measurements in samples.jsonl, and groups them into launches."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from matrix.protocol import FrameLead


class StoredModel(BaseModel):
    """The base class of everything that is stored as JSON in a run folder."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


# The phases of a program's run: up to the end of the first frame, the rest, and both together.
ProgramPhase = Literal["startup", "steady", "whole"]


class ModelOpenings(StoredModel):
    """How often one line of the user's code opened one model, and the total time that took."""

    model: str
    # The file is relative to the program's folder, and is "" if none of the user's code was found.
    file: str
    line: int
    function: str
    count: PositiveInt
    # The openings after the start-up.
    later: int
    ms: NonNegativeFloat


class ProgramRun(StoredModel):
    """One launch of a program. The launch's blocks are the frames after the start-up.

    A frame is one pass of the program's loop, from one call of the `lead` model to the next.
    """

    startup_ms: NonNegativeFloat
    frames: PositiveInt
    # The program ended by itself. Otherwise matrix stopped it after `window` frames or at a time
    # limit.
    ended: bool
    window: PositiveInt
    # The program did not run freely, but took turns with the other environments every few frames.
    paused: bool = False
    # How long the thread that ran the frames slept, or waited for something other than a core.
    blocked_ms: NonNegativeFloat | None = None
    # The first dimension of the first input, and the `FrameLead` that marks the frames.
    batch: int | None = None
    lead: str | None = None
    # The number of the CUDA device on which the program's models really ran.
    gpu: int | None = None
    # The launch's time in `imports`, `model_loading`, `first_inference` and `rest`.
    parts_ms: dict[str, NonNegativeFloat] = {}
    openings: list[ModelOpenings] = []
    # The number of processes that ran frames.
    processes: int = 1

    @property
    def frame_lead(self) -> FrameLead:
        return FrameLead.parse(self.lead)


class WorkerStart(StoredModel):
    """The measurements of one worker's start. A command has no import time or load time."""

    import_ms: NonNegativeFloat | None = None
    load_ms: NonNegativeFloat | None = None
    first_pass_ms: list[NonNegativeFloat] = Field(min_length=1)
    # The time of one pass over all the inputs, after the warm-up.
    cycle_ms: NonNegativeFloat
    # The peak memory of the worker, in bytes.
    peak: int | None = None
    # The period of the container's CPU quota in seconds, if there is a quota.
    quota_period: float | None = None
    # The shortest block whose CPU time can be measured. Windows counts CPU time in coarse ticks.
    cpu_seconds: NonNegativeFloat = 0
    # The worker raised malloc's thresholds so that freed memory stays in the heap. The worker does
    # so only if the user chose no allocator or malloc setting.
    heap_settled: bool = False
    # The inferences differ from each other, so all environments must run the same inferences.
    in_step: bool = False
    # The program runs inferences on several threads.
    overlaps: bool = False
    # Set only for a launch of a program.
    free: ProgramRun | None = None
    # Only in older runs, in which every launch of a program was paused. The program had too few
    # frames to take turns, so one time covers all its inferences.
    one_figure: bool = False

    @property
    def inference_ms(self) -> float:
        return self.cycle_ms / len(self.first_pass_ms)


class StreamTimes(StoredModel):
    """The times of one stream's inferences in one block."""

    times_ns: list[NonNegativeInt] = Field(min_length=1)
    wall_ns: PositiveInt
    # The number of untimed warm-up inferences before the block.
    settled: int = 0
    # The number of untimed inferences after the block, which keep the load constant.
    uncounted: int = 0
    # The time of the first warm-up inference.
    cold_ns: PositiveInt | None = None
    # For paced work: the number of missed deadlines, and the wall and CPU time between inferences.
    missed: int | None = None
    idle_ns: int | None = None
    idle_cpu_ns: int | None = None


class GpuReading(StoredModel):
    """The state of the GPU at the end of a block."""

    # The most device memory that the launch has held so far.
    peak: int | None = None
    clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttled: list[str] | None = None


class BlockCounters(StoredModel):
    """The system's counters over one block, including the untimed inferences."""

    wall_ns: NonNegativeInt
    user_ns: NonNegativeInt | None = None
    system_ns: NonNegativeInt | None = None
    # The time spent waiting for a core, by the thread that waited longest.
    waiting_ns: NonNegativeInt | None = None
    # The involuntary context switches.
    switches: NonNegativeInt | None = None
    # The periods of a CPU quota, and those in which the worker was throttled.
    periods: NonNegativeInt | None = None
    throttled_periods: NonNegativeInt | None = None
    # The length of a short rest after the block, and the CPU time of other threads during the rest.
    rest_ns: NonNegativeInt | None = None
    rest_cpu_ns: NonNegativeInt | None = None


class BlockRequests(StoredModel):
    """What the load generator saw in one block of a server.

    The block's only stream holds the latency of each successful request. That stream's `wall_ns` is
    the time in which those requests were answered.
    """

    # For each latency, the index of the request in `server.requests` and the time to the first
    # byte of the response's body.
    indexes: list[NonNegativeInt]
    first_byte_ns: list[NonNegativeInt]
    # The number of timed requests with each outcome: a status such as "200", or a failure such as
    # "connection reset".
    statuses: dict[str, NonNegativeInt]
    # The timed requests that did not succeed. They have no latency.
    errors: NonNegativeInt = 0
    # The number of clients, or at a fixed rate the most requests that were open at once.
    clients: PositiveInt = 1
    # The CPU time of the load generator while it sent the timed requests.
    generator_cpu_ns: NonNegativeInt = 0


class StoredResponse(StoredModel):
    """One response of a server, which is kept to compare it with other responses."""

    # The index of the request in `server.requests`.
    request: NonNegativeInt
    status: int
    content_type: str = ""
    # The name of the file in outputs/ that holds the decoded body. A very long body is cut short.
    body: str = Field(pattern=r"^\w[\w.]*$")
    # The length of the whole body.
    size: NonNegativeInt
    # The server sent the body in pieces, without announcing its length.
    streamed: bool = False


class TimedBlock(StoredModel):
    """One block: a few timed inferences in a row, and the resources that they used."""

    # The times of each stream.
    lanes: list[StreamTimes] = Field(min_length=1)
    cpu_ns: int | None = None
    # The resident memory and the peak memory, in bytes.
    resident: int | None = None
    peak: int | None = None
    # The total time of each stage that the work has: preprocess, inference and postprocess.
    stages_ns: dict[str, int] | None = None
    throttled_ns: int | None = None
    page_faults: int | None = None
    counters: BlockCounters | None = None
    gpu: GpuReading | None = None
    # For a program: the time and the number of calls of each model.
    models_ns: dict[str, int] | None = None
    model_calls: dict[str, int] | None = None
    # The index of the only stream that ran, if the other streams were idle.
    alone: int | None = None
    # Set only for a server.
    requests: BlockRequests | None = None


# A large run has hundreds of thousands of these, and a slotted dataclass loads faster than a model.
@dataclass(slots=True, kw_only=True)
class LayerTiming:
    """The times of one layer, as the runtime's profiler reports the layer."""

    name: str
    op: str = ""
    provider: str = ""
    # The layer's mean time in each block of the layer pass.
    ms: list[float]
    # The graph nodes that the layer implements, if the runtime reports them.
    covers: tuple[str, ...] = ()
    # For a model in another format than the graph: the operators that an export would turn the
    # layer into. `covers` then holds guesses at the name of the exported node.
    stands_for: tuple[str, ...] = ()
    # The kernel that ran the layer, if the runtime reports the kernel.
    kernel: str = ""


class LayerProfile(StoredModel):
    """The result of one layer pass."""

    layers: list[LayerTiming]
    wall_ms: list[float]
    # The layers ran on a GPU, where the profiler's wait for each layer adds to the layer's time.
    synchronous: bool = False


class Hotspot(StoredModel):
    """A piece of native code in which running threads were sampled."""

    # The name of the library or executable. Code that is generated at run time has no file.
    file: str = ""
    symbol: str = ""
    # What the instructions were doing: a vector width such as `256-bit`, or a constant from below.
    doing: str
    samples: PositiveInt


SCALAR, SPINNING, SYSTEM_CALL, UNKNOWN = "scalar", "spinning", "system calls", "unknown"


class HotspotSamples(StoredModel):
    """The result of one sampling pass, or the reason why no samples were taken."""

    spots: list[Hotspot] = []
    not_sampled: str | None = None


class EnergyReading(StoredModel):
    """The energy that the machine's counters measured over one long block."""

    joules: dict[str, NonNegativeFloat] = {}
    seconds: NonNegativeFloat = 0
    inferences: NonNegativeInt = 0
    # The power just before the block, with every worker paused.
    idle_watts: NonNegativeFloat | None = None
    not_measured: str | None = None


class SampleRecord(StoredModel):
    """One line of samples.jsonl. Launches with the same `turn` belong to one launch round.

    A launch round is one launch in every environment.

    A key that is not declared here holds the record of a probe, which is an extra measurement such
    as the layer profile. That probe validates the record.
    """

    model_config = ConfigDict(extra="allow")

    turn: str
    workload: str
    environment: str
    # The sample is from the control: a second copy of the baseline, which shows the noise.
    control: bool = False
    start: WorkerStart | None = None
    block: TimedBlock | None = None
    # A block with heap trimming, in which each freed buffer goes back to the kernel.
    returning: TimedBlock | None = None
    # A part of a server's sustained run, which is a long load without a pause.
    sustained: TimedBlock | None = None
    # A few of a server's responses to each request.
    responses: list[StoredResponse] | None = None
    # All timed blocks of the launch are stored. A launch without this mark is not used.
    complete: bool = False
    # Set instead of `complete` for a program's long launch, which sizes and checks the other
    # launches.
    pilot: bool = False
    profile: LayerProfile | None = None
    energy: EnergyReading | None = None
    sampling: HotspotSamples | None = None


@dataclass
class RecordedLaunch:
    """All samples of one launch. `turn` identifies the launch round."""

    turn: str
    start: WorkerStart
    blocks: list[TimedBlock] = field(default_factory=list)
    alone: list[TimedBlock] = field(default_factory=list)
    returning: list[TimedBlock] = field(default_factory=list)
    sustained: list[TimedBlock] = field(default_factory=list)
    responses: list[StoredResponse] = field(default_factory=list)
    profile: LayerProfile | None = None
    energy: EnergyReading | None = None
    sampling: HotspotSamples | None = None
    # The records of the other probes, by the probe's key.
    records: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        return bool(self.start.free and self.start.free.ended)

    @cached_property
    def frame_times_ns(self) -> list[int]:
        """The time of each frame. The value is cached, so the launch must be complete."""
        return [time for block in self.blocks for time in block.lanes[0].times_ns]

    @property
    def frames(self) -> int:
        return self.start.free.frames if self.start.free else len(self.frame_times_ns)

    @property
    def steady_ms(self) -> float:
        return sum(block.lanes[0].wall_ns for block in self.blocks) / 1e6

    @property
    def elapsed_ms(self) -> float:
        return self.steady_ms + (self.start.free.startup_ms if self.start.free else 0)


class LaunchIndex:
    """Groups samples into launches, and finds the launches of a workload and an environment."""

    def __init__(self) -> None:
        self._begun: dict[tuple[str, str, bool, str], RecordedLaunch] = {}
        self._complete: dict[tuple[str, str, bool], list[RecordedLaunch]] = {}
        self._pilots: dict[tuple[str, str], list[RecordedLaunch]] = {}
        self._paused: dict[tuple[str, str], list[RecordedLaunch]] = {}

    def add(self, sample: SampleRecord) -> None:
        series = (sample.workload, sample.environment, sample.control)
        if sample.start:
            self._begun[*series, sample.turn] = RecordedLaunch(sample.turn, sample.start)
        launch = self._begun.get((*series, sample.turn))
        if not launch:
            return
        if sample.block:
            (launch.blocks if sample.block.alone is None else launch.alone).append(sample.block)
        if sample.returning:
            launch.returning.append(sample.returning)
        launch.sustained += [sample.sustained] if sample.sustained else []
        launch.responses += sample.responses or ()
        if sample.complete and launch.start.free and launch.start.free.paused:
            self._paused.setdefault(series[:2], []).append(launch)
        elif sample.complete and launch.blocks:
            self._complete.setdefault(series, []).append(launch)
        if sample.pilot and launch.blocks:
            self._pilots.setdefault(series[:2], []).append(launch)
        if sample.profile:
            launch.profile = sample.profile
        if sample.energy:
            launch.energy = sample.energy
        if sample.sampling:
            launch.sampling = sample.sampling
        for key, record in (sample.model_extra or {}).items():
            launch.records.setdefault(key, []).append(record)

    def completed(
        self, workload: str, environment: str, control: bool = False
    ) -> list[RecordedLaunch]:
        return self._complete.get((workload, environment, control), [])

    def paused(self, workload: str, environment: str) -> list[RecordedLaunch]:
        return self._paused.get((workload, environment), [])

    def pilots(self, workload: str, environment: str) -> list[RecordedLaunch]:
        return self._pilots.get((workload, environment), [])
