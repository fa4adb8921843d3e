"""Reads what `conda env export` and `micromamba env export` write, with or without builds."""

import re

from packaging.utils import canonicalize_name

from matrix.share.pasted import conda_list
from matrix.share.pasted.reader import Paste, Pasted

_START = re.compile(r"dependencies:")
_CONDA = re.compile(r"- +(?:\S+::)?([\w.+-]+)=(\d[\w.+!]*)(?:=([\w.+]+))?")
_PIP = re.compile(r"- +([\w.-]+)==(\d[\w.+!]*)")
_REST = re.compile(r"(name|prefix): .*|channels:|dependencies:|- +pip:")
_CHANNEL = re.compile(r"- +[\w./:-]+")


def read(paste: Paste, pasted: Pasted) -> bool:
    if not (paste.has(_START) and paste.has(_CONDA)):
        return False
    start, facts = next(paste.matches(_START))[0], dict[str, str]()
    for number, found in (*paste.matches(_CONDA), *paste.matches(_PIP)):
        # Without its build, a version is all that can be set against another listing.
        key, value = f"packages.{canonicalize_name(found[1])}", found[2]
        if found.re is _CONDA and found[3]:
            key, value = conda_list.package(found)
        if facts.setdefault(key, value) != value:
            raise paste.error(number, f"{found[1]} has two versions. Keep one list a file.")
        paste.take([number])
    has_builds = any(key.startswith(conda_list.PREFIX) for key in facts)
    pasted.describe(conda_list.LISTING if has_builds else "conda without builds", facts)
    paste.take(number for number, _ in paste.matches(_CHANNEL) if number < start)
    paste.taken(_REST)
    return True
