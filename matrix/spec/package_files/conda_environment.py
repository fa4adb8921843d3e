"""Reads conda's environment.yml, written by hand or exported by conda, mamba or micromamba."""

import re
from collections.abc import Iterable
from typing import Any

from matrix import secrets
from matrix.errors import MatrixError
from matrix.requirements import ANY_VERSION, CONDA_PREFIX, LINE_SEPARATOR, looks_like_file_name
from matrix.spec.conda_exports import portable_packages, uses_defaults_channel
from matrix.spec.document import error_at, parse_document
from matrix.spec.package_files.listing import (
    PackageListing,
    read_package_file_bytes,
    with_location_of,
)
from matrix.spec.package_files.requirements_txt import RequirementsReader

_PACKAGE = re.compile(r"(?:(\S+)::)?(\w[\w.-]*)\s*([\d=<>!~*\[].*|)")
_DEFAULTS = re.compile(r"defaults|(.*/)?pkgs/(main|r|free|msys2)/?|main|anaconda")
_SUBDIR = re.compile(r"/(noarch|(linux|osx|win)-\w+)$")
# The environment marker for each of micromamba's selectors, as in `sel(win): NAME`.
_SELECTORS = {
    "sel(linux)": 'sys_platform == "linux"',
    "sel(osx)": 'sys_platform == "darwin"',
    "sel(win)": 'sys_platform == "win32"',
    "sel(unix)": 'os_name == "posix"',
}


def _lines(listing: PackageListing, key: str, value: Any) -> list[str]:
    lines = value if isinstance(value, list) else [value]
    if any(isinstance(line, dict | list) for line in lines):
        raise MatrixError(f"{listing.path}: '{key}:' must be a list with one name on each line.")
    return [line for line in lines if line]


def _channel(listing: PackageListing, name: str) -> None:
    name = with_location_of(_SUBDIR.sub("", name), name)
    if _DEFAULTS.fullmatch(name):
        listing.leave_out("the defaults channel, which is replaced by conda-forge")
    elif name != "nodefaults":
        listing.append_to_setting("channels", name)


def add_package(listing: PackageListing, item: Any, marker: str = "") -> None:
    """Adds one conda package, such as `conda-forge::numpy=1.26`, to the listing."""
    where = item if getattr(item, "place", "") else listing.file_location
    listing.count_entry(where)
    if not (found := _PACKAGE.fullmatch(str(item))):
        raise error_at(where, f"{item!r} is not a conda package such as numpy=1.26.")
    channel, name, wanted = found[1], found[2].lower(), found[3].strip()
    if not wanted and looks_like_file_name(name):
        raise error_at(
            where, f"'{name}' looks like a file. To read the file, write `-r {name}` under 'pip:'."
        )
    if channel:
        _channel(listing, with_location_of(channel, where))
    # `numpy 1.26.4 py311_0` is `numpy=1.26.4=py311_0`.
    wanted = re.sub(r"^=*\s*([\d*][^\s=,|]*)\s+(?=[\w*]+$)", r"=\1=", wanted)
    leaf = f"packages.{CONDA_PREFIX}{name}"
    if name == "python" and (version := re.match(r"=*\s*(\d+\.\d+(\.\d+)?)", wanted)):
        listing.leaves["python"] = with_location_of(version[1], where)
    elif marker:
        lines = [listing.leaves.get(leaf), f"{wanted}; {marker}"]
        listing.leaves[leaf] = with_location_of(LINE_SEPARATOR.join(filter(None, lines)), where)
    elif not wanted or listing.leaves.get(leaf, ANY_VERSION) in (ANY_VERSION, wanted):
        listing.leaves[leaf] = with_location_of(
            wanted or listing.leaves.get(leaf, ANY_VERSION), where
        )
    else:
        raise error_at(where, f"{name} is listed twice. Keep one line.")


def adapt_to_conda_forge(
    listing: PackageListing, channels: Iterable[str], lines: list[str]
) -> None:
    """Makes an export installable from conda-forge, which lacks the defaults channel's builds."""
    listing.leaves["python.from"] = "conda-forge"
    if not uses_defaults_channel(set(channels), lines):
        return
    prefix = f"packages.{CONDA_PREFIX}"
    own = {leaf: wanted for leaf, wanted in listing.leaves.items() if leaf.startswith(prefix)}
    kept = portable_packages({leaf.removeprefix(prefix): wanted for leaf, wanted in own.items()})
    for leaf in own:
        del listing.leaves[leaf]
    for name, wanted in kept.items():
        listing.leaves[prefix + name] = with_location_of(wanted, own.get(prefix + name))
    listing.leave_out("the builds of the defaults channel, and Python's patch release")
    if dropped := [leaf[len(prefix) :] for leaf in own if leaf not in listing.leaves]:
        listing.leave_out("system libraries, which are installed as needed", *dropped)
    if python := listing.leaves.get("python"):
        listing.leaves["python"] = with_location_of(".".join(python.split(".")[:2]), python)


def _entry(listing: PackageListing, item: Any) -> None:
    if not isinstance(item, dict):
        add_package(listing, item)
        return
    for key, value in item.items():
        if key == "pip":
            RequirementsReader(listing).read_lines(_lines(listing, key, value), listing.path.parent)
        elif key in _SELECTORS:
            for line in _lines(listing, key, value):
                add_package(listing, line, _SELECTORS[key])
        else:
            raise error_at(key, f"'{key}:' is not a conda package such as numpy=1.26, or 'pip:'.")


def read(listing: PackageListing) -> None:
    document = parse_document(read_package_file_bytes(listing.path), listing.path)
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise MatrixError(f"{listing.path}: a conda environment needs a 'dependencies:' list.")
    channels = _lines(listing, "channels", document.get("channels"))
    for name in channels:
        _channel(listing, name)
    for item in filter(None, document["dependencies"]):
        _entry(listing, item)
    lines = [item for item in document["dependencies"] if isinstance(item, str)]
    adapt_to_conda_forge(listing, channels, lines)
    variables = document.get("variables") or {}
    if not isinstance(variables, dict):
        raise MatrixError(f"{listing.path}: 'variables:' must be a mapping, such as {{NAME: 1}}.")
    for name, value in variables.items():
        secrets.register_variable_secrets(name, str(value))
        listing.leaves[f"env.{name}"] = "" if value is None else value
    if unknown := sorted(
        document.keys() - {"name", "prefix", "channels", "dependencies", "variables"}
    ):
        listing.leave_out("other keys", *unknown)
