"""Chooses where CUDA and cuDNN come from, and refuses releases that cannot work together."""

import re
from dataclasses import dataclass
from typing import Any

from matrix.machine.gpu import Gpu
from matrix.provision.catalogue import catalogue, first_needed, major, minor, version, within
from matrix.provision.conflict import Conflict
from matrix.provision.versions import exact_release
from matrix.spec.cmake import is_on
from matrix.spec.image_settings import Cuda, OnnxRuntime
from matrix.spec.settings import Settings

_FIRST_WHEELS = "11.8"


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

    @property
    def wheel_arguments(self) -> tuple[str, ...]:
        """An image has its own cuBLAS, which the cuDNN wheel's dependency would shadow."""
        return (*(["--no-deps"] if self.runtime else []), *self.wheels)


def uses_gpu_wheel(settings: Settings) -> bool:
    runtime = settings.onnxruntime or OnnxRuntime()
    if settings.engine != "onnxruntime" or runtime.from_source or runtime.wheel:
        return False
    implied = settings.wants_cuda or settings.cuda is not None
    return runtime.variant == "gpu" or (runtime.variant is None and implied)


def gpu_wheel_row(key: str, matches: Any) -> dict[str, str] | None:
    rows: list[dict[str, str]] = catalogue()["onnxruntime"]["gpu"]
    return next((row for row in rows if matches(row[key])), None)


def _wheel_release(settings: Settings) -> str | None:
    if settings.onnxruntime:
        return settings.onnxruntime.pinned
    return None if settings.indexes else exact_release(settings.packages.get("onnxruntime-gpu"))


def _opencv_release(settings: Settings) -> str | None:
    """The release of OpenCV, where it is compiled against CUDA."""
    opencv = settings.opencv
    if not opencv or opencv.wheel or not is_on(opencv.flags.get("WITH_CUDA", "ON")):
        return None
    return opencv.pinned if settings.engine == "opencv" or opencv.from_source else None


def _wheel_needs(settings: Settings) -> dict[str, str] | None:
    """What the onnxruntime-gpu wheel links. Another index may hold other builds."""
    runtime = settings.onnxruntime or OnnxRuntime()
    if not uses_gpu_wheel(settings) or runtime.index:
        return None
    if release := _wheel_release(settings):
        return gpu_wheel_row("releases", lambda releases: within(release, releases))
    wanted = major(settings.cuda.version) if settings.cuda else "12"
    return gpu_wheel_row("cuda", lambda cuda: cuda == wanted)


def plan_cuda(settings: Settings, gpus: tuple[Gpu, ...], compiling: bool) -> CudaPlan | None:
    if not (settings.cuda or settings.wants_cuda):
        return None
    majors = catalogue()["cuda"]["majors"]
    needs = _wheel_needs(settings)
    opencv = _opencv_release(settings)
    old_opencv = bool(opencv and version(opencv) < version("4.10"))
    default = majors[needs["cuda"] if needs else "11" if old_opencv else "12"]["default"]
    cuda = settings.cuda or Cuda(version=default)
    if version(cuda.version) < version("11"):
        reason = f"CUDA {cuda.version} is older than any that can be set up here"
        raise Conflict(reason, "cuda: 11.2, or your own image")
    known = majors.get(major(cuda.version), majors["13"])
    image = catalogue()["cuda"]["images"].get(minor(cuda.version), {})
    usual = "8" if old_opencv else image.get("cudnn", known["cudnn"][0])
    cudnn = settings.cudnn or (needs["cudnn"] if needs else usual)
    if needs:
        _check_wheel(settings, needs, cuda.version, cudnn)
    if opencv:
        _check_opencv(opencv, cuda.version, cudnn)
    if major(cudnn) not in known["cudnn"] and not cuda.runtime:
        reason = f"there is no cuDNN {cudnn} for CUDA {cuda.version}"
        raise Conflict(reason, f"cudnn: {known['cudnn'][0]}")
    seen = tuple(sorted({gpu.architecture for gpu in gpus if gpu.architecture}))
    architectures = cuda.arch or seen
    _check_hardware(cuda.version, known, gpus, architectures, compiling)
    return _sourced(settings, cuda, CudaPlan(cuda.version, cudnn, architectures), image, compiling)


def _check_wheel(settings: Settings, needs: dict[str, str], cuda: str, cudnn: str) -> None:
    release = _wheel_release(settings) or needs["releases"]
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


def _check_opencv(opencv: str, cuda: str, cudnn: str) -> None:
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


def _check_hardware(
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


def _sourced(
    settings: Settings, cuda: Cuda, plan: CudaPlan, image: dict[str, str], compiling: bool
) -> CudaPlan:
    in_venv = settings.launcher == "venv"
    has_wheels = version(cuda.version) >= version(_FIRST_WHEELS)
    without_image = "wheels" if in_venv and has_wheels else "conda-forge"
    source = cuda.source or (without_image if in_venv or settings.base else "image")
    cudnn_wheel = f"nvidia-cudnn-cu{major(cuda.version)}=={plan.cudnn}.*"
    fields: dict[str, Any]
    if source == "image":
        if in_venv or settings.base:
            raise Conflict("a CUDA image is itself the base", "cuda.from: conda-forge")
        fields = _images(settings, cuda, plan.cudnn, image, cudnn_wheel, compiling)
    elif source == "wheels":
        if compiling or not has_wheels:
            reason = f"NVIDIA's wheels start at CUDA {_FIRST_WHEELS} and cannot compile a runtime"
            raise Conflict(reason, "cuda.from: conda-forge")
        toolkit = f"cuda-toolkit[cublas,cudart,cufft,curand,nvrtc]=={cuda.version}.*"
        fields = {"wheels": (toolkit, cudnn_wheel)}
    else:
        is_split = version(cuda.version) >= version("12")
        if compiling and not is_split:
            raise Conflict("conda-forge has no compiler for CUDA 11", "cuda.from: image")
        packages = catalogue()["cuda"]["conda"]
        libraries = packages["run"] if is_split else [f"cudatoolkit={cuda.version}"]
        pins = (f"cuda-version={minor(cuda.version)}", f"cudnn={plan.cudnn}")
        fields = {"conda": (*pins, *libraries), "conda_to_compile": tuple(packages["compile"])}
    return CudaPlan(plan.version, plan.cudnn, plan.architectures, **fields)


def _images(
    settings: Settings,
    cuda: Cuda,
    cudnn: str,
    image: dict[str, str],
    cudnn_wheel: str,
    compiling: bool,
) -> dict[str, Any]:
    if cuda.runtime:
        devel = cuda.devel or cuda.runtime.replace("-runtime-", "-devel-")
        # Only a number in the image's name tells that it has the cuDNN that was asked for.
        own = re.search(r"cudnn(\d*)", cuda.runtime)
        wheels = () if own and settings.cudnn in (None, own[1]) else (cudnn_wheel,)
        return {"runtime": cuda.runtime, "devel": devel if compiling else None, "wheels": wheels}
    if not image:
        releases = list(catalogue()["cuda"]["images"])
        older = [release for release in releases if version(release) <= version(cuda.version)]
        raise Conflict(
            f"the catalogue has no image for CUDA {cuda.version}",
            f"cuda: {(older or releases[:1])[-1]}, or name one: "
            f"cuda: {{version: {cuda.version}, runtime: IMAGE, devel: IMAGE}}",
        )
    patch = cuda.version if cuda.version.count(".") == 2 else image["patch"]
    has_cudnn = cudnn == image["cudnn"]
    prefix = f"nvidia/cuda:{patch}-{image['suffix'] + '-' if has_cudnn else ''}"
    return {
        "runtime": f"{prefix}runtime-ubuntu{image['ubuntu']}",
        "devel": f"{prefix}devel-ubuntu{image['ubuntu']}" if compiling else None,
        "wheels": () if has_cudnn else (cudnn_wheel,),
    }
