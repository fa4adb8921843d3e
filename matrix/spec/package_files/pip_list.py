"""Reads the table that `pip list` and `uv pip list` print."""

import re

from matrix.spec.document import error_at, located_string
from matrix.spec.package_files.listing import (
    LOCAL_PROJECTS_NOTE,
    PackageListing,
    read_package_file_text,
)
from matrix.spec.package_rows import PIP_HEADER, parse_pip_row

_IGNORED_LINE = re.compile(r"[- ]*|(\[notice\]|WARNING:|DEPRECATION:|You should |Using Python ).*")


def read(listing: PackageListing) -> None:
    editable_column = slice(0)
    for number, line in enumerate(read_package_file_text(listing.path).splitlines(), start=1):
        line, location = line.rstrip(), located_string("", f"{listing.path}:{number}")
        if PIP_HEADER.fullmatch(line):
            # Before pip 21.3, only editable projects had a Location. With -v every package has a
            # Location, but an Installer column then follows.
            column = re.search(r"Editable project location|Location$", line)
            editable_column = slice(column.start(), column.start() + 1) if column else slice(0)
        elif row := parse_pip_row(line):
            if line[editable_column].strip():
                listing.leave_out(LOCAL_PROJECTS_NOTE, row.name)
            else:
                listing.add_pinned_package(row.name, row.version, "", location, "packages")
        elif not _IGNORED_LINE.fullmatch(line):
            raise error_at(location, f"{line[:80]!r} is not a name and a version. Remove the line.")
