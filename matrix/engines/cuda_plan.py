"""The CUDA libraries that are chosen for an environment, and the versions that a runtime needs."""

from dataclasses import dataclass, field

from matrix.errors import ConflictFixes


@dataclass(frozen=True)
class CudaRequirements:
    """The libraries that a runtime's builds for one CUDA release need."""

    # The name of these builds in messages.
    title: str
    # The major versions of cuDNN and TensorRT that the builds link.
    cudnn: str | None = None
    tensorrt: str | None = None
    # If the runtime's version is not pinned: the range of versions that fit, and some releases in
    # that range.
    range: str | None = None
    releases: tuple[str, ...] = ()
    other_releases: ConflictFixes = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CudaPlan:
    """The CUDA and cuDNN versions of an environment, and the images or packages to install."""

    version: str
    cudnn: str
    architectures: tuple[str, ...]
    runtime: str | None = None
    devel: str | None = None
    conda: tuple[str, ...] = ()
    conda_to_compile: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    tensorrt: str | None = None
    # The requirements of the engine's wheels, if each wheel is built for one CUDA version.
    engine_requirements: CudaRequirements | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)

    @property
    def is_installed(self) -> bool:
        """Whether matrix installs CUDA. False if the engine's wheels install CUDA themselves."""
        return bool(self.runtime or self.conda or self.wheels)

    @property
    def wheel_arguments(self) -> tuple[str, ...]:
        """The installer's arguments for the CUDA wheels.

        A CUDA image already has cuBLAS, which the cuDNN wheel's dependency would shadow, so
        dependencies are not installed there.
        """
        return (*(["--no-deps"] if self.runtime else []), *self.wheels)
