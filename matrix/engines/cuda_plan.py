"""The CUDA libraries that are chosen for an environment, and what a runtime needs of them."""

from dataclasses import dataclass, field

from matrix.errors import ConflictFixes


@dataclass(frozen=True)
class CudaRequirements:
    """What a runtime's builds for one release of CUDA ask of the libraries beside them."""

    # As messages name those builds.
    title: str
    # The major versions that they link.
    cudnn: str | None = None
    tensorrt: str | None = None
    # Where the runtime is not pinned: the range that fits, and some releases in it.
    range: str | None = None
    releases: tuple[str, ...] = ()
    other_releases: ConflictFixes = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CudaPlan:
    version: str
    cudnn: str
    architectures: tuple[str, ...]
    runtime: str | None = None
    devel: str | None = None
    conda: tuple[str, ...] = ()
    conda_to_compile: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    tensorrt: str | None = None
    # The engine's wheels for it, where they are built for one CUDA.
    engine_requirements: CudaRequirements | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)

    @property
    def is_installed(self) -> bool:
        """False where the engine's own wheels bring it."""
        return bool(self.runtime or self.conda or self.wheels)

    @property
    def wheel_arguments(self) -> tuple[str, ...]:
        """An image has its own cuBLAS, which the cuDNN wheel's dependency would shadow."""
        return (*(["--no-deps"] if self.runtime else []), *self.wheels)
