"""Parses OpenVINO's device names, such as `GPU.1` or `AUTO:GPU,CPU`."""

from __future__ import annotations

import re
from typing import Sequence

_VIRTUAL = ("AUTO", "HETERO", "MULTI", "BATCH")


def is_virtual(device: str) -> bool:
    return device.partition(":")[0] in _VIRTUAL


def physical_devices(device: str) -> list[str]:
    """Returns the physical devices in a device name, the preferred device first.

    A device with a minus sign, as in `AUTO:-GPU`, is excluded.
    """
    listed = device.partition(":")[2].split(",") if is_virtual(device) else [device]
    return [re.sub(r"\(\d+\)", "", name) for name in listed if name and name[0] != "-"]


def _is_same_device(name: str, other: str) -> bool:
    return name in (other, f"{other}.0", other.partition(".")[0])


def unavailable_reason(name: str, available: Sequence[str]) -> str | None:
    if any(_is_same_device(name, other) for other in available):
        return None
    return (
        f"OpenVINO finds no device '{name}' here, only {', '.join(available)}. Check the device's "
        "driver and, for a container, the `devices` setting"
    )


def skipped_accelerator(device: str, ran_on: Sequence[str]) -> str | None:
    """Returns the preferred accelerator if the CPU ran the whole model, and None otherwise."""
    first = next(iter(physical_devices(device)), "CPU")
    is_all_on_cpu = all(name.strip("()").partition(".")[0] == "CPU" for name in ran_on)
    return first if is_all_on_cpu and first.partition(".")[0] != "CPU" else None
