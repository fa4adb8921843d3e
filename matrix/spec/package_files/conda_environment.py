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


def _string_list(listing: PackageListing, key: str, value: Any) -> list[str]:
    lines = value if isinstance(value, list) else [value]
    if any(isinstance(line, dict | list) for line in lines):
        raise MatrixError(f"{listing.path}: '{key}:' must be a list with one name on each line.")
    return [line for line in lines if line]


def _add_channel(listing: PackageListing, name: str) -> None:
    name = with_location_of(_SUBDIR.sub("", name), name)
    if _DEFAULTS.fullmatch(name):
        listing.leave_out("the defaults channel, which is replaced by conda-forge")
    elif name != "nodefaults":
        listing.append_to_setting("channels", name)


def add_package(listing: PackageListing, entry: Any, marker: str = "") -> None:
    """Adds one conda package, such as `conda-forge::numpy=1.26`, to the listing."""
    where = entry if getattr(entry, "place", "") else listing.file_location
    listing.count_entry(where)
    if not (match := _PACKAGE.fullmatch(str(entry))):
        raise error_at(where, f"{entry!r} is not a conda package such as numpy=1.26.")
    channel, name, specifier = match[1], match[2].lower(), match[3].strip()
    if not specifier and looks_like_file_name(name):
        raise error_at(
            where, f"'{name}' looks like a file. To read the file, write `-r {name}` under 'pip:'."
        )
    if channel:
        _add_channel(listing, with_location_of(channel, where))
    # `numpy 1.26.4 py311_0` is `numpy=1.26.4=py311_0`.
    specifier = re.sub(r"^=*\s*([\d*][^\s=,|]*)\s+(?=[\w*]+$)", r"=\1=", specifier)
    key = f"packages.{CONDA_PREFIX}{name}"
    if name == "python" and (version := re.match(r"=*\s*(\d+\.\d+(\.\d+)?)", specifier)):
        listing.flat_settings["python"] = with_location_of(version[1], where)
    elif marker:
        lines = [listing.flat_settings.get(key), f"{specifier}; {marker}"]
        listing.flat_settings[key] = with_location_of(
            LINE_SEPARATOR.join(filter(None, lines)), where
        )
    elif not specifier or listing.flat_settings.get(key, ANY_VERSION) in (ANY_VERSION, specifier):
        listing.flat_settings[key] = with_location_of(
            specifier or listing.flat_settings.get(key, ANY_VERSION), where
        )
    else:
        raise error_at(where, f"{name} is listed twice. Keep one line.")


def adapt_to_conda_forge(
    listing: PackageListing, channels: Iterable[str], lines: list[str]
) -> None:
    """Makes an export installable from conda-forge, which lacks the defaults channel's builds."""
    listing.flat_settings["python.from"] = "conda-forge"
    if not uses_defaults_channel(set(channels), lines):
        return
    prefix = f"packages.{CONDA_PREFIX}"
    conda_packages = {
        key: specifier for key, specifier in listing.flat_settings.items() if key.startswith(prefix)
    }
    portable = portable_packages(
        {key.removeprefix(prefix): specifier for key, specifier in conda_packages.items()}
    )
    for key in conda_packages:
        del listing.flat_settings[key]
    for name, specifier in portable.items():
        listing.flat_settings[prefix + name] = with_location_of(
            specifier, conda_packages.get(prefix + name)
        )
    listing.leave_out("the builds of the defaults channel, and Python's patch release")
    if dropped := [
        key[len(prefix) :] for key in conda_packages if key not in listing.flat_settings
    ]:
        listing.leave_out("system libraries, which are installed as needed", *dropped)
    if python := listing.flat_settings.get("python"):
        listing.flat_settings["python"] = with_location_of(".".join(python.split(".")[:2]), python)


def _add_dependency(listing: PackageListing, entry: Any) -> None:
    if not isinstance(entry, dict):
        add_package(listing, entry)
        return
    for key, value in entry.items():
        if key == "pip":
            RequirementsReader(listing).read_lines(
                _string_list(listing, key, value), listing.path.parent
            )
        elif key in _SELECTORS:
            for line in _string_list(listing, key, value):
                add_package(listing, line, _SELECTORS[key])
        else:
            raise error_at(key, f"'{key}:' is not a conda package such as numpy=1.26, or 'pip:'.")


def read(listing: PackageListing) -> None:
    document = parse_document(read_package_file_bytes(listing.path), listing.path)
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise MatrixError(f"{listing.path}: a conda environment needs a 'dependencies:' list.")
    channels = _string_list(listing, "channels", document.get("channels"))
    for name in channels:
        _add_channel(listing, name)
    for entry in filter(None, document["dependencies"]):
        _add_dependency(listing, entry)
    lines = [entry for entry in document["dependencies"] if isinstance(entry, str)]
    adapt_to_conda_forge(listing, channels, lines)
    variables = document.get("variables") or {}
    if not isinstance(variables, dict):
        raise MatrixError(f"{listing.path}: 'variables:' must be a mapping, such as {{NAME: 1}}.")
    for name, value in variables.items():
        secrets.register_variable_secrets(name, str(value))
        listing.flat_settings[f"env.{name}"] = "" if value is None else value
    if unknown := sorted(
        document.keys() - {"name", "prefix", "channels", "dependencies", "variables"}
    ):
        listing.leave_out("other keys", *unknown)
