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
        for name, wanted in value.items():
            yield _named(setting, name, wanted)
        return
    marked: dict[str, str] = {}
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            yield from flatten_package_setting(setting, key, item, folder)
        elif not isinstance(item, str):
            raise error_at(key, f"{setting}: each entry must be a requirement or a file.")
        else:
            for leaf, wanted in _leaves(setting, item, _listing(setting, item, folder)):
                # A later entry replaces an earlier entry, unless both have environment markers.
                if isinstance(wanted, str) and not is_from_a_file(wanted) and ";" in wanted:
                    lines = filter(None, [marked.get(leaf), wanted])
                    wanted = marked[leaf] = with_location_of(LINE_SEPARATOR.join(lines), item)
                yield leaf, wanted


def _named(setting: str, name: str, wanted: Any) -> tuple[str, Any]:
    if isinstance(wanted, dict | list):
        raise error_at(name, f"{setting}.{name}: must be a version, such as 1.26.4.")
    if name.startswith(CONDA_PREFIX):
        if wanted in (ANY_VERSION, "", "latest") and looks_like_file_name(
            name.removeprefix(CONDA_PREFIX)
        ):
            raise error_at(name, f"{setting}.{name}: this looks like a file, not a package.")
        return f"{setting}.{name}", ANY_VERSION if wanted == "" else wanted
    if wanted is None and not name.startswith(URL_PREFIX):
        return f"{setting}.{canonicalize_name(parse_requirement(f'{name}>0', name).name)}", None
    bare = "a" if name.startswith(URL_PREFIX) else name
    found = [
        parse_requirement(format_requirement(bare, line), name)
        for line in (wanted or ANY_VERSION).split(LINE_SEPARATOR)
    ]
    is_placed = bare == name or all(line.url or not wanted for line in found)
    if any(line.name != bare.partition("[")[0] for line in found) or not is_placed:
        raise error_at(name, f"{setting}.{name}: '{wanted}' is not a version such as 1.26.")
    if wanted and "[" in name:
        wanted = LINE_SEPARATOR.join(str(line)[len(line.name) :] for line in found)
    return f"{setting}.{canonicalize_name(found[0].name) if bare == name else name}", wanted


def _listing(setting: str, item: str, folder: Path) -> PackageListing:
    name, chosen = split_extras(item)
    path = resolve_path(name, folder)
    is_placed = "://" in name or " @ " in name or name.lower().endswith(".whl")
    is_file = looks_like_file_name(name) and not any(sign in name for sign in "=<>;")
    if is_placed or not (is_file or is_url_or_path(name) or os.path.isfile(path)):
        listing = PackageListing(folder / setting)
        listing.add_requirement(item)
        if not listing.leaves:
            raise error_at(
                item, f"{setting}: {item} is a local project. Name a package file in the project."
            )
        return listing
    if os.path.isdir(path):
        raise error_at(
            item, f"{setting}: {name} is a folder. Name a file in it: {KNOWN_FORMAT_NAMES}."
        )
    if not os.path.isfile(path):
        raise error_at(
            item,
            f"{setting}: {path} does not exist. Paths are relative to the spec, and a name that "
            "looks like a file is never a package. If the name is a package, give its version.",
        )
    return read_package_file(path, chosen, item)


def _leaves(setting: str, item: str, listing: PackageListing) -> SettingItems:
    if not any(leaf.partition(".")[0] in ("packages", "python") for leaf in listing.leaves):
        fix = " ".join(["Export the file again, or remove it from the spec.", *listing.notes])
        raise error_at(item, f"{setting}: {listing.path} lists no package. {fix}")
    leaves = listing.leaves
    if setting != "packages":
        # `constraints` and `overlay` take only names and versions. An overlay may also be added to
        # a Python that matrix does not build.
        if "wheels" in leaves or "python.from" in leaves:
            fix = "List those under packages."
            raise error_at(item, f"{setting}: takes no local wheel or conda package. {fix}")
        kinds = ("packages", "indexes", setting)
        leaves = {leaf: v for leaf, v in leaves.items() if leaf.partition(".")[0] in kinds}
        if others := [leaf for leaf in listing.leaves if leaf not in leaves]:
            listing.leave_out(f"what {setting} does not take", *others)
    notes, is_file = listing.notes, listing.path.is_file()
    for leaf, value in leaves.items():
        if leaf == "wheels":
            value = [with_location_of(path, item) for path in value]
        own = setting + leaf.removeprefix("packages") if leaf.startswith("packages.") else leaf
        yield own, with_notes(value, notes) if is_file and isinstance(value, str) else value
    if listing.hashes:
        # Each file has its own key, so an environment's hashes add to the inherited hashes.
        yield f"hashes.{split_extras(item)[0]}", listing.hashes
