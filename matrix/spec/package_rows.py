"""Parses single lines of the package lists that pip and conda print.

A spec's `packages` file and the text that is pasted into `matrix diff` are both read with these
functions. Each function returns None for a line that does not have its format.
"""

import re
from dataclasses import dataclass

PIP_HEADER = re.compile(r"Package\s+Version\b.*", re.IGNORECASE)
CONDA_HEADER = re.compile(
    r"(?:# *)?Name\s+Version\s+Build(?:\s+Channel)?|# packages in environment at .*"
    r"|List of packages in environment.*",
    re.IGNORECASE,
)
_NAME = r"(?P<name>[\w.+-]+)"
_PIP_ROW = re.compile(
    r"(?P<name>[\w.-]+(?:\[[\w,-]*\])?)\s+(?P<version>\d[\w.+!-]*)(?P<other_columns>\s.*)?"
)
_CONDA_ROW = re.compile(
    rf"{_NAME}\s+(?P<version>[vV]?\d\S*)\s+(?P<build>[^=\s]+)(?:\s+(?P<channel>\S+))?"
)
_CONDA_PIN = re.compile(rf"{_NAME}=(?P<version>[^=\s]+)(?:=(?P<build>[^=\s]+))?")
_CONDA_URL = re.compile(
    r"\w+://(?:\S+?/(?P<channel>(?:pkgs/)?[\w.-]+(?:/label/[\w.-]+)?)/[\w-]+|\S+)/"
    rf"{_NAME}-(?P<version>[\w.!+]+)-(?P<build>[\w.+]+)\.(?:conda|tar\.bz2)(?:#\S+)?"
)


@dataclass(frozen=True)
class PackageRow:
    """One installed package. A field is empty if the line does not have it."""

    name: str
    version: str
    build: str = ""
    channel: str = ""
    # In `pip list`: a build tag, a folder, an installer, or the latest version and its type.
    other_columns: str = ""

    @property
    def is_editable(self) -> bool:
        """Whether conda lists the package as a local project, as after `pip install -e`."""
        return self.build == "dev_0"

    @property
    def is_from_pip(self) -> bool:
        """Whether conda lists the package as one that pip installed."""
        return self.is_editable or self.build in ("pypi_0", "<pip>")

    @property
    def conda_pin(self) -> str:
        """The package as conda writes it: NAME=VERSION=BUILD."""
        return "=".join(filter(None, (self.name, self.version, self.build)))


def _parse(pattern: re.Pattern[str], line: str) -> PackageRow | None:
    match = pattern.fullmatch(line)
    return PackageRow(**match.groupdict("")) if match else None


def parse_pip_row(line: str) -> PackageRow | None:
    """Parses a row of the table of `pip list`."""
    return _parse(_PIP_ROW, line)


def parse_conda_row(line: str) -> PackageRow | None:
    """Parses a row of the table of `conda list`."""
    return _parse(_CONDA_ROW, line)


def parse_conda_pin(line: str) -> PackageRow | None:
    """Parses NAME=VERSION or NAME=VERSION=BUILD, as in `conda list --export`."""
    return _parse(_CONDA_PIN, line)


def parse_conda_url(line: str) -> PackageRow | None:
    """Parses the URL of a package's file, as in `conda list --explicit`."""
    return _parse(_CONDA_URL, line)
