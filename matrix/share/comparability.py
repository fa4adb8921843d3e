"""Checks whether two separately measured results did the same work on the same hardware."""

from matrix.results import fingerprint_keys
from matrix.results.cpu_names import is_same_processor
from matrix.results.manifest import EnvironmentFingerprint


def is_same_work(first: EnvironmentFingerprint, second: EnvironmentFingerprint) -> bool:
    return first.hashes_of("model") == second.hashes_of("model") and first.inputs == second.inputs


def different_work_warnings(
    first: EnvironmentFingerprint, second: EnvironmentFingerprint
) -> list[str]:
    warnings = []
    if first.hashes_of("model") != second.hashes_of("model"):
        warnings.append("The models differ, so this is not the same work.")
    if first.inputs != second.inputs:
        shapes = " against ".join("; ".join(side.inputs[:2]) or "none" for side in (first, second))
        warnings.append(f"The inputs differ ({shapes}), so this is not the same work.")
    elif first.hashes_of("inputs") != second.hashes_of("inputs"):
        warnings.append("The inputs differ in their values, which can change some models' speed.")
    return warnings


def different_hardware_warnings(first: dict[str, str], second: dict[str, str]) -> list[str]:
    shared_facts = {
        key: (first[key], second[key])
        for key in fingerprint_keys.HARDWARE_KEYS
        if key in first and key in second
    }
    differences = {
        key: f"{key} {old} against {new}"
        for key, (old, new) in shared_facts.items()
        if fingerprint_keys.values_differ(key, old, new)
    }
    warnings = []
    if [*differences] == ["cpu.count"] and "yes" in (first.get("vm"), second.get("vm")):
        warnings.append(
            f"The number of cores differs ({differences.pop('cpu.count')}). "
            "A virtual machine has only the cores that are assigned to it."
        )
    if differences:
        details = "; ".join(differences.values())
        warnings.append(
            f"The hardware differs ({details}), so a gap may not be caused by the software."
        )
    elif "cpu.model" in shared_facts and is_same_processor(*shared_facts["cpu.model"]) is None:
        names = " against ".join(shared_facts["cpu.model"])
        warnings.append(f"The processors' names do not show whether they are the same ({names}).")
    return warnings
