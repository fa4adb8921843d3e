"""Reads the output of `pip freeze` or `pip list`."""

import re

from packaging.utils import canonicalize_name

from matrix.errors import MatrixError
from matrix.share.pasted.reader import Paste, Pasted

_PACKAGE = r"([A-Za-z\d][\w.-]{0,99})(?:\[[\w,-]*\])?"
_FROZEN = re.compile(rf"{_PACKAGE} ?(?:===? ?(\d[\w.+!*-]*)|(@ \S+))(?: *[;#\\].*| --hash.*)?")
_EDITABLE = re.compile(r"-e (\S+)#egg=([\w.-]+)\S*")
_LISTED = re.compile(rf"{_PACKAGE} +(\d[\w.+!-]*)(?: .*)?")
_LIST_HEADER = re.compile(r"Package +Version\b.*", re.IGNORECASE)


def read(paste: Paste, pasted: Pasted) -> bool:
    place, taken, versions, in_table = paste.place, [], dict[str, str](), False
    for number, line in paste.lines.items():
        line = line.strip()
        in_table = bool(_LIST_HEADER.fullmatch(line)) or (in_table and not line.startswith("```"))
        if found := _FROZEN.fullmatch(line) or (in_table and _LISTED.fullmatch(line)):
            name, version = found[1], found[found.lastindex or 2]
        elif found := _EDITABLE.fullmatch(line):
            name, version = found[2], f"@ {found[1]}"
        else:
            continue
        taken.append(number)
        # conda's packages show only the folder that they were built in.
        version = "unknown (a local build)" if version.startswith("@ file:") else version
        if versions.setdefault(f"packages.{canonicalize_name(name)}", version) != version:
            raise MatrixError(f"{place}:{number}: {name} has two versions. Keep one list a file.")
    pasted.facts |= versions
    paste.take(taken)
    return bool(versions)
