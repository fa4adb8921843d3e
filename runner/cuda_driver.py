"""Asks the CUDA driver about one GPU, without creating a CUDA context.

Run as a script, `cuda_driver.py NUMBER` prints the answer as JSON. The file imports nothing from
the runner, so that it can also run alone in a base image before the build.
"""

from __future__ import annotations

import ctypes
import json
import sys
import uuid
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .protocol import GpuInfo

_COMPUTE_MODE, _MAJOR, _MINOR = 20, 75, 76
_EXCLUSIVE_PROCESS = 3
_ERROR_CAUSES = {
    34: "libcuda is only the toolkit's stub",
    100: "the driver finds no GPU",
    101: "there is no GPU with that number",
    803: "libcuda and the kernel's driver are of different versions",
    804: "this CUDA is newer than the driver, which only data-centre GPUs support",
}


def _query_gpu(driver: ctypes.CDLL, number: int) -> GpuInfo:
    device = ctypes.c_int()

    def call(name: str, *arguments: object) -> None:
        if code := getattr(driver, name)(*arguments):
            raise OSError(
                f"{_ERROR_CAUSES.get(code, 'the driver failed')} ({name} gave error {code})"
            )

    def attribute(attribute_id: int) -> int:
        value = ctypes.c_int()
        call("cuDeviceGetAttribute", ctypes.byref(value), attribute_id, device)
        return value.value

    def read_uuid(function: str) -> str:
        value = ctypes.create_string_buffer(16)
        call(function if hasattr(driver, function) else "cuDeviceGetUuid", value, device)
        return str(uuid.UUID(bytes=value.raw))

    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), number)
    # The two UUIDs differ if the device is a MIG slice of a GPU.
    gpu_uuid, device_uuid = read_uuid("cuDeviceGetUuid"), read_uuid("cuDeviceGetUuid_v2")
    return {
        "uuid": f"GPU-{gpu_uuid}",
        "slice": f"MIG-{device_uuid}" if device_uuid != gpu_uuid else None,
        "architecture": f"{attribute(_MAJOR)}.{attribute(_MINOR)}",
        "exclusive": attribute(_COMPUTE_MODE) == _EXCLUSIVE_PROCESS,
    }


def probe(number: int) -> GpuInfo:
    """Describes the GPU that has this CUDA number. On failure, the `fault` key gives the cause."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return {"fault": "NVIDIA's driver is missing (libcuda cannot be loaded)"}
    try:
        return _query_gpu(driver, number)
    except (OSError, AttributeError) as error:
        return {"fault": str(error)}


if __name__ == "__main__":
    print(json.dumps(probe(int(sys.argv[1]))))
