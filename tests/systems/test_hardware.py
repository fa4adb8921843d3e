"""What each system says of its hardware, and when two of those statements are one machine's."""

import sys

import pytest

from matrix.results import fingerprint_keys
from matrix.share.comparability import different_hardware_warnings
from runner import emulation, fingerprint, hardware

I7 = "12th Gen Intel(R) Core(TM) i7-1260P"
RYZEN = "AMD Ryzen 7 5800H with Radeon Graphics"
I7_BY_NUMBER = "Intel64 Family 6 Model 154 Stepping 3, GenuineIntel"


def facts(architecture, model, **more):
    return {"cpu.architecture": architecture, "cpu.model": model, "cpu.count": "8", **more}


def differing(old, new):
    return [
        key
        for key in {**old, **new}
        if fingerprint_keys.values_differ(key, old.get(key), new.get(key))
    ]


@pytest.mark.parametrize(
    ("one", "other", "is_certain"),
    [
        (facts("AMD64", I7), facts("x86_64", I7, **{"cpu.features": "avx2"}), True),
        (facts("AMD64", RYZEN + "    "), facts("x86_64", RYZEN), True),
        (facts("x86_64", I7), facts("x86_64", I7, vm="no"), True),
        (facts("AMD64", I7_BY_NUMBER), facts("x86_64", I7), False),
        (facts("AMD64", "AMD64 Family 25 Model 80 Stepping 0, AuthenticAMD"), facts("AMD64", RYZEN), False),
        (facts("arm64", "Apple M2"), facts("aarch64", "Apple part 0x000"), False),
        (facts("arm64", "arm"), facts("arm64", "Apple M2"), False),
        (facts("x86_64", "i386"), facts("x86_64", I7), False),
        (facts("ARM64", "Snapdragon (TM) 8cx Gen 3"), facts("aarch64", "Arm part 0xd4b"), False),
        (facts("aarch64", "ARMv8 Processor rev 1 (v8l)"), facts("aarch64", "Arm part 0xd42"), False),
    ],
)  # fmt: skip
def test_one_machine_does_not_differ_from_itself(one, other, is_certain):
    for old, new in ((one, other), (other, one)):
        assert differing(old, new) == []
        doubts = ["do not show whether" in text for text in different_hardware_warnings(old, new)]
        assert doubts == ([] if is_certain else [True])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (I7, RYZEN),
        (I7, I7.replace("1260P", "1255U")),
        (I7_BY_NUMBER, RYZEN),
        (I7_BY_NUMBER, I7_BY_NUMBER.replace("154", "140")),
        ("Apple M1", "Apple M2"),
        ("Apple M2", "Arm part 0xd0c"),
        ("Arm part 0xd40", "Arm part 0xd0c"),
    ],
)
def test_other_processors_differ(one, other):
    assert differing({"cpu.model": one}, {"cpu.model": other}) == ["cpu.model"]
    [warning] = different_hardware_warnings({"cpu.model": one}, {"cpu.model": other})
    assert warning.startswith("The hardware differs")


def test_a_virtual_machine_with_fewer_cores_is_not_other_hardware():
    laptop, guest = facts("AMD64", I7, vm="no"), facts("x86_64", I7, vm="yes") | {"cpu.count": "4"}
    assert differing(laptop, guest) == ["cpu.count", "vm"]
    [warning] = different_hardware_warnings(laptop, guest)
    assert warning.startswith("The number of cores differs (cpu.count 8 against 4)")
    assert "The hardware differs" in different_hardware_warnings(laptop, guest | {"vm": "no"})[0]
    assert "x86_64 against arm64" in different_hardware_warnings(guest, facts("arm64", I7))[0]


def arm(*cores, bogomips="48.00"):
    return "\n".join(
        f"processor\t: 0\nBogoMIPS\t: {bogomips}\nCPU implementer\t: {vendor}\n"
        f"CPU architecture: 8\nCPU part\t: {part}\n"
        for vendor, part in cores
    )


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for the files of Linux")
@pytest.mark.parametrize(
    ("cpu", "board", "expected"),
    [
        (arm(("0x61", "0x000")), "Apple Virtualization Generic Platform", ("Apple part 0x000", "yes", None)),
        (arm(("0x61", "0x000")), "QEMU Virtual Machine", ("Apple part 0x000", "yes", None)),
        (arm(("0x41", "0xd0b"), ("0x41", "0xd05"), ("0x41", "0xd05")), "Rock 5B", ("Arm part 0xd05, Arm part 0xd0b", "no", None)),
        (arm(("0x41", "0xd40")), "Amazon EC2 c7g.large", ("Arm part 0xd40", "yes", None)),
        (arm(("0x41", "0xd40")), "Amazon EC2 c7g.metal", ("Arm part 0xd40", "no", None)),
        (arm(("0x41", "0xd42"), bogomips="125.00"), "", ("Arm part 0xd42", None, None)),
        (arm(("0x41", "0xd08"), bogomips="125.00"), "QEMU Virtual Machine", ("Arm part 0xd08", "yes", "qemu-system")),
        (arm(("0x00", "0x051")), "", ("0x00 part 0x051", None, "qemu-system")),
        (f"model name\t: {I7}\nflags\t\t: fpu avx2", "", (I7, "no", None)),
        ("vendor_id\t: VirtualApple\nmodel name\t: VirtualApple @ 2.50GHz", "", ("VirtualApple @ 2.50GHz", None, "Rosetta")),
    ],
)  # fmt: skip
def test_linux_names_the_processor_the_guest_and_the_emulator(monkeypatch, cpu, board, expected):
    files = {"/proc/cpuinfo": cpu, "/sys/class/dmi/id/product_name": board}
    for module in (emulation, hardware):
        monkeypatch.setattr(module, "read_text", lambda path: files.get(path, ""))
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr("platform.release", lambda: "6.1.0")
    found = fingerprint.machine_facts()
    assert (found["cpu.model"], found.get("vm"), found.get("emulator")) == expected


@pytest.mark.parametrize("translated", [b"", b"\x01"])
def test_macos_names_the_processor_and_rosetta(monkeypatch, translated):
    values = {"machdep.cpu.brand_string": b"Apple M2", "sysctl.proc_translated": translated}
    monkeypatch.setattr(hardware, "sysctl", lambda name: values.get(name, b""))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert (hardware.processor_name(), hardware.is_virtual()) == ("Apple M2", False)
    assert emulation.detect_emulator() == ("Rosetta" if translated else None)


@pytest.mark.skipif(sys.platform != "linux", reason="containers are Linux")
def test_the_launcher_can_name_an_emulator_that_does_not_show(monkeypatch):
    monkeypatch.setenv("MATRIX_EMULATED", "amd64 on arm64")
    monkeypatch.setattr(emulation, "_translator", lambda: None)
    assert fingerprint.machine_facts()["emulator"] == "amd64 on arm64"
