"""Converts package requirements from the form in settings to the forms that installers take.

Settings store a requirement as a name and a constraint, such as `packages.numpy: ">=2"`.
"""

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
_FILE_NAME = re.compile(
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
    return bool(_FILE_NAME.fullmatch(name)) and not name.lower().endswith("ruamel.yaml")


def format_requirement(name: str, constraint: str) -> str:
    """Returns one requirement in the installer's form: `numpy` and `>=2` give `numpy>=2`."""
    if name.startswith(URL_PREFIX):
        return constraint.lstrip("@ ")
    if constraint in (ANY_VERSION, "latest"):
        return name
    if not constraint[:1].isdigit():
        return name + constraint
    # `4.6.0` must find the wheel 4.6.0.66, and `1.26` the newest 1.26.x.
    is_prefix = re.fullmatch(r"\d+(\.\d+){0,2}", constraint)
    return f"{name}=={constraint}{'.*' if is_prefix else ''}"


def format_requirements(name: str, constraints: str) -> list[str]:
    """Returns the installer's form of each line in a package's setting."""
    return [format_requirement(name, line) for line in constraints.split(LINE_SEPARATOR)]


def split_marker(line: str) -> tuple[str, str]:
    """Splits a requirement into its version or URL and its environment marker.

    A URL may contain a semicolon but no space, so a marker after a URL must follow a space.
    """
    constraint, *marker = re.split(
        r"\s+;" if "@" in line.partition(";")[0] else ";", line, maxsplit=1
    )
    return constraint.strip() or ANY_VERSION, "".join(marker).strip()


def markers_resolve_alike(
    key: str, constraints: Iterable[object], facts: Iterable[dict[str, str]]
) -> bool:
    """Returns whether a package has environment markers and resolved alike in two environments.

    The environments then have the same release or both lack the package, even if their markers are
    worded differently.
    """
    combined_text, (first, second) = " ".join(map(str, constraints)), facts
    has_marker = key.startswith("packages.") and ";" in combined_text and "@" not in combined_text
    return has_marker and bool(first and second) and first.get(key) == second.get(key)


def exact_release(constraint: str | None) -> str | None:
    """Returns the release that a constraint pins, such as `1.26` for `==1.26.*`, or None."""
    match = re.fullmatch(r"(?:==?)?(\d+(?:\.\d+)*)(?:\.\*)?", constraint or "")
    return match[1] if match else None


def conda_build(constraint: str) -> tuple[str, str]:
    """Returns the version and the build string of a constraint such as `=1.26.4=py311_0`.

    Both are empty if the constraint has no build string.
    """
    match = re.fullmatch(r"=*([^=]+|[<>!~]=[^=]+)(?<![<>!~,|])=([\w.*+]+)", constraint)
    return (match[1], match[2]) if match else ("", "")


def _conda_bound(bound: str) -> str:
    if not bound.endswith("*") or bound == ANY_VERSION:
        return f"=={bound}" if bound[:1].isdigit() else bound
    prefix = bound.lstrip("=").rstrip(".*")
    return prefix if prefix[:1] in "<>~" else f"{prefix}.*"


def conda_pin(constraint: str) -> str:
    """Returns the constraint to append to a conda package's name.

    The constraint is normalised, because the solver accepts only conda's strict syntax.
    """
    if constraint == ANY_VERSION:
        return ""
    release, build = conda_build(constraint)
    pin = f"={constraint}" if constraint[0].isdigit() else constraint
    if not build and (pin.startswith("[") or not re.search(r"[*|]", pin)):
        return pin
    bounds = re.sub(
        r"[^,|]+", lambda match: _conda_bound(match[0]), (release or pin).replace(" ", "")
    )
    return f"[version='{bounds}',build='{build}']" if build else f" {bounds}"
