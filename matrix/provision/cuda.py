"""Chooses the releases of CUDA and cuDNN, and where they come from."""

import re
from dataclasses import dataclass
from typing import Any

from matrix.machine.gpu import Gpu
from matrix.provision.catalogue import (
    catalogue,
    gpu_wheel_row,
    major,
    minor,
    version,
    within,
)
from matrix.provision.conflict import Conflict
from matrix.provision.cuda_conflicts import check_hardware, check_opencv, check_wheel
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
        check_wheel(_wheel_release(settings) or needs["releases"], needs, cuda.version, cudnn)
    if opencv:
        check_opencv(opencv, cuda.version, cudnn)
    if major(cudnn) not in known["cudnn"] and not cuda.runtime:
        reason = f"there is no cuDNN {cudnn} for CUDA {cuda.version}"
        raise Conflict(reason, f"cudnn: {known['cudnn'][0]}")
    seen = tuple(sorted({gpu.architecture for gpu in gpus if gpu.architecture}))
    architectures = cuda.arch or seen
    check_hardware(cuda.version, known, gpus, architectures, compiling)
    return _sourced(settings, cuda, CudaPlan(cuda.version, cudnn, architectures), image, compiling)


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
