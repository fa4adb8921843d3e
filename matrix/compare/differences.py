"""What differs between two environments: what the spec set, and what their workers saw."""

import re

from matrix.compare.summary import Difference
from matrix.engines import ENGINES
from matrix.requirements import markers_resolve_alike
from matrix.results import fingerprint_keys
from matrix.results.build_information import parse_build_information
from matrix.results.manifest import EnvironmentFingerprint

# Among the likely differences, those that most often are the cause come first.
_BY_RANK = [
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
_OF_LINUX = re.compile(
    r"affinity|huge_pages|ssbd|seccomp|shm|libc|cpu\.governor|threads\.process"
    r"|(speculation|libraries)\..*"
)
_OTHER_SYSTEMS = ("Windows", "Darwin")
# OpenCV's wheel adds a folder of its own to LD_LIBRARY_PATH, and that lies in our virtualenv.
_IN_OUR_CACHE = re.compile(r".*[/\\]venvs[/\\][0-9a-f]{16}[/\\]")


def comparable_facts(description: EnvironmentFingerprint) -> dict[str, str]:
    hashes = {f"hashes.{name}": value[:12] for name, value in description.hashes.items()}
    return {**description.facts, **parse_build_information(description.build_information), **hashes}


def _without_our_cache(facts: dict[str, str]) -> dict[str, str]:
    kept = dict(facts)
    for key, value in facts.items():
        if "venvs" in value and _IN_OUR_CACHE.match(value):
            own = [entry for entry in value.split(":") if entry and not _IN_OUR_CACHE.match(entry)]
            kept[key] = ":".join(own)
            if not own:
                del kept[key]
    return kept


def _rank(difference: Difference) -> tuple[bool, int]:
    ranks = (rank for rank, keys in enumerate(_BY_RANK) if keys.fullmatch(difference.key))
    return not difference.likely, next(ranks, len(_BY_RANK))


def _system(facts: dict[str, str]) -> str:
    """On Linux, `os` names the distribution."""
    return next((name for name in _OTHER_SYSTEMS if facts.get("os", "").startswith(name)), "Linux")


def _is_unreported(key: str, facts: dict[str, str]) -> bool:
    """Whether this side could not tell, so that the two may well be alike."""
    if key in facts:
        return facts[key] == "unknown"
    return _system(facts) != "Linux" and bool(_OF_LINUX.fullmatch(key))


def _is_likely(key: str, baseline: dict[str, str], candidate: dict[str, str]) -> bool:
    if key == "os":
        return _system(baseline) != _system(candidate)
    is_unreported = _is_unreported(key, baseline) or _is_unreported(key, candidate)
    return fingerprint_keys.is_known_to_affect_speed(key) and not is_unreported


def differing_facts(baseline: dict[str, str], candidate: dict[str, str]) -> list[Difference]:
    baseline, candidate = map(_without_our_cache, (baseline, candidate))
    found = [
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
        item.key
        for item in found
        for side in (baseline, candidate)
        if _is_unreported(item.key, side)
    }
    return sorted(found, key=lambda item: (item.key in unreported, _rank(item)))


def find_differences(
    settings: tuple[dict[str, str], dict[str, str]],
    described: tuple[EnvironmentFingerprint, EnvironmentFingerprint],
) -> list[Difference]:
    """The spec's own differences first, then the likely ones."""
    old, new = map(comparable_facts, described)
    if (
        described[0].facts.get("runtime", "").split()[:1]
        != described[1].facts.get("runtime", "").split()[:1]
    ):
        # Two runtimes' build information has nothing in common.
        old, new = (
            {k: v for k, v in side.items() if not k.startswith("build.")} for side in (old, new)
        )
    seen = {difference.key: difference for difference in differing_facts(old, new)}
    asked = []
    for key in dict.fromkeys([*settings[0], *settings[1]]):
        before, after = (side.get(key) for side in settings)
        if before != after and not markers_resolve_alike(key, (before, after), (old, new)):
            # What the workers saw is the better witness of a setting with the same name.
            own = seen.pop(key, None) or Difference(key=key, baseline=before, candidate=after)
            asked.append(own.model_copy(update={"source": "setting", "likely": True}))
    return [*asked, *seen.values()]
