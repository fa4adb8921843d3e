"""The messages between matrix and the runner. Both sides import this, so mypy checks both.

matrix sends a request to the supervisor. That answers `status` itself, and passes the others to its
workers, whose replies it returns in a `Turn`.
"""

from __future__ import annotations

from typing import Any, List, Literal, Sequence, Tuple, TypedDict, Union

MESSAGE_MARKER = b"@@matrix "
# What stands for the provider in the row of a copy between host and device.
COPY_PROVIDER = "copy"
# Outputs are compared for this many inferences of a cycle.
MAX_COMPARED_INPUTS = 4
# Name, operator, inputs and outputs.
NodeMessage = Tuple[str, str, List[str], List[str]]


class WorkerSettings(TypedDict):
    """The settings that reach a worker as they stand."""

    engine: str
    device: str
    threads: int | None
    options: dict[str, str]
    run_options: dict[str, str]
    affinity: Sequence[int]
    ssbd: bool | None


class ModelJob(TypedDict):
    path: str
    digest: str
    # The files beside it that belong to it.
    companions: list[str]
    # For a Python file, the function that makes the model.
    function: str | None


class SizeRange(TypedDict):
    """The sizes that some axes of the inputs take together."""

    axes: Sequence[tuple[str, int]]
    low: int
    high: int
    step: int


class StreamJob(TypedDict):
    model: ModelJob
    inputs: str
    # With any, every inference has a new shape, cut from those inputs.
    ranges: Sequence[SizeRange]


class TensorShape(TypedDict):
    name: str
    shape: Sequence[int]
    dtype: str


class StageJob(TypedDict):
    """A built-in stage by its name, or a function in the user's file."""

    name: str
    file: str | None
    function: str | None


class StagesJob(TypedDict):
    input: TensorShape
    preprocess: StageJob | None
    postprocess: StageJob | None


class SandboxJob(TypedDict):
    allow_writes: bool
    allow_network: bool
    # The launcher has confined it already.
    in_container: bool


class CommandJob(TypedDict):
    run: str | Sequence[str]
    build: str | Sequence[str] | None
    files: list[str]
    time: str | None
    unit: str
    variables: dict[str, str]
    program_folder: str | None
    # It changes files that its next run would meet, so this worker runs it only once.
    runs_once: bool


class ProgramJob(TypedDict):
    # A script, or a module.
    target: str
    is_module: bool
    arguments: Sequence[str]
    # The user's folder, or a copy that was sent and cannot be written to.
    folder: str | None
    is_sent: bool
    # The image's working folder. The worker fills it in where this is "".
    image_folder: str | None
    # It runs there if that has all it `needs`, unless it prefers the user's folder.
    needs: Sequence[str]
    prefers_folder: bool
    # The file that it gets as its standard input.
    stdin: str | None


class BrowserJob(TypedDict):
    library: str
    program: str | None
    arguments: Sequence[str]
    in_container: bool


class WorkerJob(WorkerSettings):
    """All that one worker is to do. Paths are as it sees them."""

    # The kind of work, which is the name of a module in runner/work.
    work: str
    # What only that kind needs, such as a `CommandJob` or a `ProgramJob`.
    details: Any
    streams: list[StreamJob]
    # Its streams run different models.
    mixed: bool
    # The files whose hashes it reports.
    verify: list[str]
    # The variables whose values it reports, beyond the usual ones.
    variables: list[str]
    shared_core: int | None
    # Places its allocations. It differs between launches, and is alike on all sides of one.
    layout: int
    gpu: bool
    gpu_number: int
    tensorrt_cache: bool
    precision: str | None
    setup: str | None
    stages: StagesJob | None
    sandbox: SandboxJob | None
    custom_ops: list[str]
    # The folders of the container whose contents it reports.
    mounts: list[str]
    browser: BrowserJob | None
    compiling: bool
    artifacts: str | None


class ProcessEnv(TypedDict):
    """What a worker is started with. A variable of None is removed."""

    env: dict[str, str | None]
    library_paths: Sequence[str]
    python_paths: Sequence[str]
    python_flags: Sequence[str]


class BlockSize(TypedDict):
    # It lasts at least this long, and has at least this many inferences.
    seconds: float
    least: int
    # The seconds of uncounted inferences before it. 0 is one inference, and None is none.
    settle: float | None
    pace: float | None
    # The heap's free pages go back to the kernel before each inference.
    returning: bool
    # For work that is in step: the uncounted and the counted inferences, in place of the times.
    counts: Sequence[int] | None


class FrameWindow(TypedDict):
    """How far a program runs, unless it ends sooner."""

    frames: int
    # From its start, and from the end of its start-up. It always finishes its second frame.
    seconds: float
    steady_seconds: float
    # The seconds that it has for those two.
    patience: float
    # The model that marked the frames of an earlier launch.
    lead: str | None
    # Its first calls are copied, for its outputs and layers.
    keeps_calls: bool
    # After its start-up it pauses every so many frames, until the request is repeated.
    pauses_every: int | None


class PingRequest(TypedDict):
    op: Literal["ping"]


class ResetRequest(TypedDict):
    """Ends the workers and removes their files, so that another environment can move in."""

    op: Literal["reset"]


class StatusRequest(TypedDict):
    op: Literal["status"]
    gpu: int | None
    surroundings: ProcessEnv


class StartWorkersRequest(TypedDict):
    op: Literal["start"]
    jobs: list[WorkerJob]
    surroundings: ProcessEnv


class PrepareRequest(TypedDict):
    """A worker's first request."""

    op: Literal["prepare"]
    job: WorkerJob
    # When its process was started, by `time.time`.
    started: float
    # The supervisor's working folder, which a container and its entrypoint have chosen.
    workdir: str
    # An empty folder for a sandbox's writes.
    layer: str


class SimpleRequest(TypedDict):
    """A request with no arguments."""

    op: Literal["preload", "load", "compile", "identify", "describe", "more_outputs"]


class BuildTensorRtRequest(TypedDict):
    op: Literal["build_tensorrt"]
    # What an earlier run built.
    zip: str | None


class BlockRequest(TypedDict):
    op: Literal["block"]
    size: BlockSize
    # The one that runs while the others rest.
    stream: int | None


class FreeRunRequest(TypedDict):
    op: Literal["run_freely"]
    window: FrameWindow


class ProbeRequest(TypedDict):
    """Calls the method `step` of a probe in runner/probes, with these keyword arguments."""

    op: Literal["probe"]
    probe: str
    step: str
    arguments: dict[str, Any]


class ScriptRequest(TypedDict):
    op: Literal["run_script"]
    # What follows `python`.
    arguments: list[str]
    # By name, in Base64.
    files: dict[str, str]


class ScriptReply(TypedDict):
    code: int
    output: str
    errors: str
    # Those that it wrote.
    files: dict[str, str]


WorkRequest = Union[
    SimpleRequest, BuildTensorRtRequest, BlockRequest, FreeRunRequest, ProbeRequest, ScriptRequest
]
WorkerRequest = Union[PrepareRequest, WorkRequest]


class ForwardRequest(TypedDict):
    op: Literal["pass_on"]
    request: WorkerRequest
    # None is all of them at once.
    replica: int | None


SupervisorRequest = Union[
    PingRequest, ResetRequest, StatusRequest, StartWorkersRequest, ForwardRequest
]


class GpuInfo(TypedDict, total=False):
    """What the CUDA driver says of the GPU in use, or its `fault`."""

    uuid: str
    slice: str | None
    architecture: str
    exclusive: bool
    fault: str


class StatusReply(TypedDict):
    cores: list[int] | None
    free: int | None
    gpu: GpuInfo
    gpu_free: int | None
    # Only in the first reply, before any environment has a worker.
    gpu_processes: list[str]


class GpuReadingReply(TypedDict, total=False):
    peak: int
    clock_mhz: int | None
    memory_clock_mhz: int | None
    throttled: list[str] | None


class _LoadReply(TypedDict):
    first_pass_ms: list[float]
    cycle_ms: float
    peak: int | None


class LoadReply(_LoadReply, total=False):
    import_ms: float
    # None after `preload`, which runs beside other workers and so is not timed.
    load_ms: float | None
    pid: int
    quota_period: float | None
    # The shortest block whose CPU time can be told.
    cpu_seconds: float
    heap_settled: bool
    # Its inferences differ from each other, so all sides must run the same ones.
    in_step: bool
    # A command has changed files that its next run would meet.
    changes_files: bool


class _StreamTimesReply(TypedDict):
    times_ns: list[int]
    wall_ns: int


class StreamTimesReply(_StreamTimesReply, total=False):
    settled: int
    # The first of the inferences that settled it.
    cold_ns: int
    uncounted: int
    missed: int
    idle_ns: int
    idle_cpu_ns: int


class CountersReply(TypedDict, total=False):
    """What the system counted over a block, its uncounted inferences included."""

    wall_ns: int
    user_ns: int
    system_ns: int
    # Of the thread that waited longest for a core.
    waiting_ns: int
    switches: int
    periods: int
    throttled_periods: int
    # A short rest after a launch's first block, and what other threads burnt in it.
    rest_ns: int
    rest_cpu_ns: int


class _BlockReply(TypedDict):
    lanes: list[StreamTimesReply]
    cpu_ns: int | None


class BlockReply(_BlockReply, total=False):
    resident: int | None
    peak: int | None
    stages_ns: dict[str, int]
    throttled_ns: int
    page_faults: int | None
    counters: CountersReply
    gpu: GpuReadingReply
    # Of a program, by model.
    models_ns: dict[str, int]
    model_calls: dict[str, int]
    # In step: how many inferences it has begun, and that it has no more. It may then have no lane.
    reached: int
    ended: bool


class FreeRunReply(TypedDict):
    """One launch of a program. The reply is None while the program is only paused."""

    # From the start of Python to the end of the first frame, or to the start of the only one.
    startup_ms: float
    load_ms: float
    first_ms: float
    frames: int
    # It ended by itself, and its last frame lasts until then.
    ended: bool
    # It infers on several threads.
    overlaps: bool
    # How long after the start-up its frames' thread was neither running nor ready to run.
    blocked_ms: float | None
    # The first dimension of its first input.
    batch: int | None
    lead: str | None
    # The number of the CUDA device that its models really ran on.
    gpu: int | None
    # The hash of each model, by name.
    digests: dict[str, str]
    # The frames after the start-up.
    blocks: list[BlockReply]
    pid: int


class ProgramModelsReply(TypedDict):
    """The models that a program turned out to run."""

    hashes: list[str]
    inputs: str
    nodes: list[NodeMessage]


class _DescriptionReply(TypedDict):
    facts: dict[str, str]


class DescriptionReply(_DescriptionReply, total=False):
    build_information: str
    # Sentences that the report must show.
    notes: list[str]
    # By setting, what was read back of it where the facts do not show that.
    witnesses: dict[str, str]
    # The packages that were imported.
    loaded: list[str]
    # The first piece of a file of tensors, in Base64. `more_outputs` gives the others, then "".
    outputs: str
    hashes: list[str]
    # Of one inference, after the heap's free pages went back to the kernel.
    returning_faults: int
    found: ProgramModelsReply


class LayerTimesReply(TypedDict):
    name: str
    op: str
    provider: str
    # Its mean time in each block.
    ms: list[float]
    covers: Sequence[str]
    stands_for: Sequence[str]
    kernel: str


class ProfileReply(TypedDict):
    layers: list[LayerTimesReply]
    wall_ms: list[float]


class LayerErrorReply(TypedDict):
    """The reply to any request of a layer pass that crashed. The timed blocks still count."""

    layer_fault: str


class AddressSamples(TypedDict):
    """Where running threads were found: the address, the system call or -1, and how often."""

    counts: list[tuple[int, int, int]]
    # Why there are none.
    fault: str | None


class CodeLocation(TypedDict):
    # The name of the file that is mapped there. Code that was generated has none.
    file: str
    symbol: str
    # The bytes around the address, in hexadecimal, and how many of them lie before it.
    code: str
    before: int


class CodeLocationsReply(TypedDict):
    architecture: str
    places: list[CodeLocation]


class CompileReply(TypedDict):
    ms: float
    bytes: int
    # In Base64. None where it is too large to send.
    zip: str | None


class BuildTensorRtReply(TypedDict):
    ms: float
    zip: str | None


# The modules in runner/work and runner/probes say which request gets which reply.
WorkerReply = Union[
    None,
    bool,
    str,
    LoadReply,
    CompileReply,
    BuildTensorRtReply,
    BlockReply,
    FreeRunReply,
    DescriptionReply,
    ProfileReply,
    LayerErrorReply,
    AddressSamples,
    CodeLocationsReply,
    ScriptReply,
]


class WorkerReplies(TypedDict):
    replies: list[WorkerReply]
    # Every process could be stopped afterwards.
    frozen: bool


class ReplyEnvelope(TypedDict, total=False):
    """What is sent back: a reply or an error, and from a supervisor what its workers printed."""

    reply: WorkerReply | StatusReply | WorkerReplies
    error: str
    # The error is an exception that the worker did not expect.
    crashed: bool
    log: str
    # A supervisor's first message has only its variables, so that their credentials can be hidden.
    inherited: dict[str, str]
