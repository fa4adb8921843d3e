"""Plans how to build OpenCV from source."""

from pathlib import Path

from matrix.catalogue import load_catalogue, nearest_first, version
from matrix.engines.base import is_on
from matrix.engines.cuda_plan import CudaPlan
from matrix.engines.settings import EngineSettings, OpenCVSettings
from matrix.engines.source_builds import (
    PORTABLE_ARCHITECTURE,
    TOOLCHAIN,
    SourceBuild,
    compiler_setup,
    require_literal_flags,
    source_build_title,
)
from matrix.errors import SettingsConflict
from matrix.requirements import format_requirement

# `stages` and `command` need imgcodecs. That module is always built, so that changing those
# settings causes no rebuild.
_MODULES = ("core", "imgproc", "imgcodecs", "dnn", "python3", "python_bindings_generator")
_DEFAULTS = {
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_TESTS": "OFF",
    "BUILD_PERF_TESTS": "OFF",
    "BUILD_opencv_apps": "OFF",
    "WITH_ADE": "OFF",
}
# These flags hold paths on the machine that the flags were copied from. The build sets new paths.
_PATH_FLAGS = (
    *("CMAKE_INSTALL_PREFIX", "OPENCV_EXTRA_MODULES_PATH", "OPENCV_PYTHON3_INSTALL_PATH"),
    *("PYTHON_", "PYTHON2_", "PYTHON3_", "CUDA_TOOLKIT_ROOT_DIR", "CUDNN_INCLUDE", "CUDNN_LIBRARY"),
)
_NEEDED_MODULES = ("BUILD_opencv_python", "BUILD_opencv_python3", "BUILD_opencv_dnn")


def _usable_flags(flags: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    paths = [name for name in flags if name.startswith(_PATH_FLAGS)]
    needed = [name for name in _NEEDED_MODULES if name in flags and not is_on(flags[name])]
    notes = [f"{', '.join(paths)}: replaced by the build's own paths."] if paths else []
    if needed:
        notes.append(
            f"{', '.join(needed)}: left on, because the model is run through the Python bindings. "
            "The C++ libraries under them are compiled as asked."
        )
    return require_literal_flags(
        {k: v for k, v in flags.items() if k not in paths + needed}, "opencv"
    ), notes


def _added_flags_notes(
    user_flags: dict[str, str], defaults: dict[str, str], libraries: list[str]
) -> list[str]:
    """Returns a note that lists what the build adds to the user's flags, if there is anything."""
    added = [
        f"{name}={value}"
        for name, value in defaults.items()
        # BUILD_LIST is extended even if the user has set it.
        if name not in user_flags or (name == "BUILD_LIST" and value != user_flags[name])
    ]
    packages = f", and the Debian packages {', '.join(libraries)}" if libraries else ""
    return (
        [f"Added to your build flags: {' '.join(added)}{packages}."] if user_flags and added else []
    )


def plan_source_build(settings: EngineSettings, cuda: CudaPlan | None) -> SourceBuild:
    opencv = settings.opencv_release
    flags, notes = _usable_flags(opencv.flags)
    with_cuda = is_on(flags.get("WITH_CUDA", "ON" if cuda else "OFF"))
    if with_cuda and not cuda:
        releases = nearest_first(load_catalogue()["cuda"]["images"], "12.4.1")
        fixes = {"cuda": releases, "opencv.flags.WITH_CUDA": ["OFF"]}
        raise SettingsConflict("WITH_CUDA is on but no CUDA is chosen", fixes)
    cuda_off = [n for n in ("WITH_CUDA", "OPENCV_DNN_CUDA") if not is_on(flags.get(n, "ON"))]
    if settings.wants_cuda and cuda_off:
        reason = f"device is cuda but {cuda_off[0]} is off"
        raise SettingsConflict(reason, {f"opencv.flags.{cuda_off[0]}": ["ON"]})
    tables = load_catalogue()["opencv"]
    switched_on = [name for name, value in flags.items() if is_on(value)]
    modules = [
        *_MODULES,
        *opencv.modules,
        *(tables["flag_modules"][name] for name in switched_on if name in tables["flag_modules"]),
        *(name[13:] for name in switched_on if name.startswith("BUILD_opencv_")),
        *flags.pop("BUILD_LIST", "").replace(",", " ").replace(";", " ").split(),
        *(["cudev"] if with_cuda else []),
    ]
    defaults = dict(_DEFAULTS)
    if "all" not in modules:
        defaults["BUILD_LIST"] = ",".join(dict.fromkeys(modules))
    contrib = opencv.contrib or with_cuda or "OPENCV_EXTRA_MODULES_PATH" in opencv.flags
    if contrib:
        defaults["OPENCV_EXTRA_MODULES_PATH"] = "/src/opencv_contrib/modules"
    if cuda and with_cuda:
        defaults |= {"WITH_CUDA": "ON", "WITH_CUDNN": "ON", "OPENCV_DNN_CUDA": "ON"}
        targets = cuda.architectures or (PORTABLE_ARCHITECTURE,)
        if "CUDA_ARCH_BIN" not in flags:
            # With PTX, the image also runs on GPUs that are newer than these.
            defaults["CUDA_ARCH_BIN"] = ",".join(targets)
            defaults["CUDA_ARCH_PTX"] = max(targets, key=version)
            if not cuda.architectures:
                notes.append(
                    "No GPU has reported its compute capability, so OpenCV is compiled for "
                    f"{targets[0]} and later. For an older GPU, set cuda.arch."
                )
    compiler, selection = compiler_setup(opencv)
    libraries = [p for name in switched_on for p in tables["flag_packages"].get(name, [])]
    notes += _added_flags_notes(opencv.flags, defaults, libraries)
    command = (
        *selection,
        *("python", "/opt/matrix/build_opencv.py", "/src", "/opt/matrix/opencv"),
        *(f"{name}={value}" for name, value in defaults.items()),
        "--",
        *(f"{name}={value}" for name, value in sorted(flags.items())),
    )
    toolchain = (*TOOLCHAIN, *compiler, *libraries)
    release, repositories, folders = _source(opencv, contrib)
    cost = tables["core_minutes"]
    architecture_count = len(
        {**defaults, **flags}.get("CUDA_ARCH_BIN", "").replace(",", " ").split()
    )
    minutes = cost["cpu"] + cost["each_architecture"] * architecture_count * with_cuda
    title = source_build_title("OpenCV", opencv, cuda if with_cuda else None)
    return SourceBuild(
        "opencv", title, command, toolchain, release, repositories, folders, tuple(notes), minutes
    )


def _source(
    opencv: OpenCVSettings, contrib: bool
) -> tuple[str | None, dict[str, tuple[str, str]], dict[str, Path]]:
    """Returns the source as (requirement, Git repositories, local folders). Only one is set."""
    names = ["opencv", "opencv_contrib"] if contrib else ["opencv"]
    if opencv.folder:
        root = Path(opencv.folder)
        folders = {"opencv": root, "opencv_contrib": root.parent / "opencv_contrib"}
        if contrib and not folders["opencv_contrib"].is_dir():
            reason = (
                f"this build needs the contrib modules, and {root} has no opencv_contrib next to it"
            )
            raise SettingsConflict(reason, {}, f"a checkout at {folders['opencv_contrib']}")
        return None, {}, {name: folders[name] for name in names}
    if opencv.ref or opencv.repository:
        ref = opencv.ref or opencv.pinned or "HEAD"
        # A commit of the main repository does not exist in contrib, so contrib follows `version`.
        refs = {"opencv": ref, "opencv_contrib": opencv.pinned or ref}
        urls = {name: f"https://github.com/opencv/{name}.git" for name in names}
        urls["opencv"] = opencv.repository or urls["opencv"]
        return None, {name: (urls[name], refs[name]) for name in names}, {}
    # This source distribution contains opencv and opencv_contrib, and comes from the same index as
    # the wheels.
    return format_requirement("opencv-contrib-python-headless", opencv.pinned or "*"), {}, {}
