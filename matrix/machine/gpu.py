"""How to ask a machine for its NVIDIA GPUs."""

from dataclasses import dataclass

# Drivers before 510 do not know compute_cap.
QUERIES = [
    ["nvidia-smi", f"--query-gpu=name,driver_version{more}", "--format=csv,noheader"]
    for more in (",compute_cap", "")
]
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
