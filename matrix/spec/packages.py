"""Flattens the settings that list packages: `packages`, `constraints` and `overlay`.

Each setting takes requirements, a mapping of names to versions, or package files.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from matrix.requirements import (
    ANY_VERSION,
    CONDA_PREFIX,
    LINE_SEPARATOR,
    URL_PREFIX,
    format_requirement,
    looks_like_file_name,
)
from matrix.spec.annotated_string import is_from_a_file, with_notes
from matrix.spec.document import error_at
from matrix.spec.package_files import KNOWN_FORMAT_NAMES, read_package_file, split_extras
from matrix.spec.package_files.listing import (
    PackageListing,
    is_url_or_path,
    parse_requirement,
    with_location_of,
)
from matrix.spec.values import resolve_path

SettingItems = Iterator[tuple[str, Any]]


def flatten_package_setting(setting: str, key: str, value: Any, folder: Path) -> SettingItems:
    """Yields a flat key and a value for each package, and for the settings a file implies."""
    if isinstance(value, dict):
        for name, specifier in value.items():
            yield _flatten_named_package(setting, name, specifier)
        return
    with_markers: dict[str, str] = {}
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, dict):
            yield from flatten_package_setting(setting, key, entry, folder)
        elif not isinstance(entry, str):
            raise error_at(key, f"{setting}: each entry must be a requirement or a file.")
        else:
            for flat_key, specifier in _flatten_listing(
                setting, entry, _read_entry(setting, entry, folder)
            ):
                # A later entry replaces an earlier entry, unless both have environment markers.
                if (
                    isinstance(specifier, str)
                    and not is_from_a_file(specifier)
                    and ";" in specifier
                ):
                    lines = filter(None, [with_markers.get(flat_key), specifier])
                    specifier = with_markers[flat_key] = with_location_of(
                        LINE_SEPARATOR.join(lines), entry
                    )
                yield flat_key, specifier


def _flatten_named_package(setting: str, name: str, specifier: Any) -> tuple[str, Any]:
    if isinstance(specifier, dict | list):
        raise error_at(name, f"{setting}.{name}: must be a version, such as 1.26.4.")
    if name.startswith(CONDA_PREFIX):
        if specifier in (ANY_VERSION, "", "latest") and looks_like_file_name(
            name.removeprefix(CONDA_PREFIX)
        ):
            raise error_at(name, f"{setting}.{name}: this looks like a file, not a package.")
        return f"{setting}.{name}", ANY_VERSION if specifier == "" else specifier
    if specifier is None and not name.startswith(URL_PREFIX):
        return f"{setting}.{canonicalize_name(parse_requirement(f'{name}>0', name).name)}", None
    package_name = "a" if name.startswith(URL_PREFIX) else name
    requirements = [
        parse_requirement(format_requirement(package_name, line), name)
        for line in (specifier or ANY_VERSION).split(LINE_SEPARATOR)
    ]
    has_needed_url = package_name == name or all(line.url or not specifier for line in requirements)
    if (
        any(line.name != package_name.partition("[")[0] for line in requirements)
        or not has_needed_url
    ):
        raise error_at(name, f"{setting}.{name}: '{specifier}' is not a version such as 1.26.")
    if specifier and "[" in name:
        specifier = LINE_SEPARATOR.join(str(line)[len(line.name) :] for line in requirements)
    return (
        f"{setting}.{canonicalize_name(requirements[0].name) if package_name == name else name}",
        specifier,
    )


def _read_entry(setting: str, entry: str, folder: Path) -> PackageListing:
    name, extras = split_extras(entry)
    path = resolve_path(name, folder)
    is_direct_reference = "://" in name or " @ " in name or name.lower().endswith(".whl")
    is_file = looks_like_file_name(name) and not any(sign in name for sign in "=<>;")
    if is_direct_reference or not (is_file or is_url_or_path(name) or os.path.isfile(path)):
        listing = PackageListing(folder / setting)
        listing.add_requirement(entry)
        if not listing.flat_settings:
            raise error_at(
                entry, f"{setting}: {entry} is a local project. Name a package file in the project."
            )
        return listing
    if os.path.isdir(path):
        raise error_at(
            entry, f"{setting}: {name} is a folder. Name a file in it: {KNOWN_FORMAT_NAMES}."
        )
    if not os.path.isfile(path):
        raise error_at(
            entry,
            f"{setting}: {path} does not exist. Paths are relative to the spec, and a name that "
            "looks like a file is never a package. If the name is a package, give its version.",
        )
    return read_package_file(path, extras, entry)


def _flatten_listing(setting: str, entry: str, listing: PackageListing) -> SettingItems:
    if not any(key.partition(".")[0] in ("packages", "python") for key in listing.flat_settings):
        fix = " ".join(["Export the file again, or remove it from the spec.", *listing.notes])
        raise error_at(entry, f"{setting}: {listing.path} lists no package. {fix}")
    flat_settings = listing.flat_settings
    if setting != "packages":
        # `constraints` and `overlay` take only names and versions. An overlay may also be added to
        # a Python that matrix does not build.
        if "wheels" in flat_settings or "python.from" in flat_settings:
            fix = "List those under packages."
            raise error_at(entry, f"{setting}: takes no local wheel or conda package. {fix}")
        accepted_settings = ("packages", "indexes", setting)
        flat_settings = {
            key: value
            for key, value in flat_settings.items()
            if key.partition(".")[0] in accepted_settings
        }
        if others := [key for key in listing.flat_settings if key not in flat_settings]:
            listing.leave_out(f"what {setting} does not take", *others)
    notes, is_file = listing.notes, listing.path.is_file()
    for key, value in flat_settings.items():
        if key == "wheels":
            value = [with_location_of(path, entry) for path in value]
        target_key = setting + key.removeprefix("packages") if key.startswith("packages.") else key
        yield target_key, with_notes(value, notes) if is_file and isinstance(value, str) else value
    if listing.hashes:
        # Each file has its own key, so an environment's hashes add to the inherited hashes.
        yield f"hashes.{split_extras(entry)[0]}", listing.hashes
