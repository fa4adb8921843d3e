"""Lists what differs between two environments, in their settings and in their fingerprints."""

import re

from matrix.compare.summary import Difference
from matrix.engines import ENGINES
from matrix.requirements import markers_resolve_alike
from matrix.results import fingerprint_keys
from matrix.results.build_information import parse_build_information
from matrix.results.manifest import EnvironmentFingerprint

# The differences that most often cause a gap are listed first.
_KEY_PATTERNS_BY_RANK = [
    re.compile(pattern)
    for pattern in (
        rf"packages\.(conda:)?({'|'.join(ENGINES)})(-.*)?|npm\..*|browser",
        r"provider(\.precision)?|layer_precisions",
        r"threads\..*|affinity|cgroup\.cpus|env\.(G?OMP_|KMP_|.*THREAD).*"
        r"|build\..*Parallel framework",
        r"env\.(\w*MALLOC|GLIBC|LD_PRELOAD).*|libraries\.lib.*malloc.*",
        r"os",
        r"(?!kernel|cpu\.|build\.|hashes\.).*",
        r"(?!kernel|build\.).*",
        r".*",
    )
]
# A worker reads these from /proc and /sys, which only Linux has.
_LINUX_ONLY_KEYS = re.compile(
    r"affinity|huge_pages|ssbd|seccomp|shm|libc|cpu\.governor|threads\.process"
    r"|(speculation|libraries)\..*"
)
_OTHER_SYSTEMS = ("Windows", "Darwin")
# OpenCV's wheel adds a folder to LD_LIBRARY_PATH. That folder is in matrix's cached virtualenv.
_CACHED_VENV_PATH = re.compile(r".*[/\\]venvs[/\\][0-9a-f]{16}[/\\]")


def comparable_facts(fingerprint: EnvironmentFingerprint) -> dict[str, str]:
    """Returns the facts, build information and file hashes of a fingerprint as one mapping."""
    hashes = {f"hashes.{name}": value[:12] for name, value in fingerprint.hashes.items()}
    return {**fingerprint.facts, **parse_build_information(fingerprint.build_information), **hashes}


def _without_cached_venv_paths(facts: dict[str, str]) -> dict[str, str]:
    cleaned = dict(facts)
    for key, value in facts.items():
        if "venvs" in value and _CACHED_VENV_PATH.match(value):
            other_entries = [
                entry for entry in value.split(":") if entry and not _CACHED_VENV_PATH.match(entry)
            ]
            cleaned[key] = ":".join(other_entries)
            if not other_entries:
                del cleaned[key]
    return cleaned


def _rank(difference: Difference) -> tuple[bool, int]:
    ranks = (
        rank for rank, keys in enumerate(_KEY_PATTERNS_BY_RANK) if keys.fullmatch(difference.key)
    )
    return not difference.likely, next(ranks, len(_KEY_PATTERNS_BY_RANK))


def _system(facts: dict[str, str]) -> str:
    """Returns the operating system's family. On Linux, the `os` fact names the distribution."""
    return next((name for name in _OTHER_SYSTEMS if facts.get("os", "").startswith(name)), "Linux")


def _is_unreported(key: str, facts: dict[str, str]) -> bool:
    """Returns whether this side could not read the fact, in which case it may not differ."""
    if key in facts:
        return facts[key] == "unknown"
    return _system(facts) != "Linux" and bool(_LINUX_ONLY_KEYS.fullmatch(key))


def _is_likely(key: str, baseline: dict[str, str], candidate: dict[str, str]) -> bool:
    if key == "os":
        return _system(baseline) != _system(candidate)
    is_unreported = _is_unreported(key, baseline) or _is_unreported(key, candidate)
    return fingerprint_keys.is_known_to_affect_speed(key) and not is_unreported


def differing_facts(baseline: dict[str, str], candidate: dict[str, str]) -> list[Difference]:
    """Returns the facts that differ, with the most likely causes of a gap first."""
    baseline, candidate = map(_without_cached_venv_paths, (baseline, candidate))
    differences = [
        Difference(
            key=key,
            baseline=baseline.get(key),
            candidate=candidate.get(key),
            likely=_is_likely(key, baseline, candidate),
        )
        for key in sorted(baseline.keys() | candidate.keys())
        if fingerprint_keys.values_differ(key, baseline.get(key), candidate.get(key))
    ]
    unreported = {
        difference.key
        for difference in differences
        for side in (baseline, candidate)
        if _is_unreported(difference.key, side)
    }
    return sorted(
        differences, key=lambda difference: (difference.key in unreported, _rank(difference))
    )


def find_differences(
    settings: tuple[dict[str, str], dict[str, str]],
    fingerprints: tuple[EnvironmentFingerprint, EnvironmentFingerprint],
) -> list[Difference]:
    """Returns the differences in the spec's settings, followed by those in the fingerprints."""
    old, new = map(comparable_facts, fingerprints)
    if (
        fingerprints[0].facts.get("runtime", "").split()[:1]
        != fingerprints[1].facts.get("runtime", "").split()[:1]
    ):
        # The build information of two different runtimes cannot be compared.
        old, new = (
            {k: v for k, v in side.items() if not k.startswith("build.")} for side in (old, new)
        )
    fact_differences = {difference.key: difference for difference in differing_facts(old, new)}
    setting_differences = []
    for key in dict.fromkeys([*settings[0], *settings[1]]):
        before, after = (side.get(key) for side in settings)
        if before != after and not markers_resolve_alike(key, (before, after), (old, new)):
            # A read-back value is more reliable than the spec's value for the same key.
            setting_difference = fact_differences.pop(key, None) or Difference(
                key=key, baseline=before, candidate=after
            )
            setting_differences.append(
                setting_difference.model_copy(update={"source": "setting", "likely": True})
            )
    return [*setting_differences, *fact_differences.values()]
