"""Checks whether two separately measured results did the same work on the same hardware."""

from matrix.results import fingerprint_keys
from matrix.results.cpu_names import is_same_processor
from matrix.results.manifest import EnvironmentFingerprint


def is_same_work(first: EnvironmentFingerprint, second: EnvironmentFingerprint) -> bool:
    return first.hashes_of("model") == second.hashes_of("model") and first.inputs == second.inputs


def different_work_warnings(
    first: EnvironmentFingerprint, second: EnvironmentFingerprint
) -> list[str]:
    found = []
    if first.hashes_of("model") != second.hashes_of("model"):
        found.append("The models differ, so this is not the same work.")
    if first.inputs != second.inputs:
        shapes = " against ".join("; ".join(side.inputs[:2]) or "none" for side in (first, second))
        found.append(f"The inputs differ ({shapes}), so this is not the same work.")
    elif first.hashes_of("inputs") != second.hashes_of("inputs"):
        found.append("The inputs differ in their values, which can change some models' speed.")
    return found


def different_hardware_warnings(first: dict[str, str], second: dict[str, str]) -> list[str]:
    both = {
        key: (first[key], second[key])
        for key in fingerprint_keys.HARDWARE_KEYS
        if key in first and key in second
    }
    parts = {
        key: f"{key} {old} against {new}"
        for key, (old, new) in both.items()
        if fingerprint_keys.values_differ(key, old, new)
    }
    found = []
    if [*parts] == ["cpu.count"] and "yes" in (first.get("vm"), second.get("vm")):
        found.append(
            f"The number of cores differs ({parts.pop('cpu.count')}). "
            "A virtual machine has only the cores that are assigned to it."
        )
    if parts:
        listed = "; ".join(parts.values())
        found.append(
            f"The hardware differs ({listed}), so a gap may not be caused by the software."
        )
    elif "cpu.model" in both and is_same_processor(*both["cpu.model"]) is None:
        names = " against ".join(both["cpu.model"])
        found.append(f"The processors' names do not show whether they are the same ({names}).")
    return found
