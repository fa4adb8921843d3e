"""What differs between two environments: what the spec set, and what their workers saw."""

from matrix.compare.summary import Difference
from matrix.results import fact_keys
from matrix.results.build_information import parse_build_information
from matrix.results.manifest import Description


def facts_of(description: Description) -> dict[str, str]:
    hashes = {f"hashes.{name}": value[:12] for name, value in description.hashes.items()}
    return {**description.facts, **parse_build_information(description.build_information), **hashes}


def differing_facts(baseline: dict[str, str], candidate: dict[str, str]) -> list[Difference]:
    found = [
        Difference(
            key=key,
            baseline=baseline.get(key),
            candidate=candidate.get(key),
            likely=fact_keys.is_likely_to_matter(key),
        )
        for key in sorted(baseline.keys() | candidate.keys())
        if baseline.get(key) != candidate.get(key) and fact_keys.is_compared(key)
    ]
    return sorted(found, key=lambda difference: not difference.likely)


def differences(
    settings: tuple[dict[str, str], dict[str, str]], described: tuple[Description, Description]
) -> list[Difference]:
    """The spec's own differences first, then the likely ones."""
    old, new = map(facts_of, described)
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
        if before != after:
            # What the workers saw is the better witness of a setting with the same name.
            own = seen.pop(key, None) or Difference(key=key, baseline=before, candidate=after)
            asked.append(own.model_copy(update={"source": "setting", "likely": True}))
    return [*asked, *seen.values()]
