"""Refuses a CUDA, cuDNN or TensorRT that the driver or the GPU cannot work with."""

from matrix.catalogue import (
    catalogue,
    first_needed,
    major,
    minor,
    newest,
    version,
)
from matrix.errors import Conflict, Remedies
from matrix.machine.gpu import Gpu

_TITLES = {"cuda": "CUDA", "cudnn": "cuDNN", "tensorrt": "TensorRT"}


def driver_for(cuda: str) -> int:
    """The driver that came with this release."""
    return int(first_needed(catalogue()["cuda"]["driver"], minor(cuda)) or 0)


def check_driver(cuda: str, gpu: Gpu, exactly: bool, remedies: Remedies) -> None:
    """CUDA's libraries run on any driver of their major version. Its images ask for the minor."""
    least = driver_for(f"{major(cuda)}.0")
    found = int(major(gpu.driver)) if gpu.driver else None
    if found and found < least:
        reason = f"CUDA {cuda} needs driver {least} or later, and this one is {gpu.driver}"
        raise Conflict(reason, remedies, "a newer driver")
    if found and exactly and found < driver_for(cuda):
        raise Conflict(
            f"the image of CUDA {cuda} needs driver {driver_for(cuda)} or later, and this one is "
            f"{gpu.driver}",
            remedies,
            "a newer driver",
        )


def gpu_fault(library: str, release: str, architecture: str, compiling: bool = False) -> str | None:
    """Why a release of CUDA, cuDNN or TensorRT does not suit a GPU."""
    tables, name = catalogue()[library], f"{_TITLES[library]} {release}"
    # What was compiled for a generation's first GPU runs on its later ones.
    known = architecture if compiling else f"{major(architecture)}.0"
    too_new = version(architecture) < version(
        first_needed(tables["lowest_gpu"], newest(release)) or "0"
    )
    too_old = version(newest(release)) < version(
        first_needed(tables["first_for_gpu"], known) or "0"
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
    remedies: Remedies,
    compiling: bool = False,
) -> None:
    for architecture in architectures:
        if fault := gpu_fault(library, release, architecture, compiling):
            raise Conflict(fault, remedies, "another GPU")
