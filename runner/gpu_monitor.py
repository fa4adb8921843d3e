"""Reads the GPU's memory, clocks and throttling through NVML while a supervisor's workers run."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
from typing import Iterator

from .protocol import GpuInfo, GpuReadingReply

_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_SAMPLE_SECONDS = 0.005
_THROTTLE_BITS = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "temperature",
    0x40: "hardware temperature",
    0x80: "power brake",
}
_THROTTLE_REASON_FUNCTIONS = (
    "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlDeviceGetCurrentClocksThrottleReasons",
)


class GpuMonitor:
    """Monitors one GPU. A value that NVML does not provide is None.

    NVML cannot report one process's memory in a container or under WSL2. However, all other
    environments are paused while this environment's workers run. Any memory that the GPU allocates
    during that time therefore belongs to these workers.
    """

    def __init__(self, gpu: GpuInfo) -> None:
        self._library: ctypes.CDLL | None = None
        if "uuid" in gpu:
            with contextlib.suppress(OSError):
                name = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
                self._library = ctypes.CDLL(name)
        self._call("nvmlInit_v2")
        self._device = self._handle(gpu.get("uuid", ""))
        self._memory_device = (
            self._handle(mig_uuid) if (mig_uuid := gpu.get("slice")) else self._device
        )
        self.reset()

    def reset(self) -> None:
        """Clears the memory totals. The supervisor calls this when it replaces its workers."""
        self._allocated = self._peak = 0

    def _call(self, name: str, *arguments: object) -> bool:
        function = getattr(self._library, name, None)
        return function is not None and function(*arguments) == 0

    def _handle(self, uuid: str) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call("nvmlDeviceGetHandleByUUID", uuid.encode(), ctypes.byref(handle))
        return handle

    def free_bytes(self) -> int | None:
        total_free_used = (ctypes.c_ulonglong * 3)()
        succeeded = self._call("nvmlDeviceGetMemoryInfo", self._memory_device, total_free_used)
        return total_free_used[1] if succeeded else None

    def _clock_mhz(self, clock_type: int) -> int | None:
        value = ctypes.c_uint()
        succeeded = self._call(
            "nvmlDeviceGetClockInfo", self._device, clock_type, ctypes.byref(value)
        )
        return value.value if succeeded else None

    def _throttle_reasons(self) -> list[str] | None:
        mask = ctypes.c_ulonglong()
        if not any(
            self._call(name, self._device, ctypes.byref(mask))
            for name in _THROTTLE_REASON_FUNCTIONS
        ):
            return None
        return [reason for bit, reason in _THROTTLE_BITS.items() if mask.value & bit]

    @contextlib.contextmanager
    def _lowest_free(self) -> Iterator[list[int]]:
        """Yields a list whose only element is the least free memory sampled so far, if any."""
        lowest: list[int] = []
        done = threading.Event()

        def sample() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                if (free := self.free_bytes()) is not None:
                    lowest[:] = [min([free, *lowest])]

        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        try:
            yield lowest
        finally:
            done.set()
            thread.join()

    @contextlib.contextmanager
    def monitoring(self, loading: bool) -> Iterator[GpuReadingReply]:
        """Yields a reading that is filled in when the `with` block ends.

        The GPU is still under load at that moment. Memory is sampled continuously while a model
        loads and warms up, but never during a timed block.
        """
        reading: GpuReadingReply = {}
        before = self.free_bytes()
        lowest: list[int] = []
        with contextlib.ExitStack() as sampling:
            if loading and before is not None:
                lowest = sampling.enter_context(self._lowest_free())
            yield reading
        reading["clock_mhz"] = self._clock_mhz(_SM_CLOCK)
        reading["throttled"] = self._throttle_reasons()
        reading["memory_clock_mhz"] = self._clock_mhz(_MEMORY_CLOCK)
        after = self.free_bytes()
        if before is not None and after is not None:
            self._peak = max(self._peak, self._allocated + before - min([after, *lowest]))
            self._allocated += before - after
            reading["peak"] = self._peak
