"""Lists the settings that are known to cause each kind of mechanism, and advises what to try."""

import re
from dataclasses import dataclass

from matrix.compare.summary import Difference, Mechanism, MechanismKind
from matrix.engines import ENGINES


@dataclass(frozen=True)
class KnownCause:
    # A case-insensitive pattern for the keys of the settings that can cause the mechanism.
    settings: str
    # What to try if none of those settings differs.
    advice: str | None = None


_RUNTIME = rf"((packages|overlay)\.)?({'|'.join(ENGINES)})([-.].*)?"
_ALLOCATOR = r"env\.(.*MALLOC.*|GLIBC_TUNABLES|LD_PRELOAD|NUMPY_MADVISE.*)|allocator"
_THREADS = r"(env\.|options\.)?.*thread.*"
_INSTRUCTIONS = rf"env\.(.*_ISA|.*CPU_(DISABLE|CAP).*|NPY_.*|.*CORETYPE|MKL_.*)|{_RUNTIME}"
_KNOWN_CAUSES: dict[MechanismKind, KnownCause] = {
    "page_faults": KnownCause(
        rf"{_ALLOCATOR}|(run_)?options\..*(arena|mem_pattern).*",
        "MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_ at 268435456, which keep the buffers",
    ),
    "throttling": KnownCause(
        r"(cgroup\.)?cpus", "a higher cpus limit, or no more threads than the limit allows"
    ),
    "waiting": KnownCause(rf"cpuset|affinity|{_THREADS}", "fewer threads, or dedicated cores"),
    "spinning": KnownCause(
        rf"{_THREADS}|.*(spin|WAIT_POLICY|BLOCKTIME).*", "fewer threads, or no spinning"
    ),
    "system_calls": KnownCause(rf"seccomp|setup|{_ALLOCATOR}|.*(log|profil|trace).*"),
    "vector_width": KnownCause(_INSTRUCTIONS),
    "library": KnownCause(rf"(packages|overlay)\.(numpy|.*blas.*|mkl)|{_ALLOCATOR}|{_RUNTIME}"),
    "kernel": KnownCause(rf"precision|options\..*|{_INSTRUCTIONS}"),
    "transfers": KnownCause(
        r"device|options\..*bind.*", "IO binding, or keeping every layer on the GPU"
    ),
}
_MAX_SETTINGS_NAMED = 3
# The facts that a user can set. Other facts, such as opencv.simd, follow from these.
_SETTABLE = re.compile(r"env\.|packages\.|cgroup\.cpus$")


def matching_settings(mechanism: Mechanism, names: list[str]) -> list[str]:
    return [
        name for name in names if re.fullmatch(_KNOWN_CAUSES[mechanism.kind].settings, name, re.I)
    ]


def advice_for(mechanism: Mechanism, differences: list[Difference]) -> str | None:
    """Returns what to try on a slower candidate."""
    differing = [
        difference.key
        for difference in differences
        if difference.source == "setting" or _SETTABLE.match(difference.key)
    ]
    # A setting and the fact that results from it count as one difference.
    plain = (
        re.sub(r"^(packages|cgroup)\.", "", name)
        for name in matching_settings(mechanism, differing)
    )
    suspects = list(dict.fromkeys(plain))[:_MAX_SETTINGS_NAMED]
    spec_settings = [difference.key for difference in differences if difference.source == "setting"]
    is_other_release = suspects == spec_settings and len(suspects) == 1 and suspects[0] in ENGINES
    if is_other_release or (
        "engine" in spec_settings and any(re.fullmatch(_RUNTIME, n) for n in suspects)
    ):
        # Advising the other release or runtime would only repeat the comparison that was just made.
        return None
    if suspects:
        return f"undoing the difference in {' or '.join(suspects)}"
    return _KNOWN_CAUSES[mechanism.kind].advice
