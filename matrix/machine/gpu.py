"""The NVIDIA GPUs that this machine, or a container on it, can see."""

import functools
import subprocess
from dataclasses import dataclass
from pathlib import Path

QUERY = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
JETSON_RELEASE = "/etc/nv_tegra_release"


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str | None = None
    architecture: str | None = None


def parse_gpus(text: str) -> tuple[Gpu, ...]:
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    return tuple(
        Gpu(row[0], *(cell if cell[:1].isdigit() else None for cell in row[1:]))
        for row in rows
        if len(row) in (2, 3) and "NVIDIA-SMI" not in row[0]
    )


@functools.cache
def local_gpus() -> tuple[Gpu, ...]:
    # Drivers before 510 do not know compute_cap.
    for query in (QUERY, [word.removesuffix(",compute_cap") for word in QUERY]):
        try:
            output = subprocess.check_output(
                query, text=True, timeout=20, stderr=subprocess.DEVNULL
            )
        except (OSError, subprocess.SubprocessError):
            continue
        return parse_gpus(output)
    return (Gpu("Jetson"),) if Path(JETSON_RELEASE).exists() else ()
