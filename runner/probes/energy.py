"""Prints the joules that each energy counter has counted so far, once for each line of input.

The script runs alone on the measured machine, outside any container, because Docker hides RAPL (the
CPU's energy counters).
"""

from __future__ import annotations

import ctypes
import functools
import json
import sys
import threading
import time
from pathlib import Path
from typing import Callable

# A counter takes minutes to wrap around, so it cannot wrap twice between two readings.
_READ_EVERY_SECONDS = 10


class EnergyCounter:
    """Accumulates the readings of a hardware counter that may wrap around."""

    def __init__(
        self, read: Callable[[], int], joules_per_unit: float, wraps_at: int | None
    ) -> None:
        self._read, self._joules_per_unit, self._wraps_at = read, joules_per_unit, wraps_at
        self._last = read()
        self._total: int | None = 0

    def joules(self) -> float | None:
        """Returns the joules so far.

        After a failed read or a counter reset, the result stays None.
        """
        try:
            now = self._read()
        except (OSError, ValueError):
            self._total = None
        if self._total is None:
            return None
        increase, self._last = now - self._last, now
        if increase < 0 and self._wraps_at:
            increase += self._wraps_at
        self._total = self._total + increase if increase >= 0 else None
        return None if self._total is None else self._total * self._joules_per_unit


def _read_integer(path: Path) -> int:
    return int(path.read_text())


def rapl_counters(root: Path) -> tuple[dict[str, EnergyCounter], str]:
    """Returns the counters of the CPU packages and their memory, or the reason why there are none.

    Every other RAPL zone is a part of these zones or contains them, and would count energy twice.
    """
    counters = {}
    try:
        for zone in sorted(root.glob("intel-rapl:*")):
            name = (zone / "name").read_text().strip()
            if name.startswith("package") or name == "dram":
                read = functools.partial(_read_integer, zone / "energy_uj")
                label = f"dram-{zone.name.split(':')[1]}" if name == "dram" else name
                counters[label] = EnergyCounter(
                    read, 1e-6, _read_integer(zone / "max_energy_range_uj")
                )
    except PermissionError:
        return {}, f"only root may read {root}/intel-rapl:*/energy_uj"
    except (OSError, ValueError) as error:
        return {}, f"RAPL cannot be read ({error})"
    return counters, "" if counters else "there is no RAPL counter"


def nvml_counters() -> tuple[dict[str, EnergyCounter], str]:
    """Returns a counter for each NVIDIA GPU, or the reason why there are none."""
    try:
        library = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return {}, "there is no NVML library"

    def call(name: str, *arguments: object) -> None:
        if code := getattr(library, name)(*arguments):
            raise OSError(f"{name} gave error {code}")

    def millijoules(device: ctypes.c_void_p) -> int:
        value = ctypes.c_ulonglong()
        call("nvmlDeviceGetTotalEnergyConsumption", device, ctypes.byref(value))
        return value.value

    counters, count = {}, ctypes.c_uint()
    try:
        call("nvmlInit_v2")
        call("nvmlDeviceGetCount_v2", ctypes.byref(count))
        for index in range(count.value):
            device = ctypes.c_void_p()
            call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(device))
            counters[f"gpu-{index}"] = EnergyCounter(
                functools.partial(millijoules, device), 1e-3, None
            )
    except (OSError, AttributeError) as error:
        return {}, f"NVML has no energy counter ({error})"
    return counters, "" if counters else "NVML finds no GPU"


def main() -> None:
    (cpu_counters, why_no_cpu), (gpu_counters, why_no_gpu) = (
        rapl_counters(Path(sys.argv[1])),
        nvml_counters(),
    )
    lock = threading.Lock()

    def read() -> dict[str, float | None]:
        with lock:
            return {
                name: counter.joules() for name, counter in {**cpu_counters, **gpu_counters}.items()
            }

    def read_periodically() -> None:
        while True:
            time.sleep(_READ_EVERY_SECONDS)
            read()

    threading.Thread(target=read_periodically, daemon=True).start()
    missing = {"cpu": why_no_cpu, "gpu": why_no_gpu}
    for _ in sys.stdin:
        reading = {"joules": read(), "seconds": time.perf_counter(), "missing": missing}
        print(json.dumps(reading), flush=True)


if __name__ == "__main__":
    main()
