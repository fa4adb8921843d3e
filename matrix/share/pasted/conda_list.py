"""Reads `conda list`, also with --export or --explicit, and the lists of mamba and micromamba."""

import re

from packaging.utils import canonicalize_name

from matrix.share.pasted.reader import Paste, Pasted

LISTING = "conda"
PREFIX = "packages.conda:"
_NAME, _VERSION, _BUILD = r"([a-z\d_][\w.+-]*)", r"(v?\d[\w.+!]*)", r"([\w.+]+|<\w+>)"
_HEADER = re.compile(
    r"(?:# *)?Name\s+Version\s+Build(?:\s+Channel)?|# packages in environment at .*"
    r"|List of packages in environment: .*",
    re.IGNORECASE,
)
ROW = re.compile(rf"{_NAME}\s+{_VERSION}\s+{_BUILD}(?:\s+(\S+))?", re.IGNORECASE)
# A build ends in its number, which tells a row from other words where there is no header.
_SURE_BUILD = re.compile(r"pypi_0|\w*h[\da-f]{7}(_\w+)?")
_EXPORTED = re.compile(rf"{_NAME}={_VERSION}={_BUILD}")
_EXPLICIT = re.compile(rf"\w+://\S+/{_NAME}-{_VERSION}-{_BUILD}\.(?:conda|tar\.bz2)(?:#\w+)?")
_REST = re.compile(r"# (This file may be used|\$ conda create|platform:|created-by:).*|@EXPLICIT")


def package(found: re.Match[str]) -> tuple[str, str]:
    return fact_of(found[1], found[2], found[3])


def fact_of(name: str, version: str, build: str) -> tuple[str, str]:
    """Its key and value, as a fingerprint has them. The build tells MKL from OpenBLAS."""
    if build in ("pypi_0", "dev_0", "<pip>"):
        return f"packages.{canonicalize_name(name)}", version
    return f"{PREFIX}{name.lower()}", f"{version}={build}"


def _table(paste: Paste) -> dict[int, re.Match[str]]:
    """The rows that follow a header or an unmistakable row, with no other line between."""
    headers, rows, table = dict(paste.matches(_HEADER)), dict(paste.matches(ROW)), {}
    is_inside = False
    for number, line in paste.lines.items():
        if number in rows and (is_inside or _SURE_BUILD.fullmatch(rows[number][3])):
            table[number], is_inside = rows[number], True
        elif re.search(r"\w", line):
            is_inside = number in headers
    return table


def read(paste: Paste, pasted: Pasted) -> bool:
    table = _table(paste)
    is_filtered = bool(table) and not paste.has(_HEADER)
    rows = table | dict(paste.matches(_EXPORTED)) | dict(paste.matches(_EXPLICIT))
    packages: dict[str, str] = {}
    for number, found in rows.items():
        key, value = package(found)
        if packages.setdefault(key, value) != value:
            raise paste.error(number, f"{found[1]} has two versions. Keep one list a file.")
    if packages:
        pasted.describe(f"part of {LISTING}" if is_filtered else LISTING, packages)
        paste.take(rows)
        paste.taken(_HEADER)
        paste.taken(_REST)
    return bool(packages)
