"""Finds the GPUs that an environment sees, and checks CUDA against them and their driver."""

import os

from matrix.catalogue import (
    load_catalogue,
    major,
    minor,
    newest_release_of,
    requirement_for_release,
    version,
)
from matrix.errors import ConflictFixes, SettingsConflict
from matrix.machine.gpu import Gpu
from matrix.spec.launchers import launcher_of
from matrix.spec.settings import Settings

_TITLES = {"cuda": "CUDA", "cudnn": "cuDNN", "tensorrt": "TensorRT"}


def bundled_driver_version(cuda: str) -> int:
    """Returns the major version of the driver that NVIDIA shipped with a CUDA release."""
    return int(requirement_for_release(load_catalogue()["cuda"]["driver"], minor(cuda)) or 0)


def check_driver(cuda: str, gpu: Gpu, needs_bundled_driver: bool, remedies: ConflictFixes) -> None:
    """Raises a SettingsConflict if the GPU's driver is too old for a CUDA release.

    The CUDA libraries run on any driver of the same major CUDA version. NVIDIA's images require the
    driver of their minor version, which `needs_bundled_driver` selects.
    """
    min_driver = bundled_driver_version(f"{major(cuda)}.0")
    installed = int(major(gpu.driver)) if gpu.driver else None
    if installed and installed < min_driver:
        reason = (
            f"CUDA {cuda} needs driver {min_driver} or later, but the installed driver is "
            f"{gpu.driver}"
        )
        raise SettingsConflict(reason, remedies, "a newer driver")
    if installed and needs_bundled_driver and installed < bundled_driver_version(cuda):
        raise SettingsConflict(
            f"the image of CUDA {cuda} needs driver {bundled_driver_version(cuda)} or later, but "
            f"the installed driver is {gpu.driver}",
            remedies,
            "a newer driver",
        )


def gpu_incompatibility(
    library: str, release: str, architecture: str, compiling: bool = False
) -> str | None:
    """Returns why a release of CUDA, cuDNN or TensorRT does not support a GPU, or else None."""
    tables, name = load_catalogue()[library], f"{_TITLES[library]} {release}"
    # Code that was compiled for the first GPU of a generation also runs on its later GPUs.
    lookup_key = architecture if compiling else f"{major(architecture)}.0"
    release_too_new = version(architecture) < version(
        requirement_for_release(tables["lowest_gpu"], newest_release_of(release)) or "0"
    )
    release_too_old = version(newest_release_of(release)) < version(
        requirement_for_release(tables["first_for_gpu"], lookup_key) or "0"
    )
    if release_too_old and compiling:
        return f"{name} cannot compile for compute capability {architecture}"
    if release_too_old or release_too_new:
        return f"{name} does not support compute capability {architecture}"
    return None


def check_gpus(
    library: str,
    release: str,
    architectures: tuple[str, ...],
    remedies: ConflictFixes,
    compiling: bool = False,
) -> None:
    """Raises a SettingsConflict if the release does not support one of the architectures."""
    for architecture in architectures:
        if reason := gpu_incompatibility(library, release, architecture, compiling):
            raise SettingsConflict(reason, remedies, "another GPU")


def _select_gpus(gpus: tuple[Gpu, ...], names: str) -> tuple[Gpu, ...]:
    """Returns the GPUs that a comma-separated list names by position or UUID.

    Returns all GPUs if no name is recognised, as happens with the name of a MIG slice.
    """
    ids = [name.strip().rpartition("=")[2].partition(":")[0] for name in names.split(",")]
    chosen = [
        gpu
        for gpu_id in ids
        for position, gpu in enumerate(gpus)
        if gpu_id == str(position) or (gpu_id and (gpu.uuid or "").startswith(gpu_id))
    ]
    return tuple(chosen) or gpus


def _worker_variable(settings: Settings, name: str) -> str | None:
    inherits = launcher_of(settings).shares_local_system(settings) and name not in settings.unset
    return settings.env.get(name, os.environ.get(name) if inherits else None)


def visible_gpus(settings: Settings, gpus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """Returns the GPUs that the workers can see, starting with the GPU that they use."""
    passed = settings.gpus or "all"
    gpus = gpus[: int(passed)] if passed.isdecimal() and int(passed) else _select_gpus(gpus, passed)
    if _worker_variable(settings, "CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # CUDA numbers the GPUs from the fastest. The newest GPU is assumed to be the fastest.
        gpus = tuple(sorted(gpus, key=lambda gpu: version(gpu.architecture or "0"), reverse=True))
    if visible := _worker_variable(settings, "CUDA_VISIBLE_DEVICES"):
        gpus = _select_gpus(gpus, visible)
    return gpus[settings.gpu_number :] + gpus[: settings.gpu_number]
