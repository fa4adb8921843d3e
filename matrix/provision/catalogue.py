"""Look-ups in images/catalogue.toml."""

import functools
import tomllib
from collections.abc import Callable
from importlib import resources
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

version = functools.cache(Version)


@functools.cache
def catalogue() -> dict[str, Any]:
    return tomllib.loads(resources.files("matrix.images").joinpath("catalogue.toml").read_text())


@functools.cache
def within(release: str, releases: str) -> bool:
    return SpecifierSet(releases).contains(version(release).base_version)


def entry_for(table: dict[str, Any], release: str | None) -> Any:
    """The value whose range holds the release."""
    return next((value for key, value in table.items() if release and within(release, key)), None)


def first_needed(table: dict[str, str], release: str) -> str | None:
    """In a table of `from this release on: needs that`, what the release needs."""
    reached = [needed for start, needed in table.items() if version(release) >= version(start)]
    return max(reached, key=version, default=None)


def major(release: str) -> str:
    return release.partition(".")[0]


def minor(release: str) -> str:
    return ".".join(release.split(".")[:2])


def gpu_wheel_row(key: str, matches: Callable[[str], bool]) -> dict[str, str] | None:
    rows: list[dict[str, str]] = catalogue()["onnxruntime"]["gpu"]
    return next((row for row in rows if matches(row[key])), None)
