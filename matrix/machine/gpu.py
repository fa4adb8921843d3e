"""Lists the NVIDIA GPUs of a machine by running nvidia-smi."""

import re
from collections.abc import Callable
from dataclasses import dataclass

# The queries are tried in order, because one unknown field fails a whole query. Drivers before 510
# lack compute_cap. From 595 on, kmd_version replaces the deprecated driver_version.
_QUERIES = [
    ["nvidia-smi", f"--query-gpu=name,{fields},uuid", "--format=csv,noheader"]
    for fields in ("driver_version,compute_cap", "kmd_version,compute_cap", "driver_version")
]
_DRIVER, _ARCHITECTURE, _UUID = r"\d{3,}(\.\d+)+", r"\d\d?\.\d", r"GPU-[\w-]+"
JETSON_RELEASE = "/etc/nv_tegra_release"


@dataclass(frozen=True)
class Gpu:
    """One NVIDIA GPU. `architecture` is its compute capability, such as "8.6"."""

    name: str
    driver: str | None = None
    architecture: str | None = None
    uuid: str | None = None

    @property
    def is_data_centre_gpu(self) -> bool:
        """Whether this is a data-centre GPU.

        Only such GPUs can use the newer libcuda that a CUDA image includes for old drivers.
        """
        return bool(re.search(r"Tesla|^(NVIDIA )?(A|B|GB|GH|H|L)\d+[A-Z]?\b", self.name))


JETSON = Gpu("Jetson")


def parse_gpus(text: str) -> tuple[Gpu, ...]:
    """Parses the CSV output of nvidia-smi.

    Each value is recognised by its format, because a driver may print a remark in place of any
    value.
    """

    def find(pattern: str, cells: list[str]) -> str | None:
        return next((cell for cell in cells if re.fullmatch(pattern, cell)), None)

    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    gpus = [
        Gpu(name, *(find(pattern, cells) for pattern in (_DRIVER, _ARCHITECTURE, _UUID)))
        for name, *cells in rows
    ]
    return tuple(gpu for gpu in gpus if gpu.driver or gpu.architecture or gpu.uuid)


def list_gpus(output_of: Callable[[list[str]], str | None]) -> tuple[Gpu, ...]:
    """Returns the GPUs in nvidia-smi's order. `output_of` runs a command on the machine."""
    without_driver: tuple[Gpu, ...] = ()
    for query in _QUERIES:
        gpus = parse_gpus(output_of(query) or "")
        if gpus and gpus[0].driver:
            return gpus
        without_driver = without_driver or gpus
    return without_driver
