"""The whole-run keys, which are never axes."""

from typing import Annotated

from pydantic import Field

from matrix.spec.values import (
    Duration,
    Listed,
    Percent,
    Strict,
    Word,
    one_of,
    shaped,
)

METRICS = (
    *("latency", "p99", "jitter", "throughput", "load", "first", "cpu", "memory", "growth"),
    *("energy", "gpu_memory"),
)


class Slurm(Strict):
    shards: Annotated[int, Field(gt=0, le=1000)] | None = None
    partition: Annotated[str, shaped(r"[\w.,-]+", "a partition's name")] | None = None
    account: Word | None = None
    gpus: Word | None = None
    time: Duration | None = None
    exclusive: bool = True
    options: Annotated[
        tuple[Annotated[str, shaped(r"--[^\x00-\x1f]+", "an sbatch option such as --mem=8G")], ...],
        Listed,
    ] = ()


class RunSettings(Strict):
    """The whole-run keys that are plain values."""

    metric: Annotated[str, one_of(*METRICS)] = "latency"
    tolerance: Percent = 0.03
    budget: Duration | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    timeout: Duration = 120.0
    output_tolerance: Percent | None = None
    compare_outputs: bool | None = None
    registry: (
        Annotated[str, shaped(r"\w[\w.:-]*(/[a-z0-9][a-z0-9._-]*)+", "HOST/REPOSITORY")] | None
    ) = None
    slurm: Slurm = Field(default_factory=Slurm)
