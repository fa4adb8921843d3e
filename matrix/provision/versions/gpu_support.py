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
    """The driver that came with this release."""
    return int(requirement_for_release(load_catalogue()["cuda"]["driver"], minor(cuda)) or 0)


def check_driver(cuda: str, gpu: Gpu, exactly: bool, remedies: ConflictFixes) -> None:
    """CUDA's libraries run on any driver of their major version. Its images ask for the minor."""
    least = bundled_driver_version(f"{major(cuda)}.0")
    found = int(major(gpu.driver)) if gpu.driver else None
    if found and found < least:
        reason = f"CUDA {cuda} needs driver {least} or later, and this one is {gpu.driver}"
        raise SettingsConflict(reason, remedies, "a newer driver")
    if found and exactly and found < bundled_driver_version(cuda):
        raise SettingsConflict(
            f"the image of CUDA {cuda} needs driver {bundled_driver_version(cuda)} or later, "
            "and this one is "
            f"{gpu.driver}",
            remedies,
            "a newer driver",
        )


def gpu_incompatibility(
    library: str, release: str, architecture: str, compiling: bool = False
) -> str | None:
    """Why a release of CUDA, cuDNN or TensorRT does not suit a GPU."""
    tables, name = load_catalogue()[library], f"{_TITLES[library]} {release}"
    # What was compiled for a generation's first GPU runs on its later ones.
    known = architecture if compiling else f"{major(architecture)}.0"
    too_new = version(architecture) < version(
        requirement_for_release(tables["lowest_gpu"], newest_release_of(release)) or "0"
    )
    too_old = version(newest_release_of(release)) < version(
        requirement_for_release(tables["first_for_gpu"], known) or "0"
    )
    if too_old and compiling:
        return f"{name} cannot compile for compute capability {architecture}"
    if too_old or too_new:
        return f"{name} does not support compute capability {architecture}"
    return None


def check_gpus(
    library: str,
    release: str,
    architectures: tuple[str, ...],
    remedies: ConflictFixes,
    compiling: bool = False,
) -> None:
    for architecture in architectures:
        if fault := gpu_incompatibility(library, release, architecture, compiling):
            raise SettingsConflict(fault, remedies, "another GPU")


def _named(gpus: tuple[Gpu, ...], names: str) -> tuple[Gpu, ...]:
    """By position or UUID. A name that is not understood, such as a MIG slice's, leaves all."""
    ids = [name.strip().rpartition("=")[2].partition(":")[0] for name in names.split(",")]
    chosen = [
        gpu
        for wanted in ids
        for position, gpu in enumerate(gpus)
        if wanted == str(position) or (wanted and (gpu.uuid or "").startswith(wanted))
    ]
    return tuple(chosen) or gpus


def _variable(settings: Settings, name: str) -> str | None:
    inherits = launcher_of(settings).shares_local_system(settings) and name not in settings.unset
    return settings.env.get(name, os.environ.get(name) if inherits else None)


def visible_gpus(settings: Settings, gpus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """The GPUs that its workers can see, with the one that they will use first."""
    passed = settings.gpus or "all"
    gpus = gpus[: int(passed)] if passed.isdecimal() and int(passed) else _named(gpus, passed)
    if _variable(settings, "CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # CUDA counts from the fastest, for which the newest is the best guess.
        gpus = tuple(sorted(gpus, key=lambda gpu: version(gpu.architecture or "0"), reverse=True))
    if visible := _variable(settings, "CUDA_VISIBLE_DEVICES"):
        gpus = _named(gpus, visible)
    return gpus[settings.gpu_number :] + gpus[: settings.gpu_number]
