"""Validates the hashes in a package file, and finds the platforms on which the hashes apply."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from matrix.spec.document import error_at

# The algorithms that the installer supports, each with its number of hexadecimal digits.
HASH_LENGTHS = {"md5": 32, "sha256": 64, "sha384": 96, "sha512": 128}
_SYSTEMS = {"linux": "linux", "win": "win32", "macosx": "darwin"}
_PROCESSORS = {
    "x86_64": ("x86_64",),
    "amd64": ("AMD64",),
    "aarch64": ("aarch64",),
    "arm64": ("arm64", "ARM64"),
    "universal2": ("arm64", "x86_64"),
}
# A file's name, and its hash as ALGORITHM:DIGITS.
LockedFile = tuple[str, str]


def validate_hashes(hashes: Iterable[str], where: object) -> list[str]:
    """Returns the distinct hashes in lower case, and refuses a malformed hash."""
    found = list(dict.fromkeys(one.lower() for one in hashes))
    for one in found:
        algorithm, _, digits = one.partition(":")
        if len(digits) != HASH_LENGTHS.get(algorithm) or not re.fullmatch(r"[\da-f]+", digits):
            raise error_at(
                where,
                f"the hash '{one[:80]}' is not sha256: with 64 hexadecimal digits. The hash may "
                "have been cut short. Copy it again.",
            )
    return found


def verify_wheel_hash(wheel: Path, hashes: Sequence[str], where: object) -> None:
    for algorithm in {one.partition(":")[0] for one in hashes}:
        with wheel.open("rb") as file:
            if f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}" in hashes:
                return
    raise error_at(
        where, f"{wheel.name} does not match its hash. If you changed the wheel, lock it again."
    )


def _python_of(tag: Tag) -> str | None:
    """Returns the marker for the Python versions of a wheel tag.

    The marker is empty if every version fits, and None if matrix never builds that kind of Python.
    """
    if tag.interpreter.startswith("py3") or (tag.abi == "none" and tag.interpreter == "cp3"):
        return ""
    found = re.fullmatch(r"cp3(\d+)", tag.interpreter)
    if not found or tag.abi.endswith("t"):
        return None
    return f'python_version {">=" if tag.abi == "abi3" else "=="} "3.{found[1]}"'


def _places_of(tag: Tag) -> list[str]:
    if tag.platform == "any":
        return [""]
    found = re.fullmatch(
        rf"(?:many)?({'|'.join(_SYSTEMS)})\w*?_({'|'.join(_PROCESSORS)})", tag.platform
    )
    return [
        f'sys_platform == "{_SYSTEMS[found[1]]}" and platform_machine == "{processor}"'
        for processor in (_PROCESSORS[found[2]] if found else ())
        if found
    ]


def _either(conditions: Iterable[str]) -> str:
    listed = sorted(conditions)
    return "" if "" in listed else f"({' or '.join(listed)})"


def locked_wheels_marker(names: Iterable[str]) -> str | None:
    """Returns a marker for the Python versions and platforms for which a lock has a wheel.

    The result is empty if the hashes apply everywhere, and None if they apply nowhere. Outside the
    marker, the hashes would reject the correct wheel or force a build from source.
    """
    pythons: dict[str, set[str]] = {}
    wheels = [name for name in names if name.endswith(".whl")]
    for name in wheels:
        try:
            tags = parse_wheel_filename(name)[3]
        except InvalidWheelFilename:
            continue
        for tag in tags:
            if (python := _python_of(tag)) is not None:
                for place in _places_of(tag):
                    pythons.setdefault(place, set()).add(python)
    places: dict[str, list[str]] = {}
    for place, own in pythons.items():
        places.setdefault(_either(own), []).append(place)
    cases = [" and ".join(filter(None, (python, _either(own)))) for python, own in places.items()]
    return "" if not wheels or "" in cases else " or ".join(sorted(cases)) or None
