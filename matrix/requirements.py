"""Requirements, as leaves hold them and as installers take them."""

import re
from collections.abc import Iterable

CONDA_PREFIX = "conda:"
# Before the stand-in name of a package that is known only by its URL.
URL_PREFIX = "url:"
# In place of a URL: the file of that name under `wheels`.
WHEEL_PREFIX = "wheel:"
ANY_VERSION = "*"
# Between the lines of a package that is listed several times, each with its own marker.
LINE_SEPARATOR = " | "
# Before a URL under `indexes`: it is one page of links to files, as for pip's --find-links.
FIND_LINKS_PREFIX = "links+"
# Before each hash in a line under `hashes`, as in a requirements file.
HASH_OPTION = " --hash="
_FILE = re.compile(
    r".*\.(txt|in|pip|req|toml|lock|ya?ml|json|cfg|ini|conf|list|md|py|sh|onnx"
    r"|whl|egg|zip|tar|gz|tgz|bz2|xz|conda|deb)|(docker|container|pip)file|requirements?"
    r"|\..*|.*[/\\].*",
    re.IGNORECASE,
)


def looks_like_file_name(name: str) -> bool:
    """Anyone may publish a package of such a name. The one that is in wide use is let through."""
    return bool(_FILE.fullmatch(name)) and not name.lower().endswith("ruamel.yaml")


def format_requirement(name: str, wanted: str) -> str:
    """The installer's form of a line: `numpy` and `1.26.4` give `numpy==1.26.4`."""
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
    """The installer's form of each line of a leaf."""
    return [format_requirement(name, line) for line in wanted.split(LINE_SEPARATOR)]


def split_marker(line: str) -> tuple[str, str]:
    """What a line asks for, and where. A URL may hold a semicolon, but no space."""
    wanted, *marker = re.split(r"\s+;" if "@" in line.partition(";")[0] else ";", line, maxsplit=1)
    return wanted.strip() or ANY_VERSION, "".join(marker).strip()


def markers_resolve_alike(
    leaf: str, asked: Iterable[object], facts: Iterable[dict[str, str]]
) -> bool:
    """Whether two sides word a package's markers differently, and got the same release or none."""
    written, (first, second) = " ".join(map(str, asked)), facts
    is_marked = leaf.startswith("packages.") and ";" in written and "@" not in written
    return is_marked and bool(first and second) and first.get(leaf) == second.get(leaf)


def exact_release(wanted: str | None) -> str | None:
    found = re.fullmatch(r"(?:==?)?(\d+(?:\.\d+)*)(?:\.\*)?", wanted or "")
    return found[1] if found else None


def conda_build(wanted: str) -> tuple[str, str]:
    """The version and the build string in `=1.26.4=py311_0`. Both are empty without a build."""
    found = re.fullmatch(r"=*([^=]+|[<>!~]=[^=]+)(?<![<>!~,|])=([\w.*+]+)", wanted)
    return (found[1], found[2]) if found else ("", "")


def _conda_bound(bound: str) -> str:
    if not bound.endswith("*") or bound == ANY_VERSION:
        return f"=={bound}" if bound[:1].isdigit() else bound
    start = bound.lstrip("=").rstrip(".*")
    return start if start[:1] in "<>~" else f"{start}.*"


def conda_pin(wanted: str) -> str:
    """What follows a conda package's name. The solver takes only the strict forms of conda's."""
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
