"""What differs between the facts of two single samples, which seldom list the same things."""

from matrix.compare.differences import differing_facts
from matrix.compare.summary import Difference
from matrix.share.pasted import conda_list
from matrix.share.pasted.reader import Pasted

_CUT = "..."


def _spelt_like(side: Pasted, other: Pasted) -> dict[str, str]:
    """Its facts, with those that the other has under another key or cut short made to match."""
    facts = dict(side.facts)
    has_conda = any(key.startswith(conda_list.PREFIX) for key in other.facts)
    for key, value in side.facts.items():
        # pip lists conda's packages too, without their builds.
        if key.startswith(conda_list.PREFIX) and not has_conda:
            name = key.removeprefix(conda_list.PREFIX).replace("_", "-")
            facts.setdefault(f"packages.{name}", value.partition("=")[0])
        theirs = other.facts.get(key, "")
        if theirs.endswith(_CUT) and value.startswith(theirs.removesuffix(_CUT).rstrip()):
            facts[key] = min(theirs, value, key=len) if value.endswith(_CUT) else theirs
    return facts


def shared_facts(old: Pasted, new: Pasted) -> tuple[dict[str, str], dict[str, str]]:
    """A package list says nothing about a build, so it differs from none."""
    first, second = _spelt_like(old, new), _spelt_like(new, old)
    keys = first.keys() & second.keys()
    for listing in old.listings.keys() & new.listings.keys():
        keys |= old.listings[listing] | new.listings[listing]
    return (
        {key: value for key, value in first.items() if key in keys},
        {key: value for key, value in second.items() if key in keys},
    )


def _kernel(name: str) -> str:
    """OpenVINO's releases spell one precision FP32 and f32."""
    return name.lower().replace("fp", "f")


def _kernel_changes(old: Pasted, new: Pasted) -> list[Difference]:
    """One for each pair of kernels, named after the layer whose time changed most."""
    changes: dict[tuple[str, str], list[str]] = {}
    for name in sorted(old.kernels, key=lambda n: -abs(new.ms.get(n, 0) - old.ms.get(n, 0))):
        kernel, other = old.kernels[name], new.kernels.get(name)
        if kernel and other and _kernel(kernel) != _kernel(other):
            changes.setdefault((kernel, other), []).append(name)
    found = []
    for (before, after), names in changes.items():
        more = f" and {len(names) - 1} more" if names[1:] else ""
        key = f"kernel of {names[0]}{more}"
        found.append(Difference(key=key, baseline=before, candidate=after, likely=True))
    return found


def sample_differences(old: Pasted, new: Pasted) -> list[Difference]:
    return [*_kernel_changes(old, new), *differing_facts(*shared_facts(old, new))]
