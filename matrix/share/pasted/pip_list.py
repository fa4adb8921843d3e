"""Reads the output of `pip freeze` or `pip list`, whole or filtered by grep."""

import re

from packaging.utils import canonicalize_name

from matrix.share.pasted.reader import MAX_LINE_LENGTH, PastedResult, PastedText
from matrix.spec.package_rows import PIP_HEADER, PackageRow, parse_pip_row

LISTING_NAME = "pip"
_NAME = re.compile(r"([A-Za-z\d][\w.-]{0,99})(?:\[[\w,-]*\])?")
_FREEZE_LINE = re.compile(
    rf"{_NAME.pattern} ?(?:===? ?(\d[\w.+!*-]*)|(@ \S+))(?: *[;#\\].*| --hash.*)?"
)
_EDITABLE = re.compile(r"-e (\S+)#egg=([\w.-]+)\S*")
# After the version, pip may print a build tag, a folder and an installer, or the latest version and
# its type.
_OTHER_COLUMNS = re.compile(r"(?:\s+(?:\d\S*|(?:/|[A-Za-z]:\\).*|pip|uv|conda|wheel|sdist))*")
# Without a header, only a version that is not also a number distinguishes a package from a layer.
_THREE_PART_VERSION = re.compile(r"\d+\.\d+\.\d.*")


def _table_row(line: str) -> PackageRow | None:
    """Parses a table row, but only if every column looks like a column that pip prints."""
    row = parse_pip_row(line)
    is_plausible = row and _NAME.fullmatch(row.name) and _OTHER_COLUMNS.fullmatch(row.other_columns)
    return row if is_plausible else None


def _headerless_rows(paste: PastedText) -> set[int]:
    """Returns the line numbers of a table whose header is missing, as after grep."""
    runs: list[dict[int, PackageRow]] = []
    for number, row in () if paste.has_match(PIP_HEADER) else paste.parse_lines(_table_row).items():
        if not runs or number - 1 not in runs[-1]:
            runs.append({})
        runs[-1][number] = row
    return {
        number
        for run in runs
        if any("  " in paste.lines[number].strip() for number in run)
        and 2 * sum(bool(_THREE_PART_VERSION.fullmatch(row.version)) for row in run.values())
        >= len(run)
        for number in run
    }


def read(paste: PastedText, pasted: PastedResult) -> bool:
    consumed, versions, in_table = [], dict[str, str](), False
    headerless = _headerless_rows(paste)
    for number, line in paste.lines.items():
        line = line[:MAX_LINE_LENGTH].strip()
        if PIP_HEADER.fullmatch(line) or (in_table and not line.strip("- ")):
            in_table = True
            consumed.append(number)
            continue
        if match := _FREEZE_LINE.fullmatch(line):
            name, version = match[1], match[2] or match[3]
        elif (in_table or number in headerless) and (row := _table_row(line)):
            # A line after a gap, such as `conv1 1.5`, is no longer part of the table.
            if in_table and not {number - 1, number - 2} & set(consumed[-1:]):
                continue
            name, version = row.name.partition("[")[0], row.version
        elif match := _EDITABLE.fullmatch(line):
            name, version = match[2], f"@ {match[1]}"
        else:
            continue
        consumed.append(number)
        # For a conda package, pip shows only the folder in which the package was built.
        version = "unknown (a local build)" if version.startswith("@ file:") else version
        if versions.setdefault(f"packages.{canonicalize_name(name)}", version) != version:
            raise paste.error(number, f"{name} has two versions. Keep one list in each file.")
    if versions:
        pasted.add_listing(f"part of {LISTING_NAME}" if headerless else LISTING_NAME, versions)
        paste.consume_lines(consumed)
    return bool(versions)
