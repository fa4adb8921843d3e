"""Requirements, as leaves hold them and as installers take them."""

import re

CONDA = "conda:"
ANY = "*"
# Before a URL under `indexes`: it is one page of links to files, as for pip's --find-links.
LINKS = "links+"


def requirement(name: str, wanted: str) -> str:
    """The installer's form of a leaf: `numpy` and `1.26.4` give `numpy==1.26.4`."""
    if wanted in (ANY, "latest"):
        return name
    if not wanted[:1].isdigit():
        return name + wanted
    # `4.6.0` must find the wheel 4.6.0.66, and `1.26` the newest 1.26.x.
    is_prefix = re.fullmatch(r"\d+(\.\d+){0,2}", wanted)
    return f"{name}=={wanted}{'.*' if is_prefix else ''}"


def exact_release(wanted: str | None) -> str | None:
    found = re.fullmatch(r"(?:==?)?(\d+(?:\.\d+)*)(?:\.\*)?", wanted or "")
    return found[1] if found else None


def conda_pin(wanted: str) -> str:
    """What follows a conda package's name."""
    if wanted == ANY:
        return ""
    return f"={wanted}" if wanted[0].isdigit() else wanted
