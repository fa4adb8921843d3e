"""The object that `--json` prints and summary.json holds."""

from typing import ClassVar, Literal

from pydantic import ConfigDict, SerializeAsAny

from matrix.compare.verdict import Verdict
from matrix.errors import ExitCode
from matrix.results.manifest import FORMAT_VERSION
from matrix.results.samples import ProgramPhase, StoredModel


class EnvironmentStatus(StoredModel):
    name: str
    status: Literal["ok", "failed", "skipped"]
    launcher: str
    error: str | None = None
    log: str | None = None
    # --resume may well measure it: its turn never came, or its failure was not its own.
    can_resume: bool = False
    settings: dict[str, str] = {}
    notes: list[str] = []


class LaneFigures(StoredModel):
    model: str
    mean_ms: float
    alone_ms: float | None
    fps: float


class FirstPass(StoredModel):
    inputs: str
    ms: float


class EnergyFigures(StoredModel):
    """Idle power is part of the other figures, not taken off them."""

    joules: float | None = None
    fps_per_watt: float | None = None
    watts: float | None = None
    idle_watts: float | None = None
    counters: list[str] = []
    not_measured: str | None = None


class GpuFigures(StoredModel):
    """Read as each block ended, on the GPU in use."""

    peak_memory_mb: float | None
    clock_mhz: float | None
    memory_clock_mhz: float | None
    # For each reason, the share of the blocks that it throttled. None where that is not known.
    throttled: dict[str, float] | None


class Fusion(StoredModel):
    nodes: str
    into: str
    count: int


class Placement(StoredModel):
    provider: str
    layers: int
    share: float | None
    nodes: list[str]
    # Its part of the model's nodes, where `share` is its part of the time.
    node_share: float | None = None


class Operators(StoredModel):
    before: dict[str, int]
    after: dict[str, int]
    fusions: list[Fusion]
    placements: list[Placement]


class ModelFigures(StoredModel):
    """One of a program's models, for each frame."""

    name: str
    ms: float
    calls: float


class CounterFigures(StoredModel):
    """For each inference. None where the system does not count it."""

    page_faults: float | None = None
    user_ms: float | None = None
    system_ms: float | None = None
    waiting_ms: float | None = None
    involuntary_switches: float | None = None
    # The share of a quota's periods.
    throttled_periods: float | None = None
    # The cores that its threads keep busy just after an inference.
    spinning_cores: float | None = None
    # From the layer pass, on a GPU.
    copies_ms: float | None = None
    kernels_ms: float | None = None


class Measurement(StoredModel):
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
    spikes: int
    fps: float
    cpu_ms: float | None
    import_ms: float | None
    load_ms: float | None
    first_ms: float | None
    peak_memory_mb: float | None
    growth_bytes: float | None
    # The run's metric, in its own unit.
    value: float | None
    throttled_share: float | None
    missed_frames: int | None
    idle_cpu_cores: float | None
    stages_ms: dict[str, float] | None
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
    # Of a program, whose times are those of a frame.
    models: list[ModelFigures] | None = None
    between_models_ms: float | None = None
    counters: CounterFigures | None = None


class LayerGap(StoredModel):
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


class PartGap(StoredModel):
    """A part of a program's frame."""

    # None is the time between the models.
    model: str | None
    baseline_ms: float
    candidate_ms: float
    # The interval of candidate_ms - baseline_ms.
    low_ms: float | None = None
    high_ms: float | None = None
    share: float | None = None


class PhaseGap(StoredModel):
    """A part of a program's run. The steady rate's times are those of one frame."""

    phase: ProgramPhase
    verdict: Verdict
    baseline_ms: float
    candidate_ms: float
    ratio: float
    low: float | None
    high: float | None


class GapPattern(StoredModel):
    """When in a program's run the gap arises, if not in every frame."""

    kind: Literal["stalls", "late", "early", "growing", "end"]
    # The first stall, the first frame of a late gap, or the last one of an early gap.
    frame: int | None = None
    stalls: int | None = None
    # The frames from one stall to the next, where that is regular.
    every: int | None = None
    stall_ms: float | None = None


class Advice(StoredModel):
    """What to change in the same command, so that an inconclusive result may be settled."""

    resume: bool = False
    # In seconds.
    budget: float | None = None
    tolerance: float | None = None


class OperatorGap(StoredModel):
    op: str
    layers: int
    baseline_ms: float
    candidate_ms: float
    share: float | None


class Difference(StoredModel):
    key: str
    baseline: str | None
    candidate: str | None
    source: Literal["setting", "fingerprint"] = "fingerprint"
    # Known to change speed, which is not to say that it did.
    likely: bool = False


OutputKind = Literal["embeddings", "classes", "boxes", "labels", "values"]


class Agreement(StoredModel):
    outputs: Literal["match", "differ", "unchecked"]
    detail: str | None = None
    # What the worst output holds.
    kind: OutputKind | None = None
    # The line of a spec with which outputs that differ this much would pass.
    accept: str | None = None
    # Of embeddings: the lowest cosine similarity between a vector and the baseline's.
    least_cosine: float | None = None
    # Of class scores: the rows, and how many of them have another top class.
    predictions: int | None = None
    changed_predictions: int | None = None
    max_error: float | None = None
    cosine: float | None = None
    # The error's norm over the output's own, for the worst output.
    relative_error: float | None = None
    # The worst output's error by the measure that decided `outputs`, and the bound on that.
    error: float | None = None
    allowed: float | None = None
    top_1: float | None = None
    top_5: float | None = None
    matched_boxes: int | None = None
    boxes: int | None = None


class SideGap(StoredModel):
    metric: str
    verdict: Verdict
    ratio: float
    low: float
    high: float
    baseline: float | None
    candidate: float | None


class HeapState(StoredModel):
    ratio: float
    low: float
    high: float
    # For each inference.
    baseline_page_faults: float | None
    candidate_page_faults: float | None


class HeapStates(StoredModel):
    """The ratio where the allocator keeps freed buffers, and where it gives them back."""

    # They give different verdicts, so the comparison has none.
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
    kind: MechanismKind
    text: str
    baseline: float
    candidate: float
    # What those two figures are.
    figure: str
    # The part of the gap that it accounts for, beyond the mechanisms before it.
    share: float
    # What to try on the slower side.
    advice: str | None = None


class TimeSpent(StoredModel):
    """The part of each side's CPU time that the sampling pass found in some code."""

    name: str
    baseline: float
    candidate: float


class Comparison(StoredModel):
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
    # The two sides' figures in the metric's unit. Of a program, they are those of a frame.
    baseline_value: float | None = None
    candidate_value: float | None = None
    launches: int = 0
    by_totals: bool = False
    # Whether a slowdown past the tolerance is ruled out. None while that is open.
    not_slower: bool | None = None
    heap: HeapStates | None = None
    # The farthest from 1 that the baseline's twin may be.
    noise: float | None = None
    twins_differ: bool = False
    # Either side ran under an emulator, whose times give no verdict.
    emulated: bool = False
    to_settle: str | None = None
    advice: Advice | None = None
    # No larger gap is possible, in either direction and in any phase. It is a share, such as 0.06.
    largest_gap: float | None = None
    # Of a program: the phase that the verdict and the ratio are of, and all that were timed.
    phase: ProgramPhase | None = None
    phases: list[PhaseGap] = []
    pattern: GapPattern | None = None
    # Its figures come from launches that took turns, which the free runs agree with.
    sharpened: bool = False
    scope: str | None = None
    # Their settings differ, and their workers found nothing that does.
    nothing_varied: bool = False
    # The settings that differ with no sign of it in the workers.
    unwitnessed: list[str] = []
    # The generated inputs that have one value throughout, which makes `match` a weak result.
    constant_inputs: list[str] = []
    agreement: Agreement | None = None
    other_gaps: list[SideGap] = []
    parts: list[PartGap] = []
    layers: list[LayerGap] = []
    unexplained_share: float | None = None
    # The gap that the layers' shares are of, where that is far from the timed gap.
    layer_gap_ms: float | None = None
    lined_up_share: float | None = None
    # The layers' ratio, where it clearly points the other way from the timed one.
    contradicting_layers_ratio: float | None = None
    layer_notes: list[str] = []
    operator_changes: dict[str, int] = {}
    differences: list[Difference] = []
    hints: list[str] = []
    mechanisms: list[Mechanism] = []
    # That none was found, or what could not be looked at.
    mechanism_notes: list[str] = []
    by_library: list[TimeSpent] = []
    by_width: list[TimeSpent] = []
    by_symbol: list[TimeSpent] = []


class Effect(StoredModel):
    """In a full matrix: one value of an axis against its baseline value, or two together."""

    workload: str
    settings: dict[str, str]
    ratio: float
    low: float
    high: float
    verdict: Verdict


class Summary(StoredModel):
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
    # Newer versions against the baseline's, under other settings than the baseline's.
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
    """Pasted text is one sample: it has differences and shares, but no interval or verdict."""

    verdict: None = None  # type: ignore[assignment]
    baseline_ms: float | None = None
    candidate_ms: float | None = None
    # What those two are, such as "mean latency".
    measure: str | None = None
    operators: list[OperatorGap] = []
    # The sides whose text gives no unit. Their figures are as written, whatever a field is called.
    without_unit: list[str] = []


class DiffSummary(Summary):
    # A diff has no run folder.
    file_name: ClassVar[str] = ""

    comparisons: list[SerializeAsAny[Comparison]]

    def exit_code(self, check: bool) -> ExitCode:
        # The notes name the results that only one side has.
        is_undecided = check and (self.is_pasted or self.notes)
        return super().exit_code(check) or (ExitCode.UNDECIDED if is_undecided else ExitCode.DONE)
