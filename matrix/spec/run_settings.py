"""Defines the settings that apply to the whole run, and so cannot vary between environments."""

from typing import Annotated

from pydantic import Field

from matrix.spec.inputs import LATEST_GENERATOR
from matrix.spec.traits import SettingInfo
from matrix.spec.values import (
    AsList,
    Duration,
    Percent,
    StrictModel,
    Word,
    matching_pattern,
    one_of,
)

# The values of `metric`. matrix/metrics.py computes each from the samples.
VERDICT_METRICS = (
    *("latency", "p99", "jitter", "throughput", "load", "first"),
    *("cpu", "memory", "gpu_memory", "growth", "energy"),
)


class SlurmConfig(StrictModel):
    """The options of the jobs that `matrix run --slurm` submits."""

    shards: Annotated[
        Annotated[int, Field(gt=0, le=1000)] | None,
        SettingInfo("The number of jobs.", default="One for every four environments"),
    ] = None
    partition: Annotated[
        Annotated[str, matching_pattern(r"[\w.,-]+", "a partition's name")] | None,
        SettingInfo("The Slurm partition to submit the jobs to."),
    ] = None
    account: Annotated[Word | None, SettingInfo("The Slurm account to charge.")] = None
    gpus: Annotated[Word | None, SettingInfo("The GPUs of each job, such as `a100:1`.")] = None
    time: Annotated[Duration | None, SettingInfo("The time limit of each job.")] = None
    exclusive: Annotated[bool, SettingInfo("`false` shares nodes with other jobs.")] = True
    options: Annotated[
        tuple[
            Annotated[
                str, matching_pattern(r"--[^\x00-\x1f]+", "an sbatch option such as --mem=8G")
            ],
            ...,
        ],
        AsList,
        SettingInfo("More options for sbatch."),
    ] = ()


class RunSettings(StrictModel):
    """The settings of the whole run, apart from `models` and `baseline`."""

    metric: Annotated[
        str, one_of(*VERDICT_METRICS), SettingInfo("The metric that the verdict is based on.")
    ] = "latency"
    tolerance: Annotated[
        Percent, SettingInfo("The largest difference that still gets the verdict `same`.")
    ] = 0.03
    budget: Annotated[
        Duration | None,
        SettingInfo(
            "The time limit for measuring. Builds and model loading do not count, but a "
            "program's start-up does. A budget that you set also counts a server's start.",
            default="30 s for each environment and workload",
        ),
    ] = None
    seed: Annotated[
        int,
        Field(ge=0),
        SettingInfo(
            "The random seed for the inputs and for the order in which environments take turns."
        ),
    ] = 0
    input_generator: Annotated[
        int,
        Field(ge=1, le=LATEST_GENERATOR),
        SettingInfo(
            "The version of the rules that generate inputs. Version `1` fills most integer inputs "
            "with one constant instead of varied values."
        ),
    ] = LATEST_GENERATOR
    timeout: Annotated[Duration, SettingInfo("How long to wait for a worker's answer.")] = 120.0
    output_tolerance: Annotated[
        Percent | None,
        SettingInfo("The relative error above which outputs count as different.", default="`0.1%`"),
    ] = None
    compare_outputs: Annotated[
        bool | None,
        SettingInfo(
            "`false` skips the comparison of outputs. `true` compares the outputs even of "
            "different models.",
            default="Compared if the model and the inputs are the same",
        ),
    ] = None
    registry: Annotated[
        Annotated[str, matching_pattern(r"\w[\w.:-]*(/[a-z0-9][a-z0-9._-]*)+", "HOST/REPOSITORY")]
        | None,
        SettingInfo("The repository where built images are shared."),
    ] = None
    slurm: Annotated[
        SlurmConfig, SettingInfo("The options of the jobs that `run --slurm` submits.")
    ] = Field(default_factory=SlurmConfig)
