"""Classifies the keys of a fingerprint, which runner/fingerprint.py and the engines write."""

import re

from matrix.engines import ENGINES
from matrix.results import cpu_names
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait

# Two results that differ in one of these keys come from different hardware.
HARDWARE_KEYS = ("cpu.model", "cpu.architecture", "cpu.count", "gpu.name")

_AFFECTS_SPEED = re.compile(
    r"ssbd|cgroup\.cpus|affinity|threads\.runtime|provider.*|opencv\.simd|wsl|kernel|huge_pages"
    r"|vm|emulator|cpu\..*|gpu\.(name|driver|power_limit_w|max_clock_mhz)|jetson\..*|hashes\..*"
    r"|program\..*|layer_precisions|env\.(TBB|MIMALLOC|TCMALLOC|ONEDNN|DNNL|OV)_.*"
    r"|packages\.conda:(libblas|libopenblas|mkl|.*openmp.*)"
    r"|docker\.(CPUs|Default Runtime|Kernel Version|Security Options)"
    r"|lscpu\.(Thread\(s\) per core|Hypervisor vendor|Vulnerability Spec store bypass)"
    r"|env\.(OMP|GOMP|KMP|MKL|OPENBLAS|OPENCV|ORT|MALLOC|GLIBC|LD_PRELOAD|CUDA|CUDNN|NVIDIA).*"
    rf"|npm\..*|browser|packages\.(conda:)?({'|'.join(ENGINES)})(-.*)?"
    r"|libraries\.lib(cu|nv|.*omp|tbb|.*malloc).*"
    r"|build\.(.*\.)?(Baseline|Dispatched code generation|Configuration|Parallel framework"
    r"|Intel IPP|NVIDIA CUDA|cuDNN|build type)"
)
_NOT_COMPARED = re.compile(
    r"gpu\.now\..*|pools\..*|runtime|program_source|(program\..*\.)?(fallback|cuda_support)"
)
# The absence of these keys is not a difference. Some systems cannot report them, and older
# fingerprints lack `vm`. A threaded program's first inputs depend on chance, and a module that one
# environment never imported was not examined.
_NOT_ALWAYS_KNOWN = re.compile(r"vm|cpu\.(model|features)|program\.(.*\.inputs|files\..*)")
_MACHINE_KEY = re.compile(r"kernel|wsl|vm|emulator|huge_pages|(cpu|gpu|jetson|speculation)\..*")
_CAUSES_WAITING = re.compile(r"cgroup\.cpus|provider(\..*)?")
_CHANGES_CORE_USAGE = re.compile(
    r"threads\.runtime|cpu\.count|build\..*Parallel framework"
    r"|env\.(G?OMP|KMP|\w*THREAD|OPENCV_FOR).*"
)
_INCIDENTAL = re.compile(r"threads\.process|model|inputs|interpreter")


def is_known_to_affect_speed(key: str) -> bool:
    """Returns whether the fact is known to affect speed. The fact need not have caused this gap."""
    return bool(_AFFECTS_SPEED.fullmatch(key))


def is_compared(key: str) -> bool:
    """Returns False for momentary state, and for a fact that follows from other facts."""
    return not _NOT_COMPARED.fullmatch(key)


def values_differ(key: str, old: str | None, new: str | None) -> bool:
    """Returns whether two values of a fact differ. None means that the fact is absent."""
    if old == new or not is_compared(key):
        return False
    if old is None or new is None:
        return not _NOT_ALWAYS_KNOWN.fullmatch(key)
    if key == "cpu.architecture":
        return cpu_names.normalize_architecture(old) != cpu_names.normalize_architecture(new)
    return key != "cpu.model" or cpu_names.is_same_processor(old, new) is False


def is_machine_key(key: str) -> bool:
    """Returns whether the fact belongs to the machine, so that no setting can change the fact."""
    return bool(_MACHINE_KEY.fullmatch(key))


def is_program_key(key: str) -> bool:
    """Returns whether the fact describes a program's code, or a choice that the code made."""
    return key.startswith("program.") or key == "hashes.program"


def is_program_file_key(key: str) -> bool:
    return key.startswith(("program.files.", "hashes.model"))


def is_installation_key(key: str) -> bool:
    return key.startswith(("packages.", "runtime", "python.version"))


def can_cause_waiting(key: str) -> bool:
    """Returns whether this fact or setting can make a program wait on an idle machine."""
    return bool(_CAUSES_WAITING.fullmatch(key)) or SETTINGS.has_trait(
        key, SettingTrait.CAN_CAUSE_WAITING
    )


def can_change_core_usage(key: str) -> bool:
    """Returns whether this fact or setting can change how many cores a program uses."""
    return bool(_CHANGES_CORE_USAGE.fullmatch(key)) or (
        key != "threads.process" and SETTINGS.has_trait(key, SettingTrait.CHANGES_CORE_USAGE)
    )


def is_incidental(key: str) -> bool:
    """Returns whether the fact can differ by accident, such as the spelling of a path."""
    return bool(_INCIDENTAL.fullmatch(key))
