"""Defines the summary that `--json` prints and that summary.json holds.

A block is a few timed inferences in a row. A probe is an extra measurement, such as the layer
profile. A read-back value is a setting's value as read from inside the measured process.
"""

from typing import ClassVar, Literal

from pydantic import ConfigDict, SerializeAsAny

from matrix.compare.verdict import Verdict
from matrix.errors import ExitCode
from matrix.results.manifest import FORMAT_VERSION
from matrix.results.samples import ProgramPhase, StoredModel


class EnvironmentStatus(StoredModel):
    """Whether an environment was measured, and the reason if it was not."""

    name: str
    status: Literal["ok", "failed", "skipped"]
    launcher: str
    error: str | None = None
    log: str | None = None
    # Whether --resume may measure the environment: the run ended early, or the failure was
    # external.
    can_resume: bool = False
    settings: dict[str, str] = {}
    notes: list[str] = []


class LaneFigures(StoredModel):
    """The figures of one stream, when several models run at once."""

    model: str
    mean_ms: float
    # The mean time of the same model when no other stream runs.
    alone_ms: float | None
    fps: float


class FirstPass(StoredModel):
    """The time of the first inference on one input shape."""

    inputs: str
    ms: float


class EnergyFigures(StoredModel):
    """Energy per inference and power. The figures include the idle power."""

    joules: float | None = None
    fps_per_watt: float | None = None
    watts: float | None = None
    idle_watts: float | None = None
    counters: list[str] = []
    not_measured: str | None = None


class GpuFigures(StoredModel):
    """The state of the GPU in use, read at the end of each block."""

    peak_memory_mb: float | None
    clock_mhz: float | None
    memory_clock_mhz: float | None
    # The share of blocks that were throttled, by reason. None if throttling could not be read.
    throttled: dict[str, float] | None


class Fusion(StoredModel):
    """A sequence of nodes that the runtime fused into one layer, and how often it did so."""

    nodes: str
    into: str
    count: int


class Placement(StoredModel):
    """The part of a model that one execution provider ran."""

    provider: str
    layers: int
    share: float | None
    nodes: list[str]
    # The provider's share of the model's nodes. `share` is the provider's share of the time.
    node_share: float | None = None


class Operators(StoredModel):
    """The operator counts before and after the runtime optimized the graph."""

    before: dict[str, int]
    after: dict[str, int]
    fusions: list[Fusion]
    placements: list[Placement]


class ModelFigures(StoredModel):
    """The time and the number of calls per frame for one of a program's models."""

    name: str
    ms: float
    calls: float


class CounterFigures(StoredModel):
    """Operating system counters per inference. A field is None if the system lacks the counter."""

    page_faults: float | None = None
    user_ms: float | None = None
    system_ms: float | None = None
    waiting_ms: float | None = None
    involuntary_switches: float | None = None
    # The share of the CPU quota's periods in which the process was throttled.
    throttled_periods: float | None = None
    # The number of cores that the threads keep busy just after an inference.
    spinning_cores: float | None = None
    # GPU copy and kernel times, from the layer profile.
    copies_ms: float | None = None
    kernels_ms: float | None = None


class LoadFigures(StoredModel):
    """How a server answered a load. The times and the rate cover only successful requests."""

    # The number of timed requests, including the errors.
    requests: int
    errors: int
    # The number of requests with each status, such as "200", or failure, such as "timeout".
    statuses: dict[str, int]
    seconds: float
    mean_ms: float
    median_ms: float
    # None if there were too few requests.
    p99_ms: float | None
    requests_per_second: float
    # The CPU time per request of the server's processes, and of the load generator.
    cpu_ms: float | None
    generator_cpu_ms: float


class RequestFigures(StoredModel):
    """The latency of one of a server's requests."""

    # The method and the path.
    request: str
    answers: int
    median_ms: float
    p99_ms: float | None
    # The median time to the first byte of the body. Set only for a streamed response.
    first_byte_ms: float | None = None


class ServerFigures(LoadFigures):
    """The figures of a server's timed blocks, and of its sustained load."""

    # The number of clients, or at a fixed rate the most requests that were open at once.
    clients: int
    by_request: list[RequestFigures]
    sustained: LoadFigures | None = None


class Measurement(StoredModel):
    """The descriptive statistics of one environment on one workload."""

    workload: str
    environment: str
    launches: int
    samples: int
    mean_ms: float
    median_ms: float
    stdev_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    max_ms: float
    # The number of inferences that took more than twice the median time.
    spikes: int
    fps: float
    cpu_ms: float | None
    import_ms: float | None
    load_ms: float | None
    first_ms: float | None
    peak_memory_mb: float | None
    # The growth of resident memory per inference.
    growth_bytes: float | None
    # The value of the run's metric, in the metric's unit.
    value: float | None
    throttled_share: float | None
    missed_frames: int | None
    # With the `pace` setting: the cores that the process keeps busy while it waits for a frame.
    idle_cpu_cores: float | None
    stages_ms: dict[str, float] | None
    # One entry for each stream, when several models run at once.
    lanes: list[LaneFigures] | None
    first_pass: list[FirstPass]
    runtime: str | None
    provider: str | None
    precision: str | None = None
    model_bytes: int | None = None
    energy: EnergyFigures | None = None
    operators: Operators | None = None
    gpu: GpuFigures | None = None
    tensorrt_build_ms: float | None = None
    # Set only for a program. All times of a program are per frame.
    models: list[ModelFigures] | None = None
    between_models_ms: float | None = None
    counters: CounterFigures | None = None
    # Set only for a server. All times of a server are per request.
    server: ServerFigures | None = None


class LayerGap(StoredModel):
    """The times of one group of matched layers on both sides, and its share of the gap."""

    name: str
    op: str
    baseline_ms: float | None
    candidate_ms: float | None
    share: float | None = None
    # The interval of candidate_ms - baseline_ms.
    low_ms: float | None = None
    high_ms: float | None = None
    nodes: list[str] = []
    baseline_provider: str | None = None
    candidate_provider: str | None = None

    @property
    def gap_ms(self) -> float:
        return (self.candidate_ms or 0) - (self.baseline_ms or 0)


class RunPartGap(StoredModel):
    """The gap in one part of a program's whole run."""

    part: Literal["imports", "model_loading", "first_inference", "rest"]
    baseline_ms: float
    candidate_ms: float
    # The interval of candidate_ms - baseline_ms.
    low_ms: float | None = None
    high_ms: float | None = None
    share: float | None = None


class CallSite(StoredModel):
    """A line of code from which a function is reached."""

    name: str
    file: str
    line: int


RequestPartKind = Literal["queue", "loading", "inference", "other"]


class PartGap(StoredModel):
    """The gap in one part of a program's frame, or of a server's latency."""

    # None stands for time outside the models.
    model: str | None
    # Set only for a server. For `loading`, `loaded_at` is the line that loads the model.
    kind: RequestPartKind | None = None
    loaded_at: CallSite | None = None
    baseline_ms: float
    candidate_ms: float
    # The interval of candidate_ms - baseline_ms.
    low_ms: float | None = None
    high_ms: float | None = None
    share: float | None = None


class FunctionGap(StoredModel):
    """The gap in one Python function. No time is counted in two functions of a comparison."""

    # The qualified name, such as `Detector.forward`, or `<module>` for a file's top-level code.
    name: str
    # The path with forward slashes. The user's own files are relative to the program's folder, and
    # other files are relative to their import root, such as `site-packages`.
    file: str
    # The line that holds the most of the gap. All lines refer to the slower side's file.
    line: int
    # Milliseconds per frame, per request or per phase, as in the verdict.
    baseline: float
    candidate: float
    # The interval of candidate - baseline.
    low: float
    high: float
    share: float
    # The first and the last line of the definition, if the source could be read.
    first_line: int | None = None
    last_line: int | None = None
    is_own_code: bool = False
    # The times include the functions that this function calls, except those that are listed too.
    includes_calls: bool = False
    # The nearest line of the user's own code above the function, and the line that calls it.
    caller: CallSite | None = None
    direct_caller: CallSite | None = None


class SampledTimes(StoredModel):
    """The times that the functions of a comparison divide, and the sampling behind them."""

    # The phase of a program that was sampled.
    phase: ProgramPhase | None
    baseline: float
    candidate: float
    # The sampled launches of each side, and the sampled time of both sides together.
    launches: int
    seconds: float


class PhaseGap(StoredModel):
    """The gap in one phase of a program's run. The times of the steady phase are per frame."""

    phase: ProgramPhase
    verdict: Verdict
    baseline_ms: float
    candidate_ms: float
    ratio: float
    low: float | None
    high: float | None


class GapPattern(StoredModel):
    """When in a program's run the gap arises, if the gap is not in every frame."""

    kind: Literal["stalls", "late", "early", "growing", "end"]
    # The frame of the first stall, the first frame of a late gap, or the last frame of an early
    # gap.
    frame: int | None = None
    stalls: int | None = None
    # The number of frames between stalls, if the stalls are regular.
    every: int | None = None
    stall_ms: float | None = None


class Advice(StoredModel):
    """The changes to the same command that may turn an inconclusive result into a verdict."""

    resume: bool = False
    # In seconds.
    budget: float | None = None
    tolerance: float | None = None


class OperatorGap(StoredModel):
    """The summed times of all layers of one operator on both sides."""

    op: str
    layers: int
    baseline_ms: float
    candidate_ms: float
    share: float | None


class Difference(StoredModel):
    """One setting or fingerprint fact that differs between two environments."""

    key: str
    baseline: str | None
    candidate: str | None
    source: Literal["setting", "fingerprint"] = "fingerprint"
    # The key is known to affect speed. This does not mean that it caused the gap.
    likely: bool = False


OutputKind = Literal["embeddings", "classes", "boxes", "labels", "values"]


class Agreement(StoredModel):
    """How closely the candidate's outputs agree with the baseline's outputs."""

    outputs: Literal["match", "differ", "unchecked"]
    detail: str | None = None
    # The kind of the output with the largest error.
    kind: OutputKind | None = None
    # The spec line that would accept a difference of this size.
    accept: str | None = None
    # For embeddings: the lowest cosine similarity between a vector and the baseline's vector.
    least_cosine: float | None = None
    # For class scores: the number of rows, and the number of rows whose top class changed.
    predictions: int | None = None
    changed_predictions: int | None = None
    max_error: float | None = None
    cosine: float | None = None
    # The norm of the error divided by the norm of the output, for the worst output.
    relative_error: float | None = None
    # The worst output's error by the measure that decided `outputs`, and the limit on that error.
    error: float | None = None
    allowed: float | None = None
    top_1: float | None = None
    top_5: float | None = None
    matched_boxes: int | None = None
    boxes: int | None = None
    # For a server: the fields that were left out, because they vary between launches of one side
    # or describe the server.
    ignored: list[str] = []
    # For a server: the files in outputs/ with the baseline's and the candidate's differing body.
    bodies: list[str] = []


class SideGap(StoredModel):
    """A clear gap in a metric other than the run's main metric."""

    metric: str
    verdict: Verdict
    ratio: float
    low: float
    high: float
    baseline: float | None
    candidate: float | None


class HeapState(StoredModel):
    """The ratio in one state of the heap."""

    ratio: float
    low: float
    high: float
    # Page faults per inference.
    baseline_page_faults: float | None
    candidate_page_faults: float | None


class HeapStates(StoredModel):
    """The ratios when the allocator keeps freed buffers and when it returns them to the kernel."""

    # The two states give different verdicts, so the comparison is inconclusive.
    decides: bool
    kept: HeapState
    returned: HeapState


MechanismKind = Literal[
    "page_faults",
    "throttling",
    "waiting",
    "spinning",
    "system_calls",
    "vector_width",
    "library",
    "kernel",
    "transfers",
]


class Mechanism(StoredModel):
    """One way in which the slower side loses time, such as page faults or spinning threads."""

    kind: MechanismKind
    text: str
    baseline: float
    candidate: float
    # What `baseline` and `candidate` measure.
    figure: str
    # The share of the gap that this mechanism explains, beyond the mechanisms listed before it.
    share: float
    # What to try on the slower side.
    advice: str | None = None


class TimeSpent(StoredModel):
    """The share of each side's CPU time that the sampling profiler found in one piece of code."""

    name: str
    baseline: float
    candidate: float


class Comparison(StoredModel):
    """The verdict on one candidate against the baseline on one workload, with the evidence."""

    # A probe may add fields that are not declared here.
    model_config = ConfigDict(extra="allow")

    workload: str
    baseline: str
    candidate: str
    metric: str
    verdict: Verdict
    ratio: float | None
    low: float | None
    high: float | None
    paired: bool
    outputs: Literal["match", "differ", "unchecked"]
    # The two sides' values in the metric's unit. For a program, the values are per frame.
    baseline_value: float | None = None
    candidate_value: float | None = None
    # The unit of work that all times refer to.
    per: Literal["inference", "frame", "request"] = "inference"
    launches: int = 0
    # The verdict comes from total times, because the gap is in stalls that a typical block lacks.
    by_totals: bool = False
    # Whether a slowdown beyond the tolerance is ruled out. None if that is undecided.
    not_slower: bool | None = None
    heap: HeapStates | None = None
    # The largest relative difference between the baseline and the control that is not ruled out.
    noise: float | None = None
    # The control, which is a second copy of the baseline, differs significantly from the baseline.
    twins_differ: bool = False
    # One side ran under an emulator, so there is no verdict.
    emulated: bool = False
    # For an inconclusive comparison: how to get a verdict, as text and as data.
    to_settle: str | None = None
    advice: Advice | None = None
    # The largest gap that is not ruled out, in either direction and any phase. 0.06 means 6%.
    largest_gap: float | None = None
    # For a program: the phase that the verdict and the ratio refer to, and all timed phases.
    phase: ProgramPhase | None = None
    phases: list[PhaseGap] = []
    pattern: GapPattern | None = None
    # The figures come from paused launches, which take turns every few frames and so give a
    # narrower interval. The launches without pauses agree with the paused launches.
    sharpened: bool = False
    # The ratio comes from a server's sustained runs, with which the short blocks disagree.
    sustained: bool = False
    # The conditions of the measurement, and what the verdict does not cover.
    scope: str | None = None
    # The settings differ, but the workers read back no difference.
    nothing_varied: bool = False
    # The settings that differ in the spec but not in any read-back value.
    unwitnessed: list[str] = []
    # The generated inputs that have one value throughout, which makes `match` a weak result.
    constant_inputs: list[str] = []
    agreement: Agreement | None = None
    other_gaps: list[SideGap] = []
    parts: list[PartGap] = []
    run_parts: list[RunPartGap] = []
    # The function, as MODULE:FUNCTION, whose calls were a program's frames.
    frame: str | None = None
    # The Python functions that hold the gap, the largest gap first.
    functions: list[FunctionGap] = []
    # Why Python stacks were not sampled, or why no function is named.
    function_notes: list[str] = []
    sampled: SampledTimes | None = None
    layers: list[LayerGap] = []
    unexplained_share: float | None = None
    # The gap in the separate pass that timed the layers, which the layers' shares refer to. The
    # field is set only if that gap is far from the gap in the timed inferences.
    layer_gap_ms: float | None = None
    # The share of the layer time that is in layers matched on both sides.
    lined_up_share: float | None = None
    # The ratio of the summed layer times, if it clearly contradicts the timed ratio.
    contradicting_layers_ratio: float | None = None
    layer_notes: list[str] = []
    operator_changes: dict[str, int] = {}
    differences: list[Difference] = []
    hints: list[str] = []
    mechanisms: list[Mechanism] = []
    # Notes that no mechanism was found, or on what could not be examined.
    mechanism_notes: list[str] = []
    # The shares of sampled CPU time, by library, by SIMD vector width and by function.
    by_library: list[TimeSpent] = []
    by_width: list[TimeSpent] = []
    by_symbol: list[TimeSpent] = []


class Effect(StoredModel):
    """The effect of one axis value, or of two values together, against the baseline's values."""

    workload: str
    settings: dict[str, str]
    ratio: float
    low: float
    high: float
    verdict: Verdict


class Summary(StoredModel):
    """All measurements and comparisons of a run."""

    file_name: ClassVar[str] = "summary.json"

    format: int = FORMAT_VERSION
    baseline: str
    metric: str
    tolerance: float
    seconds: float
    interrupted: bool
    folder: str
    environments: list[EnvironmentStatus]
    measurements: list[Measurement]
    comparisons: list[Comparison]
    # Comparisons of a newer version with the baseline's version, under non-baseline settings.
    upgrade_comparisons: list[Comparison] = []
    effects: list[Effect] = []
    interactions: list[Effect] = []
    notes: list[str] = []
    # Reasons to doubt the whole run. Every report shows them first.
    warnings: list[str] = []

    @property
    def is_pasted(self) -> bool:
        """Whether the figures were read from pasted text, which gives no verdict."""
        return any(isinstance(comparison, SampleComparison) for comparison in self.comparisons)

    def exit_code(self, check: bool) -> ExitCode:
        """Returns the exit code of `matrix run`, where `check` stands for `--check`."""
        statuses = {environment.status for environment in self.environments}
        verdicts = {comparison.verdict for comparison in self.comparisons}
        differ = any(comparison.outputs == "differ" for comparison in self.comparisons)
        if self.interrupted:
            return ExitCode.INTERRUPTED
        if check and (differ or "slower" in verdicts):
            return ExitCode.REGRESSION
        if "failed" in statuses:
            return ExitCode.ENVIRONMENT_FAILED
        is_open = any(c.verdict == "inconclusive" and not c.not_slower for c in self.comparisons)
        if check and (not verdicts or is_open or "skipped" in statuses):
            return ExitCode.UNDECIDED
        return ExitCode.DONE


class SampleComparison(Comparison):
    """A comparison of pasted text. One sample has differences and shares, but no verdict."""

    verdict: None = None  # type: ignore[assignment]
    baseline_ms: float | None = None
    candidate_ms: float | None = None
    # What `baseline_ms` and `candidate_ms` measure, such as "mean latency".
    measure: str | None = None
    operators: list[OperatorGap] = []
    # The sides whose text gives no unit. Their figures are copied unconverted, even in `_ms`
    # fields.
    without_unit: list[str] = []


class DiffSummary(Summary):
    """The summary that `matrix diff` prints."""

    # A diff has no run folder.
    file_name: ClassVar[str] = ""

    comparisons: list[SerializeAsAny[Comparison]]

    def exit_code(self, check: bool) -> ExitCode:
        # The notes name the results that only one side has.
        is_undecided = check and (self.is_pasted or self.notes)
        return super().exit_code(check) or (ExitCode.UNDECIDED if is_undecided else ExitCode.DONE)
