"""Finds the file, the exported symbol and the machine code at addresses of this process."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import os
import platform

from ... import system
from ...protocol import CodeLocation, CodeLocationsReply

# This is enough code to follow a short loop's branch back to the start of the loop.
_BYTES_BEFORE, _BYTES_AFTER = 128, 96


class _DlInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def _demangled(name: bytes) -> bytes:
    with contextlib.suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6", os.RTLD_NOLOAD)["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        return demangle(name, None, None, None) or name
    return name


def _symbol(address: int) -> str:
    info = _DlInfo()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info))
    name = info.name or b""
    demangled = _demangled(name) if name.startswith(b"_Z") else name
    return demangled.decode(errors="replace").partition("(")[0][:120]


def _mappings() -> list[tuple[int, int, str]]:
    mappings = []
    for line in system.read_text("/proc/self/maps").splitlines():
        span, *_, path = [*line.split(None, 5), ""][:6]
        start, end = (int(edge, 16) for edge in span.split("-"))
        is_generated = path.startswith(("/memfd:", "[anon", "[heap"))
        name = "" if is_generated else os.path.basename(path).replace(" (deleted)", "")
        mappings.append((start, end, name))
    return mappings


def locate_addresses(addresses: list[int]) -> CodeLocationsReply:
    mappings = _mappings()
    starts = [start for start, _, _ in mappings]
    locations: list[CodeLocation] = []
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        for address in addresses:
            start, end, file = mappings[bisect.bisect(starts, address) - 1]
            before, code = min(_BYTES_BEFORE, address - start), b""
            if not start <= address < end:
                # The address was in generated code that has since been freed.
                locations.append({"file": "", "symbol": "", "code": "", "before": 0})
                continue
            with contextlib.suppress(OSError, OverflowError):
                code = os.pread(memory.fileno(), before + _BYTES_AFTER, address - before)
            locations.append(
                {"file": file, "symbol": _symbol(address), "code": code.hex(), "before": before}
            )
    return {"architecture": platform.machine(), "places": locations}
