"""The whole-run keys, which are never axes."""

from typing import Annotated

from pydantic import Field

from matrix.spec.inputs import LATEST_GENERATOR
from matrix.spec.traits import About
from matrix.spec.values import (
    Duration,
    Listed,
    Percent,
    Strict,
    Word,
    one_of,
    shaped,
)

# The values of `metric`. matrix/metrics.py computes each from the samples.
VERDICT_METRICS = (
    *("latency", "p99", "jitter", "throughput", "load", "first"),
    *("cpu", "memory", "gpu_memory", "growth", "energy"),
)


class Slurm(Strict):
    shards: Annotated[
        Annotated[int, Field(gt=0, le=1000)] | None,
        About("The number of jobs.", default="One for every four environments"),
    ] = None
    partition: Annotated[
        Annotated[str, shaped(r"[\w.,-]+", "a partition's name")] | None, About("The partition.")
    ] = None
    account: Annotated[Word | None, About("The account.")] = None
    gpus: Annotated[Word | None, About("The GPUs of each job, such as `a100:1`.")] = None
    time: Annotated[Duration | None, About("The time limit of each job.")] = None
    exclusive: Annotated[bool, About("`false` shares nodes with other jobs.")] = True
    options: Annotated[
        tuple[Annotated[str, shaped(r"--[^\x00-\x1f]+", "an sbatch option such as --mem=8G")], ...],
        Listed,
        About("More options for sbatch."),
    ] = ()


class RunSettings(Strict):
    """The whole-run keys that are plain values."""

    metric: Annotated[str, one_of(*VERDICT_METRICS), About("What gives the verdict.")] = "latency"
    tolerance: Annotated[Percent, About("The largest gap that counts as the same.")] = 0.03
    budget: Annotated[
        Duration | None,
        About(
            "The time for measuring. It leaves out builds and a model's loading, but not a "
            "program's start-up.",
            default="30 s for each environment and workload",
        ),
    ] = None
    seed: Annotated[int, Field(ge=0), About("Seeds the inputs and the order of turns.")] = 0
    input_generator: Annotated[
        int,
        Field(ge=1, le=LATEST_GENERATOR),
        About("The version of the rules that generate inputs. `1` keeps most integers constant."),
    ] = LATEST_GENERATOR
    timeout: Annotated[Duration, About("How long a worker may go without answering.")] = 120.0
    output_tolerance: Annotated[
        Percent | None, About("The relative error at which outputs differ.", default="`0.1%`")
    ] = None
    compare_outputs: Annotated[
        bool | None,
        About(
            "`false` skips the comparison of outputs; `true` makes it even between different "
            "models.",
            default="Where model and inputs are the same",
        ),
    ] = None
    registry: Annotated[
        Annotated[str, shaped(r"\w[\w.:-]*(/[a-z0-9][a-z0-9._-]*)+", "HOST/REPOSITORY")] | None,
        About("The repository where built images are shared."),
    ] = None
    slurm: Annotated[Slurm, About("The jobs of `run --slurm`.")] = Field(default_factory=Slurm)
