"""Collects the fingerprint: the facts about a worker's environment that can change its speed."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path
from typing import Iterable

from . import emulation, hardware, system
from .system import read_field, read_text
from .thread_pools import pool_facts

_VARIABLES = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|VECLIB|TBB|NUMEXPR|NPY|OPENCV|ORT|OV|ONEDNN|DNNL|CUDNN|CUBLAS"
    r"|MALLOC|MIMALLOC|TCMALLOC)_.*|CUDA_(?!HOME|VERSION|PATH).*|NVIDIA_TF32_OVERRIDE"
    r"|GLIBC_TUNABLES|LD_PRELOAD|LD_LIBRARY_PATH|PYTHON(MALLOC|OPTIMIZE|DEVMODE|TRACEMALLOC)"
)
_LIBRARIES = re.compile(
    r"lib(\w*blas\w*|lapack|blis|mkl\w*|i?omp5?|gomp|tbb\w*|dnnl|ipp\w*|jemalloc|tcmalloc\w*"
    r"|mimalloc|stdc\+\+|opencv_(core|dnn|world)|onnxruntime\w*|openvino|OpenCL"
    r"|cu(da|dart|dnn|fft|rand)|nvinfer|nvrtc)(?=[-.])"
)
_INSTALLERS = ("pip", "setuptools", "wheel", "uv")
_CPU_FEATURES = re.compile(r"sse4_\d|avx\w*|fma|f16c|amx\w*|asimd\w*|neon|sve\w*|bf16|i8mm")


def file_hash(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def _wsl_version(release: str) -> str:
    if "microsoft-standard" in release or "WSL2" in release:
        return "WSL2"
    return "WSL1" if "Microsoft" in release else "no"


def _selected_option(path: str) -> str:
    """Returns the bracketed option of a kernel setting such as `always [madvise] never`."""
    match = re.search(r"\[(\w+)\]", read_text(path))
    return match.group(1) if match else ""


def machine_facts() -> dict[str, str]:
    """Returns the facts about the system, the CPU and the limits. Unknown facts are left out."""
    cpuinfo, status = read_text("/proc/cpuinfo"), read_text("/proc/self/status")
    features = (read_field(cpuinfo, "flags") or read_field(cpuinfo, "Features")).split()
    quota, limit = system.cpu_quota(), system.memory_limit()
    distribution = re.search(r'PRETTY_NAME="(.*)"', read_text("/etc/os-release"))
    shm = shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0
    facts = {
        "os": distribution.group(1) if distribution else platform.system(),
        "kernel": platform.release(),
        "wsl": _wsl_version(platform.release()),
        "vm": {True: "yes", False: "no", None: ""}[hardware.is_virtual()],
        "emulator": emulation.detect_emulator() or "",
        "libc": " ".join(platform.libc_ver()).strip(),
        "cpu.architecture": platform.machine(),
        "cpu.model": hardware.processor_name(),
        "cpu.count": str(os.cpu_count()),
        "cpu.features": " ".join(sorted(filter(_CPU_FEATURES.fullmatch, features))),
        "cpu.governor": read_text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        "ssbd": system.ssbd_state(),
        "speculation.indirect_branch": read_field(status, "SpeculationIndirectBranch"),
        "seccomp": {"0": "off", "1": "strict", "2": "filter"}.get(
            read_field(status, "Seccomp"), ""
        ),
        "cgroup.cpus": f"{quota[0]:g}" if quota else "unlimited",
        "cgroup.memory": f"{limit // 2**20}m" if limit else "unlimited",
        "shm": f"{shm // 2**20}m" if shm else "",
        "affinity": ",".join(map(str, system.allowed_cores() or [])),
        "huge_pages": _selected_option("/sys/kernel/mm/transparent_hugepage/enabled"),
    }
    return {key: value for key, value in facts.items() if value}


def variable_facts(extra_names: Iterable[str]) -> dict[str, str]:
    """Returns the environment variables that are known to affect speed, and `extra_names`."""
    names = {*extra_names, *filter(_VARIABLES.fullmatch, os.environ)}
    return {f"env.{name}": os.environ[name] for name in names if name in os.environ}


def process_facts(memory_maps: str | None = None) -> dict[str, str]:
    """Returns the Python version, the number of threads and the loaded numerical libraries.

    With `memory_maps`, the facts are about the processes that have those maps.
    """
    facts = {
        "python.version": platform.python_version(),
        "python.compiler": platform.python_compiler().strip(),
    }
    if not memory_maps and (threads := read_field(read_text("/proc/self/status"), "Threads")):
        facts["threads.process"] = threads
    if not memory_maps:
        facts.update(pool_facts(read_text("/proc/self/maps")))
    return {**facts, **library_facts(memory_maps or read_text("/proc/self/maps"))}


def library_facts(memory_maps: str) -> dict[str, str]:
    """Returns the numerical libraries in the text of a process's `maps` file."""
    paths = sorted({line.split()[-1] for line in memory_maps.splitlines() if line})
    matches = filter(None, (_LIBRARIES.match(os.path.basename(path)) for path in paths))
    return {f"libraries.{match.group()}": match.string for match in matches}


def installed_packages(other_maps: str | None = None) -> tuple[dict[str, str], list[str]]:
    """Returns every installed package's version, and the names of the imported packages.

    With `other_maps`, the names are for the processes that have those memory maps. The maps show
    only native code, so every package without native code then counts as imported.
    """
    imported = set() if other_maps else {name.partition(".")[0] for name in list(sys.modules)}
    # setuptools makes every Python import this module at start-up.
    imported.discard("_distutils_hack")
    memory_maps = other_maps or read_text("/proc/self/maps")
    versions: dict[str, str] = {}
    loaded = []
    for distribution in metadata.distributions():
        package_metadata = distribution.metadata
        name = re.sub(r"[-_.]+", "-", package_metadata["Name"] or "").lower()
        if not name or f"packages.{name}" in versions:
            continue
        versions[f"packages.{name}"] = package_metadata["Version"]
        files = [line.split(",")[0] for line in (distribution.read_text("RECORD") or "").split()]
        modules = {re.split(r"[/.]", file)[0] for file in files if file.endswith(".py")}
        modules.update((distribution.read_text("top_level.txt") or "").split())
        libraries = [file for file in files if ".so" in file]
        is_invisible = other_maps and not libraries and name not in _INSTALLERS
        if is_invisible or modules & imported or any(file in memory_maps for file in libraries):
            loaded.append(name)
    for prefix in {sys.base_prefix, os.environ.get("CUDA_HOME") or sys.base_prefix}:
        for record in Path(prefix, "conda-meta").glob("*-*-*.json"):
            name, version, build = record.stem.rsplit("-", 2)
            versions[f"packages.conda:{name}"] = f"{version}={build}"
    return versions, loaded
