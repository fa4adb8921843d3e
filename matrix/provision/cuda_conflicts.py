"""Refuses a CUDA that the runtime, the driver or the GPU cannot work with."""

from typing import Any

from matrix.machine.gpu import Gpu
from matrix.provision.catalogue import catalogue, first_needed, gpu_wheel_row, major, version
from matrix.provision.conflict import Conflict


def check_wheel(release: str, needs: dict[str, str], cuda: str, cudnn: str) -> None:
    if needs["cuda"] != major(cuda):
        other = gpu_wheel_row("cuda", lambda wanted: wanted == major(cuda))
        fix = f"cuda: {catalogue()['cuda']['majors'][needs['cuda']]['default']}"
        nearest = other and other["suggest"][int(needs["cuda"]) > int(major(cuda))]
        raise Conflict(
            f"onnxruntime-gpu {release} is built for CUDA {needs['cuda']}, not {cuda}",
            f"onnxruntime: {nearest}, or {fix}" if other else fix,
        )
    if needs["cudnn"] != major(cudnn):
        reason = f"onnxruntime-gpu {release} is built for cuDNN {needs['cudnn']}, not {cudnn}"
        raise Conflict(reason, f"cudnn: {needs['cudnn']}")


def check_opencv(opencv: str, cuda: str, cudnn: str) -> None:
    tables = catalogue()["opencv"]

    def compiles(table: str, release: str) -> bool:
        return version(opencv) >= version(first_needed(tables[table], release) or "0")

    if not compiles("first_for_cuda", cuda):
        older = [r for r in catalogue()["cuda"]["images"] if compiles("first_for_cuda", r)]
        raise Conflict(
            f"OpenCV {opencv} does not compile against CUDA {cuda}",
            f"opencv: {first_needed(tables['first_for_cuda'], cuda)}, or cuda: {older[-1]}",
        )
    if not compiles("first_for_cudnn", cudnn):
        raise Conflict(
            f"OpenCV {opencv} does not compile against cuDNN {cudnn}",
            f"opencv: {first_needed(tables['first_for_cudnn'], cudnn)}, or cudnn: 8",
        )


def check_hardware(
    cuda: str,
    known: dict[str, Any],
    gpus: tuple[Gpu, ...],
    architectures: tuple[str, ...],
    compiling: bool,
) -> None:
    majors = catalogue()["cuda"]["majors"].values()
    for driver in {gpu.driver for gpu in gpus if gpu.driver}:
        if int(major(driver)) < known["driver"]:
            older = [row["default"] for row in majors if row["driver"] <= int(major(driver))]
            raise Conflict(
                f"CUDA {cuda} needs driver {known['driver']} or later, and this one is {driver}",
                f"cuda: {older[-1]}" if older else "a newer driver",
            )
    for architecture in architectures:
        if version(architecture) < version(known["lowest_gpu"]):
            fits = [
                r["default"] for r in majors if version(r["lowest_gpu"]) <= version(architecture)
            ]
            raise Conflict(
                f"CUDA {cuda} does not support compute capability {architecture}",
                f"cuda: {fits[-1]}" if fits else "a newer GPU",
            )
        first = first_needed(catalogue()["cuda"]["first_for_gpu"], architecture)
        if compiling and first and version(cuda) < version(first):
            reason = f"CUDA {cuda} cannot compile for compute capability {architecture}"
            raise Conflict(reason, f"cuda: {first}")
