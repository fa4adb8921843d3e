"""What must be installed for an environment. Run-time settings play no part in it."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from matrix.catalogue import catalogue, default_base, minor
from matrix.errors import Conflict
from matrix.machine.gpu import Gpu
from matrix.provision.versions.cuda import CudaPlan, plan_cuda
from matrix.provision.versions.gpu_wheels import releases_near, uses_gpu_wheel
from matrix.provision.versions.python_and_numpy import (
    choose_python,
    exact_release,
    has_wheel,
    is_numpy_1,
    numpy_range,
    numpy_requirement,
)
from matrix.provision.versions.source_builds import SourceBuild, plan_onnxruntime, plan_opencv
from matrix.spec.cmake import is_on
from matrix.spec.image_settings import OnnxRuntime, OpenCV, Python, Released
from matrix.spec.packages import ANY, CONDA, requirement
from matrix.spec.settings import Settings

# The import name of each runtime, and the distributions that provide it.
RUNTIME_MODULES = {"onnxruntime": "onnxruntime", "opencv": "cv2", "openvino": "openvino"}
_OPENCV_WITH_WINDOWS = ("opencv-python", "opencv-contrib-python")
PROVIDERS = {
    "onnxruntime": (
        *("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-directml"),
        "conda:onnxruntime",
    ),
    "opencv": (
        *("opencv-python-headless", "opencv-contrib-python-headless", *_OPENCV_WITH_WINDOWS),
        *("conda:opencv", "conda:py-opencv"),
    ),
    "openvino": ("openvino", "conda:openvino"),
}


@dataclass(frozen=True)
class Install:
    """One layer of an image."""

    module: str
    requirements: tuple[str, ...]
    wheel: str | None = None
    binary: str | None = None

    def arguments(self, wheel_folder: str | None = None) -> list[str]:
        wheels = [self.wheel] if self.wheel else []
        if wheel_folder:
            wheels = [f"{wheel_folder}/{Path(wheel).name}" for wheel in wheels]
        # Without a wheel the installer would compile for an hour and then fail.
        binary = ["--only-binary", self.binary] if self.binary else []
        return [*binary, *wheels, *self.requirements]


@dataclass(frozen=True)
class Recipe:
    base: str
    python: str | None
    python_source: str
    conda: tuple[str, ...]
    channels: tuple[str, ...]
    numpy: str | None
    installs: tuple[Install, ...]
    indexes: tuple[str, ...]
    apt: tuple[str, ...]
    cuda: CudaPlan | None
    compiles: tuple[SourceBuild, ...]
    # Other distributions of a runtime, which a package's own needs must not bring in over it.
    excluded: tuple[str, ...] = ()

    @property
    def wheels(self) -> dict[str, Path]:
        return {Path(i.wheel).name: Path(i.wheel) for i in self.installs if i.wheel}

    @property
    def toolchain(self) -> list[str]:
        return sorted({*self.apt, *(name for build in self.compiles for name in build.toolchain)})

    @property
    def notes(self) -> list[str]:
        chosen = [
            f"Its CUDA also chooses its runtime, the newest {line}, unless you pin one."
            for install in self.installs
            for line in install.requirements
            if re.match(r"onnxruntime-gpu[<>]", line)
        ]
        with_cuda = self.cuda.notes if self.cuda else ()
        return [*with_cuda, *chosen, *(note for build in self.compiles for note in build.notes)]


def _runtimes(settings: Settings) -> dict[str, Released]:
    """The runtimes that a setting asks for, or that the work needs and no package provides."""
    needed = set() if settings.command else {settings.engine}
    if settings.stages and any(":" not in step for step in settings.stages.steps.values()):
        needed.add("opencv")
    runtimes: dict[str, Released] = {}
    for name, default in (("onnxruntime", OnnxRuntime), ("opencv", OpenCV), ("openvino", Released)):
        provided = settings.packages.keys() & PROVIDERS[name]
        if getattr(settings, name) or (name in needed and not provided):
            runtimes[name] = getattr(settings, name) or default()
    return runtimes


def _compiles_opencv(settings: Settings, opencv: Released | None) -> bool:
    if not isinstance(opencv, OpenCV) or opencv.wheel:
        return False
    # OpenCV's wheels have no CUDA.
    needs_cuda = settings.engine == "opencv" and (settings.wants_cuda or settings.cuda is not None)
    return opencv.from_source or needs_cuda or is_on(opencv.flags.get("WITH_CUDA"))


def _wheel_install(settings: Settings, name: str, numpy: str, cuda: CudaPlan | None) -> Install:
    runtime = _runtimes(settings)[name]
    module, wanted = RUNTIME_MODULES[name], runtime.pinned or ANY
    if runtime.wheel:
        return Install(module, (numpy,), wheel=runtime.wheel)
    if isinstance(runtime, OpenCV):
        package = f"opencv{'-contrib' if runtime.contrib else ''}-python-headless"
    elif name == "openvino":
        package = name
    elif uses_gpu_wheel(settings):
        package = "onnxruntime-gpu"
        wanted = (cuda and cuda.onnxruntime_range) or wanted
    else:
        assert isinstance(runtime, OnnxRuntime)
        implied = "openvino" if settings.device.lower().startswith("openvino") else "cpu"
        if settings.wants_cuda and settings.engine == name:
            reason = f"the {runtime.variant} wheel has no CUDA"
            raise Conflict(reason, {"onnxruntime.variant": ["gpu"]})
        package = f"onnxruntime-{runtime.variant or implied}".removesuffix("-cpu")
    return Install(module, (requirement(package, wanted), numpy), binary=package)


def _check_listed_runtime(settings: Settings, packages: dict[str, str]) -> None:
    """A runtime under `packages` must have CUDA where the device is CUDA."""
    listed = packages.keys() & set(PROVIDERS.get(settings.engine, ()))
    has_cuda = any(name == "onnxruntime-gpu" or name.startswith(CONDA) for name in listed)
    if settings.wants_cuda and listed and not has_cuda and not settings.command:
        same = exact_release(packages[min(listed)])
        others = releases_near(same) if settings.engine == "onnxruntime" else []
        remedies = {settings.engine: [same or "latest", *others, "latest"]}
        raise Conflict(f"{min(listed)} under packages has no CUDA", remedies)


def _releases(
    settings: Settings, wheels: dict[str, Released], packages: dict[str, str], cuda: CudaPlan | None
) -> dict[str, str | None]:
    """The release of each runtime that comes as a wheel, where it is known."""
    releases = {name: runtime.pinned for name, runtime in wheels.items()}
    for name, providers in PROVIDERS.items():
        for provider in packages.keys() & providers:
            releases[name] = None if CONDA in provider else exact_release(packages[provider])
    if cuda and cuda.onnxruntime_releases and "onnxruntime" in wheels:
        # With a range to choose from, the installer takes the newest that suits a given Python.
        asked = (settings.python or Python()).version
        fitting = [
            name for name in cuda.onnxruntime_releases if has_wheel("onnxruntime", name, asked)
        ]
        releases["onnxruntime"] = (fitting or cuda.onnxruntime_releases)[-1]
    return releases


def _held(install: Install) -> str:
    """The requirement that keeps an installed runtime as it is."""
    if not install.wheel:
        return install.requirements[0]
    name, release = [*Path(install.wheel).name.split("-"), ""][:2]
    return f"{canonicalize_name(name)}=={release}"


def _excluded(
    runtimes: Iterable[str], installs: list[Install], listed: set[str]
) -> tuple[str, ...]:
    """Every distribution of a runtime writes to the same folder, so only the chosen may come."""
    chosen = listed | {re.split(r"[^\w.-]", _held(install))[0] for install in installs}
    return tuple(
        name
        for runtime, names in PROVIDERS.items()
        if runtime in runtimes or listed.intersection(names)
        for name in names
        if name not in chosen and not name.startswith(CONDA)
    )


def _system_packages(settings: Settings, packages: dict[str, str]) -> tuple[str, ...]:
    needed = ["libgl1", "libglib2.0-0"] if packages.keys() & _OPENCV_WITH_WINDOWS else []
    if settings.launcher == "docker":
        has_own_browser = settings.browser and settings.browser.program
        needed += ["chromium"] * (settings.in_browser and not has_own_browser)
        needed += ["intel-opencl-icd", "ocl-icd-libopencl1"] * ("GPU" in settings.intel_devices)
    return tuple(sorted({*settings.apt, *needed}))


def plan_recipe(settings: Settings, gpus: tuple[Gpu, ...]) -> Recipe:
    runtimes = _runtimes(settings)
    compiled = {name for name, runtime in runtimes.items() if runtime.from_source}
    if _compiles_opencv(settings, runtimes.get("opencv")):
        compiled.add("opencv")
    if compiled and settings.launcher == "venv":
        reason = f"{min(compiled)} must be compiled for this, which is done in an image"
        raise Conflict(reason, {"launcher": ["docker"]}, "a wheel that you built")
    cuda = plan_cuda(settings, gpus, compiling=bool(compiled))
    # A runtime's own setting beats its line in a requirements file.
    replaced = {provider for name in runtimes for provider in PROVIDERS[name]}
    packages = {k: v for k, v in sorted(settings.packages.items()) if k not in replaced}
    _check_listed_runtime(settings, packages)
    wheels = {name: runtime for name, runtime in runtimes.items() if name not in compiled}
    releases = _releases(settings, wheels, packages, cuda)
    python = settings.python or Python()
    pinned_numpy = packages.pop("numpy", None)
    allowed = numpy_range(releases, pinned_numpy or packages.get("conda:numpy"), python.version)
    if "opencv" in compiled:
        # Bindings before 4.10 do not compile against NumPy 2.
        old = numpy_range({"opencv": runtimes["opencv"].pinned}, None, python.version) == "<2"
        allowed = "<2" if old else allowed
    numpy = numpy_requirement(pinned_numpy, allowed)
    has_cuda_image = bool(cuda and cuda.runtime)
    release = _python_release(settings, releases, numpy, has_cuda_image)
    installs = [_wheel_install(settings, name, numpy, cuda) for name in wheels]
    from_index = [requirement(k, v) for k, v in packages.items() if not k.startswith(CONDA)]
    excluded = _excluded(runtimes, installs, set(packages)) if from_index else ()
    if from_index:
        # The runtimes are named again, or a package's own needs could replace them.
        held = map(_held, installs)
        installs.append(Install("sys", (*from_index, *held, numpy)))
    conda = [
        name.removeprefix(CONDA) + ("" if wanted == ANY else f"{'=' * wanted[0].isdigit()}{wanted}")
        for name, wanted in packages.items()
        if name.startswith(CONDA)
    ]
    if (conda or python.source == "conda-forge") and (release or "conda:python" not in packages):
        conda.insert(0, f"python={release or catalogue()['default_python']}")
    builds = [plan_opencv(settings, cuda)] if "opencv" in compiled else []
    if "onnxruntime" in compiled:
        builds.append(plan_onnxruntime(settings.onnxruntime or OnnxRuntime(), cuda))
    own_python = release if python.source in (None, "system") and not conda else None
    return Recipe(
        base=(cuda.runtime if cuda else None) or settings.base or default_base(own_python),
        python=release,
        python_source=python.source or "any",
        conda=tuple(conda),
        channels=tuple(dict.fromkeys([*settings.channels, "conda-forge"])),
        numpy=numpy if installs or builds or pinned_numpy or settings.in_browser else None,
        installs=tuple(installs),
        indexes=(*(r.index for r in runtimes.values() if r.index), *settings.indexes),
        apt=_system_packages(settings, packages),
        cuda=cuda,
        compiles=tuple(builds),
        excluded=excluded,
    )


def _python_release(
    settings: Settings, releases: dict[str, str | None], numpy: str, has_cuda_image: bool
) -> str | None:
    if settings.interpreter:
        return None
    python = settings.python or Python()
    here = "{}.{}".format(*sys.version_info)
    is_this_python = settings.launcher == "venv" and python.source != "conda-forge"
    usual = here if is_this_python else catalogue()["default_python"]
    release = choose_python(releases, is_numpy_1(numpy), python.version, usual)
    # Each Ubuntu has a Python of its own, which would then vary with CUDA.
    return release or (minor(usual) if has_cuda_image and python.source != "system" else None)
