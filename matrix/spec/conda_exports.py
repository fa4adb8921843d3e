"""Finds the platform on which a conda environment was exported, and the packages of the export that
can be installed on other platforms.
"""

import re
from collections.abc import Iterable, Mapping

from matrix.requirements import ANY_VERSION, conda_build

# For each platform, packages that appear in its exports and in no other platform's exports.
_PLATFORM_MARKERS = {
    "win32": r"vc|vc14_runtime|vs20\d\d_runtime|ucrt",
    "linux x86_64": r"ld_impl_linux-64",
    "linux aarch64": r"ld_impl_linux-aarch64",
    "linux": r"_libgcc_mutex|libgcc-ng|libstdcxx-ng",
    "darwin": r"libcxx|appnope|python\.app",
}
# Packages that the solver adds by itself. Their names and versions vary by platform and channel.
_SOLVER_DEPENDENCY = re.compile(
    r"_.*|ld_impl_.*|.*_(linux|osx|win)-\w+|xorg-.*|xcb-util.*"
    r"|vc|vc14_runtime|vcomp14|vs20\d\d_runtime|ucrt|m2w?(64)?-.*|msys2-.*|icc_rt"
    r"|win_inet_pton|win32_setctime|wincertstore|winpty|win_unicode_console"
    r"|pywin.*|pyreadline3?|pthreads-win32|console_shortcut|powershell_shortcut|menuinst"
    r"|appnope|python\.app|pyobjc.*|khronos-opencl-icd-loader|intel-openmp|llvm-openmp"
    r"|ca-certificates|openssl|bzip2|xz(-.*)?|zlib|zstd|lz4-c|tk|tzdata|sqlite|ncurses|readline"
    r"|expat|icu|krb5|keyutils|alsa-lib|dbus|wayland|jpeg|pthread-stubs|python_abi|blas(-devel)?"
    r"|numpy-base|mkl[-_](fft|random|service|umath)|tbb|anaconda.*"
)
# Native libraries whose version is kept, because the version affects speed.
_NUMERIC_LIBRARY = re.compile(r"mkl|openblas|libopencv|cuda.*|cudnn|nccl|pytorch-cuda")
# A name that starts with "lib" is a system library, apart from these known exceptions.
_SYSTEM_LIBRARY = re.compile(r"lib(?!rosa$|opencv$|cst$|sass$).*")
# Builds that only Anaconda's `defaults` channel has. The hashes identify its usual compilers.
_DEFAULTS_CHANNEL_BUILD = re.compile(
    r"_libgcc_mutex=0\.1=main|numpy-base=|python=3[\d.]+=h[\da-f]+_\d+$"
    r"|.*=.*=.*h(06a4308|5eee18b|7b6447c|d3eb1b0|aa95532|2bbff1b|ecd8cb5)_"
)


def exported_platform(packages: Iterable[str]) -> str | None:
    """Returns the export's `sys.platform`, followed by the processor if the packages show it."""
    names = list(packages)
    platforms = (
        platform
        for platform, marker in _PLATFORM_MARKERS.items()
        if any(re.fullmatch(marker, name) for name in names)
    )
    return next(platforms, None)


def uses_defaults_channel(channels: set[str], lines: list[str]) -> bool:
    """Returns whether an export pins builds from Anaconda's `defaults` channel."""
    if any(map(_DEFAULTS_CHANNEL_BUILD.match, lines)):
        return True
    is_export = (
        exported_platform(line.partition("=")[0] for line in lines if "=" in line) is not None
    )
    has_defaults = any(re.search(r"^defaults$|pkgs/main", name) for name in channels)
    return is_export and has_defaults and not any("conda-forge" in name for name in channels)


def portable_packages(packages: Mapping[str, str]) -> dict[str, str]:
    """Returns the packages without build strings and system libraries.

    The choice of BLAS library, and the choice between a CPU and a CUDA build, are kept.
    """
    portable = {}
    for name, specifier in packages.items():
        release, build = conda_build(specifier)
        if name in ("blas", "libblas"):
            if library := re.search(r"mkl|openblas|blis|netlib", build):
                portable["libblas"] = f"=*=*{library[0]}"
        elif _SOLVER_DEPENDENCY.fullmatch(name) or (
            _SYSTEM_LIBRARY.fullmatch(name) and "py" not in build
        ):
            continue
        elif not build:
            portable[name] = specifier
        elif "py" in build and (variant := re.search(r"cpu|cuda", build)):
            portable[name] = f"={release}=*{variant[0]}*"
        else:
            portable[name] = (
                f"={release}" if "py" in build or _NUMERIC_LIBRARY.fullmatch(name) else ANY_VERSION
            )
    return portable
