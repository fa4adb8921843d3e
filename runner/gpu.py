"""What nvidia-smi and a Jetson's own tools say about the GPU in use."""

from __future__ import annotations

import re

from .processes import run_quietly
from .protocol import GpuInfo
from .system import read_text

# For each fact, the fields that give it. A driver refuses a whole query over one that it lacks.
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
    """`card` is what the driver said. Where it named no GPU, all are asked."""
    command = ["nvidia-smi", f"--query-{query_kind}={field}", "--format=csv,noheader,nounits"]
    selection = ["-i", gpu["uuid"]] if "uuid" in gpu else []
    values = (line.strip() for line in run_quietly([*command, *selection]).splitlines())
    return [value for value in values if value and not _NO_VALUE.fullmatch(value)]


def gpu_processes(gpu: GpuInfo) -> list[str]:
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
