"""What `conda list` and `micromamba list` write, also with --export or --explicit."""

import re

from matrix.spec.document import error_at, text_at
from matrix.spec.package_files.conda_environment import add_package, for_conda_forge
from matrix.spec.package_files.listing import LOCAL, Listing, text_of
from matrix.spec.package_rows import CONDA_HEADER, parse_conda_pin, parse_conda_row, parse_conda_url

_NO_ROW = re.compile(r"#.*|@EXPLICIT|Name\s+Version\b.*|[─-]*")


def read(listing: Listing) -> None:
    packages, channels = [], set()
    for number, written in enumerate(text_of(listing.path).splitlines(), start=1):
        line, place = written.strip(), f"{listing.path}:{number}"
        if _NO_ROW.fullmatch(line) or CONDA_HEADER.fullmatch(line):
            continue
        table_row, file = parse_conda_row(line), parse_conda_url(line)
        row = table_row or file or parse_conda_pin(line)
        if not row or (file and not file.channel):
            raise error_at(text_at("", place), f"{line!r} is not NAME=VERSION=BUILD.")
        if row.is_editable and not file:
            listing.leave_out(LOCAL, row.name)
        elif row.is_from_pip and not file:
            listing.require(text_at(f"{row.name}=={row.version}", place))
        else:
            if file:
                listing.leave_out("the files' URLs, so each build comes from its channel")
            if table_row or file:
                # The table leaves the column empty for Anaconda's own channel.
                channels.add(row.channel or "defaults")
            packages.append(row.conda_pin)
            prefix = f"{row.channel}::" if row.channel else ""
            add_package(listing, text_at(prefix + row.conda_pin, place))
    for_conda_forge(listing, channels, packages)
