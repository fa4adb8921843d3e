"""conda's environment.yml, as written by hand or exported by conda, mamba and micromamba."""

import re
from collections.abc import Iterable
from typing import Any

from matrix import secrets
from matrix.errors import MatrixError
from matrix.requirements import ANY, CONDA, NEXT_LINE, looks_like_a_file
from matrix.spec.conda_exports import is_from_defaults, portable
from matrix.spec.document import error_at, parse_document
from matrix.spec.package_files.listing import Listing, beside, contents
from matrix.spec.package_files.requirements_txt import Reader

_PACKAGE = re.compile(r"(?:(\S+)::)?(\w[\w.-]*)\s*([\d=<>!~*\[].*|)")
_DEFAULTS = re.compile(r"defaults|(.*/)?pkgs/(main|r|free|msys2)/?|main|anaconda")
_SUBDIR = re.compile(r"/(noarch|(linux|osx|win)-\w+)$")
# micromamba's `sel(win): NAME`.
_SELECTORS = {
    "sel(linux)": 'sys_platform == "linux"',
    "sel(osx)": 'sys_platform == "darwin"',
    "sel(win)": 'sys_platform == "win32"',
    "sel(unix)": 'os_name == "posix"',
}


def _lines(listing: Listing, key: str, value: Any) -> list[str]:
    lines = value if isinstance(value, list) else [value]
    if any(isinstance(line, dict | list) for line in lines):
        raise MatrixError(f"{listing.path}: '{key}:' must be a list with one name on each line.")
    return [line for line in lines if line]


def _channel(listing: Listing, name: str) -> None:
    name = beside(_SUBDIR.sub("", name), name)
    if _DEFAULTS.fullmatch(name):
        listing.leave_out("the defaults channel, for which conda-forge stands in")
    elif name != "nodefaults":
        listing.add("channels", name)


def add_package(listing: Listing, item: Any, marker: str = "") -> None:
    where = item if getattr(item, "place", "") else listing.here
    listing.count(where)
    if not (found := _PACKAGE.fullmatch(str(item))):
        raise error_at(where, f"{item!r} is not a conda package such as numpy=1.26.")
    channel, name, wanted = found[1], found[2].lower(), found[3].strip()
    if not wanted and looks_like_a_file(name):
        raise error_at(where, f"'{name}' looks like a file. Under 'pip:', `-r {name}` reads one.")
    if channel:
        _channel(listing, beside(channel, where))
    # `numpy 1.26.4 py311_0` is `numpy=1.26.4=py311_0`.
    wanted = re.sub(r"^=*\s*([\d*][^\s=,|]*)\s+(?=[\w*]+$)", r"=\1=", wanted)
    leaf = f"packages.{CONDA}{name}"
    if name == "python" and (version := re.match(r"=*\s*(\d+\.\d+(\.\d+)?)", wanted)):
        listing.leaves["python"] = beside(version[1], where)
    elif marker:
        lines = [listing.leaves.get(leaf), f"{wanted}; {marker}"]
        listing.leaves[leaf] = beside(NEXT_LINE.join(filter(None, lines)), where)
    elif not wanted or listing.leaves.get(leaf, ANY) in (ANY, wanted):
        listing.leaves[leaf] = beside(wanted or listing.leaves.get(leaf, ANY), where)
    else:
        raise error_at(where, f"{name} is listed twice. Keep one line.")


def for_conda_forge(listing: Listing, channels: Iterable[str], lines: list[str]) -> None:
    """Makes an export fit to install: the builds of the defaults channel exist nowhere else."""
    listing.leaves["python.from"] = "conda-forge"
    if not is_from_defaults(set(channels), lines):
        return
    prefix = f"packages.{CONDA}"
    own = {leaf: wanted for leaf, wanted in listing.leaves.items() if leaf.startswith(prefix)}
    kept = portable({leaf.removeprefix(prefix): wanted for leaf, wanted in own.items()})
    for leaf in own:
        del listing.leaves[leaf]
    for name, wanted in kept.items():
        listing.leaves[prefix + name] = beside(wanted, own.get(prefix + name))
    listing.leave_out("the builds of the defaults channel, and Python's patch release")
    if dropped := [leaf[len(prefix) :] for leaf in own if leaf not in listing.leaves]:
        listing.leave_out("its system libraries, which come as they are needed", *dropped)
    if python := listing.leaves.get("python"):
        listing.leaves["python"] = beside(".".join(python.split(".")[:2]), python)


def _entry(listing: Listing, item: Any) -> None:
    if not isinstance(item, dict):
        add_package(listing, item)
        return
    for key, value in item.items():
        if key == "pip":
            Reader(listing).lines(_lines(listing, key, value), listing.path.parent)
        elif key in _SELECTORS:
            for line in _lines(listing, key, value):
                add_package(listing, line, _SELECTORS[key])
        else:
            raise error_at(key, f"'{key}:' is not a conda package such as numpy=1.26, or 'pip:'.")


def read(listing: Listing) -> None:
    document = parse_document(contents(listing.path), listing.path)
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise MatrixError(f"{listing.path}: a conda environment needs a 'dependencies:' list.")
    channels = _lines(listing, "channels", document.get("channels"))
    for name in channels:
        _channel(listing, name)
    for item in filter(None, document["dependencies"]):
        _entry(listing, item)
    lines = [item for item in document["dependencies"] if isinstance(item, str)]
    for_conda_forge(listing, channels, lines)
    variables = document.get("variables") or {}
    if not isinstance(variables, dict):
        raise MatrixError(f"{listing.path}: 'variables:' must be a mapping, such as {{NAME: 1}}.")
    for name, value in variables.items():
        secrets.remember_variable(name, str(value))
        listing.leaves[f"env.{name}"] = "" if value is None else value
    if unknown := sorted(
        document.keys() - {"name", "prefix", "channels", "dependencies", "variables"}
    ):
        listing.leave_out("other keys", *unknown)
