"""Reads the output of `conda list` and `micromamba list`, also with --export or --explicit."""

import re

from matrix.spec.document import error_at, located_string
from matrix.spec.package_files.conda_environment import adapt_to_conda_forge, add_package
from matrix.spec.package_files.listing import (
    LOCAL_PROJECTS_NOTE,
    PackageListing,
    read_package_file_text,
)
from matrix.spec.package_rows import CONDA_HEADER, parse_conda_pin, parse_conda_row, parse_conda_url

_IGNORED_LINE = re.compile(r"#.*|@EXPLICIT|Name\s+Version\b.*|[─-]*")


def read(listing: PackageListing) -> None:
    packages, channels = [], set()
    for number, raw_line in enumerate(read_package_file_text(listing.path).splitlines(), start=1):
        line, location = raw_line.strip(), f"{listing.path}:{number}"
        if _IGNORED_LINE.fullmatch(line) or CONDA_HEADER.fullmatch(line):
            continue
        table_row, url_row = parse_conda_row(line), parse_conda_url(line)
        row = table_row or url_row or parse_conda_pin(line)
        if not row or (url_row and not url_row.channel):
            raise error_at(located_string("", location), f"{line!r} is not NAME=VERSION=BUILD.")
        if row.is_editable and not url_row:
            listing.leave_out(LOCAL_PROJECTS_NOTE, row.name)
        elif row.is_from_pip and not url_row:
            listing.add_requirement(located_string(f"{row.name}=={row.version}", location))
        else:
            if url_row:
                listing.leave_out("the files' URLs, so each build comes from its channel")
            if table_row or url_row:
                # The channel column is empty for Anaconda's `defaults` channel.
                channels.add(row.channel or "defaults")
            packages.append(row.conda_pin)
            prefix = f"{row.channel}::" if row.channel else ""
            add_package(listing, located_string(prefix + row.conda_pin, location))
    adapt_to_conda_forge(listing, channels, packages)
