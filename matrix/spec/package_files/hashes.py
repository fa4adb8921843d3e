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
    distinct = list(dict.fromkeys(entry.lower() for entry in hashes))
    for entry in distinct:
        algorithm, _, digits = entry.partition(":")
        if len(digits) != HASH_LENGTHS.get(algorithm) or not re.fullmatch(r"[\da-f]+", digits):
            raise error_at(
                where,
                f"the hash '{entry[:80]}' is not sha256: with 64 hexadecimal digits. The hash may "
                "have been cut short. Copy it again.",
            )
    return distinct


def verify_wheel_hash(wheel: Path, hashes: Sequence[str], where: object) -> None:
    for algorithm in {entry.partition(":")[0] for entry in hashes}:
        with wheel.open("rb") as file:
            if f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}" in hashes:
                return
    raise error_at(
        where, f"{wheel.name} does not match its hash. If you changed the wheel, lock it again."
    )


def _python_marker(tag: Tag) -> str | None:
    """Returns the marker for the Python versions of a wheel tag.

    The marker is empty if every version fits, and None if matrix never builds that kind of Python.
    """
    if tag.interpreter.startswith("py3") or (tag.abi == "none" and tag.interpreter == "cp3"):
        return ""
    match = re.fullmatch(r"cp3(\d+)", tag.interpreter)
    if not match or tag.abi.endswith("t"):
        return None
    return f'python_version {">=" if tag.abi == "abi3" else "=="} "3.{match[1]}"'


def _platform_markers(tag: Tag) -> list[str]:
    if tag.platform == "any":
        return [""]
    match = re.fullmatch(
        rf"(?:many)?({'|'.join(_SYSTEMS)})\w*?_({'|'.join(_PROCESSORS)})", tag.platform
    )
    return [
        f'sys_platform == "{_SYSTEMS[match[1]]}" and platform_machine == "{processor}"'
        for processor in (_PROCESSORS[match[2]] if match else ())
        if match
    ]


def _any_of(conditions: Iterable[str]) -> str:
    ordered = sorted(conditions)
    return "" if "" in ordered else f"({' or '.join(ordered)})"


def locked_wheels_marker(names: Iterable[str]) -> str | None:
    """Returns a marker for the Python versions and platforms for which a lock has a wheel.

    The result is empty if the hashes apply everywhere, and None if they apply nowhere. Outside the
    marker, the hashes would reject the correct wheel or force a build from source.
    """
    pythons_by_platform: dict[str, set[str]] = {}
    wheels = [name for name in names if name.endswith(".whl")]
    for name in wheels:
        try:
            tags = parse_wheel_filename(name)[3]
        except InvalidWheelFilename:
            continue
        for tag in tags:
            if (python := _python_marker(tag)) is not None:
                for platform in _platform_markers(tag):
                    pythons_by_platform.setdefault(platform, set()).add(python)
    platforms_by_python: dict[str, list[str]] = {}
    for platform, markers in pythons_by_platform.items():
        platforms_by_python.setdefault(_any_of(markers), []).append(platform)
    cases = [
        " and ".join(filter(None, (python, _any_of(markers))))
        for python, markers in platforms_by_python.items()
    ]
    return "" if not wheels or "" in cases else " or ".join(sorted(cases)) or None
