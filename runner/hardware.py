"""Reads the processor's name, and whether the machine is virtual, on each operating system."""

from __future__ import annotations

import ctypes
import platform
import re
import sys

from .system import read_field, read_text

# The implementer codes in Arm's main ID register, for vendors whose cores run inference.
_ARM_VENDORS = {0x41: "Arm", 0x48: "HiSilicon", 0x4E: "NVIDIA", 0x51: "Qualcomm", 0x61: "Apple"}
_VIRTUAL_BOARDS = re.compile(
    r"QEMU|KVM|VMware|VirtualBox|Xen|Parallels|Virtual Machine|Virtualization|dummy-virt"
    r"|Google Compute Engine|OpenStack|Amazon EC2(?!.*\.metal)"
)


def sysctl(name: str) -> bytes:
    """Returns a value from the macOS kernel, or empty bytes if the name is unknown."""
    value, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return b"" if failed else value.raw[: size.value].rstrip(b"\0")


def _read_registry(key: str, name: str) -> str:
    if sys.platform == "win32":
        import winreg

        try:
            path = rf"HARDWARE\DESCRIPTION\System\{key}"
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as registry_key:
                return str(winreg.QueryValueEx(registry_key, name)[0])
        except OSError:
            pass
    return ""


def _arm_cores(cpuinfo: str) -> str:
    """Names each kind of core by its vendor and part number. Linux has no Arm model names."""
    cores = sorted(
        set(re.findall(r"(?ms)^CPU implementer\s*: (\w+).*?^CPU part\s*: (\w+)", cpuinfo))
    )
    return ", ".join(
        f"{_ARM_VENDORS.get(int(vendor, 16), vendor)} part {part}" for vendor, part in cores
    )


def processor_name() -> str:
    """Returns the name that the processor reports, which is the same on every system."""
    if sys.platform == "win32":
        name = _read_registry(r"CentralProcessor\0", "ProcessorNameString")
    elif sys.platform == "darwin":
        name = sysctl("machdep.cpu.brand_string").decode()
    else:
        cpuinfo = read_text("/proc/cpuinfo")
        name = _arm_cores(cpuinfo) or read_field(cpuinfo, "model name")
    return " ".join((name or platform.processor()).split())


def board_name() -> str:
    """Returns the maker and the model of the machine, as its firmware reports them."""
    if sys.platform == "win32":
        parts = [
            _read_registry("BIOS", name) for name in ("SystemManufacturer", "SystemProductName")
        ]
    else:
        parts = [read_text(f"/sys/class/dmi/id/{name}") for name in ("sys_vendor", "product_name")]
        parts.append(read_text("/proc/device-tree/compatible"))
    return " ".join(filter(None, parts))


def is_virtual() -> bool | None:
    """Returns whether this is a virtual machine, or None if that cannot be determined."""
    if sys.platform == "darwin":
        return bool(sysctl("kern.hv_vmm_present"))
    # The `hypervisor` flag would mislead on Windows, which runs on Hyper-V once WSL2 is installed.
    if sys.platform == "linux" and (flags := read_field(read_text("/proc/cpuinfo"), "flags")):
        return "hypervisor" in flags.split()
    if re.search("microsoft-standard|linuxkit", platform.release()):
        return True
    return bool(_VIRTUAL_BOARDS.search(name)) if (name := board_name()) else None
