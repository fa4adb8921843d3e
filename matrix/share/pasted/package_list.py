"""Reads the output of `pip freeze` or `pip list`, whole or filtered by grep."""

import re

from packaging.utils import canonicalize_name

from matrix.share.pasted.reader import LONGEST_LINE, Paste, Pasted

LISTING = "pip"
_PACKAGE = r"([A-Za-z\d][\w.-]{0,99})(?:\[[\w,-]*\])?"
_FROZEN = re.compile(rf"{_PACKAGE} ?(?:===? ?(\d[\w.+!*-]*)|(@ \S+))(?: *[;#\\].*| --hash.*)?")
_EDITABLE = re.compile(r"-e (\S+)#egg=([\w.-]+)\S*")
# After the version may come a build tag, a folder and an installer; or the latest and its type.
_LISTED = re.compile(
    rf"{_PACKAGE}\s+(\d[\w.+!-]*)(?:\s+(?:\d\S*|(?:/|[A-Za-z]:\\).*|pip|uv|conda|wheel|sdist))*"
)
_LIST_HEADER = re.compile(r"Package\s+Version\b.*", re.IGNORECASE)
# With no header, only a version that cannot be a number tells a package from a layer.
_NO_NUMBER = re.compile(r"\d+\.\d+\.\d.*")


def _filtered(paste: Paste) -> set[int]:
    """The rows of a table that has lost its header."""
    runs: list[dict[int, re.Match[str]]] = []
    for number, found in () if paste.has(_LIST_HEADER) else paste.matches(_LISTED):
        if not runs or number - 1 not in runs[-1]:
            runs.append({})
        runs[-1][number] = found
    return {
        number
        for run in runs
        if any("  " in row[0] for row in run.values())
        and 2 * sum(bool(_NO_NUMBER.fullmatch(row[2])) for row in run.values()) >= len(run)
        for number in run
    }


def read(paste: Paste, pasted: Pasted) -> bool:
    taken, versions, in_table = [], dict[str, str](), False
    filtered = _filtered(paste)
    for number, line in paste.lines.items():
        line = line[:LONGEST_LINE].strip()
        if _LIST_HEADER.fullmatch(line) or (in_table and not line.strip("- ")):
            in_table = True
            taken.append(number)
            continue
        if found := _FROZEN.fullmatch(line) or (
            (in_table or number in filtered) and _LISTED.fullmatch(line)
        ):
            name, version = found[1], found[found.lastindex or 2]
        elif found := _EDITABLE.fullmatch(line):
            name, version = found[2], f"@ {found[1]}"
        else:
            continue
        # What follows a gap, such as `conv1 1.5`, is no longer the table.
        if found.re is _LISTED and in_table and not {number - 1, number - 2} & set(taken[-1:]):
            continue
        taken.append(number)
        # conda's packages show only the folder that they were built in.
        version = "unknown (a local build)" if version.startswith("@ file:") else version
        if versions.setdefault(f"packages.{canonicalize_name(name)}", version) != version:
            raise paste.error(number, f"{name} has two versions. Keep one list a file.")
    if versions:
        pasted.describe(f"part of {LISTING}" if filtered else LISTING, versions)
        paste.take(taken)
    return bool(versions)
