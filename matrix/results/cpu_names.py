"""Compares processor names, which each operating system spells differently."""

import re

_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
_VENDORS = {
    "Apple": r"Apple|^arm$",
    "Intel": r"Intel",
    "AMD": r"\bAMD\b|AuthenticAMD",
    # For a licensed Arm core, Linux reports Arm as the vendor and Windows reports the licensee.
    "Arm": r"Qualcomm|Snapdragon|Ampere|(Arm|NVIDIA|HiSilicon) part",
}
# Placeholders: those from Python, which older fingerprints hold, and Apple's in a virtual machine.
_PLACEHOLDER_NAME = re.compile(r"arm|i[36]86|x86_64|aarch64|ARMv\d Processor.*|Apple part 0x000")
_NUMBERINGS = (r"Family \w+ Model \w+", r"part 0x")


def normalize_architecture(name: str) -> str:
    return _ARCHITECTURES.get(name.lower(), name.lower())


def _vendor(name: str) -> str | None:
    return next((vendor for vendor, pattern in _VENDORS.items() if re.search(pattern, name)), None)


def _numbering(name: str) -> str | None:
    return next((form for form in _NUMBERINGS if re.search(form, name)), None)


def is_same_processor(first: str, second: str) -> bool | None:
    """Returns whether two names mean the same processor, or None if the names cannot tell."""
    names = [" ".join(name.split()) for name in (first, second)]
    if names[0] == names[1]:
        return True
    if len(set(filter(None, map(_vendor, names)))) > 1:
        return False
    if any(map(_PLACEHOLDER_NAME.fullmatch, names)) or _numbering(names[0]) != _numbering(names[1]):
        return None
    return False
