"""Raw measurements, as they are stored."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt


class StoredModel(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


# The parts of a program's run: up to the end of its first frame, the rest, and both together.
ProgramPhase = Literal["startup", "steady", "whole"]


class ProgramRun(StoredModel):
    """A launch of a program. Its blocks are the frames after the start-up."""

    startup_ms: NonNegativeFloat
    frames: PositiveInt
    # It ended by itself. Otherwise it was stopped after `window` frames, or at a time limit.
    ended: bool
    window: PositiveInt
    # It did not run freely, but took turns with the others every few frames.
    paused: bool = False
    # How long its frames' thread slept or waited for something other than a core.
    blocked_ms: NonNegativeFloat | None = None
    # The first dimension of its first input, and the model that marked its frames.
    batch: int | None = None
    lead: str | None = None
    # The number of the CUDA device that its models really ran on.
    gpu: int | None = None


class WorkerStart(StoredModel):
    """One worker's start. A command has no import or load."""

    import_ms: NonNegativeFloat | None = None
    load_ms: NonNegativeFloat | None = None
    first_pass_ms: list[NonNegativeFloat] = Field(min_length=1)
    # One warm pass over all the inputs.
    cycle_ms: NonNegativeFloat
    peak: int | None = None
    quota_period: float | None = None
    # The shortest block whose CPU time can be told: Windows counts it in ticks.
    cpu_seconds: NonNegativeFloat = 0
    # The worker chose the state of its heap, as no allocator or setting of the user's had.
    heap_settled: bool = False
    # Its inferences differ from each other, so all sides run the same ones.
    in_step: bool = False
    # A program infers on several threads.
    overlaps: bool = False
    free: ProgramRun | None = None
    # In stored runs of a program that was paused between frames: it had too few to take turns.
    one_figure: bool = False

    @property
    def inference_ms(self) -> float:
        return self.cycle_ms / len(self.first_pass_ms)


class StreamTimes(StoredModel):
    """One stream's inferences in one block."""

    times_ns: list[NonNegativeInt] = Field(min_length=1)
    wall_ns: PositiveInt
    # Inferences that were run but not timed: before the block, and after it to keep the load up.
    settled: int = 0
    uncounted: int = 0
    # The first of those before it.
    cold_ns: PositiveInt | None = None
    missed: int | None = None
    idle_ns: int | None = None
    idle_cpu_ns: int | None = None


class GpuReading(StoredModel):
    """The GPU in use, as a block ended."""

    # The most device memory that the launch has held so far.
    peak: int | None = None
    clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttled: list[str] | None = None


class BlockCounters(StoredModel):
    """What the system counted over a block, its uncounted inferences included."""

    wall_ns: NonNegativeInt
    user_ns: NonNegativeInt | None = None
    system_ns: NonNegativeInt | None = None
    # Of the thread that waited longest for a core.
    waiting_ns: NonNegativeInt | None = None
    # Those that were forced on it.
    switches: NonNegativeInt | None = None
    # Of a CPU quota.
    periods: NonNegativeInt | None = None
    throttled_periods: NonNegativeInt | None = None
    # A short rest after the block, and what other threads burnt in it.
    rest_ns: NonNegativeInt | None = None
    rest_cpu_ns: NonNegativeInt | None = None


class TimedBlock(StoredModel):
    lanes: list[StreamTimes] = Field(min_length=1)
    cpu_ns: int | None = None
    resident: int | None = None
    peak: int | None = None
    stages_ns: dict[str, int] | None = None
    throttled_ns: int | None = None
    page_faults: int | None = None
    counters: BlockCounters | None = None
    gpu: GpuReading | None = None
    # Of a program, by model.
    models_ns: dict[str, int] | None = None
    model_calls: dict[str, int] | None = None
    # The lane that ran, where one ran while the others rested.
    alone: int | None = None


# A large run has hundreds of thousands, and a slotted dataclass is read faster than a model.
@dataclass(slots=True, kw_only=True)
class LayerTiming:
    name: str
    op: str = ""
    provider: str = ""
    # Its mean time in each block of the layer pass.
    ms: list[float]
    # The graph's nodes that it stands for, where the runtime says.
    covers: tuple[str, ...] = ()
    # For a model that is not the graph itself: the operators that an export would make of it.
    # `covers` then holds guesses at the name of that node.
    stands_for: tuple[str, ...] = ()
    # The implementation that ran it, where the runtime says.
    kernel: str = ""


class LayerProfile(StoredModel):
    layers: list[LayerTiming]
    wall_ms: list[float]
    synchronous: bool = False


class Hotspot(StoredModel):
    """Code that running threads were found in."""

    # The name of the file that it is in. Generated code has none.
    file: str = ""
    symbol: str = ""
    # What the instructions there were doing: a width such as `256-bit`, or one of those below.
    doing: str
    samples: PositiveInt


SCALAR, SPINNING, SYSTEM_CALL, UNKNOWN = "scalar", "spinning", "system calls", "unknown"


class HotspotSamples(StoredModel):
    spots: list[Hotspot] = []
    not_sampled: str | None = None


class EnergyReading(StoredModel):
    """One long block, as the machine's counters saw it."""

    joules: dict[str, NonNegativeFloat] = {}
    seconds: NonNegativeFloat = 0
    inferences: NonNegativeInt = 0
    # Just before, with every worker frozen.
    idle_watts: NonNegativeFloat | None = None
    not_measured: str | None = None


class SampleRecord(StoredModel):
    """One line of samples.jsonl. Launches with the same `turn` were interleaved.

    A key that is not declared here holds the record of a probe, and that probe validates it.
    """

    model_config = ConfigDict(extra="allow")

    turn: str
    workload: str
    environment: str
    control: bool = False
    start: WorkerStart | None = None
    block: TimedBlock | None = None
    # A block in the heap's other state, where each buffer goes back to the kernel.
    returning: TimedBlock | None = None
    # The timed blocks are all there. A launch without this mark gives no evidence.
    complete: bool = False
    # In place of that: a program's long launch, which sized the others and checks them.
    pilot: bool = False
    profile: LayerProfile | None = None
    energy: EnergyReading | None = None
    sampling: HotspotSamples | None = None


@dataclass
class RecordedLaunch:
    turn: str
    start: WorkerStart
    blocks: list[TimedBlock] = field(default_factory=list)
    alone: list[TimedBlock] = field(default_factory=list)
    returning: list[TimedBlock] = field(default_factory=list)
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
        """Of a launch that has all its blocks."""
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
    """Gathers samples into launches."""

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
