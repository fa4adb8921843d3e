"""The state of NVIDIA GPUs, as nvidia-smi and a Jetson's own tools report it."""

from __future__ import annotations

import re

from .processes import run_quietly
from .system import read

_FIELDS = {
    "name": "name",
    "driver": "driver_version",
    "architecture": "compute_cap",
    "memory_mb": "memory.total",
    "power_limit_w": "power.limit",
    "max_clock_mhz": "clocks.max.sm",
    "now.clock_mhz": "clocks.sm",
    "now.memory_clock_mhz": "clocks.mem",
    "now.throttle_reasons": "clocks_throttle_reasons.active",
}
_THROTTLE_BITS = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "temperature",
    0x40: "hardware temperature",
    0x80: "power brake",
}


def _query(what: str, fields: str) -> list[str]:
    command = ["nvidia-smi", f"--query-{what}={fields}", "--format=csv,noheader,nounits"]
    return [line.strip() for line in run_quietly(command).splitlines() if line.strip()]


def _reasons(mask: str) -> str:
    if not mask.startswith("0x"):
        return mask
    return " + ".join(why for bit, why in _THROTTLE_BITS.items() if int(mask, 16) & bit) or "none"


def free_bytes() -> int | None:
    free = [int(value) for value in _query("gpu", "memory.free") if value.isdigit()]
    return min(free) * 2**20 if free else None


def processes() -> list[str]:
    return _query("compute-apps", "process_name")


def fingerprint() -> dict[str, str]:
    facts = {}
    # One query each: an older driver refuses the whole list over one field that it lacks.
    for key, name in _FIELDS.items():
        values = _query("gpu", name)
        if values:
            shown = map(_reasons, values) if key.endswith("reasons") else values
            facts[f"gpu.{key}"] = ", ".join(shown)
        elif key == "name":
            break
    release = re.search(r"R(\d+).*REVISION: ([\d.]+)", read("/etc/nv_tegra_release"))
    if release:
        facts["jetson.release"] = ".".join(release.groups())
        mode = re.search(r"Power Mode: (.+)", run_quietly(["nvpmodel", "-q"]))
        facts["jetson.power_mode"] = mode.group(1) if mode else "unknown"
    return facts
