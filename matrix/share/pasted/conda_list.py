"""Reads the package lists of conda, mamba and micromamba: `list` and `env export`."""

import re

from packaging.utils import canonicalize_name

from matrix.share.pasted.reader import PastedResult, PastedText
from matrix.spec.package_rows import (
    CONDA_HEADER,
    PackageRow,
    parse_conda_pin,
    parse_conda_row,
    parse_conda_url,
)

LISTING_NAME = "conda"
KEY_PREFIX = "packages.conda:"
# Pasted text holds other lines too, so the fields of a row must look like those of a package.
_PLAUSIBLE_PIN = re.compile(r"\w[\w.+-]*=v?\d[\w.+!]*(=[\w.+]+|=<\w+>)?", re.IGNORECASE)
# These build strings identify a line as a package even if the table has no header.
_DISTINCTIVE_BUILD = re.compile(r"pypi_0|\w*h[\da-f]{7}(_\w+)?")
_LIST_COMMENT = re.compile(
    r"# (This file may be used|\$ conda create|platform:|created-by:).*|@EXPLICIT"
)
_DEPENDENCIES = re.compile(r"dependencies:")
_DEPENDENCY = re.compile(r"- +(?:\S+::)?(\S+)")
_EXPORT_KEY = re.compile(r"(name|prefix): .*|channels:|dependencies:|- +pip:")
_CHANNEL = re.compile(r"- +[\w./:-]+")


def _if_plausible(row: PackageRow | None) -> PackageRow | None:
    return row if row and _PLAUSIBLE_PIN.fullmatch(row.conda_pin) else None


def table_row(line: str) -> PackageRow | None:
    """Returns the package in a line that looks like a row of `conda list`."""
    return _if_plausible(parse_conda_row(line))


def _exported_row(line: str) -> PackageRow | None:
    """Parses an exported package. NAME=VERSION in capitals or without a build is likely a
    variable.
    """
    row = _if_plausible(parse_conda_url(line) or parse_conda_pin(line))
    return row if row and row.build and row.name == row.name.lower() else None


def _dependency(line: str) -> PackageRow | None:
    """Parses `- NAME=VERSION=BUILD`, or `- NAME==VERSION` for a package that pip installed."""
    if not (match := _DEPENDENCY.fullmatch(line)):
        return None
    return _if_plausible(parse_conda_pin(match[1].replace("==", "=", 1)))


def package_fact(row: PackageRow) -> tuple[str, str]:
    """Returns a package's key and value in a fingerprint. The build tells MKL from OpenBLAS."""
    # Without a build string, only the version can be compared with another listing.
    if row.is_from_pip or not row.build:
        return f"packages.{canonicalize_name(row.name)}", row.version
    return f"{KEY_PREFIX}{row.name.lower()}", f"{row.version}={row.build}"


def _consume_facts(paste: PastedText, rows: dict[int, PackageRow]) -> dict[str, str]:
    facts: dict[str, str] = {}
    for number, row in rows.items():
        key, value = package_fact(row)
        if facts.setdefault(key, value) != value:
            raise paste.error(number, f"{row.name} has two versions. Keep one list in each file.")
    paste.consume_lines(rows)
    return facts


def _table(paste: PastedText) -> dict[int, PackageRow]:
    """Returns the consecutive rows that follow a header or a row with a distinctive build
    string.
    """
    headers, rows, table = dict(paste.matches(CONDA_HEADER)), paste.parse_lines(table_row), {}
    is_inside = False
    for number, line in paste.lines.items():
        if number in rows and (is_inside or _DISTINCTIVE_BUILD.fullmatch(rows[number].build)):
            table[number], is_inside = rows[number], True
        elif re.search(r"\w", line):
            is_inside = number in headers
    return table


def read_list(paste: PastedText, pasted: PastedResult) -> bool:
    """Reads `conda list`, also with --export or --explicit."""
    table = _table(paste)
    is_filtered = bool(table) and not paste.has_match(CONDA_HEADER)
    if facts := _consume_facts(paste, table | paste.parse_lines(_exported_row)):
        pasted.add_listing(f"part of {LISTING_NAME}" if is_filtered else LISTING_NAME, facts)
        paste.consume_matches(CONDA_HEADER)
        paste.consume_matches(_LIST_COMMENT)
    return bool(facts)


def read_export(paste: PastedText, pasted: PastedResult) -> bool:
    """Reads `conda env export`, with or without builds."""
    start = next((number for number, _ in paste.matches(_DEPENDENCIES)), None)
    rows = paste.parse_lines(_dependency) if start else {}
    if not start or all("==" in paste.lines[number] for number in rows):
        return False
    facts = _consume_facts(paste, rows)
    has_builds = any(key.startswith(KEY_PREFIX) for key in facts)
    pasted.add_listing(LISTING_NAME if has_builds else "conda without builds", facts)
    paste.consume_lines(number for number, _ in paste.matches(_CHANNEL) if number < start)
    paste.consume_matches(_EXPORT_KEY)
    return True
