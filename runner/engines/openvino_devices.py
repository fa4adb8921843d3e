"""OpenVINO's device names, such as `GPU.1` or `AUTO:GPU,CPU`."""

from __future__ import annotations

import re
from typing import Sequence

_VIRTUAL = ("AUTO", "HETERO", "MULTI", "BATCH")


def is_virtual(device: str) -> bool:
    return device.partition(":")[0] in _VIRTUAL


def physical_devices(device: str) -> list[str]:
    """The real devices that it names, the preferred one first. `-GPU` rules one out."""
    listed = device.partition(":")[2].split(",") if is_virtual(device) else [device]
    return [re.sub(r"\(\d+\)", "", name) for name in listed if name and name[0] != "-"]


def _is_one(name: str, other: str) -> bool:
    return name in (other, f"{other}.0", other.partition(".")[0])


def unavailable_reason(name: str, present: Sequence[str]) -> str | None:
    if any(_is_one(name, other) for other in present):
        return None
    return (
        f"OpenVINO finds no device '{name}' here, only {', '.join(present)}. Check its driver, "
        "and in a container `devices`"
    )


def skipped_accelerator(device: str, ran_on: Sequence[str]) -> str | None:
    """The accelerator that was preferred, if the CPU ran everything."""
    first = next(iter(physical_devices(device)), "CPU")
    is_all_on_cpu = all(name.strip("()").partition(".")[0] == "CPU" for name in ran_on)
    return first if is_all_on_cpu and first.partition(".")[0] != "CPU" else None
