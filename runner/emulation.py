"""Detects whether this process runs under an emulator, where times match no real machine."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import re
import sys
import sysconfig

from . import hardware
from .system import read_field, read_text

_TRANSLATORS = {
    r"(buildkit-)?qemu-.*": "qemu-user",
    r"rosetta": "Rosetta",
    r"box(64|86)": "Box64",
    r"FEX(Interpreter|Loader)?": "FEX",
}
_ARM64_WINDOWS = 0xAA64
# push rbx; mov eax, 0x40000000; cpuid; store ebx, ecx and edx at rdi; pop rbx; ret
_HYPERVISOR_CPUID_CODE = bytes.fromhex("53 b800000040 0fa2 891f 894f04 895708 5b c3")


def _windows_emulator() -> str | None:
    if sys.platform == "win32":
        if hasattr(ctypes.WinDLL("ntdll"), "wine_get_version"):
            return "Wine"
        process, native = ctypes.c_ushort(), ctypes.c_ushort()
        # Windows before 10 has neither this function nor emulation.
        if query_machines := getattr(ctypes.WinDLL("kernel32"), "IsWow64Process2", None):
            query_machines(ctypes.c_void_p(-1), ctypes.byref(process), ctypes.byref(native))
        if native.value == _ARM64_WINDOWS and sysconfig.get_platform() != "win-arm64":
            return "Windows on Arm"
    return None


def _translator() -> str | None:
    """Returns the name of the binary translator that runs this process, or None.

    A translator makes /proc/self/exe point to the translated program, but /proc/thread-self/exe
    still points to the translator.
    """
    try:
        program = os.path.basename(os.readlink("/proc/thread-self/exe"))
    except OSError:
        return None
    return next(
        (name for pattern, name in _TRANSLATORS.items() if re.fullmatch(pattern, program)), None
    )


def _hypervisor() -> bytes:
    """Returns the hypervisor's signature, read with the CPUID instruction.

    No file holds the signature, and QEMU has the same devices and names with and without KVM.
    """
    signature = ctypes.create_string_buffer(12)
    if sys.platform == "linux":
        try:
            code = mmap.mmap(
                -1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
            )
        except OSError:
            return b""
        with code:
            code.write(_HYPERVISOR_CPUID_CODE)
            address = ctypes.addressof(ctypes.c_char.from_buffer(code))
            ctypes.CFUNCTYPE(None, ctypes.c_char_p)(address)(signature)
    return signature.raw


def _is_qemu_without_acceleration(cpuinfo: str) -> bool:
    if platform.machine() == "x86_64" and sys.maxsize > 2**32:
        return (
            "hypervisor" in read_field(cpuinfo, "flags").split()
            and _hypervisor() == b"TCGTCGTCGTCG"
        )
    # An accelerated Arm guest reports its host's core and timer. The values below are QEMU's.
    has_qemu_core = (read_field(cpuinfo, "CPU implementer"), read_field(cpuinfo, "CPU part")) == (
        "0x00",
        "0x051",
    )
    has_qemu_board = re.search("QEMU|dummy-virt", hardware.board_name())
    return has_qemu_core or bool(has_qemu_board and read_field(cpuinfo, "BogoMIPS") == "125.00")


def _linux_emulator() -> str | None:
    cpuinfo = read_text("/proc/cpuinfo")
    if read_field(cpuinfo, "vendor_id") == "VirtualApple":
        return "Rosetta"
    # The `docker` launcher sets this for an image that was built for another processor.
    if emulator := _translator() or os.environ.get("MATRIX_EMULATED"):
        return emulator
    return "qemu-system" if _is_qemu_without_acceleration(cpuinfo) else None


def detect_emulator() -> str | None:
    """Returns the emulator's name, or None if no emulator is detected."""
    if sys.platform == "darwin":
        return "Rosetta" if hardware.sysctl("sysctl.proc_translated") else None
    return _windows_emulator() if sys.platform == "win32" else _linux_emulator()
