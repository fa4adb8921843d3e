"""Reads images/catalogue.toml, which records the versions that are known to work together."""

import functools
import os
import tomllib
from collections.abc import Iterable
from importlib import resources
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

version = functools.cache(Version)


@functools.cache
def load_catalogue() -> dict[str, Any]:
    return tomllib.loads(resources.files("matrix.images").joinpath("catalogue.toml").read_text())


@functools.cache
def is_in_range(release: str, releases: str) -> bool:
    return SpecifierSet(releases).contains(version(release).base_version)


def entry_for(table: dict[str, Any], release: str | None) -> Any:
    """Returns the value whose key is a version range that contains the release, or None."""
    return next(
        (value for key, value in table.items() if release and is_in_range(release, key)), None
    )


def requirement_for_release(table: dict[str, str], release: str) -> str | None:
    """Returns what the release requires, or None if the release is older than every key.

    Each key of `table` is the first release to which that key's requirement applies.
    """
    applicable = [
        first_release for first_release in table if version(release) >= version(first_release)
    ]
    return table[max(applicable, key=version)] if applicable else None


def major(release: str) -> str:
    return release.partition(".")[0]


def minor(release: str) -> str:
    return ".".join(release.split(".")[:2])


def newest_release_of(release: str) -> str:
    """Returns an upper bound for a bare major version, such as `4.999` for `4`.

    Any other version is returned unchanged.
    """
    return release if "." in release else f"{release}.999"


def nearest_first(releases: Iterable[str], release: str | None) -> list[str]:
    """Sorts releases by how many steps they are from `release`.

    Of two equally near releases, the older comes first. Without `release`, the newest comes first.
    """
    ordered = sorted(releases, key=version)
    position = sum(version(other) < version(release or "9999") for other in ordered) - 0.5
    return sorted(ordered, key=lambda other: abs(ordered.index(other) - position))


def predates_default_base_image(python: str | None) -> bool:
    """Returns whether an exact Python release is too old to exist on the default base image."""
    ranges = load_catalogue()["before_default_base"]
    return bool(python and python != minor(python) and any(is_in_range(python, s) for s in ranges))


def default_base_image(python: str | None = None) -> str:
    """Returns the name of the base image for a Python release.

    A release that is too old for `default_base` gets `base_of_its_day`, the official image on the
    Debian version that was current at the time of that release.
    """
    pattern = load_catalogue()[
        "base_of_its_day" if predates_default_base_image(python) else "default_base"
    ]
    python = python or load_catalogue()["default_python"]
    return os.environ.get("MATRIX_BASE") or str(pattern).format(python=python)


def default_cuda_for(major_version: str) -> str:
    return str(load_catalogue()["cuda"]["majors"][major_version]["default"])
