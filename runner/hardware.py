"""The processor's name, and whether the machine is a virtual one, as each system tells them."""

from __future__ import annotations

import ctypes
import platform
import re
import sys

from .system import read_field, read_text

# The implementers in Arm's main ID register whose cores run inference.
_ARM_VENDORS = {0x41: "Arm", 0x48: "HiSilicon", 0x4E: "NVIDIA", 0x51: "Qualcomm", 0x61: "Apple"}
_VIRTUAL_BOARDS = re.compile(
    r"QEMU|KVM|VMware|VirtualBox|Xen|Parallels|Virtual Machine|Virtualization|dummy-virt"
    r"|Google Compute Engine|OpenStack|Amazon EC2(?!.*\.metal)"
)


def sysctl(name: str) -> bytes:
    """A value of the macOS kernel's. Empty where it has none."""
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
    """Linux has no name for an Arm processor, only numbers for each kind of core in it."""
    cores = sorted(
        set(re.findall(r"(?ms)^CPU implementer\s*: (\w+).*?^CPU part\s*: (\w+)", cpuinfo))
    )
    return ", ".join(
        f"{_ARM_VENDORS.get(int(vendor, 16), vendor)} part {part}" for vendor, part in cores
    )


def processor_name() -> str:
    """The name that the processor gives itself, which is the same under every system."""
    if sys.platform == "win32":
        name = _read_registry(r"CentralProcessor\0", "ProcessorNameString")
    elif sys.platform == "darwin":
        name = sysctl("machdep.cpu.brand_string").decode()
    else:
        cpuinfo = read_text("/proc/cpuinfo")
        name = _arm_cores(cpuinfo) or read_field(cpuinfo, "model name")
    return " ".join((name or platform.processor()).split())


def board_name() -> str:
    """The maker and model of the machine, as its firmware gives them."""
    if sys.platform == "win32":
        parts = [
            _read_registry("BIOS", name) for name in ("SystemManufacturer", "SystemProductName")
        ]
    else:
        parts = [read_text(f"/sys/class/dmi/id/{name}") for name in ("sys_vendor", "product_name")]
        parts.append(read_text("/proc/device-tree/compatible"))
    return " ".join(filter(None, parts))


def is_virtual() -> bool | None:
    """None where nothing tells."""
    if sys.platform == "darwin":
        return bool(sysctl("kern.hv_vmm_present"))
    # On Windows this flag would mislead: with WSL2 installed, Windows itself runs on Hyper-V.
    if sys.platform == "linux" and (flags := read_field(read_text("/proc/cpuinfo"), "flags")):
        return "hypervisor" in flags.split()
    if re.search("microsoft-standard|linuxkit", platform.release()):
        return True
    return bool(_VIRTUAL_BOARDS.search(name)) if (name := board_name()) else None
