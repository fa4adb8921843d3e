"""Whether two results that were measured apart did the same work on the same hardware."""

from matrix.results import fact_keys
from matrix.results.manifest import Description


def is_same_work(first: Description, second: Description) -> bool:
    return first.hashes_of("model") == second.hashes_of("model") and first.inputs == second.inputs


def other_work(first: Description, second: Description) -> list[str]:
    found = []
    if first.hashes_of("model") != second.hashes_of("model"):
        found.append("The models differ, so this is not the same work.")
    if first.inputs != second.inputs:
        shapes = " against ".join("; ".join(side.inputs[:2]) or "none" for side in (first, second))
        found.append(f"The inputs differ ({shapes}), so this is not the same work.")
    elif first.hashes_of("inputs") != second.hashes_of("inputs"):
        found.append("The inputs differ in their values, which can change some models' speed.")
    return found


def other_hardware(first: dict[str, str], second: dict[str, str]) -> list[str]:
    parts = [
        f"{key} {first[key]} against {second[key]}"
        for key in fact_keys.HARDWARE
        if key in first and key in second and first[key] != second[key]
    ]
    warning = f"The hardware differs ({'; '.join(parts)}), so a gap need not be the software's."
    return [warning] if parts else []
