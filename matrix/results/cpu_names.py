"""Tells processors apart by their names, which each system spells in its own way."""

import re

_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
_VENDORS = {
    "Apple": r"Apple|^arm$",
    "Intel": r"Intel",
    "AMD": r"\bAMD\b|AuthenticAMD",
    # Those who license Arm's cores are named for Arm by Linux, and for themselves by Windows.
    "Arm": r"Qualcomm|Snapdragon|Ampere|(Arm|NVIDIA|HiSilicon) part",
}
# Python's stand-ins for a name, which older fingerprints hold, and Apple's for a guest.
_PLACEHOLDER_NAME = re.compile(r"arm|i[36]86|x86_64|aarch64|ARMv\d Processor.*|Apple part 0x000")
_NUMBERINGS = (r"Family \w+ Model \w+", r"part 0x")


def normalize_architecture(name: str) -> str:
    return _ARCHITECTURES.get(name.lower(), name.lower())


def _vendor(name: str) -> str | None:
    return next((vendor for vendor, pattern in _VENDORS.items() if re.search(pattern, name)), None)


def _numbering(name: str) -> str | None:
    return next((form for form in _NUMBERINGS if re.search(form, name)), None)


def is_same_processor(first: str, second: str) -> bool | None:
    """None where the two names are of different kinds, and may be one processor's."""
    names = [" ".join(name.split()) for name in (first, second)]
    if names[0] == names[1]:
        return True
    if len(set(filter(None, map(_vendor, names)))) > 1:
        return False
    if any(map(_PLACEHOLDER_NAME.fullmatch, names)) or _numbering(names[0]) != _numbering(names[1]):
        return None
    return False
