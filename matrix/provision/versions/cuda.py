"""Chooses the releases of CUDA and cuDNN for a workload and a machine, and where to get them."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from matrix.catalogue import default_cuda_for, load_catalogue, major, minor, nearest_first, version
from matrix.engines import ENGINES
from matrix.engines.cuda_plan import CudaPlan, CudaRequirements
from matrix.errors import ConflictFixes, SettingsConflict
from matrix.machine.gpu import JETSON, Gpu
from matrix.provision.versions.gpu_support import check_driver, check_gpus, gpu_incompatibility
from matrix.provision.versions.tensorrt import plan_tensorrt
from matrix.spec.image_settings import CudaConfig
from matrix.spec.launchers import launcher_of
from matrix.spec.settings import Settings


@functools.cache
def _releases_near(release: str) -> list[str]:
    """Returns the CUDA releases in the catalogue, nearest to `release` first.

    Releases of the same major version come first. Any other major version starts with its default.
    """
    releases, majors = load_catalogue()["cuda"]["images"], load_catalogue()["cuda"]["majors"]
    return [
        near
        for number in sorted(majors, key=lambda number: abs(int(number) - int(major(release))))
        for start in [minor(release) if number == major(release) else majors[number]["default"]]
        for near in sorted(
            nearest_first((other for other in releases if major(other) == number), start),
            key=lambda other: other != start,
        )
    ]


def _comes_with_engine(settings: Settings) -> bool:
    return settings.runtime.bundles_cuda and not settings.command


def _source(settings: Settings, cuda: CudaConfig) -> str:
    if _comes_with_engine(settings):
        return "engine"
    return cuda.source or launcher_of(settings).default_cuda_source(settings, cuda.version)


def _architectures(cuda: CudaConfig, gpus: tuple[Gpu, ...]) -> tuple[str, ...]:
    return cuda.arch or tuple(gpu.architecture for gpu in gpus[:1] if gpu.architecture)


def _check_machine(
    settings: Settings, cuda: CudaConfig, gpus: tuple[Gpu, ...], compiling: bool
) -> None:
    """Raises a SettingsConflict if the GPU or its driver does not support this CUDA release."""
    remedies = {"cuda": _releases_near(cuda.version)}
    check_gpus("cuda", cuda.version, _architectures(cuda, gpus), remedies, compiling)
    is_image = _source(settings, cuda) == "image"
    for gpu in gpus[:1]:
        # NVIDIA's image needs the machine's driver to be at least the bundled driver, which is the
        # one released with this CUDA version. A data-centre GPU can use an older driver (forward
        # compatibility), but matrix relies on that only if the user chose the release.
        needs_bundled_driver = is_image and not (
            cuda.runtime or (settings.cuda_version and gpu.is_data_centre_gpu)
        )
        sources = (
            {"cuda.from": ["wheels", "conda-forge"]} if settings.cuda_version and is_image else {}
        )
        check_driver(cuda.version, gpu, needs_bundled_driver, {**remedies, **sources})


def plan_cuda(settings: Settings, gpus: tuple[Gpu, ...], compiling: bool) -> CudaPlan | None:
    """Returns the CUDA to install, or None if the environment needs no CUDA.

    `gpus` are the GPUs that the environment can see, starting with the GPU that it uses.
    """
    if not settings.has_cuda:
        return None
    if JETSON in gpus and settings.wants_cuda and not (settings.cuda and settings.cuda.runtime):
        raise SettingsConflict(
            "a Jetson needs JetPack's own CUDA and runtimes, which matrix cannot install",
            otherwise="launcher: host, or an `image` that is built for your JetPack",
        )
    if gpus and settings.gpu_number >= len(gpus):
        reason = (
            f"`device` asks for GPU {settings.gpu_number}, but GPUs are numbered from 0 and the "
            f"environment can see only {len(gpus)}"
        )
        raise SettingsConflict(reason, otherwise=f"device: {settings.device.partition(':')[0]}")
    if not (settings.cuda and settings.cuda.version):
        return _plan_default(settings, gpus, compiling)
    if version(settings.cuda.version) < version("11"):
        reason = f"CUDA {settings.cuda.version} is older than any release that matrix can install"
        raise SettingsConflict(
            reason, {"cuda": list(load_catalogue()["cuda"]["images"])}, "your own image"
        )
    _check_machine(settings, settings.cuda, gpus, compiling)
    return _plan_release(settings, settings.cuda, gpus, compiling)


def _plan_default(settings: Settings, gpus: tuple[Gpu, ...], compiling: bool) -> CudaPlan:
    """Plans the runtime's preferred CUDA release, or else the nearest without a conflict."""
    preferences = (engine.preferred_cuda_versions(settings) for engine in ENGINES.values())
    preferred = next(filter(None, preferences), (default_cuda_for("12"),))
    machine_conflicts: list[SettingsConflict] = []
    runtime_conflicts: list[SettingsConflict] = []
    for release in dict.fromkeys([*preferred, *_releases_near(preferred[0])]):
        cuda, conflicts = (
            (settings.cuda or CudaConfig()).model_copy(update={"version": release}),
            machine_conflicts,
        )
        try:
            _check_machine(settings, cuda, gpus, compiling)
            conflicts = runtime_conflicts
            return _plan_release(settings, cuda, gpus, compiling)
        except SettingsConflict as conflict:
            conflicts.append(conflict)
    if not runtime_conflicts:
        raise SettingsConflict(
            f"no CUDA suits this machine: {machine_conflicts[0]}",
            otherwise=machine_conflicts[0].alternative,
        )
    # Mention the machine's conflict only if another CUDA release would have suited the runtime.
    is_about_cuda = machine_conflicts and gpus and "cuda" in runtime_conflicts[0].remedies
    reason = (
        f"{machine_conflicts[0]}; {runtime_conflicts[0]}"
        if is_about_cuda
        else str(runtime_conflicts[0])
    )
    raise SettingsConflict(reason, runtime_conflicts[0].remedies, runtime_conflicts[0].alternative)


def _choose_cudnn(
    settings: Settings,
    cuda: CudaConfig,
    requirements: CudaRequirements | None,
    architectures: tuple[str, ...],
) -> str:
    majors = load_catalogue()["cuda"]["majors"]
    available = majors.get(major(cuda.version), majors["13"])["cudnn"]
    image = load_catalogue()["cuda"]["images"].get(minor(cuda.version), {})
    preferences = (engine.preferred_cudnn_version(settings) for engine in ENGINES.values())
    preferred = next(filter(None, preferences), image.get("cudnn", available[0]))
    cudnn: str = settings.cudnn or (requirements and requirements.cudnn) or preferred
    exact_releases = load_catalogue()["cudnn"]["suggest"]
    remedies = {
        "cudnn": [*exact_releases, *available] if "." in cudnn else [*available, *exact_releases]
    }
    if requirements and requirements.cudnn and requirements.cudnn != major(cudnn):
        raise SettingsConflict(
            f"{requirements.title} is built for cuDNN {requirements.cudnn}, not {cudnn}", remedies
        )
    for engine in ENGINES.values():
        engine.check_cudnn(settings, cuda.version, cudnn, {"cuda": _releases_near(cuda.version)})
    if cuda.runtime:
        return cudnn
    if major(cudnn) not in available:
        raise SettingsConflict(f"there is no cuDNN {cudnn} for CUDA {cuda.version}", remedies)
    if _source(settings, cuda) == "image" and cudnn == image.get("cudnn"):
        return cudnn
    if cudnn == "9" and any(
        gpu_incompatibility("cudnn", cudnn, architecture) for architecture in architectures
    ):
        cudnn = load_catalogue()["cudnn"]["for_old_gpus"]
    check_gpus("cudnn", cudnn, architectures, remedies)
    return cudnn


def _plan_release(
    settings: Settings, cuda: CudaConfig, gpus: tuple[Gpu, ...], compiling: bool
) -> CudaPlan:
    architectures, remedies = _architectures(cuda, gpus), {"cuda": _releases_near(cuda.version)}
    requirements = settings.runtime.cuda_requirements(
        settings, cuda.version, architectures, remedies
    )
    extra_notes = requirements.notes if requirements else ()
    if _comes_with_engine(settings):
        return CudaPlan(
            cuda.version, "", architectures, engine_requirements=requirements, notes=extra_notes
        )
    # Compile for every visible GPU, because it is uncertain which GPU CUDA will rank first.
    compilable = {
        gpu.architecture
        for gpu in gpus
        if gpu.architecture
        and not gpu_incompatibility("cuda", cuda.version, gpu.architecture, True)
    }
    plan = CudaPlan(
        cuda.version,
        _choose_cudnn(settings, cuda, requirements, architectures),
        cuda.arch or tuple(sorted({*architectures, *compilable}, key=version)),
        tensorrt=plan_tensorrt(settings, cuda.version, requirements, architectures, remedies),
        engine_requirements=requirements,
    )
    plan = replace(plan, **_package_fields(settings, cuda, plan.cudnn, compiling, remedies))
    gpu_architecture = gpus[0].architecture if gpus and compiling else None
    if gpu_architecture and version(gpu_architecture) < min(map(version, plan.architectures)):
        extra_notes += (
            "Code that is compiled for cuda.arch cannot run on this GPU, which has compute "
            f"capability {gpu_architecture}.",
        )
    return replace(plan, notes=(*_notes(settings, plan), *extra_notes))


def _notes(settings: Settings, plan: CudaPlan) -> Iterator[str]:
    """Yields notes on what comes with this CUDA release, and would change together with it."""
    image = load_catalogue()["cuda"]["images"].get(minor(plan.version), {})
    is_catalogue_image = bool(
        plan.runtime and plan.runtime.startswith(f"nvidia/cuda:{image.get('patch')}-")
    )
    cudnn = f"the newest cuDNN {plan.cudnn}"
    if plan.runtime and not plan.wheels:
        # `holds` is the cuDNN release in the image, such as 9.1, if the catalogue knows it.
        cudnn = (
            f"cuDNN {image.get('holds', plan.cudnn)}"
            if is_catalogue_image
            else "the cuDNN of its image"
        )
    included = [] if settings.cudnn else [cudnn]
    if is_catalogue_image:
        included.append(f"Ubuntu {image.get('ubuntu')}")
    if plan.tensorrt and not settings.tensorrt:
        included.append(f"the newest {plan.tensorrt}")
    if included:
        chosen = "" if settings.cuda_version else ", chosen automatically,"
        yield f"CUDA {plan.version}{chosen} comes with {' and '.join(included)}."
    if is_catalogue_image and image.get("retired"):
        yield f"NVIDIA has retired the image of CUDA {plan.version}, and may remove it."


def _package_fields(
    settings: Settings, cuda: CudaConfig, cudnn: str, compiling: bool, other_cuda: ConflictFixes
) -> dict[str, Any]:
    """Returns the fields of CudaPlan that name the images, wheels or conda packages to install."""
    source = _source(settings, cuda)
    cudnn_wheel = f"nvidia-cudnn-cu{major(cuda.version)}=={cudnn}.*"
    sources = {"cuda.from": ["image", "conda-forge", "wheels"]} if settings.cuda else {}
    remedies = {**sources, **other_cuda}
    if source == "image":
        if launcher_of(settings).default_cuda_source(settings, cuda.version) != "image":
            raise SettingsConflict(
                "CUDA can come from an image only when that image is the Docker base image", sources
            )
        return _image_fields(settings, cuda, cudnn, cudnn_wheel, compiling)
    if source == "wheels":
        first_release = load_catalogue()["cuda"]["first_wheels"]
        if compiling or version(cuda.version) < version(first_release):
            reason = f"NVIDIA's wheels start at CUDA {first_release} and cannot compile a runtime"
            raise SettingsConflict(reason, {**remedies, "cuda.from": ["conda-forge", "image"]})
        toolkit = f"cuda-toolkit[cublas,cudart,cufft,curand,nvrtc]=={cuda.version}.*"
        return {"wheels": (toolkit, cudnn_wheel)}
    is_split = version(cuda.version) >= version("12")
    if compiling and not is_split:
        raise SettingsConflict("conda-forge has no compiler for CUDA 11", remedies)
    packages = load_catalogue()["cuda"]["conda"]
    libraries = packages["run"] if is_split else [f"cudatoolkit={cuda.version}"]
    pins = (f"cuda-version={minor(cuda.version)}", f"cudnn={cudnn}")
    return {"conda": (*pins, *libraries), "conda_to_compile": tuple(packages["compile"])}


def _image_fields(
    settings: Settings,
    cuda: CudaConfig,
    cudnn: str,
    cudnn_wheel: str,
    compiling: bool,
) -> dict[str, Any]:
    """Returns the fields of CudaPlan for a CUDA that comes from a Docker image."""
    if cuda.runtime:
        devel = cuda.devel or cuda.runtime.replace("-runtime-", "-devel-")
        # Only a version in the image's name shows that the image has the requested cuDNN.
        cudnn_match = re.search(r"cudnn(\d*)", cuda.runtime)
        wheels = () if cudnn_match and settings.cudnn in (None, cudnn_match[1]) else (cudnn_wheel,)
        return {"runtime": cuda.runtime, "devel": devel if compiling else None, "wheels": wheels}
    image = load_catalogue()["cuda"]["images"].get(minor(cuda.version))
    if not image:
        raise SettingsConflict(
            f"the catalogue has no image for CUDA {cuda.version}; name your own as "
            f"cuda: {{version: {cuda.version}, runtime: IMAGE, devel: IMAGE}}",
            {"cuda": _releases_near(cuda.version)},
        )
    patch = cuda.version if cuda.version.count(".") == 2 else image["patch"]
    has_cudnn = cudnn == image["cudnn"]
    prefix = f"nvidia/cuda:{patch}-{image['suffix'] + '-' if has_cudnn else ''}"
    return {
        "runtime": f"{prefix}runtime-ubuntu{image['ubuntu']}",
        "devel": f"{prefix}devel-ubuntu{image['ubuntu']}" if compiling else None,
        "wheels": () if has_cudnn else (cudnn_wheel,),
    }
