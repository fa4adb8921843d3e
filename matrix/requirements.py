"""Converts package requirements from the form in flat settings to the forms that installers take."""

import re
from collections.abc import Iterable

CONDA_PREFIX = "conda:"
# Starts the placeholder name of a package that is known only by its URL.
URL_PREFIX = "url:"
# Used instead of a URL to refer to a file under the `wheels` setting.
WHEEL_PREFIX = "wheel:"
ANY_VERSION = "*"
# Separates the lines of a package that is listed several times with different markers.
LINE_SEPARATOR = " | "
# Marks a URL under `indexes` as a page of links to files, as for pip's --find-links.
FIND_LINKS_PREFIX = "links+"
# Precedes each hash in a line under `hashes`, as in a requirements file.
HASH_OPTION = " --hash="
_FILE = re.compile(
    r".*\.(txt|in|pip|req|toml|lock|ya?ml|json|cfg|ini|conf|list|md|py|sh|onnx"
    r"|whl|egg|zip|tar|gz|tgz|bz2|xz|conda|deb)|(docker|container|pip)file|requirements?"
    r"|\..*|.*[/\\].*",
    re.IGNORECASE,
)


def looks_like_file_name(name: str) -> bool:
    """Returns whether a package name is probably a file name that was given by mistake.

    Anyone could publish a package under such a name, so installing it is unsafe. The widely used
    package `ruamel.yaml` is the one exception.
    """
    return bool(_FILE.fullmatch(name)) and not name.lower().endswith("ruamel.yaml")


def format_requirement(name: str, wanted: str) -> str:
    """Returns one requirement in the installer's form: `numpy` and `>=2` give `numpy>=2`."""
    if name.startswith(URL_PREFIX):
        return wanted.lstrip("@ ")
    if wanted in (ANY_VERSION, "latest"):
        return name
    if not wanted[:1].isdigit():
        return name + wanted
    # `4.6.0` must find the wheel 4.6.0.66, and `1.26` the newest 1.26.x.
    is_prefix = re.fullmatch(r"\d+(\.\d+){0,2}", wanted)
    return f"{name}=={wanted}{'.*' if is_prefix else ''}"


def format_requirements(name: str, wanted: str) -> list[str]:
    """Returns the installer's form of each line in a package's setting."""
    return [format_requirement(name, line) for line in wanted.split(LINE_SEPARATOR)]


def split_marker(line: str) -> tuple[str, str]:
    """Splits a requirement into its version or URL and its environment marker.

    A URL may contain a semicolon but no space, so a marker after a URL must follow a space.
    """
    wanted, *marker = re.split(r"\s+;" if "@" in line.partition(";")[0] else ";", line, maxsplit=1)
    return wanted.strip() or ANY_VERSION, "".join(marker).strip()


def markers_resolve_alike(
    leaf: str, asked: Iterable[object], facts: Iterable[dict[str, str]]
) -> bool:
    """Returns whether a package has environment markers and resolved alike in two environments.

    The environments then have the same release or both lack the package, even if their markers are
    worded differently.
    """
    written, (first, second) = " ".join(map(str, asked)), facts
    is_marked = leaf.startswith("packages.") and ";" in written and "@" not in written
    return is_marked and bool(first and second) and first.get(leaf) == second.get(leaf)


def exact_release(wanted: str | None) -> str | None:
    """Returns the release that a constraint pins, such as `1.26` for `==1.26.*`, or None."""
    found = re.fullmatch(r"(?:==?)?(\d+(?:\.\d+)*)(?:\.\*)?", wanted or "")
    return found[1] if found else None


def conda_build(wanted: str) -> tuple[str, str]:
    """Returns the version and the build string of a constraint such as `=1.26.4=py311_0`.

    Both are empty if the constraint has no build string.
    """
    found = re.fullmatch(r"=*([^=]+|[<>!~]=[^=]+)(?<![<>!~,|])=([\w.*+]+)", wanted)
    return (found[1], found[2]) if found else ("", "")


def _conda_bound(bound: str) -> str:
    if not bound.endswith("*") or bound == ANY_VERSION:
        return f"=={bound}" if bound[:1].isdigit() else bound
    start = bound.lstrip("=").rstrip(".*")
    return start if start[:1] in "<>~" else f"{start}.*"


def conda_pin(wanted: str) -> str:
    """Returns the constraint to append to a conda package's name.

    The constraint is normalised, because the solver accepts only conda's strict syntax.
    """
    if wanted == ANY_VERSION:
        return ""
    release, build = conda_build(wanted)
    pin = f"={wanted}" if wanted[0].isdigit() else wanted
    if not build and (pin.startswith("[") or not re.search(r"[*|]", pin)):
        return pin
    bounds = re.sub(
        r"[^,|]+", lambda found: _conda_bound(found[0]), (release or pin).replace(" ", "")
    )
    return f"[version='{bounds}',build='{build}']" if build else f" {bounds}"
