"""Defines the messages between matrix and the runner. Both import this file, so mypy checks both.

matrix sends each request to the supervisor. The supervisor handles `status`, `start` and `reset`
itself. It forwards the request inside a `ForwardRequest` to its workers, and returns their replies
in `WorkerReplies`.
"""

from __future__ import annotations

from typing import Any, List, Literal, NamedTuple, Sequence, Tuple, TypedDict, Union

MESSAGE_MARKER = b"@@matrix "
# The provider name in a layer row that is a copy between the host and the device.
COPY_PROVIDER = "copy"
# Outputs are compared for at most this many inputs. One pass over all inputs is called a cycle.
MAX_COMPARED_INPUTS = 4
# The names of the outputs that stand for what a program printed begin with these words.
PRINTED_OUTPUT = "standard output"
# A digest of a printed line without its decimal numbers, and those numbers.
PrintedLine = Tuple[str, List[float]]
# A graph node's name, operator, inputs and outputs.
NodeMessage = Tuple[str, str, List[str], List[str]]


class WorkerSettings(TypedDict):
    """The settings that are passed to a worker unchanged."""

    engine: str
    device: str
    threads: int | None
    options: dict[str, str]
    run_options: dict[str, str]
    affinity: Sequence[int]
    # Speculative Store Bypass Disable, a CPU security mitigation.
    ssbd: bool | None


class ModelJob(TypedDict):
    """A model file for a worker to load."""

    path: str
    digest: str
    # The files beside the model that are part of the model, such as external weights.
    companions: list[str]
    # If the model is a Python file, the function that creates the model.
    function: str | None


class SizeRange(TypedDict):
    """A range of sizes, shared by one or more axes of the inputs."""

    # The input's name and the axis number, for each axis.
    axes: Sequence[tuple[str, int]]
    low: int
    high: int
    step: int


class StreamJob(TypedDict):
    """One loop of inferences. A worker can run several streams at once."""

    model: ModelJob
    inputs: str
    # If there are ranges, every inference has a new shape, which is sliced from `inputs`.
    ranges: Sequence[SizeRange]


class TensorShape(TypedDict):
    """The name, the shape and the element type of a model's input."""

    name: str
    shape: Sequence[int]
    dtype: str


class StageJob(TypedDict):
    """A preprocessing or postprocessing stage: a built-in name, or a function in a user's file."""

    name: str
    file: str | None
    function: str | None


class StagesJob(TypedDict):
    """The stages that run before and after each inference."""

    input: TensorShape
    preprocess: StageJob | None
    postprocess: StageJob | None


class SandboxJob(TypedDict):
    """What the user's code is allowed to do."""

    allow_writes: bool
    allow_network: bool
    # Whether a container already confines the work.
    in_container: bool


class CommandJob(TypedDict):
    """A command to time. A string is run by the shell, and a sequence is run directly."""

    run: str | Sequence[str]
    build: str | Sequence[str] | None
    files: list[str]
    # A regular expression that finds the time that the command prints, in `unit`.
    time: str | None
    unit: str
    variables: dict[str, str]
    # A folder to put first on the command's PATH.
    program_folder: str | None
    # Whether the worker runs the command only once, because a run changes files that the next run
    # would see.
    runs_once: bool


class FolderJob(TypedDict):
    """The folders in which a program or a server may run."""

    # The user's folder. If `is_sent`, this is a read-only copy that was sent to the environment.
    folder: str | None
    is_sent: bool
    # The image's working folder. If this is "", the worker uses the supervisor's working folder.
    image_folder: str | None
    # The program runs in `image_folder` if that folder has every path in `needs`, unless
    # `prefers_folder` chooses the user's folder.
    needs: Sequence[str]
    prefers_folder: bool


class CommandLineJob(FolderJob):
    """A command line of the user's, and the folders in which it may run."""

    run: Sequence[str]
    # The environment's own Python, or None to search PATH for it.
    python: str | None


class ProgramJob(CommandLineJob):
    """A user's program to time."""

    # The function that the user has named as the unit of work.
    frame: str | None
    # The path of a script or an executable, or the name of a module.
    target: str
    is_module: bool
    arguments: Sequence[str]
    # The file that the program gets as its standard input.
    stdin: str | None
    # The existing files that the first launch changed. With None, this launch records them.
    changed_files: Sequence[str] | None


class RequestJob(TypedDict):
    """One HTTP request that the load generator sends to the server."""

    method: str
    # The path with its query.
    path: str
    # The ports on which the server may listen for this request, the most likely first.
    ports: Sequence[int]
    # Whether the request may also go to the only port on which the server listens.
    takes_any_port: bool
    headers: Sequence[tuple[str, str]]
    # The body in Base64.
    body: str


class ServerJob(CommandLineJob):
    """A user's HTTP server to time."""

    requests: list[RequestJob]
    # The request that succeeds once the server is ready.
    ready: RequestJob | None
    clients: int
    # The requests per second, or None for clients that wait for their responses.
    rate: float | None
    # The timeout, in seconds, for each step of the server's start.
    patience: float
    # Outside a container, the Python that runs the load generator and its LD_LIBRARY_PATH. With
    # None, the generator runs on the worker's Python.
    generator_python: str | None
    generator_library_path: str
    # Whether the worker will be asked if the server has changed any files.
    watches_files: bool
    # Whether the timed server runs with the hooks, which read back its models' options.
    reads_models_back: bool


class BrowserJob(TypedDict):
    """The browser that a browser engine runs in."""

    # The folder that holds the JavaScript runtime.
    library: str
    # The browser's executable. With None, the worker searches for Chromium or Chrome.
    program: str | None
    arguments: Sequence[str]
    in_container: bool


class WorkerJob(WorkerSettings):
    """Everything that one worker has to do. Paths are valid inside the worker's environment."""

    # The kind of work, which is the name of a module in runner/work.
    work: str
    # The data that only this kind of work needs, such as a `CommandJob` or a `ProgramJob`.
    details: Any
    streams: list[StreamJob]
    # Whether the streams run different models.
    mixed: bool
    # The files whose hashes the worker reports.
    verify: list[str]
    # The environment variables that the worker reports in addition to the usual variables.
    variables: list[str]
    # A core that this worker is pinned to, and shares with the other environments' workers.
    shared_core: int | None
    # The seed of the memory layout. All environments share the seed within a launch round (one
    # launch in every environment), and each launch round has a new seed.
    layout: int
    gpu: bool
    gpu_number: int
    tensorrt_cache: bool
    precision: str | None
    # The path of the user's Python file that runs before the work is loaded.
    setup: str | None
    stages: StagesJob | None
    sandbox: SandboxJob | None
    custom_ops: list[str]
    # The container's mounted folders, for which the worker reports read-back values.
    mounts: list[str]
    # The paths in `files` that have a read-back value. A digest could reveal a short credential.
    public_files: list[str]
    browser: BrowserJob | None
    # This worker runs the execution provider's compile step, and is not timed.
    compiling: bool
    # The path of the user's folder of compiled files, which the provider gets a copy of.
    artifacts: str | None


class ProcessEnv(TypedDict):
    """The environment variables, search paths and Python flags that a worker starts with."""

    # A variable whose value is None is removed.
    env: dict[str, str | None]
    library_paths: Sequence[str]
    python_paths: Sequence[str]
    python_flags: Sequence[str]


class BlockSize(TypedDict):
    """How long a block is, and how its inferences run."""

    # The block lasts at least `seconds`, and has at least `least` inferences.
    seconds: float
    least: int
    # The seconds of warm-up before the block. 0 is the shortest warm-up, and None is no warm-up.
    settle: float | None
    # The inferences per second, or None to run them back to back.
    pace: float | None
    # Whether to trim the heap (give its free pages back to the kernel) before each inference.
    returning: bool
    # For `in_step` work, the numbers of warm-up and of timed inferences, which replace the times.
    counts: Sequence[int] | None


class FrameLead(NamedTuple):
    """What marks a program's frames. Messages and stored results hold its text form.

    `model` is the calls of the model `name` in the worker's own process, and `children` is those
    calls in any process. Without a name, the first model that is called leads. `function` is the
    calls of `MODULE:FUNCTION`. With `run`, the whole run is one frame. A `survey` is an untimed
    launch that chooses one of the other kinds.
    """

    kind: str
    name: str = ""

    @classmethod
    def parse(cls, text: str | None) -> FrameLead:
        kind, separator, name = (text or "").partition("//")
        return cls(kind, name) if separator else cls("model", kind)

    def __str__(self) -> str:
        return self.name if self.kind == "model" else f"{self.kind}//{self.name}"


class FrameWindow(TypedDict):
    """The limits at which a program is stopped, unless the program ends sooner.

    A frame is one iteration of the program's loop.
    """

    frames: int
    # `seconds` counts from the program's start, and `steady_seconds` from the end of its start-up.
    # The program always finishes its second frame.
    seconds: float
    steady_seconds: float
    # The timeout, in seconds, for the first two frames.
    patience: float
    # The `FrameLead` that marked the start of each frame in an earlier launch.
    lead: str | None
    # Whether to copy the program's first model calls, which give its outputs and layers.
    keeps_calls: bool
    # After start-up, the program pauses each time it has run this many frames, and resumes when the
    # request is repeated.
    pauses_every: int | None


class PingRequest(TypedDict):
    """A heartbeat. A supervisor that receives no messages for 30 seconds shuts down."""

    op: Literal["ping"]


class ResetRequest(TypedDict):
    """Ends the workers and removes their files, so another environment can use the supervisor."""

    op: Literal["reset"]


class StatusRequest(TypedDict):
    """Asks the supervisor about the cores, the free memory and the GPU with the number `gpu`."""

    op: Literal["status"]
    gpu: int | None
    surroundings: ProcessEnv


class StartWorkersRequest(TypedDict):
    """Replaces the supervisor's workers with one new worker for each job."""

    op: Literal["start"]
    jobs: list[WorkerJob]
    surroundings: ProcessEnv


class PrepareRequest(TypedDict):
    """The first request to a worker, which gives the worker its job."""

    op: Literal["prepare"]
    job: WorkerJob
    # When the worker's process was started, by `time.time`.
    started: float
    # The supervisor's working folder. In a container, the image and its entrypoint choose it.
    workdir: str
    # An empty folder that receives the writes made in a sandbox.
    layer: str


class SimpleRequest(TypedDict):
    """A request with no arguments."""

    op: Literal[
        "preload",
        "load",
        "compile",
        "identify",
        "describe",
        "inspect",
        "has_changed_files",
        "more_outputs",
        "next_lead",
    ]


class BuildTensorRtRequest(TypedDict):
    """Asks a worker to build the model's TensorRT engines."""

    op: Literal["build_tensorrt"]
    # The engines that an earlier run built, as a zip file in Base64.
    zip: str | None


class BlockRequest(TypedDict):
    """Asks a worker to time one block."""

    op: Literal["block"]
    size: BlockSize
    # The index of the only stream to run, or None to run all streams.
    stream: int | None


class FreeRunRequest(TypedDict):
    """Lets a program run at its own speed, up to the limits in `window`."""

    op: Literal["run_freely"]
    window: FrameWindow


class InspectRequest(TypedDict):
    """Runs a program in child processes, untimed, so that the processes describe themselves.

    The fields after `times_layers` come from the timed launch.
    """

    op: Literal["inspect"]
    window: FrameWindow
    # The time limit.
    seconds: float
    times_layers: bool
    models: list[str]
    # Each model's calls and time in one frame. The key "" holds the time outside all models.
    calls: dict[str, float]
    frame_ms: dict[str, float]
    printed: list[PrintedLine]


class ProbeRequest(TypedDict):
    """Calls the method `step` of a probe in runner/probes, with these keyword arguments."""

    op: Literal["probe"]
    probe: str
    step: str
    arguments: dict[str, Any]


class ScriptRequest(TypedDict):
    """Asks a worker to run a Python script in a folder that holds the model and `files`."""

    op: Literal["run_script"]
    # The command line after `python`.
    arguments: list[str]
    # The content of each file in Base64, by file name.
    files: dict[str, str]


# Whose code a file is: the user's, an installed library's, the standard library's or the runner's.
FrameOrigin = Literal["own", "library", "standard", "matrix"]
# A `wait` is for another thread or process. A `sleep` is for a timer or for input.
BlockingCall = Literal["wait", "sleep"]


class SampledFrame(TypedDict):
    """One line of a Python function. matrix/results/stacks.py stores most of the fields."""

    name: str
    file: str
    line: int
    first_line: int | None
    last_line: int | None
    line_hash: int
    origin: FrameOrigin
    # The kind of blocking call that the line's code has, if any.
    call: BlockingCall | None


class ThreadStacks(TypedDict):
    """The sampled stacks of one thread."""

    # The ids of the thread's process and of its ancestors, the outermost first.
    processes: list[int]
    # Each stack as indexes of frames, the outermost first, with its number of samples.
    stacks: list[tuple[list[int], int]]


class StackSamples(TypedDict):
    """The Python stacks of a process tree, or the reason why they could not be sampled."""

    frames: list[SampledFrame]
    threads: list[ThreadStacks]
    seconds: float
    # The part of `seconds` in which the work only waited for the sampler.
    waited_seconds: float
    fault: str | None


class SampledWorkReply(TypedDict):
    """What the worker knows about a sampled request."""

    # The folder in which the user's code runs, or an empty string if there is none.
    folder: str
    waited_seconds: float


class ScriptReply(TypedDict):
    """The exit code, the standard output and the standard error of a script."""

    code: int
    output: str
    errors: str
    # The content of each file that the script wrote, in Base64, by file name.
    files: dict[str, str]


WorkRequest = Union[
    InspectRequest,
    SimpleRequest,
    BuildTensorRtRequest,
    BlockRequest,
    FreeRunRequest,
    ProbeRequest,
    ScriptRequest,
]
WorkerRequest = Union[PrepareRequest, WorkRequest]


class ForwardRequest(TypedDict):
    """Asks the supervisor to pass a request on to its workers."""

    op: Literal["pass_on"]
    request: WorkerRequest
    # The index of the worker that gets the request, or None for all workers at once.
    replica: int | None


SupervisorRequest = Union[
    PingRequest, ResetRequest, StatusRequest, StartWorkersRequest, ForwardRequest
]


class GpuInfo(TypedDict, total=False):
    """The CUDA driver's description of the GPU in use."""

    uuid: str
    # The UUID of the MIG slice, if the device is a slice.
    slice: str | None
    architecture: str
    # Whether only one process at a time may use the GPU.
    exclusive: bool
    # The error message, if the driver could not be queried.
    fault: str


class StatusReply(TypedDict):
    """The cores that a supervisor may use, its GPU, and the free memory in bytes."""

    cores: list[int] | None
    free: int | None
    gpu: GpuInfo
    gpu_free: int | None
    # Other processes on the GPU. Only the first reply has them, since no worker exists yet.
    gpu_processes: list[str]


class GpuReadingReply(TypedDict, total=False):
    """The workers' peak GPU memory in bytes, and the GPU's state at the end of a block."""

    peak: int
    clock_mhz: int | None
    memory_clock_mhz: int | None
    throttled: list[str] | None


class _LoadReply(TypedDict):
    # The time of the first inference on each input.
    first_pass_ms: list[float]
    # The time of one pass over all inputs, after warm-up.
    cycle_ms: float
    # The peak resident memory in bytes.
    peak: int | None


class LoadReply(_LoadReply, total=False):
    """What a worker measured while it loaded the work and warmed up."""

    import_ms: float
    # None after `preload`, which runs at the same time as other workers and so is not timed.
    load_ms: float | None
    pid: int
    # The period of the CPU quota in seconds, if a quota limits the worker.
    quota_period: float | None
    # The length of the shortest block whose CPU time can be measured.
    cpu_seconds: float
    # Whether the worker raised glibc's thresholds, and so controls heap trimming.
    heap_settled: bool
    # Whether the inferences differ from each other, so that every environment must run the same
    # sequence of inferences.
    in_step: bool
    # Whether a command has changed files that its next run would see.
    changes_files: bool
    # A server's first two responses to each request.
    responses: list[ResponseReply]


class _StreamTimesReply(TypedDict):
    times_ns: list[int]
    wall_ns: int


class StreamTimesReply(_StreamTimesReply, total=False):
    """The times of one stream in one block."""

    # The number of warm-up inferences before the block.
    settled: int
    # The time of the first warm-up inference.
    cold_ns: int
    # The untimed inferences that kept up the load until the other streams had finished.
    uncounted: int
    # In a paced block: the dropped frames, and the wall time and CPU time between inferences.
    missed: int
    idle_ns: int
    idle_cpu_ns: int


class CountersReply(TypedDict, total=False):
    """What the operating system counted during a block, including its untimed inferences."""

    wall_ns: int
    user_ns: int
    system_ns: int
    # The longest time that any one thread waited for a core.
    waiting_ns: int
    # The involuntary context switches.
    switches: int
    # The periods of the CPU quota, and how many of those periods were throttled.
    periods: int
    throttled_periods: int
    # The length of a short sleep after a launch's first block, and the CPU time that other threads
    # used during the sleep.
    rest_ns: int
    rest_cpu_ns: int


class RequestsReply(TypedDict):
    """What the load generator saw in one block of a server.

    The block's only stream holds the latency of each successful request.
    """

    # For each latency, the index of the request in `server.requests` and the time to the first
    # byte of the response's body.
    indexes: list[int]
    first_byte_ns: list[int]
    # The number of timed requests with each outcome: a status such as "200", or a failure such as
    # "connection reset".
    statuses: dict[str, int]
    # The timed requests that did not succeed. They have no latency.
    errors: int
    # The number of clients, or at a fixed rate the most requests that were open at once.
    clients: int
    # The CPU time of the load generator while it sent the timed requests.
    generator_cpu_ns: int


class ResponseReply(TypedDict):
    """One response of a server, which is kept to compare it with other responses."""

    # The index of the request in `server.requests`.
    request: int
    status: int
    content_type: str
    content_encoding: str
    # The start of the body in Base64, and the length of the whole body.
    body: str
    size: int
    # Whether the server sent the body in pieces, without announcing its length.
    streamed: bool


class _BlockReply(TypedDict):
    # One entry for each stream.
    lanes: list[StreamTimesReply]
    cpu_ns: int | None


class BlockReply(_BlockReply, total=False):
    """The times and the resource use of one block. Memory is in bytes."""

    resident: int | None
    peak: int | None
    stages_ns: dict[str, int]
    throttled_ns: int
    page_faults: int | None
    counters: CountersReply
    gpu: GpuReadingReply
    # For a program, the time spent in each model and the number of calls to each model.
    models_ns: dict[str, int]
    model_calls: dict[str, int]
    # For `in_step` work, the number of inferences so far, and whether no inferences are left.
    # `lanes` may be empty once none are left.
    reached: int
    ended: bool
    requests: RequestsReply


class ModelOpeningsReply(TypedDict):
    """How often one line of the user's code opened one model, and the total time that took."""

    model: str
    file: str
    line: int
    function: str
    count: int
    # The openings after the start-up.
    later: int
    ms: float


class FreeRunReply(TypedDict):
    """The result of one launch of a program. A program that has only paused replies None."""

    # The time from Python's start to the end of the first frame. If there is only one frame, the
    # time ends at the start of that frame.
    startup_ms: float
    load_ms: float
    first_ms: float
    frames: int
    # Whether the program ended by itself. Its last frame then lasts until the program's end.
    ended: bool
    # Whether the program runs inferences on several threads, or asynchronously.
    overlaps: bool
    # How long, after start-up, the thread that runs the frames was neither running nor runnable.
    blocked_ms: float | None
    # The first dimension of the program's first model input.
    batch: int | None
    # The `FrameLead` that marks the start of each frame.
    lead: str | None
    # The number of the CUDA device that the models actually ran on.
    gpu: int | None
    # The hash of each model, by name.
    digests: dict[str, str]
    # The frames after the start-up.
    blocks: list[BlockReply]
    # The existing files that the program changed, if the job asked to record them.
    changed_files: list[str]
    pid: int
    # The launch's time in `imports`, `model_loading`, `first_inference` and `rest`.
    parts_ms: dict[str, float]
    openings: list[ModelOpeningsReply]
    # The number of processes that ran frames, and the models that were called.
    processes: int
    models: list[str]
    # The standard output of a program that has ended without calling a model.
    printed: list[PrintedLine]


class ProgramModelsReply(TypedDict):
    """The models that a program ran."""

    hashes: list[str]
    # The shapes of the models' inputs, as text for the report.
    inputs: str
    nodes: list[NodeMessage]


class _DescriptionReply(TypedDict):
    facts: dict[str, str]


class DescriptionReply(_DescriptionReply, total=False):
    """A worker's fingerprint, outputs and read-back values.

    A read-back value is a setting's value as read from inside the worker.
    """

    build_information: str
    # Sentences that the report must show.
    notes: list[str]
    # The read-back value of each setting whose effect the facts do not show.
    witnesses: dict[str, str]
    # The packages that were imported.
    loaded: list[str]
    # The first piece of the file of output tensors, in Base64. Each `more_outputs` request returns
    # the next piece, or "" after the last piece.
    outputs: str
    hashes: list[str]
    # The page faults of one inference after heap trimming.
    returning_faults: int
    found: ProgramModelsReply
    # Where a server opened its models.
    openings: list[ModelOpeningsReply]


class LayerTimesReply(TypedDict):
    """The times of one layer, as the runtime's profiler reports them."""

    name: str
    op: str
    provider: str
    # The layer's mean time in each block.
    ms: list[float]
    # The names of the graph's nodes that the layer computes.
    covers: Sequence[str]
    # For a model that is not ONNX, the operators that an export may turn the layer into. `covers`
    # then holds guesses at the name of the exported node.
    stands_for: Sequence[str]
    kernel: str


class ModelUseReply(TypedDict):
    """The time and the number of a model's calls, or of its loads, per request."""

    ms: float
    count: float


class ObservedBlockReply(TypedDict):
    """One block of a server whose models were timed. matrix/results/request_parts.py has more."""

    latency_ms: float
    clients: int
    calls: dict[str, ModelUseReply]
    loads: dict[str, ModelUseReply]
    covered_ms: float
    hooks_ms: float


class RequestPartsReply(TypedDict):
    """The blocks under the run's load and with a single client, and the models' layers."""

    loaded: list[ObservedBlockReply]
    alone: list[ObservedBlockReply]
    # For each model, the file, the line and the function that loads it during requests.
    load_sites: dict[str, tuple[str, int, str]]
    profile: ProfileReply | None
    nodes: list[NodeMessage]


class ProfileReply(TypedDict):
    """The layer times of a launch, and the mean time of a whole inference in each block."""

    layers: list[LayerTimesReply]
    wall_ms: list[float]


class LayerErrorReply(TypedDict):
    """The reply to a profiling request that crashed the worker. The timed blocks still count."""

    layer_fault: str


class AddressSamples(TypedDict):
    """Where the running threads of a worker were when they were sampled."""

    # Each entry has an address, a system call number or -1, and the number of samples.
    counts: list[tuple[int, int, int]]
    # The reason why no samples could be taken.
    fault: str | None


class CodeLocation(TypedDict):
    """The code at one sampled address."""

    # The name of the file that is mapped at the address, or "" for generated code.
    file: str
    symbol: str
    # The bytes around the address in hexadecimal, and how many of the bytes precede the address.
    code: str
    before: int


class CodeLocationsReply(TypedDict):
    """The code at each requested address, in the order of the request."""

    architecture: str
    places: list[CodeLocation]


class CompileReply(TypedDict):
    """The duration of a provider's compile step, and the artifacts that the step wrote."""

    ms: float
    bytes: int
    # The artifacts as a zip file in Base64, or None if they are too large to send.
    zip: str | None


class BuildTensorRtReply(TypedDict):
    """The duration of a TensorRT build, and the engines as a zip file in Base64."""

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
    StackSamples,
    SampledWorkReply,
    ScriptReply,
]


class WorkerReplies(TypedDict):
    """The reply of each worker that got a request."""

    replies: list[WorkerReply]
    # Whether every process could be paused after the request.
    frozen: bool


class ReplyEnvelope(TypedDict, total=False):
    """A message from a worker or a supervisor, which holds a reply or an error."""

    reply: WorkerReply | StatusReply | WorkerReplies
    error: str
    # Whether the error is an exception that the worker did not expect.
    crashed: bool
    # The most seconds that the worker may stay paused after this reply. Only a worker sends this.
    pause_limit: float | None
    # What the workers printed. Only a supervisor sends this.
    log: str
    # The supervisor's environment variables, which are all of its first message. matrix uses them
    # to hide credentials.
    inherited: dict[str, str]
