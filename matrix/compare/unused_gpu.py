"""Explains why a model ran on the CPU of a machine that has a GPU, and what to change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrix.engines import ENGINES, engine_of_fingerprint
from matrix.engines.gpu_advice import GpuObstacle
from matrix.results.manifest import EnvironmentFingerprint

_SUPPORT = re.compile(r"program\.(.*)\.cuda_support")
ON_CUDA = re.compile(r"(?i)cuda|tensorrt")
CUDA_FALLBACK = re.compile(r"(?i)asked for (?:cuda|\w*tensorrt)\w* and ran on the CPU: (.*)\.")
_NO_ACCESS = GpuObstacle(
    "no_access",
    "the container was given no GPU",
    "Add `--gpus all` to `docker run`, `gpus: all` to the Compose service, or `nvidia.com/gpu: 1` "
    "to the limits in a manifest",
)


@dataclass(frozen=True)
class UnusedGpu:
    """The models that ran on the CPU for the same reasons, beside an NVIDIA GPU."""

    gpu: str
    models: tuple[str, ...]
    # Everything that keeps the models off the GPU. Each obstacle must be removed.
    obstacles: tuple[GpuObstacle, ...]
    asked_for_cuda: bool = False

    @property
    def event(self) -> str:
        """The sentences that follow the models' names in a report."""
        reasons = ", and ".join(obstacle.reason for obstacle in self.obstacles)
        fixes = "".join(f" {obstacle.fix}." for obstacle in self.obstacles if obstacle.fix)
        start = "asked for CUDA and ran" if self.asked_for_cuda else "ran"
        return f"{start} on the CPU although the machine has a GPU ({self.gpu}): {reasons}.{fixes}"


def installation_obstacles(support: str, facts: dict[str, str]) -> Iterator[GpuObstacle]:
    """Yields what keeps a runtime off a GPU that it can reach.

    `support` is the runtime's `cuda_support` fact.
    """
    name, _, state = support.partition(": ")
    advice = ENGINES[name].gpu_advice if name in ENGINES else None
    hidden = facts.get("env.CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden:
        yield GpuObstacle(
            "hidden_by_variable", "CUDA_VISIBLE_DEVICES hides every GPU", "Unset that variable"
        )
    if advice and state == "not built":
        yield advice.for_cpu_build(facts)
    elif advice and state != "built" and not hidden:
        yield GpuObstacle("failed_to_start", f"{name} has CUDA, but {state}", advice.start_fix)


def _program_obstacles(side: EnvironmentFingerprint, model: str) -> Iterator[GpuObstacle]:
    support = side.facts[f"program.{model}.cuda_support"]
    found = list(installation_obstacles(support, side.facts))
    if not side.can_reach_gpu:
        # CUDA cannot start without a GPU, so that failure says nothing more.
        found = [_NO_ACCESS, *(other for other in found if other.kind != "failed_to_start")]
    yield from found
    fallback = CUDA_FALLBACK.fullmatch(side.facts.get(f"program.{model}.fallback", ""))
    engine = ENGINES.get(support.partition(": ")[0])
    if found or not (engine and engine.gpu_advice):
        return
    if fallback:
        reason, _, fix = fallback[1].partition(". ")
        yield GpuObstacle("failed_to_start", reason, fix)
    else:
        yield GpuObstacle(
            "not_requested", "the program never asks for the GPU", engine.gpu_advice.request_fix
        )


def find_unused_gpu(side: EnvironmentFingerprint) -> list[UnusedGpu]:
    """Returns why an environment's models did not use the machine's GPU, if it has one."""
    if not side.machine_gpus:
        return []
    facts, gpu = side.facts, ", ".join(dict.fromkeys(side.machine_gpus))
    providers = [value for key, value in facts.items() if key.rpartition(".")[2] == "provider"]
    uses_gpu = any(map(ON_CUDA.match, providers))
    groups: dict[UnusedGpu, list[str]] = {}
    for model in (match[1] for match in map(_SUPPORT.fullmatch, facts) if match):
        obstacles = tuple(_program_obstacles(side, model))
        # A program that uses the GPU for other models keeps this one on the CPU by choice.
        if obstacles and not (uses_gpu and obstacles[0].kind == "not_requested"):
            asked = CUDA_FALLBACK.fullmatch(facts.get(f"program.{model}.fallback", ""))
            groups.setdefault(UnusedGpu(gpu, (), obstacles, bool(asked)), []).append(model)
    engine = engine_of_fingerprint(facts)
    is_bare_model = not any(key.startswith("program.") for key in facts)
    if is_bare_model and engine and engine.gpu_advice and not uses_gpu:
        setting = GpuObstacle("cpu_setting", "`device` is the CPU", "Set `device: cuda`")
        return [UnusedGpu(gpu, (side.workload,), (setting,))]
    return [replace(unused, models=tuple(models)) for unused, models in groups.items()]
