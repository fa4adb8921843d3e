"""Defines the content of run.json and of the fingerprint files in a run folder."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from matrix.results.samples import ModelOpenings, ProgramPhase, StoredModel
from matrix.spec.run_settings import VERDICT_METRICS
from matrix.spec.values import one_of

FORMAT_VERSION = 1
# The pattern keeps a file name in an untrusted run from pointing outside the run folder.
SafeFileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.=,+-]*$")]


class EnvironmentRecord(StoredModel):
    """One environment's entry in run.json."""

    name: str
    folder: SafeFileName
    launcher: str
    # The flat settings, as reports show them.
    settings: dict[str, str]
    notes: list[str] = []
    image: str | None = None
    # The shard that measures this environment, counted from 1. Every shard measures the baseline.
    shard: int | None = None
    skipped: str | None = None
    # The error message for each workload that failed.
    failures: dict[str, str] = {}
    # The failure had an outside cause, such as a lost connection, so --resume may succeed.
    can_resume: bool = False


class RunManifest(StoredModel):
    """The content of run.json: what the run measures, and how far the run has got."""

    format: Literal[1] = 1
    version: str
    created: str
    spec: str
    # A hash of everything that must stay the same for new samples to be comparable.
    identity: str
    # The digests of the files behind `identity`, so that an error can name the changed file.
    contents: list[str] = []
    baseline: str
    workloads: list[str]
    environments: list[EnvironmentRecord]
    metric: Annotated[str, one_of(*VERDICT_METRICS)] = "latency"
    tolerance: float = Field(0.03, gt=0)
    output_tolerance: float | None = None
    compare_outputs: bool | None = None
    # The run only asks whether a slowdown can be ruled out.
    not_slower: bool = False
    # The run is a quick step in the search for a gap's cause. The run only guides that search, and
    # supports no conclusion.
    screening: bool = False
    # The run checks, in new launches, a gain that a search has predicted.
    confirms_gain: bool = False
    # In an investigation step, the phase of the program that has the gap.
    phase: ProgramPhase | None = None
    # The number of comparisons that share the error rate.
    comparisons: int = Field(1, ge=1)
    shards: int | None = None
    # Set in the folder of a single shard, and None after the shards are merged.
    shard: int | None = None
    seconds: float = 0
    # The part of `seconds` spent on starting workers and loading, which the budget does not count.
    starting_seconds: float = 0
    # True while the run is measuring, so that the flag stays set after a kill.
    interrupted: bool = False
    # The number of samples when the manifest was saved. Fewer on disk means that some are lost.
    samples: int | None = None
    notes: list[str] = []

    @property
    def shard_environments(self) -> list[EnvironmentRecord]:
        """The environments that this shard measures, or all of them in a run without shards."""
        return [
            record
            for record in self.environments
            if not self.shard or record.shard in (None, self.shard)
        ]


class EnvironmentFingerprint(StoredModel):
    """Describes one environment on one workload, as the worker saw the environment."""

    workload: str
    environment: str
    # In a merged run, the baseline has a fingerprint from each shard.
    shard: int | None = None
    # What the worker observed, by dotted key, such as `python.version` or `cgroup.cpus`.
    facts: dict[str, str] = {}
    build_information: str = ""
    # The value of each setting as read from inside the worker, if `facts` does not show the
    # setting's effect.
    witnesses: dict[str, str] = {}
    # Where a server opened its models. A program's launches hold this list themselves.
    openings: list[ModelOpenings] = []
    # The packages that the worker imported.
    loaded: list[str] = []
    hashes: dict[str, str] = {}
    # The model of each stream. A stream is one loop of inferences, and several may run at once.
    models: list[str] = []
    # Descriptions of the inputs, as text for the report.
    inputs: list[str] = []
    # The names of the dynamic input dimensions, if every inference uses the same shapes.
    untested_dimensions: list[str] = []
    # The generated inputs that have one value throughout.
    constant_inputs: list[str] = []
    model_bytes: int | None = None
    # The hash of each model as the spec names the model, before any `precision` conversion.
    originals: list[str] = []
    precision: str | None = None
    precision_tolerance: float | None = None
    # The time to build the TensorRT engines, in this run or in the run that cached them.
    tensorrt_build_ms: float | None = None
    # The names of the machine's NVIDIA GPUs, and whether the environment was given any of them.
    machine_gpus: list[str] = []
    can_reach_gpu: bool = True
    # False if a second run of the baseline gave different outputs.
    repeatable: bool = True
    # The names of the files in outputs/ and graphs/. Each name is a hash of the content.
    outputs: SafeFileName | None = None
    graph: SafeFileName | None = None

    def hashes_of(self, kind: str) -> set[str]:
        """Returns the hashes of the files of one `kind`, which is `model` or `inputs`."""
        return {digest for name, digest in self.hashes.items() if name.startswith(kind)}
