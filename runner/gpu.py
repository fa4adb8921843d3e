"""Reads facts about the GPU in use from nvidia-smi and, on a Jetson, from the Jetson's tools."""

from __future__ import annotations

import re

from .processes import run_quietly
from .protocol import GpuInfo
from .system import read_text

# The nvidia-smi fields that can give each fact. Each field is queried separately, because a driver
# rejects a whole query that has one unknown field.
_FIELDS = {
    "name": ("name",),
    "driver": ("driver_version", "kmd_version"),
    "architecture": ("compute_cap",),
    "memory_mb": ("memory.total",),
    "power_limit_w": ("power.limit",),
    "max_clock_mhz": ("clocks.max.sm",),
}
_NO_VALUE = re.compile(r"\[.*\]|N/A|Deprecated.*")
_JETSON_RELEASE = "/etc/nv_tegra_release"


def _query(query_kind: str, field: str, gpu: GpuInfo) -> list[str]:
    """Returns nvidia-smi's values of one field, for all GPUs if `gpu` has no UUID."""
    command = ["nvidia-smi", f"--query-{query_kind}={field}", "--format=csv,noheader,nounits"]
    selection = ["-i", gpu["uuid"]] if "uuid" in gpu else []
    values = (line.strip() for line in run_quietly([*command, *selection]).splitlines())
    return [value for value in values if value and not _NO_VALUE.fullmatch(value)]


def gpu_processes(gpu: GpuInfo) -> list[str]:
    """Returns the names of the processes that are computing on the GPU."""
    return _query("compute-apps", "process_name", gpu)


def gpu_facts(gpu: GpuInfo) -> dict[str, str]:
    facts = {}
    for key, fields in _FIELDS.items():
        if values := next(filter(None, (_query("gpu", field, gpu) for field in fields)), None):
            facts[f"gpu.{key}"] = ", ".join(dict.fromkeys(values))
        elif key == "name":
            break
    if "architecture" in gpu:
        facts["gpu.architecture"] = gpu["architecture"]
    if gpu.get("slice"):
        facts["gpu.mig"] = "on"
    release = re.search(r"R(\d+).*REVISION: ([\d.]+)", read_text(_JETSON_RELEASE))
    if release:
        facts["jetson.release"] = ".".join(release.groups())
        mode = re.search(r"Power Mode: (.+)", run_quietly(["nvpmodel", "-q"]))
        facts["jetson.power_mode"] = mode.group(1) if mode else "unknown"
    return facts
