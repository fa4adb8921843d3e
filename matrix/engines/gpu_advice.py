"""Defines what an engine says when its runtime leaves a GPU unused."""

from dataclasses import dataclass
from typing import Literal

GpuObstacleKind = Literal[
    "no_access",
    "hidden_by_variable",
    "hidden_by_cpu_wheel",
    "cpu_build",
    "failed_to_start",
    "not_requested",
    "cpu_setting",
]


@dataclass(frozen=True)
class GpuObstacle:
    """One thing that keeps a model off the GPU. Neither text ends with a full stop."""

    kind: GpuObstacleKind
    reason: str
    fix: str


@dataclass(frozen=True)
class GpuAdvice:
    """The fixes for one runtime."""

    # The runtime's name in a sentence.
    title: str
    # How to get a build with CUDA.
    build_fix: str
    # How a program asks for the GPU.
    request_fix: str
    # What to do if CUDA does not start.
    start_fix: str
    # The distributions of the CPU build and of the CUDA build, if both install the same files.
    rival_wheels: tuple[str, str] | None = None

    def for_cpu_build(self, facts: dict[str, str]) -> GpuObstacle:
        """Explains why the runtime that was imported has no CUDA."""
        if self.rival_wheels and all(f"packages.{name}" in facts for name in self.rival_wheels):
            cpu, gpu = self.rival_wheels
            return GpuObstacle(
                "hidden_by_cpu_wheel",
                f"the CPU wheel {cpu} is installed too, and hides {gpu}",
                f"Run `pip uninstall -y {cpu} {gpu}`, and then `pip install {gpu}`",
            )
        return GpuObstacle("cpu_build", f"this {self.title} is built without CUDA", self.build_fix)
