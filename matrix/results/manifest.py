"""What a run set out to measure, and what it learnt about each environment."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from matrix.results.samples import ProgramPhase, StoredModel
from matrix.spec.run_settings import VERDICT_METRICS
from matrix.spec.values import one_of

FORMAT_VERSION = 1
# These name files in the run folder, so a stranger's run cannot point outside it.
SafeFileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.=,+-]*$")]


class EnvironmentRecord(StoredModel):
    name: str
    folder: SafeFileName
    launcher: str
    # Dotted settings, as reports show them.
    settings: dict[str, str]
    notes: list[str] = []
    image: str | None = None
    # The shard that measures it, from 1. Every shard measures the baseline.
    shard: int | None = None
    skipped: str | None = None
    # By workload.
    failures: dict[str, str] = {}
    # A failure was not its own, so --resume may well measure it.
    can_resume: bool = False


class RunManifest(StoredModel):
    format: Literal[1] = 1
    version: str
    created: str
    spec: str
    # Changes with anything that would make further samples incomparable.
    identity: str
    # The digests of the files in it, to name the one that has changed.
    contents: list[str] = []
    baseline: str
    workloads: list[str]
    environments: list[EnvironmentRecord]
    metric: Annotated[str, one_of(*VERDICT_METRICS)] = "latency"
    tolerance: float = Field(0.03, gt=0)
    output_tolerance: float | None = None
    compare_outputs: bool | None = None
    # It asks only whether a slowdown can be ruled out.
    not_slower: bool = False
    # A step of an investigation that steers its search and concludes nothing.
    screening: bool = False
    # In a step, the phase of a program that has the gap under investigation.
    phase: ProgramPhase | None = None
    # The number of comparisons that share the error rate.
    comparisons: int = Field(1, ge=1)
    shards: int | None = None
    # Set in one shard's own folder, and not once they are merged.
    shard: int | None = None
    seconds: float = 0
    # The part of them that went on starting workers and loading, which no budget counts.
    starting_seconds: float = 0
    # Set while it measures, so that it stays set after a kill.
    interrupted: bool = False
    # How many samples there were when this was saved. Fewer means that some are lost.
    samples: int | None = None
    notes: list[str] = []

    @property
    def shard_environments(self) -> list[EnvironmentRecord]:
        return [
            record
            for record in self.environments
            if not self.shard or record.shard in (None, self.shard)
        ]


class EnvironmentFingerprint(StoredModel):
    """One environment on one workload, as its worker saw it."""

    workload: str
    environment: str
    # In a merged run the baseline has a description from each shard.
    shard: int | None = None
    facts: dict[str, str] = {}
    build_information: str = ""
    # By setting, what the worker read back of it where the facts do not show that.
    witnesses: dict[str, str] = {}
    # The packages that the worker imported.
    loaded: list[str] = []
    hashes: dict[str, str] = {}
    # The model of each lane.
    models: list[str] = []
    inputs: list[str] = []
    untested_dimensions: list[str] = []
    # The generated inputs that have one value throughout.
    constant_inputs: list[str] = []
    model_bytes: int | None = None
    # The hash of each model as the spec names it, before `precision` converts it.
    originals: list[str] = []
    precision: str | None = None
    precision_tolerance: float | None = None
    # What building its TensorRT engines took, in this run or the one that they come from.
    tensorrt_build_ms: float | None = None
    # False where the baseline's twin gave other outputs.
    repeatable: bool = True
    # The hashes that name their files.
    outputs: SafeFileName | None = None
    graph: SafeFileName | None = None

    def hashes_of(self, kind: str) -> set[str]:
        """`kind` is `model` or `inputs`."""
        return {digest for name, digest in self.hashes.items() if name.startswith(kind)}
