"""Compiles OpenCV for the Python that runs this file.

    build_opencv.py SOURCE PREFIX [NAME=VALUE ...] [-- NAME=VALUE ...]

SOURCE contains `opencv` and, optionally, `opencv_contrib`. The flags after `--` come from the
user. Any of the user's flags that had no effect are written to PREFIX/ignored-flags.json.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from toolchain import job_count, link_cudnn

FALSE = {"", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND"}
TRUE = {"1", "ON", "YES", "TRUE", "Y"}
# If one of these flags has no effect, the model would silently run on the CPU, so the build stops
# before compiling.
ESSENTIAL = ("WITH_CUDA", "WITH_CUDNN", "OPENCV_DNN_CUDA")
# The CMake variable that shows that a flag took effect, for flags where WITH_X does not set HAVE_X.
PROOF = {"WITH_1394": "HAVE_DC1394_2", "WITH_V4L": "HAVE_CAMV4L2", "OPENCV_DNN_CUDA": "HAVE_CUDNN"}


def truth(value: str) -> bool | str:
    upper = value.upper()
    if upper in FALSE or upper.endswith("-NOTFOUND"):
        return False
    return True if upper in TRUE else upper.replace(",", ";")


def ignored_flags(requested: dict[str, str], log: str, variables: str) -> dict[str, str]:
    """Returns why each ignored flag had no effect, judging by CMake's log and CMakeVars.txt."""
    final = dict(line.split("=", 1) for line in variables.splitlines() if "=" in line)
    listing = re.search(r"were not used by the project:\s*\n((?:[ \t]+\S+\n)+)", log)
    unused = listing.group(1).split() if listing else []
    ignored = {}
    for name, value in requested.items():
        proof = PROOF.get(name, "HAVE_" + name[5:] if name.startswith("WITH_") else "")
        if name in unused:
            ignored[name] = "this version of OpenCV has no such flag"
        elif isinstance(truth(value), bool) and truth(final.get(name, "")) != truth(value):
            ignored[name] = f"CMake changed the flag to {final.get(name) or 'OFF'}"
        elif truth(value) is True and proof and not truth(final.get(proof, "")):
            ignored[name] = "the library was not found, or no chosen module uses the library"
    return ignored


def python_flags(prefix: Path) -> dict[str, str]:
    import numpy

    return {
        "PYTHON3_EXECUTABLE": sys.executable,
        "PYTHON_DEFAULT_EXECUTABLE": sys.executable,
        "PYTHON3_INCLUDE_DIR": sysconfig.get_path("include"),
        "PYTHON3_INCLUDE_PATH": sysconfig.get_path("include"),
        "PYTHON3_NUMPY_INCLUDE_DIRS": numpy.get_include(),
        "OPENCV_PYTHON3_INSTALL_PATH": str(prefix / "python"),
    }


def cuda_flags(build: Path) -> dict[str, str]:
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    # conda-forge installs the toolkit under targets/, and cuDNN next to that folder.
    toolkit = next((nvcc.parent.parent for nvcc in home.glob("targets/*/bin/nvcc")), home)
    # OpenCV calls nvcc directly, so CMake's compiler launcher (ccache) would not be used.
    cached_nvcc = build / "cached-nvcc"
    cached_nvcc.write_text(f'#!/bin/sh\nexec ccache "{home}/bin/nvcc" "$@"\n')
    cached_nvcc.chmod(0o755)
    flags = {"CUDA_TOOLKIT_ROOT_DIR": str(toolkit), "CUDA_NVCC_EXECUTABLE": str(cached_nvcc)}
    # Without this flag, FindCUDA assumes that the root has changed and searches for nvcc again.
    flags["CUDA_TOOLKIT_ROOT_DIR_INTERNAL"] = str(toolkit)
    if library := link_cudnn():
        flags["CUDNN_LIBRARY"] = str(library)
        flags["CUDNN_INCLUDE_DIR"] = str(library.parents[1] / "include")
    return flags


def system_packages(prefix: Path) -> list[str]:
    """Returns the Debian packages of the libraries that the build links.

    The final image needs them at run time.
    """
    libraries = [str(path) for path in prefix.rglob("*.so*") if not path.is_symlink()]
    headers = subprocess.check_output(["objdump", "-p", *libraries], text=True)
    needed = {f"*/{name}" for name in re.findall(r"NEEDED\s+(\S+)", headers)}
    owners = subprocess.run(["dpkg", "-S", *needed], capture_output=True, text=True, check=False)
    found = [line for line in owners.stdout.splitlines() if "-linux-gnu/" in line]
    return sorted({line.split(":")[0] for line in found})


def main(arguments: list[str]) -> None:
    source, prefix = Path(arguments[0]), Path(arguments[1])
    split = arguments.index("--")
    defaults = dict(flag.split("=", 1) for flag in arguments[2:split])
    requested = dict(flag.split("=", 1) for flag in arguments[split + 1 :])
    asked = {**defaults, **requested}
    cuda = truth(asked.get("WITH_CUDA", "")) is True
    build = source / "build"
    build.mkdir(exist_ok=True)
    flags = {
        "CMAKE_INSTALL_PREFIX": str(prefix),
        "CMAKE_C_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "ENABLE_CCACHE": "OFF",
        **python_flags(prefix),
        **(cuda_flags(build) if cuda else {}),
        **asked,
    }
    definitions = [f"-D{name}={value}" for name, value in flags.items()]
    configure = subprocess.run(
        ["cmake", "-GNinja", "-S", str(source / "opencv"), "-B", str(build), *definitions],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    print(configure.stdout, flush=True)
    if configure.returncode:
        sys.exit("error: CMake could not configure OpenCV")
    ignored = ignored_flags(asked, configure.stdout, (build / "CMakeVars.txt").read_text())
    for name in ESSENTIAL:
        if name in ignored:
            sys.exit(f"error: {name} had no effect: {ignored[name]}")
    if not re.search(r"To be built:.*\bpython3\b", configure.stdout):
        sys.exit("error: CMake left out the Python bindings; CMake's summary is in the log")

    jobs = job_count(gigabytes_per_job=3 if cuda else 1.5)
    if subprocess.call(["ninja", "-C", str(build), f"-j{jobs}", "install"]):
        sys.exit("error: OpenCV did not compile; the compiler's message is in the log")
    subprocess.check_call(["ccache", "--show-stats"])
    reported = {name: reason for name, reason in ignored.items() if name in requested}
    (prefix / "ignored-flags.json").write_text(json.dumps(reported))
    (prefix / "system-packages.txt").write_text("\n".join(system_packages(prefix)) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
